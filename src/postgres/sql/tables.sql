SET LOCAL search_path = pg_catalog, pg_temp;
CREATE SCHEMA IF NOT EXISTS tailrace;
-- Whoever owns the schema, or has put a function in it, could make the triggers below run their code.
DO $$ BEGIN
  IF EXISTS (
    SELECT FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner
    WHERE n.nspname = 'tailrace' AND (
      NOT r.rolsuper AND r.rolname <> current_user OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid))
  ) THEN
    RAISE 'schema tailrace belongs to an ordinary user or already holds functions: see what is in it, then drop it or give it to a superuser';
  END IF;
END $$;

-- What each capture's rules reach, and the state in which its publications and our triggers were left.
CREATE TABLE tailrace.captures (id text PRIMARY KEY, scope jsonb NOT NULL, seal text);
-- Always empty: a row is deleted as soon as it is in the log.
CREATE TABLE tailrace.events (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), event text NOT NULL);

-- Keeps members of pg_write_all_data out. Row-level security would too, but it makes pg_dump fail.
CREATE FUNCTION tailrace.guard() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- Only the owner may call it. The owner's name would have to be read from pg_class, which an old snapshot may hide.
  IF has_function_privilege('tailrace.emit(jsonb)', 'EXECUTE') THEN RETURN NULL; END IF;
  RAISE insufficient_privilege USING MESSAGE = format('permission denied: only Tailrace writes %s', TG_RELID::regclass);
END $$;
CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON tailrace.captures EXECUTE FUNCTION tailrace.guard();
CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON tailrace.events EXECUTE FUNCTION tailrace.guard();
ALTER TABLE tailrace.captures ENABLE ALWAYS TRIGGER guard;
ALTER TABLE tailrace.events ENABLE ALWAYS TRIGGER guard;

CREATE VIEW tailrace.relations AS
{relations};

CREATE FUNCTION tailrace.format_version() RETURNS int LANGUAGE sql AS 'SELECT 1';

CREATE FUNCTION tailrace.emit(event jsonb) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE place tid;
BEGIN
  INSERT INTO tailrace.events (event) VALUES (emit.event::text) RETURNING ctid INTO place;
  DELETE FROM tailrace.events WHERE ctid = place;
END $$;

CREATE FUNCTION tailrace.describe(relids oid[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE outdated int8[] := tailrace.outdated(relids);
BEGIN
  RETURN coalesce((
    SELECT jsonb_agg(jsonb_build_object(
      'relation', to_jsonb(r) || jsonb_build_object('publications', tailrace.published(r.relid, r.publications)),
      'empty', (pg_relation_size(r.relid) = 0 AND (r.file <> 0 OR r.partitioned)) IS TRUE,
      'changes_in_transaction', pg_stat_get_xact_tuples_updated(r.relid) + pg_stat_get_xact_tuples_deleted(r.relid),
      'changes_before', pg_stat_get_tuples_updated(r.relid) + pg_stat_get_tuples_deleted(r.relid)))
    FROM tailrace.relations r
    WHERE r.relid = ANY (relids) AND r.id <> ALL (outdated)), '[]');
END $$;
