-- The tables that this transaction has locked for DDL.
CREATE FUNCTION tailrace.locked() RETURNS SETOF oid LANGUAGE sql AS $$
  SELECT DISTINCT relation FROM pg_locks
  WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
$$;

-- The text that holds the running statement: a function's own, if the call stack shows one, or else the client's.
CREATE FUNCTION tailrace.query(stack text) RETURNS text LANGUAGE sql AS $$
  SELECT coalesce(substring(stack FROM '^[^\n]*?\nSQL statement "(.*?)"\nPL/pgSQL function '), current_query(), '')
$$;

-- Whether a function runs the statement whose text the call stack does not show, such as one written in SQL.
CREATE FUNCTION tailrace.indirect(stack text) RETURNS boolean LANGUAGE sql AS $$
  SELECT stack ~ '\n' AND stack !~ '^[^\n]*\nSQL statement ".*"\nPL/pgSQL function '
$$;

CREATE FUNCTION tailrace.may_say(stack text, words text) RETURNS boolean LANGUAGE sql AS $$
  SELECT tailrace.indirect(stack) OR tailrace.query(stack) ~* ('\m(extension|' || words || ')\M')
$$;

-- The tables that hold values of these types, or of these relations' row types, however deeply nested.
CREATE FUNCTION tailrace.users(types oid[], relids oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE used(type, relid) AS (
      SELECT unnest(types || ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (relids) AND reltype <> 0)), NULL::oid
      UNION SELECT coalesce(c.reltype, d.objid), CASE WHEN c.relkind IN ('r', 'p') THEN c.oid END
      FROM used, LATERAL (
        SELECT * FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = used.type
          AND classid IN ('pg_type'::regclass, 'pg_class'::regclass) OFFSET 0) d
      LEFT JOIN LATERAL (SELECT * FROM pg_class WHERE d.classid = 'pg_class'::regclass AND oid = d.objid OFFSET 0) c ON true)
    SELECT relid FROM used WHERE relid IS NOT NULL);
END $$;

CREATE FUNCTION tailrace.statement(tag text, path text, stack text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  query text := tailrace.query(stack);
  long boolean := octet_length(query) > 8192;
  call text := concat_ws(' ', pg_backend_pid(), extract(epoch FROM statement_timestamp()), hashtextextended(query COLLATE "C", 0));
BEGIN
  -- A long script goes into the log once for each transaction, not once for each of its statements.
  IF long THEN
    IF current_setting('tailrace.script', true) = call THEN query := NULL; END IF;
    PERFORM set_config('tailrace.script', call, true);
  END IF;
  RETURN jsonb_build_object('tag', tag, 'query', query, 'long', long, 'call', call,
    'indirect', tailrace.indirect(stack), 'user', session_user, 'schema', coalesce((
    SELECT n.nspname FROM regexp_matches(path, '"((?:[^"]|"")*)"|([^\s,]+)', 'g') WITH ORDINALITY m(part, place),
      coalesce(nullif(current_setting('role'), 'none'), session_user) acting, pg_namespace n
    WHERE n.nspname = replace(coalesce(replace(part[1], '""', '"'), lower(part[2])), '$user', acting)
      AND has_schema_privilege(acting, n.oid, 'USAGE')
    ORDER BY place LIMIT 1), ''));
END $$;

CREATE FUNCTION tailrace.place_all(relids oid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE capture text;
BEGIN
  FOR capture IN SELECT id FROM tailrace.capture_ids() id WHERE relids <> '{}' LOOP
    BEGIN
      PERFORM tailrace.move(relid, present, wanted) FROM tailrace.misplaced(capture, relids);
    EXCEPTION WHEN OTHERS THEN
      PERFORM tailrace.emit(jsonb_build_object(
        'kind', 'fault', 'capture', capture, 'message', 'a table could not be published: ' || SQLERRM));
    END;
  END LOOP;
END $$;

-- CREATE TABLE AS writes its rows before the table can be published, so they are logged again. No code of a user's
-- runs between the two events, which is what vouches for the messages.
CREATE FUNCTION tailrace.log_rows(relid oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE encoding name := CASE WHEN pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1
  THEN getdatabaseencoding() ELSE 'UTF8' END;
BEGIN
  PERFORM tailrace.emit(jsonb_build_object('kind', 'rows', 'of', relid::int8));
  EXECUTE format('SELECT count(pg_logical_emit_message(true, ''tailrace.row'', convert_to(concat(t.*), %L))) FROM ONLY %s t',
    encoding, relid::regclass);
  PERFORM tailrace.emit(jsonb_build_object('kind', 'rows'));
END $$;

-- PostgreSQL refuses SET UNLOGGED for a published table before any trigger learns which table is meant.
CREATE FUNCTION tailrace.starting(stack text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE query text := tailrace.query(stack); parts text[]; r record;
BEGIN
  IF query !~* 'unlogged' THEN RETURN; END IF;
  FOR parts IN
    SELECT parse_ident(m[1], false) FROM regexp_matches(
      regexp_replace(query, '--[^\n]*|/\*(?:[^*]|\*+[^*/])*\*+/', ' ', 'g'),
      'alter\s+table\s+(?:if\s+exists\s+)?(?:only\M[\s(]*)?((?:(?:"(?:[^"]|"")+"|[^\s".;()*]+)\s*\.\s*)*(?:"(?:[^"]|"")+"|[^\s".;()*]+))[^;]*\mset\s+unlogged',
      'gi') m
  LOOP
    FOR r IN
      SELECT t.relid, t.publications FROM tailrace.relations t JOIN pg_class c ON c.oid = t.relid
      WHERE t.name = parts[cardinality(parts)]::name AND t.owner = coalesce(parts[cardinality(parts) - 1]::name, t.owner)
        AND pg_has_role(session_user, c.relowner, 'MEMBER')
    LOOP
      PERFORM tailrace.move(r.relid, tailrace.published(r.relid, r.publications), NULL);
      PERFORM set_config('tailrace.released', concat(current_setting('tailrace.released', true), ' ', r.relid), true);
    END LOOP;
  END LOOP;
END $$;

CREATE FUNCTION tailrace.dropped(tag text, path text, stack text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE objects jsonb; gone int8[]; changed oid[];
BEGIN
  SELECT
    jsonb_agg(jsonb_build_object(
      'id', objid::int8, 'type', object_type, 'owner', coalesce(schema_name, CASE WHEN object_type = 'schema' THEN object_name END),
      'name', coalesce(object_name, address_names[cardinality(address_names)]),
      'table', CASE WHEN object_type IN ('trigger', 'rule', 'policy') THEN address_names[1:2] END)) FILTER (WHERE original),
    array_agg(objid::int8) FILTER (WHERE object_type IN ('table', 'foreign table')),
    array_agg(CASE WHEN object_type LIKE '% column' THEN objid WHEN object_type = 'table constraint' THEN
      to_regclass(format('%I.%I', address_names[1], address_names[2]))::oid END)
    || CASE WHEN bool_or(object_type = 'index' AND (original OR normal)) THEN
      ARRAY(SELECT oid FROM pg_class WHERE oid IN (SELECT tailrace.locked()) AND relreplident = 'i') END
  INTO objects, gone, changed FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary;
  IF objects IS NULL AND gone IS NULL THEN RETURN; END IF;
  -- An extension's own script gets no DDL LCRs, and for a drop only the text can tell that one is running.
  IF tailrace.query(stack) ~* '\m(create|alter)\s+extension\M' AND tailrace.query(stack) !~* replace(tag, ' ', '\s+') THEN
    objects := NULL;
  END IF;
  changed := array_remove(changed, NULL) || tailrace.users('{}', changed);
  PERFORM tailrace.place_all(changed);
  PERFORM tailrace.emit(jsonb_build_object(
    'kind', 'ddl', 'statement', tailrace.statement(tag, path, stack), 'objects', coalesce(objects, '[]'),
    'dropped', coalesce(gone, '{}'), 'tables', tailrace.describe(changed), 'outdated', tailrace.outdated(changed)));
END $$;

CREATE FUNCTION tailrace.ended(tag text, path text, stack text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE objects jsonb := '[]'; changed oid[]; command record; base oid; filled oid; types oid[]; reshaped oid[];
BEGIN
  changed := string_to_array(trim(current_setting('tailrace.released', true)), ' ');
  PERFORM set_config('tailrace.released', '', true);
  FOR command IN
    SELECT classid, objid, objsubid, command_tag, object_type, schema_name, in_extension FROM pg_event_trigger_ddl_commands()
    WHERE coalesce(schema_name, '') NOT IN ('pg_temp', 'tailrace', 'tailrace_apply')
  LOOP
    base := CASE command.classid
      WHEN 'pg_class'::regclass THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = command.objid), command.objid)
      WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = command.objid LIMIT 1)
      WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = command.objid LIMIT 1)
      WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = command.objid LIMIT 1)
      WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = command.objid LIMIT 1) END;
    CONTINUE WHEN EXISTS (SELECT FROM pg_class WHERE oid = base AND relpersistence = 't');
    IF NOT command.in_extension AND (command.command_tag = tag OR objects = '[]') THEN
      objects := CASE WHEN objects->0->>'tag' = tag THEN objects ELSE '[]' END || (
        SELECT jsonb_build_object(
          'id', command.objid::int8, 'tag', command.command_tag, 'base', base::int8,
          'type', CASE WHEN command.objsubid > 0 THEN o.type ELSE command.object_type END,
          'owner', coalesce(command.schema_name, CASE WHEN o.type = 'schema' THEN o.object_names[1] END),
          'name', CASE command.classid WHEN 'pg_type'::regclass THEN (SELECT typname FROM pg_type WHERE oid = command.objid LIMIT 1)
            ELSE o.object_names[cardinality(o.object_names)] END)
        FROM pg_identify_object_as_address(command.classid, command.objid, 0) o);
    END IF;
    IF command.command_tag IN ('CREATE TABLE AS', 'SELECT INTO') THEN filled := base; END IF;
    IF command.command_tag ~ '^(CREATE|ALTER) (FOREIGN )?TABLE|^SELECT INTO|^CREATE INDEX'
      -- ALTER INDEX and ALTER VIEW can rename a table or its column.
      OR command.command_tag LIKE 'ALTER %' AND command.object_type IN ('table', 'table column')
    THEN
      changed := changed || base;
      IF command.command_tag = 'ALTER TABLE' AND EXISTS (SELECT FROM pg_class WHERE oid = base AND (relhassubclass OR relkind = 'p')) THEN
        changed := changed || ARRAY(
          WITH RECURSIVE down(relid) AS (SELECT base UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = relid)
          SELECT relid FROM down WHERE tailrace.may_say(stack, 'rename|schema')
          UNION SELECT l FROM tailrace.locked() l WHERE l IN (TABLE down) OR tailrace.may_say(stack, 'detach'));
      END IF;
    ELSIF command.command_tag = 'ALTER SCHEMA' THEN
      changed := changed || ARRAY(
        SELECT r.relid FROM tailrace.relations r JOIN pg_class c ON c.oid = r.root::oid WHERE c.relnamespace = command.objid);
    ELSIF command.command_tag IN ('ALTER TYPE', 'ALTER DOMAIN') THEN
      types := types || coalesce((SELECT reltype FROM pg_class WHERE oid = base LIMIT 1), command.objid);
    ELSIF command.command_tag = 'CREATE VIEW' THEN
      reshaped := reshaped || base;
    ELSIF command.command_tag = 'ALTER EXTENSION' THEN
      changed := changed || ARRAY(SELECT tailrace.locked());
    END IF;
  END LOOP;
  IF objects = '[]' AND tag = 'ALTER PUBLICATION' THEN
    -- One that only drops tables reports no command.
    objects := '[{"type": "publication"}]';
  END IF;
  changed := changed || tailrace.users(types, changed || reshaped);
  IF objects = '[]' AND changed = '{}' THEN RETURN; END IF;
  PERFORM tailrace.place_all(changed);
  PERFORM tailrace.emit(jsonb_build_object(
    'kind', 'ddl', 'statement', tailrace.statement(tag, path, stack), 'objects', objects, 'dropped', '[]'::jsonb,
    'tables', tailrace.describe(changed), 'outdated', tailrace.outdated(changed)));
  IF EXISTS (SELECT FROM tailrace.relations WHERE relid = filled AND array_to_string(publications, ' ') ~ '_inserts') THEN
    PERFORM tailrace.log_rows(filled);
  END IF;
END $$;

CREATE FUNCTION tailrace.tampered(event text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE touched text[];
BEGIN
  IF event = 'sql_drop' THEN
    touched := ARRAY(SELECT unnest(address_names || address_args) FROM pg_event_trigger_dropped_objects());
  ELSIF event = 'ddl_command_end' THEN
    touched := ARRAY(
      SELECT unnest(o.object_names || o.object_args)
      FROM pg_event_trigger_ddl_commands() c, pg_identify_object_as_address(c.classid, c.objid, 0) o);
  END IF;
  PERFORM tailrace.emit(jsonb_build_object('kind', 'fault', 'capture', id,
    'message', format('user %s changed one of the capture''s publications', session_user)))
  FROM tailrace.captures WHERE tailrace.publications(id) && touched;
END $$;

CREATE FUNCTION tailrace.dispatch(event text, tag text, path text, stack text) RETURNS void LANGUAGE plpgsql {pinned} AS $$
BEGIN
  IF tag LIKE '% PUBLICATION' THEN
    -- Anyone can set this, but only the owner of our publications can change them.
    IF current_setting('tailrace.own_ddl', true) = 'on' THEN RETURN; END IF;
    PERFORM tailrace.tampered(event);
  END IF;
  IF NOT EXISTS (SELECT FROM tailrace.capture_ids()) THEN
    RETURN;
  ELSIF event = 'ddl_command_start' THEN
    PERFORM tailrace.starting(stack);
  ELSIF event = 'table_rewrite' THEN
    IF EXISTS (SELECT FROM pg_class WHERE oid = pg_event_trigger_table_rewrite_oid() AND relpersistence = 't') THEN RETURN; END IF;
    PERFORM tailrace.emit(jsonb_build_object(
      'kind', 'rewrite', 'of', pg_event_trigger_table_rewrite_oid()::int8, 'reasons', pg_event_trigger_table_rewrite_reason()));
  ELSIF event = 'sql_drop' AND tag LIKE 'DROP %' THEN
    PERFORM tailrace.dropped(tag, path, stack);
  ELSIF event = 'ddl_command_end' AND tag NOT LIKE 'DROP %' THEN
    PERFORM tailrace.ended(tag, path, stack);
  END IF;
EXCEPTION WHEN OTHERS THEN
  IF event = 'ddl_command_start' THEN RETURN; END IF;
  PERFORM tailrace.emit(jsonb_build_object('kind', 'fault', 'message', format('%s could not be recorded: %s', tag, SQLERRM)));
END $$;

-- It keeps the caller's search_path in order to report it, so every name in it is qualified and it has no operator.
CREATE FUNCTION tailrace.on_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE stack pg_catalog.text;
BEGIN
  GET DIAGNOSTICS stack = PG_CONTEXT;
  PERFORM tailrace.dispatch(TG_EVENT, TG_TAG, pg_catalog.current_setting('search_path'), stack);
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'Tailrace could not record this statement: %', SQLERRM;
END $$;

DO $$
DECLARE grantee text;
BEGIN
  IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
    -- The call stack is read in English.
    ALTER FUNCTION tailrace.on_ddl() SET lc_messages = 'C';
  END IF;
  -- Default privileges may have given anyone anything.
  FOR grantee IN
    SELECT 'PUBLIC' UNION SELECT a.grantee::regrole::text FROM (
      SELECT relacl FROM pg_class WHERE relnamespace = 'tailrace'::regnamespace
      UNION ALL SELECT proacl FROM pg_proc WHERE pronamespace = 'tailrace'::regnamespace
      UNION ALL SELECT nspacl FROM pg_namespace WHERE nspname = 'tailrace') o(acl), aclexplode(acl) a
    WHERE a.grantee <> 0 AND pg_get_userbyid(a.grantee) <> current_user
  LOOP
    EXECUTE 'REVOKE ALL ON tailrace.captures, tailrace.events, tailrace.relations FROM ' || grantee;
    EXECUTE 'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tailrace FROM ' || grantee;
    EXECUTE 'REVOKE CREATE ON SCHEMA tailrace FROM ' || grantee;
  END LOOP;
END $$;

-- For pg_dump. No other transaction ever sees an event, and a scope holds only names.
GRANT USAGE ON SCHEMA tailrace TO PUBLIC;
GRANT SELECT ON tailrace.captures, tailrace.events TO PUBLIC;

CREATE EVENT TRIGGER tailrace_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION tailrace.on_ddl();
CREATE EVENT TRIGGER tailrace_rewrite ON table_rewrite EXECUTE FUNCTION tailrace.on_ddl();
CREATE EVENT TRIGGER tailrace_drop ON sql_drop EXECUTE FUNCTION tailrace.on_ddl();
CREATE EVENT TRIGGER tailrace_end ON ddl_command_end EXECUTE FUNCTION tailrace.on_ddl();
ALTER EVENT TRIGGER tailrace_start ENABLE ALWAYS;
ALTER EVENT TRIGGER tailrace_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER tailrace_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER tailrace_end ENABLE ALWAYS;
