-- Above READ COMMITTED, a trigger's queries see the catalog and our own tables as they were when the application's
-- transaction began. These functions find out what is so now.
CREATE OR REPLACE FUNCTION tailrace.keeps_snapshot() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
$$;

-- The captures that have a slot, which those of a restored dump do not. Slots are not subject to snapshots.
CREATE OR REPLACE FUNCTION tailrace.capture_ids() RETURNS SETOF text LANGUAGE sql STABLE AS $$
  SELECT substr(slot_name::text, length('tailrace_') + 1) COLLATE "default" FROM pg_get_replication_slots()
  WHERE NOT temporary AND starts_with(slot_name, 'tailrace_') AND datoid = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- Those of the candidates that list the relation. Object addresses come from the server's caches.
CREATE OR REPLACE FUNCTION tailrace.listing(relid oid, candidates text[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  names text[] := (pg_identify_object_as_address('pg_class'::regclass, relid, 0)).object_names;
  publication text;
  present text[] := '{}';
BEGIN
  FOR publication IN SELECT DISTINCT p COLLATE "C" FROM unnest(candidates) p WHERE names IS NOT NULL ORDER BY 1 LOOP
    BEGIN
      PERFORM pg_get_object_address('publication relation', names, ARRAY[publication]);
      present := present || publication;
    EXCEPTION WHEN undefined_object THEN NULL;
    END;
  END LOOP;
  RETURN present;
END $$;

-- Our publications that list a relation. `seen` is the snapshot's answer. Since then the service may have put the
-- relation in lane 0; only DDL, which makes it outdated, can have put it in another.
CREATE OR REPLACE FUNCTION tailrace.published(relid oid, seen text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  IF NOT tailrace.keeps_snapshot() THEN RETURN seen; END IF;
  RETURN tailrace.listing(relid, seen || ARRAY(
    SELECT unnest(tailrace.publications(id) || CASE WHEN tailrace.outdated(ARRAY[relid]) <> '{}' THEN tailrace.pool(id) END)
    FROM tailrace.capture_ids() id));
END $$;

-- A row has only the low 32 bits of a transaction's id. The rest are those that bring it nearest to our own.
CREATE OR REPLACE FUNCTION tailrace.status_of(writer xid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  low int8 := writer::text;
  own int8 := pg_current_xact_id()::text;
  whole int8 := own + ((low - own + 2147483648) & 4294967295) - 2147483648;
BEGIN
  RETURN CASE WHEN low > 2 AND whole > 2 THEN pg_xact_status(whole::text::xid8) END;
END $$;

-- For a row that this transaction can see: whether it wrote that row. A frozen row's id may lie in the future.
CREATE OR REPLACE FUNCTION tailrace.is_own(writer xid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RETURN age(writer) <= 0 AND tailrace.status_of(writer) IS NOT DISTINCT FROM 'in progress';
EXCEPTION WHEN invalid_parameter_value THEN
  RETURN false;
END $$;

-- The relations that another transaction has created or altered since the snapshot, and that cannot be described.
CREATE OR REPLACE FUNCTION tailrace.outdated(relids oid[]) RETURNS int8[] LANGUAGE plpgsql AS $$
BEGIN
  IF NOT tailrace.keeps_snapshot() THEN RETURN '{}'; END IF;
  RETURN ARRAY(
    SELECT DISTINCT relid::int8 FROM unnest(array_remove(relids, NULL)) relid
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relid OFFSET 0) OR EXISTS (
      SELECT FROM (
        SELECT xmax FROM pg_class WHERE oid = relid
        UNION ALL SELECT n.xmax FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = relid
        UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = relid
        UNION ALL SELECT xmax FROM pg_index WHERE indrelid = relid
        UNION ALL SELECT xmax FROM pg_constraint WHERE conrelid = relid OFFSET 0) seen(replacer)
      WHERE replacer <> '0' AND tailrace.status_of(replacer) = 'committed'));
END $$;
