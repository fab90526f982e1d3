SELECT c.oid AS relid, c.oid::int8 AS id, n.nspname AS owner, c.relnamespace::int8 AS schema_id, c.relname AS name,
  CASE WHEN c.relispartition THEN (
    WITH RECURSIVE up(relid, depth) AS (
      SELECT c.oid, 0
      UNION ALL SELECT i.inhparent, depth + 1 FROM up, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = up.relid OFFSET 0) i)
    SELECT relid FROM up ORDER BY depth DESC LIMIT 1) ELSE c.oid END::int8 AS root,
  c.relkind = 'p' AS partitioned,
  c.relkind = 'f' OR c.relkind = 'r' AND c.relpersistence = 'u' AS unlogged,
  c.relfilenode::int8 AS file,
  c.relreplident = 'f' AS full_identity,
  generated.has_virtual_column,
  -- NULL where publishing updates would make them fail, or would not say which row changed.
  CASE WHEN c.relreplident = 'f' THEN CASE WHEN NOT generated.has_virtual_column THEN '{}'::name[] END
  ELSE (
    SELECT ARRAY(
      SELECT a.attname FROM pg_attribute a
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) ORDER BY a.attnum)
    FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
      AND NOT EXISTS (
        SELECT FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
          AND a.attgenerated NOT IN ('', server.sent_generated))
    LIMIT 1) END AS identity,
  ARRAY(
    SELECT p.pubname::text FROM pg_publication_rel r, LATERAL (SELECT pubname FROM pg_publication WHERE oid = r.prpubid OFFSET 0) p
    WHERE r.prrelid = c.oid AND starts_with(p.pubname, 'tailrace_') ORDER BY 1) AS publications,
  ARRAY(SELECT i.indexrelid::int8 FROM pg_index i WHERE i.indrelid = c.oid ORDER BY 1) AS indexes,
  ARRAY(SELECT attribute FROM (
    SELECT a.attnum AS id, a.attname AS name,
      -- From PostgreSQL 18 on, the constraint can be NOT VALID, and older rows can then have NULLs.
      a.attnotnull AND a.attnum <> ALL (ARRAY(
        SELECT k.conkey[1] FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'n' AND NOT k.convalidated)) AS not_null,
      a.attgenerated IN ('', server.sent_generated) AS sent,
      a.atttypid::int8 AS declared_type, base.type[1] AS base_type, base.type[2] AS modifier,
      format_type(base.type[1]::oid, base.type[2]::int) AS type_name, format_type(base.type[1]::oid, NULL) AS bare_type_name,
      CASE WHEN a.atttypid >= 16384 THEN (
        WITH RECURSIVE inside(oid, field) AS (
          SELECT a.atttypid, NULL::text
          UNION SELECT part.* FROM inside, LATERAL (SELECT * FROM pg_type t WHERE t.oid = inside.oid OFFSET 0) t, LATERAL (
            SELECT greatest(t.typbasetype, t.typelem), NULL::text
            UNION ALL SELECT rngsubtype, NULL FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT f.atttypid, f.attrelid || '.' || f.attnum FROM pg_attribute f
            WHERE f.attrelid = t.typrelid AND f.attnum > 0 AND NOT f.attisdropped) part)
        SELECT string_agg(field, ' ' ORDER BY field COLLATE "C") FROM inside) END AS fields,
      CASE WHEN c.relkind = 'p' THEN (
        WITH RECURSIVE down(relid) AS (
          SELECT c.oid
          UNION ALL SELECT i.inhrelid FROM down, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = down.relid OFFSET 0) i)
        SELECT array_to_string(m.attmissingval, '') FROM down, LATERAL (
          SELECT * FROM pg_attribute m WHERE m.attrelid = down.relid AND m.attname = a.attname OFFSET 0) m
        WHERE m.atthasmissing LIMIT 1)
      WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '') END AS added_default
    FROM pg_attribute a, LATERAL (
      -- No built-in type below 10000 is a domain.
      SELECT CASE WHEN a.atttypid >= 10000 THEN (
        WITH RECURSIVE under(oid, modifier, depth) AS (
          SELECT a.atttypid, a.atttypmod, 0
          UNION ALL SELECT t.typbasetype, t.typtypmod, depth + 1 FROM under, LATERAL (
            SELECT * FROM pg_type t WHERE t.oid = under.oid AND t.typtype = 'd' OFFSET 0) t)
        SELECT ARRAY[oid::int8, modifier] FROM under ORDER BY depth DESC LIMIT 1)
      ELSE ARRAY[a.atttypid::int8, a.atttypmod] END) base(type)
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND NOT c.relispartition
    ORDER BY a.attnum) attribute) AS columns,
  ARRAY(SELECT key FROM (
    SELECT k.contype AS kind, k.condeferrable AS deferrable, ARRAY(
      SELECT a.attname FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = ANY (k.conkey)
      ORDER BY array_position(k.conkey, a.attnum)) AS columns
    FROM pg_constraint k
    WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u', 'f') AND k.conparentid = 0 AND NOT c.relispartition
    ORDER BY k.oid) key) AS keys
FROM pg_class c, LATERAL (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n, (
  SELECT CASE WHEN current_setting('server_version_num')::int >= 180000 THEN 's' ELSE '' END::"char" AS sent_generated
) server, LATERAL (
  SELECT server.sent_generated = 's' AND EXISTS (
    SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attgenerated = 'v' AND NOT a.attisdropped OFFSET 0)
) generated(has_virtual_column)
WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'f' AND c.relispartition) AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('information_schema', 'tailrace', 'tailrace_apply') AND NOT starts_with(n.nspname, 'pg_')
