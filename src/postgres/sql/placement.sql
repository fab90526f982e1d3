-- How the triggers keep the publications in step with DDL. They publish only tables that the statement has locked, and
-- leave the rest to the service. They withdraw a table only where the application's statements would otherwise fail.

-- The tables that this transaction has locked for DDL. It takes time in proportion to all the server's locks.
CREATE OR REPLACE FUNCTION tailrace.locked() RETURNS SETOF oid LANGUAGE sql AS $$
  SELECT DISTINCT relation FROM pg_locks
  WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
$$;

-- Whether this transaction keeps other writers out of a table already, so that publishing it adds no lock that matters.
-- A transaction that wrote before the table was published would be decoded in part, or not at all.
CREATE OR REPLACE FUNCTION tailrace.holds(relid oid, tag text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA') THEN
    IF EXISTS (SELECT FROM pg_class WHERE oid = relid AND xmin = xid(pg_current_xact_id())) THEN RETURN true; END IF;
  END IF;
  IF NOT EXISTS (
    SELECT FROM (SELECT xmin FROM pg_class WHERE oid = relid UNION ALL SELECT xmin FROM pg_index WHERE indrelid = relid OFFSET 0) t
    WHERE tailrace.is_own(xmin))
  THEN
    IF tag = 'ALTER SCHEMA' THEN RETURN false; END IF;
    IF relid NOT IN (SELECT tailrace.locked()) THEN RETURN false; END IF;
  END IF;
  RETURN tailrace.try_lock(relid, 'SHARE ROW EXCLUSIVE');
END $$;

-- Moves a table that has no replica identity out of the publications of updates. Returns its publications.
CREATE OR REPLACE FUNCTION tailrace.stop_updates(relid oid, publications text[], captures text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE present text; capture text;
BEGIN
  FOREACH present IN ARRAY publications LOOP
    capture := tailrace.capture_of(present);
    CONTINUE WHEN capture IS NULL OR tailrace.kind_of(present) <> 'all';
    publications := tailrace.republish(relid, publications, present, CASE WHEN capture = ANY (captures) THEN (
      SELECT tailrace.publication(capture, 'inserts', lane) FROM tailrace.take_lane(capture) lane WHERE lane IS NOT NULL) END);
  END LOOP;
  RETURN publications;
END $$;

-- Publishes more of a table for each capture that wants more. Returns its publications.
CREATE OR REPLACE FUNCTION tailrace.widen(
  relid oid, root_name name[], has_identity boolean, publications text[], captures text[], scopes jsonb[], tag text
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE present text; wanted text; lane int;
BEGIN
  FOR number IN 1..cardinality(captures) LOOP
    present := tailrace.own_among(publications, captures[number]);
    CONTINUE WHEN tailrace.kind_of(present) = 'all';
    wanted := CASE
      -- An old snapshot may lack the rule that put the table where it is.
      WHEN has_identity AND tailrace.kind_of(present) = 'inserts' THEN 'all'
      ELSE tailrace.wanted_kind(scopes[number], root_name[1], root_name[2], has_identity) END;
    CONTINUE WHEN tailrace.breadth(wanted) <= tailrace.breadth(tailrace.kind_of(present));
    EXIT WHEN NOT tailrace.holds(relid, tag);
    lane := tailrace.take_lane(captures[number]);
    CONTINUE WHEN lane IS NULL;
    publications := tailrace.republish(relid, publications, present, tailrace.publication(captures[number], wanted, lane));
  END LOOP;
  RETURN publications;
END $$;

-- Returns the table's publications.
CREATE OR REPLACE FUNCTION tailrace.place_leaf(
  relid oid, root_name name[], has_identity boolean, publications text[], captures text[], scopes jsonb[], tag text
) RETURNS text[] LANGUAGE sql AS $$
  SELECT tailrace.widen(relid, root_name, has_identity,
    CASE WHEN has_identity THEN publications ELSE tailrace.stop_updates(relid, publications, captures) END, captures, scopes, tag)
$$;

-- The captures that have a slot, each with its scope.
CREATE OR REPLACE FUNCTION tailrace.live_scopes(OUT captures text[], OUT scopes jsonb[]) LANGUAGE plpgsql AS $$
BEGIN
  -- Before the scopes are read: adding a rule waits for the holders of this lock.
  LOCK TABLE tailrace.events IN ROW EXCLUSIVE MODE;
  SELECT coalesce(array_agg(id), '{}'), coalesce(array_agg((SELECT c.scope FROM tailrace.captures c WHERE c.id = live.id)), '{}')
  INTO captures, scopes FROM tailrace.capture_ids() live(id);
END $$;

CREATE OR REPLACE FUNCTION tailrace.wants_full_identity(scopes jsonb[], root_name name[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE scope jsonb;
BEGIN
  FOREACH scope IN ARRAY scopes LOOP
    IF scope->'full_identity' = 'true' AND tailrace.covers(scope->'dml', root_name[1], root_name[2]) THEN RETURN true; END IF;
  END LOOP;
  RETURN false;
END $$;

-- The same for a table that an old snapshot shows wrongly. The server's cache knows its key.
CREATE OR REPLACE FUNCTION tailrace.place_outdated(relid oid, captures text[], tag text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE publications text[]; may_be_full boolean;
BEGIN
  publications := tailrace.published(relid, '{}');
  IF publications = '{}' OR relid NOT IN (SELECT tailrace.locked()) THEN RETURN NULL; END IF;
  IF pg_get_replica_identity_index(relid) IS NOT NULL THEN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attgenerated <> '') THEN RETURN NULL; END IF;
    RETURN tailrace.widen(relid, NULL, true, publications, captures, '{}', tag);
  END IF;
  SELECT bool_and(has_identity AND description->'relation'->>'full_identity' = 'true') INTO may_be_full
  FROM tailrace.describe_relations(ARRAY[relid]);
  IF may_be_full THEN RETURN NULL; END IF;
  RETURN tailrace.stop_updates(relid, publications, captures);
END $$;

-- PostgreSQL refuses SET UNLOGGED for a published table before any trigger learns which table is meant.
CREATE OR REPLACE FUNCTION tailrace.before_alter_table(path text, stack text, conforms text) RETURNS void
LANGUAGE plpgsql {search path} AS $$
DECLARE
  written text;
  parts text[];
  relid oid;
  publication text;
BEGIN
  FOREACH written IN ARRAY tailrace.set_unlogged(stack, conforms = 'off') LOOP
    parts := parse_ident(written, false);
    SELECT named INTO relid FROM unnest(
      CASE WHEN cardinality(parts) > 1 THEN ARRAY[parts[cardinality(parts) - 1]] ELSE 'pg_temp'::text || tailrace.schemas_of(path) END
    ) WITH ORDINALITY u(schema, place), to_regclass(format('%I.%I', schema, parts[cardinality(parts)])) named
    WHERE named IS NOT NULL ORDER BY place LIMIT 1;
    CONTINUE WHEN NOT EXISTS (
      SELECT FROM pg_class WHERE oid = relid AND relkind = 'r' AND relpersistence = 'p' AND pg_has_role(session_user, relowner, 'MEMBER'));
    -- The statement's own lock. Taking a weaker one first could deadlock.
    EXECUTE format('LOCK TABLE ONLY %s', relid::regclass);
    FOREACH publication IN ARRAY tailrace.published(relid, ARRAY(
      SELECT pubname::text FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
      WHERE prrelid = relid AND tailrace.capture_of(pubname) IS NOT NULL))
    LOOP
      PERFORM tailrace.withdraw(relid, publication);
      PERFORM set_config('tailrace.released', concat(current_setting('tailrace.released', true), ' ', relid), true);
    END LOOP;
  END LOOP;
END $$;
