-- The schema objects of the tables $1, and those that they share, with the types $2 and the sequences $3.
-- A table's objects have its oid as `root`, and shared ones have 0. `kind` is a SchemaObjectKind.
WITH RECURSIVE tree(root, relid, parent, depth, xid) AS (
  SELECT oid, oid, 0::oid, 0, xmin::text FROM pg_class WHERE oid = ANY ($1::oid[])
  UNION ALL
  SELECT root, i.inhrelid, relid, depth + 1, i.xmin::text
  FROM tree, LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = relid OFFSET 0) i
  WHERE (SELECT relispartition FROM pg_class WHERE oid = i.inhrelid)
), attribute AS (
  SELECT root, a.xmin::text AS xid, attnum, attname, atttypid, atttypmod, attcollation, attnotnull, attidentity, attgenerated
  FROM tree, LATERAL (SELECT xmin, * FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped OFFSET 0) a
  WHERE depth = 0
), owned(root, relid, attnum, attname, is_identity) AS (
  SELECT root, d.objid, attnum, attname, d.deptype = 'i' FROM attribute, LATERAL (
    SELECT objid, deptype FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = root AND refobjsubid = attnum AND classid = 'pg_class'::regclass OFFSET 0) d
  WHERE (SELECT relkind FROM pg_class WHERE oid = d.objid) = 'S'
),
-- `address` is where pg_depend has the object's needs, and `code` is its expression tree.
own(root, kind, place, id, parent, namespace, name, definition, xid, address, code, extra) AS (
  SELECT root, 'COLUMN', attnum::int8, attnum::int8, 0::oid, 0::oid, attname::text,
    format_type(atttypid, atttypmod) || CASE WHEN attcollation <> (SELECT typcollation FROM pg_type WHERE oid = atttypid)
      THEN ' COLLATE ' || attcollation::regcollation ELSE '' END,
    xid, ARRAY['pg_class'::regclass::oid, root, attnum::int::oid], NULL::text, jsonb_build_object('not_null', attnotnull)
  FROM attribute
  UNION ALL
  SELECT root, CASE attgenerated WHEN '' THEN 'DEFAULT' ELSE 'GENERATED' END, attnum, attnum, 0, 0, attname,
    format(CASE attgenerated WHEN '' THEN '%s' WHEN 's' THEN '(%s) STORED' ELSE '(%s) VIRTUAL' END, pg_get_expr(adbin, root)),
    d.xmin::text, ARRAY['pg_attrdef'::regclass::oid, d.oid, 0], adbin::text, NULL
  FROM attribute, LATERAL (SELECT xmin, * FROM pg_attrdef WHERE adrelid = root AND adnum = attnum OFFSET 0) d
  UNION ALL
  SELECT root, 'IDENTITY', attnum, attnum, 0, 0, attname,
    format('GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
      (SELECT CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END FROM pg_attribute a WHERE attrelid = root AND a.attnum = owned.attnum),
      relid::regclass, (SELECT {sequence options} FROM pg_sequence WHERE seqrelid = relid)),
    NULL, NULL, NULL, jsonb_build_object('sql_name', relid::regclass::text)
  FROM owned WHERE is_identity
  UNION ALL
  SELECT root, 'SEQUENCE', attnum, relid::int8, 0, c.relnamespace, c.relname,
    (SELECT 'AS ' || seqtypid::regtype || ' ' || {sequence options} FROM pg_sequence WHERE seqrelid = relid),
    NULL, NULL, NULL, jsonb_build_object('sql_name', relid::regclass::text, 'owning_column', attname)
  FROM owned, LATERAL (SELECT * FROM pg_class WHERE oid = relid OFFSET 0) c WHERE NOT is_identity
  UNION ALL
  SELECT root, 'PARTITION_KEY', depth, relid::int8, relid, 0, '', pg_get_partkeydef(relid), xid,
    ARRAY['pg_class'::regclass::oid, relid, 0], k.partexprs::text, NULL
  FROM tree, LATERAL (SELECT * FROM pg_partitioned_table WHERE partrelid = relid OFFSET 0) k
  UNION ALL
  SELECT root, 'PARTITION', depth, relid::int8, parent, c.relnamespace, c.relname, pg_get_expr(c.relpartbound, 0), xid, NULL, NULL, NULL
  FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = relid OFFSET 0) c WHERE depth > 0
  UNION ALL
  -- One that a partition has from its parent comes with the parent's.
  SELECT root, 'CONSTRAINT', depth, k.oid::int8, relid, 0, conname, pg_get_constraintdef(k.oid), k.xmin::text,
    CASE WHEN contype IN ('c', 'f') THEN ARRAY['pg_constraint'::regclass::oid, k.oid, 0] ELSE ARRAY['pg_class'::regclass::oid, conindid, 0] END,
    concat(conbin::text, (SELECT concat(indexprs::text, indpred::text) FROM pg_index WHERE indexrelid = conindid AND contype = 'x'),
      ' :opnos (o ', array_to_string(conexclop, ' ')),
    CASE WHEN contype = 'f' THEN jsonb_build_object('referenced_object_id', confrelid::int8, 'sql_name', confrelid::regclass::text) END
  FROM tree, LATERAL (SELECT xmin, * FROM pg_constraint WHERE conrelid = relid OFFSET 0) k
  WHERE contype IN ('c', 'f', 'p', 'u', 'x') AND conparentid = 0 AND (depth = 0 OR coninhcount = 0)
  UNION ALL
  SELECT root, 'INDEX', depth, indexrelid::int8, relid, 0, c.relname,
    substr(pg_get_indexdef(indexrelid), length(format('CREATE %sINDEX %I ON %s%s ',
      CASE WHEN indisunique THEN 'UNIQUE ' END, c.relname, CASE WHEN c.relkind = 'I' THEN 'ONLY ' END, relid::regclass)) + 1),
    i.xmin::text, ARRAY['pg_class'::regclass::oid, indexrelid, 0], concat(indexprs::text, indpred::text), jsonb_build_object('unique', indisunique)
  FROM tree, LATERAL (SELECT xmin, * FROM pg_index WHERE indrelid = relid OFFSET 0) i,
    LATERAL (SELECT * FROM pg_class WHERE oid = indexrelid OFFSET 0) c
  WHERE indisvalid AND NOT c.relispartition AND NOT EXISTS (
    SELECT FROM pg_constraint WHERE conrelid = relid AND conindid = indexrelid AND contype IN ('p', 'u', 'x') OFFSET 0)
), used(class, oid) AS (
  SELECT * FROM (
    SELECT 'pg_type'::regclass::oid, unnest($2::oid[])
    UNION SELECT 'pg_class'::regclass::oid, unnest($3::oid[])
    UNION SELECT d.refclassid, d.refobjid FROM own, LATERAL (
      SELECT * FROM pg_depend WHERE classid = address[1] AND objid = address[2] AND objsubid = address[3]::int OFFSET 0) d
    WHERE d.refobjid >= 16384 AND (d.refclassid <> 'pg_class'::regclass
      OR (SELECT relkind FROM pg_class WHERE oid = d.refobjid) = 'S' AND (root, d.refobjid) NOT IN (SELECT root, relid FROM owned))) first
  UNION
  SELECT d.refclassid, d.refobjid FROM used, LATERAL (
    SELECT used.class, used.oid
    UNION ALL SELECT 'pg_class'::regclass::oid, typrelid FROM pg_type WHERE used.class = 'pg_type'::regclass AND oid = used.oid
    UNION ALL SELECT 'pg_constraint'::regclass::oid, oid FROM pg_constraint WHERE used.class = 'pg_type'::regclass AND contypid = used.oid
  ) part(class, oid), LATERAL (SELECT * FROM pg_depend WHERE classid = part.class AND objid = part.oid OFFSET 0) d
  WHERE d.refobjid >= 16384 AND d.refclassid <> 'pg_class'::regclass
), wanted AS (
  -- What belongs to an extension comes with it.
  SELECT * FROM used WHERE oid >= 16384 AND NOT EXISTS (
    SELECT FROM pg_depend WHERE classid = class AND objid = used.oid AND deptype = 'e' OFFSET 0)
), type AS (
  SELECT t.* FROM wanted w, LATERAL (SELECT xmin::text AS xid, * FROM pg_type WHERE oid = w.oid OFFSET 0) t
  WHERE class = 'pg_type'::regclass
    AND (typtype IN ('d', 'e', 'r') OR typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
), shared(root, kind, place, id, parent, namespace, name, definition, xid, address, code, extra) AS (
  SELECT 0::oid, 'EXTENSION', 0::int8, e.oid::int8, 0::oid, extnamespace, extname::text, '', NULL::text, NULL::oid[], NULL::text, NULL::jsonb
  FROM wanted w JOIN pg_extension e ON class = 'pg_extension'::regclass AND e.oid = w.oid
  UNION ALL
  -- The column with the locale has had three names.
  SELECT 0, 'COLLATION', 0, c.oid::int8, 0, collnamespace, collname,
    CASE WHEN collprovider = 'c' THEN format('(lc_collate = %L, lc_ctype = %L)', collcollate, collctype)
    ELSE format('(provider = %s, locale = %L, deterministic = %s%s)', CASE collprovider WHEN 'i' THEN 'icu' ELSE 'builtin' END,
      coalesce(to_jsonb(c) ->> 'colllocale', to_jsonb(c) ->> 'colliculocale', collcollate::text), collisdeterministic::text,
      ', rules = ' || quote_literal(to_jsonb(c) ->> 'collicurules')) END,
    NULL, NULL, NULL, NULL
  FROM wanted w, LATERAL (SELECT * FROM pg_collation WHERE class = 'pg_collation'::regclass AND oid = w.oid OFFSET 0) c
  UNION ALL
  SELECT 0, CASE typtype WHEN 'd' THEN 'DOMAIN' ELSE 'TYPE' END, 0, oid::int8, 0, typnamespace, typname,
    CASE typtype
      WHEN 'e' THEN 'AS ENUM ()'
      WHEN 'd' THEN 'AS ' || format_type(typbasetype, typtypmod) || CASE
        WHEN typcollation <> (SELECT b.typcollation FROM pg_type b WHERE b.oid = type.typbasetype) THEN ' COLLATE ' || typcollation::regcollation ELSE '' END
      WHEN 'r' THEN (
        SELECT format('AS RANGE (subtype = %s, multirange_type_name = %s%s%s)', rngsubtype::regtype, rngmultitypid::regtype,
          ', collation = ' || nullif(nullif(rngcollation, 0), 100)::regcollation,
          CASE WHEN rngsubdiff::oid BETWEEN 1 AND 16383 AND (SELECT provolatile FROM pg_proc WHERE oid = rngsubdiff) = 'i'
            THEN ', subtype_diff = ' || rngsubdiff END)
        FROM pg_range WHERE rngtypid = type.oid)
      ELSE (
        SELECT format('AS (%s)', string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
          ' COLLATE ' || nullif(attcollation, (SELECT b.typcollation FROM pg_type b WHERE b.oid = atttypid))::regcollation), ', ' ORDER BY attnum))
        FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) END,
    xid, CASE typtype WHEN 'c' THEN ARRAY['pg_class'::regclass::oid, typrelid] ELSE ARRAY['pg_type'::regclass::oid, oid] END, NULL, NULL
  FROM type
  UNION ALL
  SELECT 0, 'LABEL', rank() OVER (ORDER BY enumtypid, enumsortorder), e.oid::int8, enumtypid, 0, enumlabel, '', NULL, NULL, NULL, NULL
  FROM type, LATERAL (SELECT * FROM pg_enum WHERE enumtypid = type.oid OFFSET 0) e
  UNION ALL
  SELECT 0, 'DOMAIN_CLAUSE', 0, clause.id::int8, type.oid, 0, clause.name, clause.definition, clause.xid, clause.address, clause.code, NULL
  FROM type, LATERAL (
    SELECT oid, conname::text, pg_get_constraintdef(oid), xmin::text, ARRAY['pg_constraint'::regclass::oid, oid], conbin::text
    FROM pg_constraint WHERE contypid = type.oid AND contype = 'c' AND convalidated
    UNION ALL SELECT type.oid, 'NOT NULL', 'NOT NULL', type.xid, NULL, NULL WHERE typnotnull
    -- The array's oid is a number that no other clause has.
    UNION ALL SELECT typarray, 'DEFAULT', 'DEFAULT ' || pg_get_expr(typdefaultbin, 0), type.xid, ARRAY['pg_type'::regclass::oid, type.oid], typdefaultbin::text
    WHERE typdefaultbin IS NOT NULL) clause(id, name, definition, xid, address, code)
  WHERE typtype = 'd'
  UNION ALL
  SELECT 0, 'SEQUENCE', 0, c.oid::int8, 0, relnamespace, relname, 'AS ' || seqtypid::regtype || ' ' || {sequence options},
    NULL, NULL, NULL, jsonb_build_object('sql_name', c.oid::regclass::text)
  FROM wanted w, LATERAL (SELECT * FROM pg_class WHERE class = 'pg_class'::regclass AND oid = w.oid OFFSET 0) c,
    LATERAL (SELECT * FROM pg_sequence WHERE seqrelid = c.oid OFFSET 0) s
)
SELECT (jsonb_build_object(
  'root', root::int8, 'kind', kind, 'id', id, 'name', name, 'definition', definition, 'transaction_id', coalesce(xid, ''),
  'schema', coalesce((SELECT nspname FROM pg_namespace WHERE oid = namespace), ''),
  'parent', CASE WHEN parent NOT IN (0, root) THEN (
    SELECT ARRAY[(SELECT nspname FROM pg_namespace WHERE oid = p.namespace), p.name] FROM (
      SELECT relnamespace, relname FROM pg_class WHERE root <> 0 AND oid = parent
      UNION ALL SELECT typnamespace, typname FROM pg_type WHERE root = 0 AND oid = parent) p(namespace, name)) END,
  'untrusted_functions', CASE WHEN code <> '' THEN {untrusted functions} ELSE '{}' END
) || coalesce(extra, '{}') || (
  SELECT jsonb_strip_nulls(jsonb_build_object(
    'needed_types', array_agg(DISTINCT format_type(d.refobjid, NULL)) FILTER (WHERE d.refclassid = 'pg_type'::regclass AND d.refobjid >= 16384),
    'needed_collations', array_agg(DISTINCT d.refobjid::regcollation::text) FILTER (WHERE d.refclassid = 'pg_collation'::regclass),
    'needed_extensions', jsonb_agg(DISTINCT to_jsonb(e.name)) FILTER (WHERE e.name IS NOT NULL)))
  FROM (
    SELECT refclassid, refobjid FROM pg_depend
    WHERE classid = address[1] AND objid = address[2] AND objsubid = coalesce(address[3]::int, objsubid) AND deptype = 'n'
    -- A column's value can meet a cast or a domain without its type being named.
    UNION SELECT 'pg_type'::regclass::oid, m[1]::oid FROM regexp_matches(code, ':vartype (\d+)', 'g') m) d
  LEFT JOIN LATERAL (
    SELECT ARRAY[(SELECT nspname FROM pg_namespace WHERE oid = extnamespace), extname] FROM pg_depend m, pg_extension x
    WHERE m.classid = d.refclassid AND m.objid = d.refobjid AND m.deptype = 'e' AND x.oid = m.refobjid OFFSET 0) e(name) ON true
))::text
FROM (SELECT * FROM own UNION ALL SELECT * FROM shared) o
ORDER BY root, place, id, kind
