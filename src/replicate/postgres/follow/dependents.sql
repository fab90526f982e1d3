-- What keeps the columns of table $1 from changing: each object with the statement that drops it and those that make it
-- again, in the order for making them.
WITH RECURSIVE tree(oid) AS (
  SELECT $1::text::regclass::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
), reached(oid, depth) AS (
  SELECT oid, 0 FROM tree
  UNION
  SELECT ev_class, depth + 1 FROM reached
  JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = reached.oid AND classid = 'pg_rewrite'::regclass
  JOIN pg_rewrite r ON r.oid = objid AND rulename = '_RETURN' AND ev_class <> reached.oid
  -- Views can be made to refer to each other.
  WHERE depth < 100
), view AS (
  SELECT c.*, depth, c.oid::regclass AS name, CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind
  FROM (SELECT oid, max(depth) AS depth FROM reached WHERE depth > 0 GROUP BY oid) v JOIN pg_class c USING (oid)
), dependent(class, oid) AS (
  SELECT DISTINCT classid, objid FROM reached JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = reached.oid
  WHERE refobjsubid > 0 OR depth > 0
)
SELECT depth, format('DROP %s IF EXISTS %s CASCADE', kind, name), ARRAY[
    format('CREATE %s %s %sAS %s%s', kind, name,
      (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ') ' FROM pg_options_to_table(reloptions)),
      rtrim(pg_get_viewdef(oid), ';'), CASE relkind WHEN 'm' THEN ' WITH NO DATA' END),
    format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole),
    format('COMMENT ON %s %s IS %L', kind, name, obj_description(oid, 'pg_class'))]
  || ARRAY(
    SELECT format('GRANT %s %sON %s TO %s%s', privilege_type, '(' || quote_ident(attname) || ') ', name,
      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM (SELECT NULL::name, relacl UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = view.oid) a(attname, acl), aclexplode(acl))
  || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = view.oid),
  CASE WHEN relkind = 'm' AND relispopulated THEN format('REFRESH MATERIALIZED VIEW %s', name) END
FROM view
UNION ALL
SELECT 1000, format('DROP TRIGGER IF EXISTS %I ON %s', tgname, tgrelid::regclass), ARRAY[pg_get_triggerdef(t.oid)] || ARRAY(
    SELECT format('ALTER TABLE %s %s TRIGGER %I', tgrelid::regclass,
      CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, tgname) WHERE tgenabled <> 'O'), NULL
FROM dependent d JOIN pg_trigger t ON class = 'pg_trigger'::regclass AND t.oid = d.oid AND NOT tgisinternal AND tgparentid = 0
UNION ALL
SELECT 1000, format('DROP RULE IF EXISTS %I ON %s', rulename, ev_class::regclass), ARRAY[pg_get_ruledef(r.oid)] || ARRAY(
    SELECT format('ALTER TABLE %s %s RULE %I', ev_class::regclass,
      CASE ev_enabled WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, rulename) WHERE ev_enabled <> 'O'), NULL
FROM dependent d JOIN pg_rewrite r ON class = 'pg_rewrite'::regclass AND r.oid = d.oid AND rulename <> '_RETURN'
UNION ALL
SELECT 1000, format('DROP POLICY IF EXISTS %I ON %s', polname, polrelid::regclass), ARRAY[
  format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s', polname, polrelid::regclass,
    CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
    CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
    (SELECT string_agg(coalesce(nullif(role, 0)::regrole::text, 'PUBLIC'), ', ') FROM unnest(polroles) role),
    ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')], NULL
FROM dependent d JOIN pg_policy p ON class = 'pg_policy'::regclass AND p.oid = d.oid
UNION ALL
-- The table may be empty for a copy, so the rows are not checked.
SELECT 1000, format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', conrelid::regclass, conname), ARRAY[
  format('ALTER TABLE %s ADD CONSTRAINT %I %s%s', conrelid::regclass, conname, pg_get_constraintdef(k.oid),
    CASE WHEN convalidated THEN ' NOT VALID' END)], NULL
FROM tree JOIN pg_constraint k ON confrelid = tree.oid AND conparentid = 0
ORDER BY 1
