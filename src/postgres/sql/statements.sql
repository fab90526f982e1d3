-- What the triggers can tell of the running statement from the call stack and the client's text.

-- The call stack from the trigger's own line on. finish.sql has it run in English, which is too costly for every trigger.
CREATE OR REPLACE FUNCTION tailrace.english_stack() RETURNS text LANGUAGE plpgsql {search path} AS $$
DECLARE stack text;
BEGIN
  GET DIAGNOSTICS stack = PG_CONTEXT;
  RETURN substr(stack, strpos(stack, 'on_ddl'));
END $$;

-- The statement that a PL/pgSQL function is running. The stack's first line is the trigger's own.
CREATE OR REPLACE FUNCTION tailrace.function_statement(stack text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE opening CONSTANT text := E'\nSQL statement "'; closing CONSTANT text := E'"\nPL/pgSQL function ';
BEGIN
  IF strpos(stack, opening) <> strpos(stack, E'\n') OR strpos(stack, closing) = 0 THEN RETURN NULL; END IF;
  RETURN substr(split_part(stack, closing, 1), strpos(stack, opening) + length(opening));
END $$;

-- The text that holds the running statement: a function's own, if the call stack shows one, or else the client's.
CREATE OR REPLACE FUNCTION tailrace.query(stack text) RETURNS text LANGUAGE sql AS $$
  SELECT coalesce(CASE WHEN strpos(stack, E'\n') > 0 THEN tailrace.function_statement(stack) END, current_query(), '')
$$;

-- Whether a function runs the statement whose text the call stack does not show, such as one written in SQL.
CREATE OR REPLACE FUNCTION tailrace.indirect(stack text) RETURNS boolean LANGUAGE sql AS $$
  SELECT strpos(stack, E'\n') > 0 AND tailrace.function_statement(stack) IS NULL
$$;

-- The same for every statement of one text, and known without reading the client's, which may be long.
CREATE OR REPLACE FUNCTION tailrace.call_id(stack text) RETURNS text LANGUAGE sql AS $$
  SELECT concat_ws(' ', pg_backend_pid(), encode(timestamptz_send(statement_timestamp()), 'hex'),
    CASE WHEN strpos(stack, E'\n') > 0 THEN hashtextextended(tailrace.function_statement(stack) COLLATE "C", 0) END)
$$;

-- The matches of a pattern in the text, each as its first group. They are kept in the setting `memo`, so that a script
-- is searched once, and not once for each of its statements.
CREATE OR REPLACE FUNCTION tailrace.search(stack text, memo text, word text, pattern text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE call text := tailrace.call_id(stack) || ':'; kept text := current_setting(memo, true); query text;
BEGIN
  IF starts_with(kept, call) THEN RETURN substr(kept, length(call) + 1); END IF;
  query := tailrace.query(stack);
  kept := '{}';
  IF strpos(lower(query COLLATE "C"), word) > 0 THEN
    query := regexp_replace(query, '--[^\n]*|/\*(?:[^*]|\*+[^*/])*\*+/', ' ', 'g');
    kept := ARRAY(SELECT DISTINCT m[1] FROM regexp_matches(query, pattern, 'gi') m);
  END IF;
  RETURN substr(set_config(memo, call || kept, true), length(call) + 1);
END $$;

-- The text with a space for each comment and string. `has_escapes` is for standard_conforming_strings = off.
CREATE OR REPLACE FUNCTION tailrace.code_of(query text, has_escapes boolean) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
  letter CONSTANT text := '(?:[A-Za-z0-9_]|[^\x01-\x7f])';
  token text;
  following text;
  previous text := '';
  opening text;
  depth int := 0;
  is_escaping boolean;
  is_spent boolean := false;
  code text[] := '{}';
BEGIN
  -- A token is a dollar quote without its second $, a run of characters that mean nothing here, or one that may.
  FOR token, following IN
    SELECT m[1], lead(m[1], 1, '') OVER ()
    FROM regexp_matches(query COLLATE "C", '\$' || letter || '*(?=\$)|[^-/*''"\\$\n\r]+|.', 'g') m
  LOOP
    IF is_spent THEN
      is_spent := false;
    ELSIF opening IS NULL THEN
      IF token IN ('"', '''') THEN
        opening := token;
        is_escaping := has_escapes OR right(previous, 2) ~ ('(?<!' || letter || ')[eE]$');
      ELSIF token || following IN ('--', '/*') THEN
        opening := token || following;
        depth := 1;
        is_spent := true;
      ELSIF starts_with(token, '$') AND starts_with(following, '$') AND right(previous, 1) !~ (letter || '|\$') THEN
        opening := token;
        is_spent := true;
      END IF;
      code := array_append(code, CASE WHEN opening <> '"' THEN ' ' ELSE token END);
    ELSIF opening = '"' THEN
      code := array_append(code, token);
      opening := nullif(opening, token);
    ELSIF opening = '''' THEN
      is_spent := token = '\' AND is_escaping OR token = opening AND following = opening;
      IF NOT is_spent THEN opening := nullif(opening, token); END IF;
    ELSIF opening = '--' THEN
      IF token IN (E'\n', E'\r') THEN opening := NULL; END IF;
    ELSIF opening = '/*' THEN
      is_spent := token || following IN ('/*', '*/');
      IF is_spent THEN depth := depth + CASE token WHEN '/' THEN 1 ELSE -1 END; END IF;
      IF depth = 0 THEN opening := NULL; END IF;
    ELSIF token = opening AND starts_with(following, '$') THEN
      opening := NULL;
      is_spent := true;
    END IF;
    previous := token;
  END LOOP;
  RETURN array_to_string(code, '');
END $body$;

-- The tables that the text sets UNLOGGED, as it writes them. They are kept in a setting, as by tailrace.search.
CREATE OR REPLACE FUNCTION tailrace.set_unlogged(stack text, has_escapes boolean) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  name_part CONSTANT text := '(?:(?:u&)?"(?:[^"]|"")+"|[^\s".;()*]+)';
  call text := tailrace.call_id(stack) || ':';
  kept text := current_setting('tailrace.unlogged', true);
  query text COLLATE "C";
BEGIN
  IF starts_with(kept, call) THEN RETURN substr(kept, length(call) + 1); END IF;
  query := tailrace.query(stack);
  kept := '{}';
  -- A script that only creates unlogged tables is not worth reading closely.
  IF strpos(lower(query), 'unlogged') > 0 AND query ~* '(set|\*/|\n|\r)\s*unlogged' THEN
    kept := ARRAY(
      SELECT DISTINCT CASE WHEN m[1] ~* 'u&"' THEN unistr(regexp_replace(m[1], 'u&"', '"', 'gi')) ELSE m[1] END
      FROM regexp_matches(tailrace.code_of(query, has_escapes),
        '\malter\s+table\M\s*(?:if\s+exists\M\s*)?(?:only\M[\s(]*)?((?:' || name_part || '\s*\.\s*)*' || name_part || ')'
        || '(?:[^;"]|"[^"]*")*\mset\s+unlogged\M', 'gi') m);
  END IF;
  RETURN substr(set_config('tailrace.unlogged', call || kept, true), length(call) + 1);
END $$;

-- False only if the statement is sure not to have this word.
CREATE OR REPLACE FUNCTION tailrace.may_have(stack text, word text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE memo text := 'tailrace.has_' || word; call text := tailrace.call_id(stack); has boolean;
BEGIN
  IF tailrace.indirect(stack) THEN RETURN true; END IF;
  IF current_setting(memo, true) = call THEN RETURN true; END IF;
  IF current_setting(memo, true) = 'not ' || call THEN RETURN false; END IF;
  has := strpos(lower(tailrace.query(stack) COLLATE "C"), word) > 0;
  RETURN set_config(memo, CASE WHEN has THEN call ELSE 'not ' || call END, true) = call;
END $$;

-- The caller's role. current_user would be our owner.
CREATE OR REPLACE FUNCTION tailrace.acting_role() RETURNS text LANGUAGE sql STABLE AS $$
  SELECT coalesce(nullif(current_setting('role'), 'none'), session_user)
$$;

-- The schemas of the caller's search_path. current_schemas() would answer for our owner.
CREATE OR REPLACE FUNCTION tailrace.schemas_of(path text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
  acting text := tailrace.acting_role();
  piece text;
  entry text := '';
  schemas text[] := '{}';
BEGIN
  FOREACH piece IN ARRAY string_to_array(path, ',') LOOP
    entry := entry || piece;
    IF (length(entry) - length(replace(entry, '"', ''))) % 2 = 1 THEN
      -- The comma is inside a quoted name.
      entry := entry || ',';
      CONTINUE;
    END IF;
    entry := btrim(entry, E' \t\r\n');
    entry := CASE WHEN starts_with(entry, '"') THEN replace(left(substr(entry, 2), -1), '""', '"') ELSE lower(entry COLLATE "C") END;
    IF entry = '$user' THEN entry := acting; END IF;
    IF has_schema_privilege(acting, to_regnamespace(quote_ident(entry)), 'USAGE') THEN schemas := schemas || entry; END IF;
    entry := '';
  END LOOP;
  RETURN schemas;
END $$;

-- The first of them, or ''. The default path needs no parsing.
CREATE OR REPLACE FUNCTION tailrace.first_schema(path text, acting text) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE
    WHEN path <> '"$user", public' THEN coalesce((tailrace.schemas_of(path))[1], '')
    WHEN has_schema_privilege(acting, to_regnamespace(quote_ident(acting)), 'USAGE') THEN acting
    WHEN has_schema_privilege(acting, to_regnamespace('public'), 'USAGE') THEN 'public'
    ELSE '' END
$$;

-- The fields of `Statement` in stream/event.rs, in their order.
CREATE OR REPLACE FUNCTION tailrace.describe_statement(tag text, path text, stack text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
  call text := tailrace.call_id(stack);
  acting text := tailrace.acting_role();
  query text;
  long boolean := true;
  ignored text;
BEGIN
  -- A script goes into the log once for each transaction, not once for each of its statements.
  IF current_setting('tailrace.script', true) IS DISTINCT FROM call THEN
    query := tailrace.query(stack);
    long := octet_length(query) > 1024;
    IF long THEN ignored := set_config('tailrace.script', call, true); END IF;
  END IF;
  RETURN json_build_array(tag, query, long, tailrace.indirect(stack), call, session_user, tailrace.first_schema(path, acting));
END $$;
