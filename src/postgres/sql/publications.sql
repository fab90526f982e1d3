-- A capture's publications are named tailrace_CAPTURE_KIND, or tailrace_CAPTURE_KIND_LANE in its pool. The kinds are
-- `all`, `inserts` for tables whose updates would fail if they were published, and `truncates` for tables that only DDL
-- rules reach. A table is in at most one of them.
--
-- ALTER PUBLICATION locks the publication until the transaction ends. So a transaction first takes a lane, which is one
-- publication of each kind, by an advisory lock that it does not wait for. The service adds tables in lane 0, and the
-- application's transactions in the lanes of the pool.
CREATE OR REPLACE FUNCTION tailrace.publication(capture text, kind text, lane int) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT 'tailrace_' || capture || '_' || kind || CASE WHEN lane > 0 THEN '_' || lane::text ELSE '' END
$$;

CREATE OR REPLACE FUNCTION tailrace.publications(capture text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY['tailrace_' || capture || '_all', 'tailrace_' || capture || '_inserts', 'tailrace_' || capture || '_truncates']
$$;

CREATE OR REPLACE FUNCTION tailrace.pool(capture text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT main || '_' || lane::text FROM generate_series(1, {lanes}) lane, unnest(tailrace.publications(capture)) main)
$$;

CREATE OR REPLACE FUNCTION tailrace.capture_of(publication text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN publication ~ '^tailrace_[a-z0-9]+_(all|inserts|truncates)(_[0-9]{1,2})?$' THEN split_part(publication, '_', 2) END
$$;

CREATE OR REPLACE FUNCTION tailrace.kind_of(publication text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT split_part(publication, '_', 3)
$$;

-- Orders the kinds by how much they publish. NULL is none.
CREATE OR REPLACE FUNCTION tailrace.breadth(kind text) RETURNS int LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE kind WHEN 'all' THEN 3 WHEN 'inserts' THEN 2 WHEN 'truncates' THEN 1 ELSE 0 END
$$;

-- The capture's own among a table's publications.
CREATE OR REPLACE FUNCTION tailrace.own_among(publications text[], capture text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE publication text;
BEGIN
  FOREACH publication IN ARRAY publications LOOP
    IF starts_with(publication, 'tailrace_' || capture || '_') THEN RETURN publication; END IF;
  END LOOP;
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION tailrace.covers(cover jsonb, owner text, name text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT (cover->'everything' = 'true' OR cover->'schemas' ? owner OR cover->'tables'->owner ? name) IS TRUE
    AND (cover->'excluded'->owner ? name) IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION tailrace.wanted_kind(scope jsonb, owner text, name text, has_identity boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE
    WHEN tailrace.covers(scope->'dml', owner, name) THEN CASE WHEN has_identity THEN 'all' ELSE 'inserts' END
    WHEN tailrace.covers(scope->'ddl', owner, name) THEN 'truncates' END
$$;

-- The first half of the advisory lock's key is "tail" in ASCII.
CREATE OR REPLACE FUNCTION tailrace.try_lane(capture text, lane int) RETURNS boolean LANGUAGE sql AS $$
  SELECT pg_try_advisory_xact_lock(1952541036, hashtext(capture COLLATE "C") # lane)
$$;

-- A lane of the pool for this transaction, or NULL if others have them all.
CREATE OR REPLACE FUNCTION tailrace.take_lane(capture text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE held int := substring(current_setting('tailrace.lane', true) FROM '^[0-9]{1,2}$');
BEGIN
  IF NOT EXISTS (SELECT FROM tailrace.pools p WHERE p.capture = take_lane.capture AND is_open) THEN
    -- The capture dates from format 1, and its stream does not read the pool yet.
    PERFORM pg_advisory_xact_lock(1952541036, hashtext(capture COLLATE "C"));
    RETURN 0;
  END IF;
  IF held BETWEEN 1 AND {lanes} AND tailrace.try_lane(capture, held) THEN RETURN held; END IF;
  FOR lane IN 1..{lanes} LOOP
    IF tailrace.try_lane(capture, lane) THEN
      PERFORM set_config('tailrace.lane', lane::text, true);
      RETURN lane;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Runs a statement of ours, which the triggers would otherwise record or report as tampering.
CREATE OR REPLACE FUNCTION tailrace.own_ddl(statement text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE ignored text;
BEGIN
  ignored := set_config('tailrace.own_ddl', 'on', true);
  EXECUTE statement;
  ignored := set_config('tailrace.own_ddl', '', true);
END $$;

-- Never joins the lock's queue, where the application would have to wait behind us.
CREATE OR REPLACE FUNCTION tailrace.try_lock(relid oid, mode text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK TABLE ONLY %s IN %s MODE NOWAIT', relid::regclass, mode);
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Takes a table that the caller has locked out of a publication.
CREATE OR REPLACE FUNCTION tailrace.withdraw(relid oid, publication text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE entry oid;
BEGIN
  IF NOT tailrace.try_lane(tailrace.capture_of(publication), ('0' || split_part(publication, '_', 4))::int) THEN
    -- Another transaction has the publication locked for some other table, and this table's updates would fail if it
    -- stayed in. So we delete the catalog rows that ALTER PUBLICATION would. The caller's own DDL on the table has
    -- invalidated every cache of them.
    BEGIN
      DELETE FROM pg_publication_rel
      WHERE prrelid = relid AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = publication::name)
      RETURNING oid INTO STRICT entry;
      DELETE FROM pg_depend WHERE classid = 'pg_publication_rel'::regclass AND objid = entry;
      RETURN;
    EXCEPTION WHEN insufficient_privilege OR no_data_found OR serialization_failure THEN
      -- Our owner is no superuser, or the snapshot is older than the row. Only waiting is left.
      NULL;
    END;
  END IF;
  PERFORM tailrace.own_ddl(format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, relid::regclass));
EXCEPTION WHEN undefined_object THEN
  -- The capture has just been dropped.
  NULL;
END $$;

-- Puts a table that the caller has locked in `wanted`, in place of `present`. Either may be NULL.
CREATE OR REPLACE FUNCTION tailrace.republish(relid oid, publications text[], present text, wanted text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
  IF present IS NOT NULL THEN PERFORM tailrace.withdraw(relid, present); END IF;
  IF wanted IS NULL THEN RETURN array_remove(publications, present); END IF;
  -- The capture may have been dropped just before we took the lane. Its slot goes first.
  IF NOT EXISTS (SELECT FROM pg_get_replication_slots() WHERE slot_name = ('tailrace_' || tailrace.capture_of(wanted))::name) THEN
    RETURN array_remove(publications, present);
  END IF;
  PERFORM tailrace.own_ddl(format('ALTER PUBLICATION %I ADD TABLE ONLY %s', wanted, relid::regclass));
  RETURN ARRAY(SELECT p FROM unnest(array_remove(publications, present) || wanted) p ORDER BY p COLLATE "C");
END $$;

-- False if another transaction is using the table.
CREATE OR REPLACE FUNCTION tailrace.give_full_identity(relid oid) RETURNS boolean LANGUAGE plpgsql SET quote_all_identifiers = on AS $$
BEGIN
  IF NOT tailrace.try_lock(relid, 'ACCESS EXCLUSIVE') THEN RETURN false; END IF;
  PERFORM tailrace.own_ddl(format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', relid::regclass));
  RETURN true;
EXCEPTION WHEN object_in_use THEN
  RETURN false;
END $$;

CREATE OR REPLACE FUNCTION tailrace.create_publications(names text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  name text;
  more text := CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ', publish_generated_columns = stored' END;
BEGIN
  FOREACH name IN ARRAY names LOOP
    PERFORM tailrace.own_ddl(format('CREATE PUBLICATION %I WITH (publish = %L%s)', name, CASE tailrace.kind_of(name)
      WHEN 'all' THEN 'insert, update, delete, truncate' WHEN 'inserts' THEN 'insert, truncate' ELSE 'truncate' END, more));
  END LOOP;
END $$;

-- Changes whenever one of the catalog rows that a capture relies on does, even if it is changed back.
CREATE OR REPLACE FUNCTION tailrace.seal(capture text) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(version, ' ' ORDER BY version) FROM (
    SELECT oid || '.' || xmin FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_')
    UNION ALL SELECT oid || '.' || xmin FROM pg_publication WHERE pubname = ANY (tailrace.publications(capture))
    UNION ALL SELECT r.oid || '.' || r.xmin FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
      WHERE r.prrelid = 'tailrace.events'::regclass AND p.pubname = ANY (tailrace.publications(capture))) t(version)
$$;

CREATE OR REPLACE FUNCTION tailrace.pool_seal(capture text) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(oid || '.' || xmin, ' ' ORDER BY oid)
  FROM pg_publication WHERE pubname = ANY ((SELECT tailrace.pool(capture))::name[])
$$;
