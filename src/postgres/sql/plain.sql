-- The short path, for a statement that changed one plain table: a logged table without partitions, children, generated
-- columns or nested types, whose row type nothing uses. Most of what a query on the catalog costs is starting its plan,
-- so this one has no joins or sorts, and the service makes of its rows what relations.sql would have given.

-- Whether a type is neither a domain nor made of other types.
CREATE OR REPLACE FUNCTION tailrace.is_plain_type(type oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pg_type WHERE oid = type AND typtype IN ('b', 'e') AND typelem = 0);
END $$;

-- By column number. No other part of a description depends on how the session formats values.
CREATE OR REPLACE FUNCTION tailrace.added_defaults(relid oid) RETURNS jsonb LANGUAGE plpgsql STABLE {pinned} AS $$
BEGIN
  RETURN (SELECT jsonb_object_agg(attnum, array_to_string(attmissingval, '')) FROM pg_attribute WHERE attrelid = relid AND atthasmissing);
END $$;

-- Returns the table's publications, or NULL if the general path has to decide.
CREATE OR REPLACE FUNCTION tailrace.place_plain(relid oid, names name[], has_identity boolean, publications text[], tag text)
RETURNS text[] LANGUAGE plpgsql {pinned} AS $$
DECLARE live record := tailrace.live_scopes();
BEGIN
  IF live.captures = '{}' OR NOT has_identity AND tailrace.wants_full_identity(live.scopes, names) THEN RETURN NULL; END IF;
  RETURN tailrace.place_leaf(relid, names, has_identity, publications, live.captures, live.scopes, tag);
END $$;

-- Places a table that the statement has locked, and writes its event. Does neither, and returns false, if the table is
-- not plain. Without `objects` and `relid`, it looks for one command on a table. stream/plain.rs reads the arrays.
CREATE OR REPLACE FUNCTION tailrace.record_plain(tag text, path text, stack text, objects json[], relid oid) RETURNS boolean
LANGUAGE plpgsql {planned} AS $$
DECLARE
  altered oid[];
  owner name;
  schema_id int8;
  name name;
  file int8;
  is_full boolean;
  columns json[];
  keys json[];
  indexes json[];
  publications text[];
  captures text[];
  publication text;
  lacking text[];
  identity_index oid;
  placed text[];
  moved json;
BEGIN
  IF tailrace.keeps_snapshot() OR current_setting('tailrace.released', true) <> '' THEN RETURN false; END IF;
  IF relid IS NULL THEN
    altered := ARRAY(
      SELECT CASE WHEN object_type IN ('table', 'table column') AND NOT in_extension THEN objid END FROM pg_event_trigger_ddl_commands());
    relid := CASE WHEN cardinality(altered) = 1 THEN altered[1] END;
    IF relid IS NULL THEN RETURN false; END IF;
  END IF;

  SELECT (parse_ident(relnamespace::regnamespace::text))[1], relnamespace, relname, relfilenode, relreplident = 'f',
    -- A column or a constraint that is not plain gives NULL. No built-in type below 10000 is a domain.
    ARRAY(
      SELECT CASE WHEN attgenerated = '' AND (atttypid < 10000 OR tailrace.is_plain_type(atttypid)) THEN json_build_array(
        attnum, attname, attnotnull, atttypid::int8, atttypmod, format_type(atttypid, atttypmod), format_type(atttypid, NULL),
        CASE WHEN atthasmissing THEN (SELECT tailrace.added_defaults(relid)) ->> attnum::text END) END
      FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped),
    ARRAY(
      SELECT CASE WHEN contype <> 'n' THEN json_build_array(oid::int8, contype, condeferrable, conkey) END
      FROM pg_constraint WHERE conrelid = relid AND (contype IN ('p', 'u', 'f') AND conparentid = 0 OR contype = 'n' AND NOT convalidated)),
    ARRAY(SELECT json_build_array(indexrelid::int8, indnkeyatts, indkey) FROM pg_index WHERE indrelid = relid),
    ARRAY(SELECT (SELECT pubname::text FROM pg_publication WHERE oid = prpubid) FROM pg_publication_rel WHERE prrelid = relid),
    ARRAY(SELECT id FROM tailrace.captures)
  INTO owner, schema_id, name, file, is_full, columns, keys, indexes, publications, captures
  FROM pg_class
  WHERE oid = relid AND relkind = 'r' AND relpersistence = 'p' AND NOT relispartition AND NOT relhassubclass AND NOT EXISTS (
    SELECT FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND deptype <> 'i'
      AND refobjid = ANY (ARRAY[reltype, (SELECT typarray FROM pg_type WHERE oid = reltype)]) OFFSET 0);
  IF NOT FOUND OR num_nulls(VARIADIC columns || keys) > 0
    OR owner IN ('information_schema', 'tailrace', 'tailrace_apply') OR starts_with(owner, 'pg_')
  THEN
    RETURN false;
  END IF;

  identity_index := pg_get_replica_identity_index(relid);
  -- No scope can ask for more of a table whose changes every capture publishes in full.
  lacking := captures;
  FOREACH publication IN ARRAY publications LOOP
    lacking := array_remove(lacking, CASE WHEN tailrace.kind_of(publication) = 'all' AND starts_with(publication, 'tailrace_')
      THEN split_part(publication, '_', 2) END);
  END LOOP;
  IF identity_index IS NULL AND NOT is_full OR lacking <> '{}' OR captures = '{}' THEN
    placed := tailrace.place_plain(relid, ARRAY[owner, name], is_full OR identity_index IS NOT NULL, publications, tag);
    IF placed IS NULL THEN RETURN false; END IF;
    IF placed <> publications THEN
      moved := json_build_array(placed, pg_stat_get_tuples_updated(relid) + pg_stat_get_tuples_deleted(relid));
    END IF;
  END IF;

  RETURN tailrace.write_ddl_event(json_build_object('kind', 'plain', 'ddl', json_build_array(
    tailrace.describe_statement(tag, path, stack), objects,
    relid::int8, owner, schema_id, name, file, is_full, identity_index::int8, columns, keys, indexes, publications, moved,
    file <> 0 AND pg_relation_size(relid) = 0, pg_stat_get_xact_tuples_updated(relid) + pg_stat_get_xact_tuples_deleted(relid))));
END $$;
