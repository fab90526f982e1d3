SELECT r.relid,
  CASE WHEN {in depth} THEN (
    SELECT ARRAY[n.nspname, c.relname] FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = r.root::oid LIMIT 1)
  ELSE ARRAY[r.owner, r.name] END,
  NOT (r.partitioned OR r.unlogged), r.identity IS NOT NULL, NOT r.has_virtual_column, r.publications,
  json_build_object(
    'relation', r,
    'empty', (r.partitioned OR r.file <> 0 AND CASE WHEN {in depth} THEN tailrace.is_empty(r.relid) ELSE pg_relation_size(r.relid) = 0 END) IS TRUE,
    'changes_in_transaction', pg_stat_get_xact_tuples_updated(r.relid) + pg_stat_get_xact_tuples_deleted(r.relid),
    'changes_before', pg_stat_get_tuples_updated(r.relid) + pg_stat_get_tuples_deleted(r.relid))
FROM (SELECT * FROM ({relations}) r WHERE r.relid = ANY (relids) OFFSET 0) r
