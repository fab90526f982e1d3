SELECT c.oid AS relid, c.oid::int8 AS id, n.nspname AS owner, c.relname AS name,
  CASE WHEN c.relispartition THEN (
    WITH RECURSIVE up(relid, depth) AS (
      SELECT c.oid, 0
      UNION ALL SELECT i.inhparent, depth + 1 FROM up JOIN pg_inherits i ON i.inhrelid = up.relid)
    SELECT relid FROM up ORDER BY depth DESC LIMIT 1) ELSE c.oid END::int8 AS root,
  c.relkind = 'p' AS partitioned,
  c.relkind = 'f' OR c.relkind = 'r' AND c.relpersistence = 'u' AS unlogged,
  c.relfilenode::int8 AS file,
  c.relreplident = 'f' AS full_identity,
  -- NULL where publishing updates would make them fail, or would not say which row changed.
  CASE WHEN c.relreplident = 'f' THEN (
    SELECT '{}'::name[] WHERE NOT EXISTS (
      SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated = 'v' AND NOT a.attisdropped))
  ELSE (
    SELECT array_agg(a.attname ORDER BY a.attnum)
    FROM pg_index i JOIN pg_attribute a
      ON a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
    HAVING bool_and(a.attgenerated IN ('', server.sent_generated))) END AS identity,
  ARRAY(
    SELECT p.pubname::text FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
    WHERE r.prrelid = c.oid AND starts_with(p.pubname, 'tailrace_') ORDER BY 1) AS publications,
  ARRAY(SELECT i.indexrelid::int8 FROM pg_index i WHERE i.indrelid = c.oid ORDER BY 1) AS indexes,
  ARRAY(
    SELECT jsonb_build_object(
      'id', a.attnum, 'name', a.attname,
      -- From PostgreSQL 18 on, the constraint can be NOT VALID, and older rows can then have NULLs.
      'not_null', a.attnotnull AND a.attnum <> ALL (ARRAY(
        SELECT k.conkey[1] FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'n' AND NOT k.convalidated)),
      'sent', a.attgenerated IN ('', server.sent_generated),
      'declared_type', a.atttypid::int8, 'base_type', base.oid::int8, 'modifier', base.modifier,
      'type_name', format_type(base.oid, base.modifier), 'bare_type_name', format_type(base.oid, NULL),
      'fields', CASE WHEN a.atttypid >= 16384 THEN (
        WITH RECURSIVE inside(oid, field) AS (
          SELECT a.atttypid, NULL::text
          UNION SELECT part.* FROM inside, LATERAL (SELECT * FROM pg_type t WHERE t.oid = inside.oid OFFSET 0) t, LATERAL (
            SELECT greatest(t.typbasetype, t.typelem), NULL::text
            UNION ALL SELECT rngsubtype, NULL FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT f.atttypid, f.attrelid || '.' || f.attnum FROM pg_attribute f
            WHERE f.attrelid = t.typrelid AND f.attnum > 0 AND NOT f.attisdropped) part)
        SELECT string_agg(field, ' ' ORDER BY field COLLATE "C") FROM inside) END,
      'added_default', (
        WITH RECURSIVE down(relid) AS (
          SELECT c.oid
          UNION ALL SELECT i.inhrelid FROM down JOIN pg_inherits i ON i.inhparent = down.relid WHERE c.relkind = 'p')
        SELECT array_to_string(m.attmissingval, '') FROM down, LATERAL (
          SELECT * FROM pg_attribute m WHERE m.attrelid = down.relid AND m.attname = a.attname OFFSET 0) m
        WHERE m.atthasmissing LIMIT 1))
    FROM pg_attribute a, LATERAL (
      WITH RECURSIVE under(oid, modifier, depth) AS (
        SELECT a.atttypid, a.atttypmod, 0
        UNION ALL SELECT t.typbasetype, t.typtypmod, depth + 1 FROM under, LATERAL (
          SELECT * FROM pg_type t WHERE t.oid = under.oid AND t.typtype = 'd' OFFSET 0) t)
      SELECT * FROM under ORDER BY depth DESC LIMIT 1) base
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND NOT c.relispartition
    ORDER BY a.attnum) AS columns,
  ARRAY(
    SELECT jsonb_build_object('kind', k.contype, 'deferrable', k.condeferrable, 'columns', ARRAY(
      SELECT a.attname FROM unnest(k.conkey) WITH ORDINALITY u(attnum, place)
      JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.attnum ORDER BY place))
    FROM pg_constraint k
    WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u', 'f') AND k.conparentid = 0 AND NOT c.relispartition
    ORDER BY k.oid) AS keys
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, (
  SELECT CASE WHEN current_setting('server_version_num')::int >= 180000 THEN 's' ELSE '' END::"char" AS sent_generated
) server
WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'f' AND c.relispartition) AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('information_schema', 'tailrace', 'tailrace_apply') AND NOT starts_with(n.nspname, 'pg_')
