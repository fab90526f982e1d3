-- A definition has only text that is the same from one major version to the next.
WITH spaces AS (
  SELECT oid, nspname::text AS owner FROM pg_namespace
  WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'tailrace', 'tailrace_apply')
), of_extensions AS (
  SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), tables AS (
  -- A partition is listed under its root, as its rows are.
  SELECT c.oid, c.relispartition, c.relpartbound, c.relacl, c.relowner, c.relrowsecurity, c.relpersistence, s.owner,
    root.relname::text AS root,
    CASE WHEN c.relispartition THEN format('ON %s ', c.oid::regclass) ELSE '' END AS place
  FROM pg_class c
    JOIN pg_class root ON root.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid ELSE c.oid END
    JOIN spaces s ON s.oid = root.relnamespace
  WHERE c.relkind IN ('r', 'p')
), sequences AS (
  SELECT seqrelid, d.refobjid, d.refobjsubid,
    format('INCREMENT %s MINVALUE %s MAXVALUE %s%s', seqincrement, seqmin, seqmax,
      CASE WHEN seqcycle THEN ' CYCLE' END) AS options
  FROM pg_sequence
    LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = seqrelid AND d.deptype = 'i'
), objects (kind, owner, root, name, definition) AS (
  SELECT 'table', owner, root, '', coalesce('PARTITION BY ' || pg_get_partkeydef(oid), 'not partitioned')
  FROM tables WHERE NOT relispartition
  UNION ALL
  SELECT 'partition', owner, root, oid::regclass::text, pg_get_expr(relpartbound, oid)
  FROM tables WHERE relispartition
  UNION ALL
  SELECT 'parent', owner, root, inhparent::regclass::text, ''
  FROM tables JOIN pg_inherits ON inhrelid = oid WHERE NOT relispartition
  UNION ALL
  -- A superuser's table is no application's own.
  SELECT 'owner', owner, root, rolname::text, ''
  FROM tables JOIN pg_roles r ON r.oid = relowner WHERE NOT relispartition AND NOT rolsuper
  UNION ALL
  SELECT DISTINCT 'unlogged', owner, root, '', '' FROM tables WHERE relpersistence = 'u'
  UNION ALL
  SELECT 'row security', owner, root, '', '' FROM tables WHERE relrowsecurity AND NOT relispartition
  UNION ALL
  SELECT 'rule', owner, root, rulename::text, place FROM tables t JOIN pg_rewrite ON ev_class = t.oid
  UNION ALL
  SELECT part.kind, t.owner, t.root, a.attname::text, part.definition
  FROM tables t
    JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type y ON y.oid = a.atttypid
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    LEFT JOIN sequences q ON (q.refobjid, q.refobjsubid) = (a.attrelid, a.attnum),
    LATERAL (VALUES
      ('column', CASE y.typtype WHEN 'd' THEN (
        WITH RECURSIVE under(oid, modifier) AS (
          SELECT y.typbasetype, y.typtypmod
          UNION ALL SELECT typbasetype, typtypmod FROM under JOIN pg_type USING (oid) WHERE typtype = 'd')
        SELECT format_type(oid, modifier) FROM under JOIN pg_type USING (oid) WHERE typtype <> 'd')
        ELSE format_type(a.atttypid, a.atttypmod) END),
      ('domain', CASE y.typtype WHEN 'd' THEN format_type(a.atttypid, NULL) END),
      ('not null', CASE WHEN a.attnotnull THEN '' END),
      (CASE a.attgenerated WHEN '' THEN 'default' ELSE 'generation' END, pg_get_expr(d.adbin, d.adrelid)),
      ('identity', CASE a.attidentity WHEN 'a' THEN 'ALWAYS ' WHEN 'd' THEN 'BY DEFAULT ' END || q.options),
      ('collation', CASE WHEN a.attcollation <> y.typcollation THEN a.attcollation::regcollation::text END),
      ('enum labels', (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum
                       WHERE enumtypid IN (y.oid, y.typelem, y.typbasetype)))
    ) part (kind, definition)
  WHERE NOT t.relispartition
  UNION ALL
  SELECT 'constraint', owner, root, conname::text,
    place || regexp_replace(pg_get_constraintdef(c.oid), ' NOT VALID$', '')
  FROM tables t JOIN pg_constraint c ON c.conrelid = t.oid
  WHERE contype IN ('p', 'u', 'f', 'c', 'x') AND conparentid = 0 AND NOT (relispartition AND coninhcount > 0)
  UNION ALL
  SELECT 'index', owner, root, i.relname::text,
    place || CASE WHEN indisunique THEN 'UNIQUE ' ELSE '' END
      || substring(pg_get_indexdef(indexrelid) FROM 'USING \w+ \(.*')
  FROM tables t JOIN pg_index x ON x.indrelid = t.oid JOIN pg_class i ON i.oid = x.indexrelid
  WHERE indisvalid AND NOT i.relispartition
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype IN ('p', 'u', 'x'))
  UNION ALL
  SELECT 'trigger', owner, root, tgname::text,
    place || tgfoid::regprocedure::text || CASE tgenabled WHEN 'D' THEN ' disabled' ELSE '' END
  FROM tables t JOIN pg_trigger g ON g.tgrelid = t.oid
  WHERE NOT tgisinternal AND tgparentid = 0 AND tgfoid::regprocedure::text !~ '^tailrace\.'
  UNION ALL
  SELECT 'policy', owner, root, polname::text, CASE WHEN relrowsecurity THEN 'enabled' ELSE 'disabled' END
  FROM tables t JOIN pg_policy p ON p.polrelid = t.oid WHERE NOT relispartition
  UNION ALL
  SELECT 'grant', owner, root, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    string_agg(DISTINCT privilege_type, ', ' ORDER BY privilege_type)
  FROM tables, aclexplode(relacl)
  WHERE NOT relispartition AND grantee <> relowner AND privilege_type <> 'MAINTAIN'
  GROUP BY owner, root, grantee
  UNION ALL
  SELECT 'sequence', owner, '', relname::text, options
  FROM sequences JOIN pg_class c ON c.oid = seqrelid JOIN spaces s ON s.oid = relnamespace
  WHERE refobjid IS NULL
  UNION ALL
  SELECT CASE relkind WHEN 'v' THEN 'view' ELSE 'materialized view' END, owner, '', relname::text,
    format('(%s)%s',
      (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
       FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
      CASE WHEN NOT relispopulated THEN ' WITH NO DATA' END)
  FROM pg_class c JOIN spaces s ON s.oid = relnamespace
  WHERE relkind IN ('v', 'm') AND ('pg_class'::regclass, c.oid) NOT IN (TABLE of_extensions)
  UNION ALL
  SELECT 'function', owner, '', format('%s(%s)', proname, pg_get_function_identity_arguments(p.oid)),
    'with the checksum ' || left(md5(prosrc), 12)
  FROM pg_proc p JOIN spaces s ON s.oid = pronamespace
  WHERE ('pg_proc'::regclass, p.oid) NOT IN (TABLE of_extensions)
  UNION ALL
  SELECT 'extension', owner, '', extname::text, '' FROM pg_extension JOIN spaces s ON s.oid = extnamespace
  UNION ALL
  SELECT 'large objects', '', '', '',
    format('%s, with OIDs of checksum %s', count(*), left(md5(sum(hashint8extended(oid::int8, 0))::text), 12))
  FROM pg_largeobject_metadata HAVING count(*) > 0
)
SELECT * FROM objects WHERE definition IS NOT NULL
