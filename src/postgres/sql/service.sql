-- The functions that the service calls. None waits for a lock that the application holds: the service tries again.

-- Drops the publications of one lane. False if a transaction is using them.
CREATE OR REPLACE FUNCTION tailrace.drop_lane(capture text, lane int) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER {pinned} SET lock_timeout = '1ms' AS $$
BEGIN
  IF capture IN (SELECT tailrace.capture_ids()) THEN RAISE 'the capture still has its slot'; END IF;
  IF NOT tailrace.try_lane(capture, lane) THEN RETURN false; END IF;
  PERFORM tailrace.own_ddl(format('DROP PUBLICATION IF EXISTS %I, %I, %I', tailrace.publication(capture, 'all', lane),
    tailrace.publication(capture, 'inserts', lane), tailrace.publication(capture, 'truncates', lane)));
  RETURN true;
EXCEPTION WHEN lock_not_available OR internal_error THEN
  -- The second is "tuple concurrently deleted".
  RETURN false;
END $$;

-- Returns how many captures are left.
CREATE OR REPLACE FUNCTION tailrace.forget_capture(id text) RETURNS int8 LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  DELETE FROM tailrace.settling WHERE capture = $1;
  DELETE FROM tailrace.pools WHERE capture = $1;
  DELETE FROM tailrace.captures WHERE id = $1;
  SELECT count(*) FROM tailrace.captures;
$$;

-- Removes one capture that has no slot, or all such. A dump, pg_upgrade and CREATE DATABASE copy publications and leave
-- slots behind. On PostgreSQL 18, a publication made by an older version can make updates fail.
CREATE OR REPLACE FUNCTION tailrace.drop_abandoned(only_capture text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER {pinned} AS $$
DECLARE capture text; publication text;
BEGIN
  FOR capture IN
    SELECT id FROM tailrace.captures
    UNION SELECT tailrace.capture_of(pubname) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
    WHERE prrelid = 'tailrace.events'::regclass AND tailrace.capture_of(pubname) IS NOT NULL
  LOOP
    CONTINUE WHEN capture <> only_capture;
    -- A capture that is being created holds lane 0 until it has its slot.
    CONTINUE WHEN capture IN (SELECT tailrace.capture_ids()) OR NOT tailrace.try_lane(capture, 0);
    CONTINUE WHEN capture IN (SELECT tailrace.capture_ids());
    BEGIN
      IF (SELECT bool_and(tailrace.drop_lane(capture, lane)) FROM generate_series(0, {lanes}) lane) THEN
        PERFORM tailrace.forget_capture(capture);
      END IF;
    EXCEPTION WHEN out_of_memory THEN
      -- Dropping takes a lock for each table, and there are too many. Publishing nothing is as harmless.
      FOR publication IN SELECT pubname FROM pg_publication WHERE tailrace.capture_of(pubname) = capture LOOP
        PERFORM tailrace.own_ddl(format('ALTER PUBLICATION %I SET (publish = '''')', publication));
      END LOOP;
      PERFORM tailrace.forget_capture(capture);
    END;
  END LOOP;
END $$;

-- The session has to last until the capture has its slot.
CREATE OR REPLACE FUNCTION tailrace.add_capture(capture text) RETURNS oid LANGUAGE plpgsql SECURITY DEFINER {pinned} AS $$
BEGIN
  PERFORM tailrace.drop_abandoned(NULL);
  PERFORM pg_advisory_lock(1952541036, hashtext(capture COLLATE "C"));
  PERFORM tailrace.create_publications(tailrace.publications(capture) || tailrace.pool(capture));
  PERFORM tailrace.own_ddl(format('ALTER PUBLICATION %I ADD TABLE tailrace.events', tailrace.publication(capture, 'inserts', 0)));
  INSERT INTO tailrace.captures VALUES (capture, '{}', tailrace.seal(capture));
  INSERT INTO tailrace.pools VALUES (capture, tailrace.pool_seal(capture), NULL, '0/0', true);
  RETURN 'tailrace.events'::regclass;
END $$;

-- The LSN from which a stream can name the capture's pool, or NULL for now. Before PostgreSQL 18, decoding fails on a
-- change that is older than a publication which the stream names.
CREATE OR REPLACE FUNCTION tailrace.pool_since(id text) RETURNS pg_lsn LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  UPDATE tailrace.pools SET since = pg_current_wal_insert_lsn()
  WHERE capture = id AND since IS NULL AND horizon < pg_snapshot_xmin(pg_current_snapshot());
  UPDATE tailrace.pools SET horizon = pg_current_xact_id() WHERE capture = id AND horizon IS NULL;
  SELECT since FROM tailrace.pools WHERE capture = id;
$$;

-- To be called once the stream names the pool.
CREATE OR REPLACE FUNCTION tailrace.open_pool(id text) RETURNS void LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  UPDATE tailrace.pools SET is_open = true WHERE capture = id AND NOT is_open
$$;

-- Returns the scope, after replacing it if one is given.
CREATE OR REPLACE FUNCTION tailrace.scope(capture text, wanted jsonb) RETURNS jsonb LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  UPDATE tailrace.captures SET scope = wanted WHERE id = capture AND scope <> wanted;
  SELECT scope FROM tailrace.captures WHERE id = capture;
$$;

CREATE OR REPLACE FUNCTION tailrace.returned(capture text, relids int8[]) RETURNS void LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  SELECT tailrace.emit(jsonb_build_object('kind', 'returned', 'capture', capture, 'tables', relids))
$$;

-- Those of the tables that are not where the capture's scope wants them.
CREATE OR REPLACE FUNCTION tailrace.out_of_place(capture text, relids oid[])
RETURNS TABLE (relid oid, publications text[], present text, wanted text, wants_full boolean) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE scope jsonb := (SELECT scope FROM tailrace.captures WHERE id = capture);
BEGIN
  RETURN QUERY SELECT * FROM (
    SELECT r.relid, r.publications, tailrace.own_among(r.publications, capture) COLLATE "default" AS present,
      tailrace.wanted_kind(scope, n.nspname, c.relname, r.identity IS NOT NULL) COLLATE "default" AS wanted,
      r.identity IS NULL AND NOT r.has_virtual_column
        AND tailrace.wants_full_identity(ARRAY[scope], ARRAY[n.nspname, c.relname]) AS wants_full
    FROM (
      SELECT relid, root, identity, has_virtual_column, publications FROM ({relations}) r
      WHERE r.relid = ANY (relids) AND NOT r.partitioned AND NOT r.unlogged OFFSET 0
    ) r JOIN pg_class c ON c.oid = r.root::oid JOIN pg_namespace n ON n.oid = c.relnamespace OFFSET 0) t
  WHERE t.wants_full OR tailrace.kind_of(t.present) IS DISTINCT FROM t.wanted;
END $$;

CREATE OR REPLACE FUNCTION tailrace.unplaced(capture text) RETURNS SETOF oid LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  SELECT relid FROM tailrace.out_of_place(capture, ARRAY(SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p'))
$$;

-- Takes the lock that ALTER PUBLICATION needs, which lets reads and writes go on.
CREATE OR REPLACE FUNCTION tailrace.lock_for_publishing(relid oid) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
  IF tailrace.try_lock(relid, 'SHARE UPDATE EXCLUSIVE') THEN RETURN true; END IF;
  -- Autovacuum yields its lock only to a waiter that has checked for deadlock. Whoever queues behind us here would have
  -- had to wait for autovacuum anyway.
  IF NOT EXISTS (
    SELECT FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE relation = relid AND granted AND backend_type = 'autovacuum worker' AND datname = current_database())
  THEN
    RETURN false;
  END IF;
  IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN SET LOCAL deadlock_timeout = '10ms'; END IF;
  EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', relid::regclass);
  RETURN true;
END $$;

-- Puts a table where the capture's scope wants it. False if it or a publication is busy.
CREATE OR REPLACE FUNCTION tailrace.try_place(capture text, relid oid, repair boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER {pinned} SET lock_timeout = '20ms' AS $$
DECLARE t record; is_settling boolean;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = relid) THEN RETURN true; END IF;
  IF NOT tailrace.lock_for_publishing(relid) THEN RETURN false; END IF;
  -- The table was locked by name, and another may have taken that name.
  IF relid NOT IN (SELECT tailrace.locked()) THEN RETURN false; END IF;
  SELECT * INTO t FROM tailrace.out_of_place(capture, ARRAY[relid]);
  IF NOT FOUND THEN RETURN true; END IF;
  IF t.wanted IS NOT NULL AND NOT tailrace.try_lane(capture, 0) THEN RETURN false; END IF;
  IF NOT tailrace.try_lane(capture, ('0' || split_part(t.present, '_', 4))::int) THEN RETURN false; END IF;
  IF t.wants_full THEN
    IF NOT tailrace.give_full_identity(relid) THEN RETURN false; END IF;
    t.wanted := 'all';
  END IF;
  PERFORM tailrace.republish(relid, t.publications, t.present, tailrace.publication(capture, t.wanted, 0));
  is_settling := NOT t.wants_full AND tailrace.breadth(t.wanted) > greatest(tailrace.breadth(tailrace.kind_of(t.present)), 1);
  -- Rules already capture this table, so settling would cost its subscribers rows. If it has no writer, we keep new ones
  -- out for the instant until we commit.
  IF is_settling AND repair AND tailrace.kind_of(t.present) IS DISTINCT FROM 'inserts' THEN
    is_settling := NOT tailrace.try_lock(relid, 'SHARE ROW EXCLUSIVE');
  END IF;
  IF is_settling THEN
    INSERT INTO tailrace.settling VALUES (capture, relid) ON CONFLICT ON CONSTRAINT settling_pkey DO UPDATE SET horizon = NULL;
  END IF;
  PERFORM tailrace.write_event(json_build_object(
    'kind', 'placed', 'capture', capture, 'repair', repair, 'settling', is_settling, 'before', array_remove(ARRAY[t.present], NULL),
    'tables', ARRAY(SELECT description FROM tailrace.describe_relations(ARRAY[relid])))::text);
  RETURN true;
EXCEPTION WHEN lock_not_available OR undefined_table OR invalid_schema_name OR syntax_error THEN
  -- All but the first come of a table that was renamed or dropped just now, and has no name to lock it by.
  RETURN false;
END $$;

-- Tells the stream of the tables whose earlier writers have all ended, and whose rows are whole from here on. Returns
-- the others, each with a backend that it waits for.
CREATE OR REPLACE FUNCTION tailrace.settle(id text) RETURNS TABLE (table_name text, backend text)
LANGUAGE plpgsql SECURITY DEFINER {pinned} AS $$
DECLARE waiting oid[]; backends int[]; settled int8[];
BEGIN
  IF NOT EXISTS (SELECT FROM tailrace.settling WHERE capture = id) THEN RETURN; END IF;
  UPDATE tailrace.settling SET horizon = pg_current_xact_id() WHERE capture = id AND horizon IS NULL;
  WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted AND mode IN ('RowExclusiveLock', 'ExclusiveLock'))
  SELECT array_agg(s.relid), array_agg(writing.pid) INTO waiting, backends
  FROM tailrace.settling s
  JOIN locks writing ON writing.relation = s.relid AND writing.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  JOIN locks own_id ON own_id.virtualtransaction = writing.virtualtransaction AND age(own_id.transactionid) > age(xid(s.horizon))
  WHERE s.capture = id;
  WITH gone AS (DELETE FROM tailrace.settling WHERE capture = id AND (relid = ANY (waiting)) IS NOT TRUE RETURNING relid)
  SELECT array_agg(relid::int8) INTO settled FROM gone;
  IF settled IS NOT NULL THEN
    -- Before PostgreSQL 14.18, 15.13, 16.9 and 17.5, decoding such a writer leaves the walsender believing that the
    -- table is not published. Any change to pg_publication makes it look again.
    PERFORM tailrace.own_ddl(format('CREATE PUBLICATION %I', 'tailrace_' || id));
    PERFORM tailrace.own_ddl(format('DROP PUBLICATION %I', 'tailrace_' || id));
    PERFORM tailrace.emit(jsonb_build_object('kind', 'settled', 'capture', id, 'tables', settled));
  END IF;
  RETURN QUERY SELECT relid::regclass::text, coalesce(pid::text, 'none (a prepared transaction)') FROM unnest(waiting, backends) u(relid, pid);
END $$;

-- What is wrong now, if anything, and whether anything has been touched since the seals were made.
CREATE OR REPLACE FUNCTION tailrace.inspect(capture text, OUT defect text, OUT disturbed boolean)
LANGUAGE plpgsql SECURITY DEFINER {pinned} AS $$
DECLARE ours name[] := tailrace.publications(capture) || tailrace.pool(capture);
BEGIN
  defect := CASE
    WHEN NOT EXISTS (SELECT FROM tailrace.captures WHERE id = capture) THEN 'the capture''s row in tailrace.captures is gone'
    WHEN (SELECT count(*) FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_') AND evtenabled = 'A') < 4
      THEN 'an event trigger named tailrace_* is gone or not ENABLE ALWAYS'
    ELSE (
      SELECT 'publication ' || name || ' was altered or dropped'
      FROM unnest(ours) name, tailrace.kind_of(name) kind LEFT JOIN LATERAL (SELECT * FROM pg_publication WHERE pubname = name) p ON true
      WHERE (pubinsert, pubupdate, pubdelete, pubtruncate, pubviaroot) IS DISTINCT FROM (kind <> 'truncates', kind = 'all', kind = 'all', true, false)
        OR to_jsonb(p)->>'pubgencols' <> 's'
        OR name = ours[2] AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = 'tailrace.events'::regclass)
      LIMIT 1) END;
  -- Row filters and column lists came with PostgreSQL 15.
  IF defect IS NULL AND current_setting('server_version_num')::int >= 150000 THEN
    SELECT 'publication ' || pubname || ' was altered or dropped' INTO defect
    FROM pg_publication WHERE pubname = ANY (ours)
      AND oid = ANY (ARRAY(SELECT prpubid FROM pg_publication_rel WHERE prqual IS NOT NULL OR prattrs IS NOT NULL));
  END IF;
  disturbed := (SELECT seal FROM tailrace.captures WHERE id = capture) IS DISTINCT FROM tailrace.seal(capture)
    OR (SELECT seal FROM tailrace.pools p WHERE p.capture = inspect.capture) IS DISTINCT FROM tailrace.pool_seal(capture);
END $$;

CREATE OR REPLACE FUNCTION tailrace.reseal(capture text) RETURNS void LANGUAGE sql SECURITY DEFINER {pinned} AS $$
  UPDATE tailrace.captures SET seal = tailrace.seal($1) WHERE id = $1;
  UPDATE tailrace.pools SET seal = tailrace.pool_seal($1) WHERE capture = $1;
  SELECT tailrace.emit(jsonb_build_object(
    'kind', 'fault', 'capture', $1, 'message', 'Tailrace''s publications or event triggers were changed for a time'));
$$;

-- After an upgrade has committed: drops what only format 1 used, unless a statement may still be running its triggers.
CREATE OR REPLACE FUNCTION tailrace.drop_format_1() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER {pinned} SET lock_timeout = '1ms' AS $$
DECLARE began timestamptz := clock_timestamp();
BEGIN
  IF to_regclass('tailrace.relations') IS NULL THEN RETURN; END IF;
  WHILE EXISTS (
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND state = 'active' AND backend_xid IS NOT NULL AND query_start < began)
  LOOP
    IF clock_timestamp() > began + '1 s' THEN RETURN; END IF;
    PERFORM pg_sleep(0.02), pg_stat_clear_snapshot();
  END LOOP;
  DROP VIEW tailrace.relations;
  DROP FUNCTION IF EXISTS tailrace.audit, tailrace.describe, tailrace.dispatch, tailrace.dropped, tailrace.ended, tailrace.has_committed,
    tailrace.may_say, tailrace.misplaced, tailrace.move, tailrace.place, tailrace.place_all, tailrace.remove_capture,
    tailrace.starting, tailrace.statement;
EXCEPTION WHEN lock_not_available OR undefined_table THEN NULL;
END $$;
