-- The files of this directory install schema tailrace, or upgrade it while the application runs. So they lock nothing
-- that exists, and a function keeps its name only if the triggers of format 1 can still call it.
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
CREATE SCHEMA IF NOT EXISTS tailrace;
DO $$ BEGIN
  -- Whoever owns the schema, or something in it, could make the triggers run their code.
  IF EXISTS (
    SELECT FROM pg_roles WHERE NOT rolsuper AND rolname <> current_user AND oid IN (
      SELECT nspowner FROM pg_namespace WHERE nspname = 'tailrace'
      UNION SELECT proowner FROM pg_proc WHERE pronamespace = 'tailrace'::regnamespace
      UNION SELECT relowner FROM pg_class WHERE relnamespace = 'tailrace'::regnamespace
        AND relname IN ('captures', 'events', 'pools', 'settling', 'restored'))
  ) THEN
    RAISE 'schema tailrace or something in it belongs to an ordinary user: see what is in it, then drop it or give it to a superuser';
  END IF;
  -- The roles that an earlier setup was run for keep their rights.
  PERFORM set_config('tailrace.service_roles', ARRAY(
    SELECT a.grantee FROM pg_proc p, aclexplode(p.proacl) a
    WHERE p.oid = to_regprocedure('tailrace.add_capture(text)') AND a.grantee NOT IN (0, p.proowner))::text, true);
END $$;

-- What each capture's rules reach, and the state in which its main publications and our triggers were left.
CREATE TABLE IF NOT EXISTS tailrace.captures (id text PRIMARY KEY, scope jsonb NOT NULL, seal text);

-- Each capture's pool of publications. A stream can name them from the LSN `since` on, by when every transaction
-- below `horizon` has ended. Triggers use them once the pool `is_open`.
CREATE TABLE IF NOT EXISTS tailrace.pools (
  capture text PRIMARY KEY, seal text, horizon xid8, since pg_lsn, is_open boolean NOT NULL DEFAULT false);

-- Tables that the service has published while transactions below `horizon` may have been writing them.
CREATE TABLE IF NOT EXISTS tailrace.settling (capture text, relid oid, horizon xid8, PRIMARY KEY (capture, relid));

-- Always empty: a row is deleted as soon as it is in the log.
CREATE TABLE IF NOT EXISTS tailrace.events (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), event text NOT NULL);
-- To truncate it, vacuum would take a lock that the application's DDL has to wait for.
-- And compressing an event would take longer than writing it.
ALTER TABLE tailrace.events SET (vacuum_truncate = off, toast.vacuum_truncate = off, toast_tuple_target = 8160);

-- The restore of a dump ends by refreshing this, which lets the triggers drop the publications that came with it.
CREATE MATERIALIZED VIEW IF NOT EXISTS tailrace.restored AS SELECT true AS restored;

-- Keeps members of pg_write_all_data out. Row-level security would too, but it makes pg_dump fail.
-- It runs for every event, so its names are qualified in place of setting search_path.
CREATE OR REPLACE FUNCTION tailrace.guard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  -- Only the owner may call it. The owner's name would have to be read from pg_class, which an old snapshot may hide.
  IF pg_catalog.has_function_privilege('tailrace.emit(pg_catalog.jsonb)'::pg_catalog.regprocedure::pg_catalog.oid, 'EXECUTE') THEN
    RETURN NULL;
  END IF;
  RAISE insufficient_privilege USING MESSAGE = pg_catalog.format('permission denied: only Tailrace writes tailrace.%s', TG_TABLE_NAME);
END $$;

CREATE OR REPLACE FUNCTION tailrace.format_version() RETURNS int LANGUAGE sql AS 'SELECT {format}';

-- Returns the number of the command that wrote it, within the transaction.
CREATE OR REPLACE FUNCTION tailrace.write_event(content text) RETURNS cid LANGUAGE plpgsql AS $$
DECLARE place tid; command cid;
BEGIN
  -- As unique as a random id, and much cheaper.
  INSERT INTO tailrace.events VALUES (encode(int8send(pg_backend_pid()) || timestamptz_send(clock_timestamp()), 'hex')::uuid, content)
  RETURNING ctid, cmin INTO place, command;
  DELETE FROM tailrace.events WHERE ctid = place;
  RETURN command;
END $$;

-- Keeps the command's number for altered_descendants. Returns true.
CREATE OR REPLACE FUNCTION tailrace.write_ddl_event(event json) RETURNS boolean LANGUAGE sql AS $$
  SELECT set_config('tailrace.last_event', tailrace.write_event(event::text)::text, true) IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION tailrace.emit(event jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tailrace.write_event(event::text);
END $$;

-- For a table that the statement may not have locked. False if another transaction has.
CREATE OR REPLACE FUNCTION tailrace.is_empty(relid oid) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
  RETURN pg_relation_size(relid) = 0;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- What the triggers need in order to place each relation, and its description for an event.
CREATE OR REPLACE FUNCTION tailrace.describe_relations(relids oid[]) RETURNS TABLE (
  relid oid, root_name name[], is_logged_leaf boolean, has_identity boolean, can_be_full boolean,
  publications text[], description json
) LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY SELECT r.relid,
    (SELECT ARRAY[n.nspname, c.relname] FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = r.root::oid LIMIT 1),
    NOT (r.partitioned OR r.unlogged), r.identity IS NOT NULL, NOT r.has_virtual_column, r.publications,
    json_build_object(
      'relation', r,
      'empty', (r.partitioned OR r.file <> 0 AND tailrace.is_empty(r.relid)) IS TRUE,
      'changes_in_transaction', pg_stat_get_xact_tuples_updated(r.relid) + pg_stat_get_xact_tuples_deleted(r.relid),
      'changes_before', pg_stat_get_tuples_updated(r.relid) + pg_stat_get_tuples_deleted(r.relid))
  FROM (SELECT * FROM ({relations}) r WHERE r.relid = ANY (relids) OFFSET 0) r;
END $$;
