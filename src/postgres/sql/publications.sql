-- A capture has three publications: NAME_all, NAME_inserts for tables whose updates would fail if they were
-- published, and NAME_truncates for tables that only DDL rules reach.
CREATE FUNCTION tailrace.publications(capture text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY['tailrace_' || capture || '_all', 'tailrace_' || capture || '_inserts', 'tailrace_' || capture || '_truncates']
$$;

CREATE FUNCTION tailrace.covers(cover jsonb, owner text, name text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT (cover->'everything' = 'true' OR cover->'schemas' ? owner OR cover->'tables'->owner ? name) IS TRUE
    AND (cover->'excluded'->owner ? name) IS NOT TRUE
$$;

CREATE FUNCTION tailrace.misplaced(capture text, relids oid[])
RETURNS TABLE (relid oid, present text[], wanted text) LANGUAGE plpgsql AS $$
DECLARE ours text[] := tailrace.publications(capture); dml jsonb; ddl jsonb;
BEGIN
  SELECT scope->'dml', scope->'ddl' INTO dml, ddl FROM tailrace.captures WHERE id = capture;
  RETURN QUERY SELECT DISTINCT * FROM (
    SELECT r.relid, m.listing AS present, CASE
      WHEN r.unlogged THEN NULL
      -- An old snapshot may lack the rule that put a table where it is, so it takes none out.
      WHEN tailrace.covers(dml, n.nspname, c.relname) OR tailrace.keeps_snapshot() AND m.listing && ours[1:2]
        THEN ours[CASE WHEN r.identity IS NULL THEN 2 ELSE 1 END]
      WHEN tailrace.covers(ddl, n.nspname, c.relname) OR tailrace.keeps_snapshot() AND m.listing <> '{}'
        THEN ours[3] END AS wanted
    FROM tailrace.relations r JOIN pg_class c ON c.oid = r.root::oid JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
      SELECT ARRAY(SELECT p FROM unnest(tailrace.published(r.relid, r.publications)) p WHERE p = ANY (ours)) OFFSET 0) m(listing)
    WHERE r.relid = ANY (relids) AND NOT r.partitioned OFFSET 0) t
  WHERE t.present <> array_remove(ARRAY[t.wanted], NULL);
END $$;

-- Runs a statement on our publications, which the trigger would otherwise report as tampering.
CREATE FUNCTION tailrace.own_ddl(statement text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM set_config('tailrace.own_ddl', 'on', true);
  EXECUTE statement;
  PERFORM set_config('tailrace.own_ddl', '', true);
END $$;

CREATE FUNCTION tailrace.move(relid oid, present text[], wanted text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE publication text;
BEGIN
  IF wanted IS NOT NULL THEN
    -- A transaction that wrote before the table was published would be decoded in part, or not at all.
    EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', relid::regclass);
  END IF;
  FOREACH publication IN ARRAY present LOOP
    PERFORM tailrace.own_ddl(format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, relid::regclass));
  END LOOP;
  IF wanted IS NOT NULL THEN
    PERFORM tailrace.own_ddl(format('ALTER PUBLICATION %I ADD TABLE ONLY %s', wanted, relid::regclass));
  END IF;
END $$;

-- Changes whenever one of the catalog rows that a capture relies on does, even if it is changed back.
CREATE FUNCTION tailrace.seal(capture text) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(version, ' ' ORDER BY version) FROM (
    SELECT oid || '.' || xmin FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_')
    UNION ALL SELECT oid || '.' || xmin FROM pg_publication WHERE pubname = ANY (tailrace.publications(capture))
    UNION ALL SELECT r.oid || '.' || r.xmin FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
      WHERE r.prrelid = 'tailrace.events'::regclass AND p.pubname = ANY (tailrace.publications(capture))) t(version)
$$;

-- The functions from here on are the ones that the service calls.

CREATE FUNCTION tailrace.add_capture(capture text) RETURNS oid LANGUAGE plpgsql SECURITY DEFINER {pinned} AS $$
DECLARE
  ours text[] := tailrace.publications(capture);
  more text := CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ', publish_generated_columns = stored' END;
BEGIN
  PERFORM tailrace.own_ddl(format('CREATE PUBLICATION %I WITH (publish = ''insert, update, delete, truncate''%s)', ours[1], more));
  PERFORM tailrace.own_ddl(format('CREATE PUBLICATION %I FOR TABLE tailrace.events WITH (publish = ''insert, truncate''%s)', ours[2], more));
  PERFORM tailrace.own_ddl(format('CREATE PUBLICATION %I WITH (publish = ''truncate''%s)', ours[3], more));
  INSERT INTO tailrace.captures VALUES (capture, '{}', tailrace.seal(capture));
  RETURN 'tailrace.events'::regclass;
END $$;

-- Returns how many captures are left.
CREATE FUNCTION tailrace.remove_capture(capture text) RETURNS int8 LANGUAGE plpgsql SECURITY DEFINER {pinned} AS $$
BEGIN
  DELETE FROM tailrace.captures WHERE id = capture;
  PERFORM tailrace.own_ddl(format('DROP PUBLICATION IF EXISTS %I, %I, %I', VARIADIC tailrace.publications(capture)));
  RETURN (SELECT count(*) FROM tailrace.captures);
END $$;

-- Returns the scope, after replacing it if one is given.
CREATE FUNCTION tailrace.scope(capture text, wanted jsonb) RETURNS jsonb LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  UPDATE tailrace.captures SET scope = wanted WHERE id = capture AND scope <> wanted;
  SELECT scope FROM tailrace.captures WHERE id = capture;
$$;

CREATE FUNCTION tailrace.returned(capture text, relids int8[]) RETURNS void LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  SELECT tailrace.emit(jsonb_build_object('kind', 'returned', 'capture', capture, 'tables', relids))
$$;

CREATE FUNCTION tailrace.unplaced(capture text) RETURNS SETOF oid LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  SELECT relid FROM tailrace.misplaced(capture, ARRAY(SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p'))
$$;

-- Gives way at once, so that the application never waits long behind it.
CREATE FUNCTION tailrace.place(capture text, relid oid, repair boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER {pinned} SET lock_timeout = '200ms' AS $$
DECLARE found_at record; relation text := (SELECT oid::regclass FROM pg_class WHERE oid = relid);
BEGIN
  IF relation IS NULL THEN RETURN; END IF;
  IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
    -- Autovacuum yields its lock only to a waiter that has checked for deadlock.
    SET LOCAL deadlock_timeout = '50ms';
  END IF;
  EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
  FOR found_at IN SELECT * FROM tailrace.misplaced(capture, ARRAY[place.relid]) LOOP
    PERFORM tailrace.move(relid, found_at.present, found_at.wanted);
    PERFORM tailrace.emit(jsonb_build_object(
      'kind', 'placed', 'capture', capture, 'repair', repair, 'before', found_at.present,
      'tables', tailrace.describe(ARRAY[relid])));
  END LOOP;
EXCEPTION WHEN undefined_table THEN NULL;
END $$;

-- What is wrong now, if anything, and whether anything has been touched since the seal was made.
CREATE FUNCTION tailrace.audit(capture text, OUT defect text, OUT disturbed boolean)
LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  SELECT CASE
    WHEN NOT EXISTS (SELECT FROM tailrace.captures WHERE id = capture) THEN 'the capture''s row in tailrace.captures is gone'
    WHEN (SELECT count(*) FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_') AND evtenabled = 'A') < 4
      THEN 'an event trigger named tailrace_* is gone or not ENABLE ALWAYS'
    ELSE (
      SELECT 'publication ' || name || ' was altered or dropped'
      FROM unnest(tailrace.publications(capture)) WITH ORDINALITY u(name, place) LEFT JOIN pg_publication p ON pubname = name
      WHERE (pubinsert, pubupdate, pubdelete, pubtruncate, pubviaroot) IS DISTINCT FROM (place < 3, place = 1, place = 1, true, false)
        OR to_jsonb(p)->>'pubgencols' <> 's'
        OR place = 2 AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = 'tailrace.events'::regclass)
        OR EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual,prattrs}')
      LIMIT 1) END,
    (SELECT seal FROM tailrace.captures WHERE id = capture) IS DISTINCT FROM tailrace.seal(capture)
$$;

CREATE FUNCTION tailrace.reseal(capture text) RETURNS void LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  UPDATE tailrace.captures SET seal = tailrace.seal(capture) WHERE id = capture;
  SELECT tailrace.emit(jsonb_build_object(
    'kind', 'fault', 'capture', capture, 'message', 'Tailrace''s publications or event triggers were changed for a time'));
$$;
