-- The functions in the expression tree `code` that a privileged role must not run at another user's bidding.
-- The owner of an extension can add a function to it, but only a superuser can write one in C.
ARRAY(
  SELECT DISTINCT p.oid::regprocedure::text
  FROM (
    SELECT m[1]::oid, false FROM regexp_matches(code, ':funcid (\d+)', 'g') m
    UNION ALL
    SELECT (SELECT oprcode::oid FROM pg_operator WHERE oid = number::oid), true
    FROM regexp_matches(code, ':opnos? (?:\(o )?([\d ]*\d)', 'g') m, unnest(string_to_array(m[1], ' ')) number
  ) called(oid, is_operator), LATERAL (SELECT * FROM pg_proc WHERE oid = called.oid OFFSET 0) p
  WHERE NOT CASE
    WHEN p.oid >= 16384 THEN
      (SELECT lanname IN ('c', 'internal') FROM pg_language WHERE oid = p.prolang) AND EXISTS (
        SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'
          AND (p.provolatile = 'i' OR extname IN ('pgcrypto', 'uuid-ossp')))
    ELSE p.provolatile = 'i' OR is_operator OR EXISTS (SELECT FROM pg_cast WHERE castfunc = p.oid) OR p.proname = ANY ('{
      now, transaction_timestamp, statement_timestamp, clock_timestamp, timezone, date_trunc, date_part, extract, age,
      make_timestamptz, to_char, to_date, to_timestamp, to_number, concat, concat_ws, format, array_to_string, length,
      convert_to, convert_from, to_json, to_jsonb, json_build_object, jsonb_build_object, json_build_array,
      jsonb_build_array, to_tsvector, random, gen_random_uuid, uuidv4, uuidv7}')
  END ORDER BY 1)
