-- Above READ COMMITTED, a trigger's queries see the catalog and our own tables as they were when the application's
-- transaction began. These functions find out what is so now.
CREATE FUNCTION tailrace.keeps_snapshot() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
$$;

-- Slots are not subject to snapshots.
CREATE FUNCTION tailrace.capture_ids() RETURNS SETOF text LANGUAGE sql AS $$
  SELECT id FROM tailrace.captures
  UNION SELECT substr(slot_name::text, length('tailrace_') + 1) FROM pg_replication_slots
  WHERE tailrace.keeps_snapshot() AND database = current_database() AND NOT temporary AND starts_with(slot_name, 'tailrace_')
$$;

-- Our publications that list a relation. `seen` is the snapshot's answer; object addresses come from the server's caches.
CREATE FUNCTION tailrace.published(relid oid, seen text[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE names text[]; publication text; present text[] := '{}';
BEGIN
  IF NOT tailrace.keeps_snapshot() THEN RETURN seen; END IF;
  names := (pg_identify_object_as_address('pg_class'::regclass, relid, 0)).object_names;
  FOR publication IN
    SELECT p FROM tailrace.capture_ids() id, unnest(tailrace.publications(id)) p WHERE names IS NOT NULL ORDER BY p COLLATE "C"
  LOOP
    BEGIN
      PERFORM pg_get_object_address('publication relation', names, ARRAY[publication]);
      present := present || publication;
    EXCEPTION WHEN undefined_object THEN NULL;
    END;
  END LOOP;
  RETURN present;
END $$;

-- A row has only the low 32 bits of a transaction's id. The rest are those that bring it nearest to our own.
CREATE FUNCTION tailrace.has_committed(writer xid) RETURNS boolean LANGUAGE sql AS $$
  SELECT CASE WHEN low = 0 THEN false
    ELSE pg_xact_status((own + ((low - own + 2147483648) & 4294967295) - 2147483648)::text::xid8) = 'committed' END
  FROM (SELECT writer::text::int8, pg_current_xact_id()::text::int8) t(low, own)
$$;

-- The relations that another transaction has created or altered since the snapshot, and that cannot be described.
CREATE FUNCTION tailrace.outdated(relids oid[]) RETURNS int8[] LANGUAGE plpgsql AS $$
BEGIN
  IF NOT tailrace.keeps_snapshot() THEN RETURN '{}'; END IF;
  RETURN ARRAY(
    SELECT DISTINCT relid::int8 FROM unnest(array_remove(relids, NULL)) relid
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relid) OR EXISTS (
      SELECT FROM (
        SELECT xmax FROM pg_class WHERE oid = relid
        UNION ALL SELECT n.xmax FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = relid
        UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = relid
        UNION ALL SELECT xmax FROM pg_index WHERE indrelid = relid
        UNION ALL SELECT xmax FROM pg_constraint WHERE conrelid = relid OFFSET 0) seen(replacer)
      WHERE tailrace.has_committed(replacer)));
END $$;
