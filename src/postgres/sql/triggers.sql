-- The tables that hold values of these types, or of these relations' row types, however deeply nested.
CREATE OR REPLACE FUNCTION tailrace.users(types oid[], relids oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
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

-- The partitions or children that an ALTER TABLE of their parent may have changed.
CREATE OR REPLACE FUNCTION tailrace.altered_descendants(parent oid, stack text) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  last_event int8 := coalesce(substring(current_setting('tailrace.last_event', true) FROM '^[0-9]{1,10}$'), '-1');
  attached oid;
  descendants oid[];
BEGIN
  -- Each ATTACH PARTITION writes an event, so a link that is newer than the last one is this statement's.
  SELECT inhrelid INTO attached FROM (
    SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = parent AND age(xmin) <= 0 AND xmax = '0' AND cmin::text::int8 > last_event OFFSET 0) i
  WHERE tailrace.is_own(xmin) AND NOT tailrace.may_have(stack, 'detach');
  descendants := ARRAY(
    WITH RECURSIVE down(relid) AS (
      SELECT coalesce(attached, parent)
      UNION SELECT i.inhrelid FROM down, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid OFFSET 0) i)
    SELECT relid FROM down);
  IF attached IS NOT NULL THEN RETURN descendants; END IF;
  -- The text of an extension's script is not known.
  IF NOT (tailrace.may_have(stack, 'rename') OR tailrace.may_have(stack, 'schema') OR tailrace.may_have(stack, 'extension')) THEN
    descendants := ARRAY(SELECT unnest(descendants) INTERSECT SELECT tailrace.locked());
  END IF;
  IF tailrace.may_have(stack, 'detach') OR tailrace.may_have(stack, 'extension') THEN
    descendants := descendants || ARRAY(SELECT tailrace.locked());
  END IF;
  RETURN descendants;
END $$;

-- Places the tables that a statement changed, and writes its event.
CREATE OR REPLACE FUNCTION tailrace.record_ddl(
  tag text, path text, stack text, objects json[], dropped int8[], changed oid[], released oid[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  captures text[];
  scopes jsonb[];
  outdated int8[] := '{}';
  r record;
  relid oid;
  before text[];
  publications text[];
  tables json[] := '{}';
  moved json[] := '{}';
  ignored boolean;
BEGIN
  IF changed <> '{}' THEN
    changed := changed || tailrace.users('{}', changed);
    IF tailrace.keeps_snapshot() THEN outdated := tailrace.outdated(changed); END IF;
  END IF;
  SELECT * INTO captures, scopes FROM tailrace.live_scopes();

  IF changed <> '{}' THEN
    FOR r IN SELECT * FROM tailrace.describe_relations(changed) d WHERE d.relid::int8 <> ALL (outdated) LOOP
      before := r.publications;
      publications := before;
      IF r.is_logged_leaf THEN
        before := tailrace.published(r.relid, before);
        IF NOT r.has_identity AND r.can_be_full AND tailrace.wants_full_identity(scopes, r.root_name) THEN
          IF tailrace.holds(r.relid, tag) AND tailrace.give_full_identity(r.relid) THEN
            SELECT * INTO r FROM tailrace.describe_relations(ARRAY[r.relid]);
          END IF;
        END IF;
        publications := tailrace.place_leaf(r.relid, r.root_name, r.has_identity, before, captures, scopes, tag);
      END IF;
      tables := array_append(tables, r.description);
      IF publications <> before OR r.relid = ANY (released) THEN
        moved := array_append(moved, json_build_array(r.relid::int8, publications));
      END IF;
    END LOOP;
    FOREACH relid IN ARRAY outdated LOOP
      publications := tailrace.place_outdated(relid, captures, tag);
      IF publications IS NOT NULL THEN moved := array_append(moved, json_build_array(relid::int8, publications)); END IF;
    END LOOP;
  END IF;

  IF captures = '{}' THEN RETURN; END IF;
  ignored := tailrace.write_ddl_event(json_build_object(
    'kind', 'ddl', 'statement', tailrace.describe_statement(tag, path, stack), 'objects', objects, 'dropped', dropped,
    'tables', tables, 'moved', moved, 'outdated', outdated));
END $$;

-- CREATE TABLE AS writes its rows before the table can be published, so they are logged again. No code of a user's
-- runs between the two events, which is what vouches for the messages.
CREATE OR REPLACE FUNCTION tailrace.log_rows(relid oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE encoding name := CASE WHEN pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1
  THEN getdatabaseencoding() ELSE 'UTF8' END;
BEGIN
  PERFORM tailrace.emit(jsonb_build_object('kind', 'rows', 'of', relid::int8));
  EXECUTE format('SELECT count(pg_logical_emit_message(true, ''tailrace.row'', convert_to(concat(t.*), %L))) FROM ONLY %s t',
    encoding, relid::regclass);
  PERFORM tailrace.emit(jsonb_build_object('kind', 'rows'));
END $$;

CREATE OR REPLACE FUNCTION tailrace.after_drop(tag text, path text, stack text) RETURNS void LANGUAGE plpgsql {pinned} AS $$
DECLARE objects json[]; gone int8[]; changed oid[]; has_index boolean;
BEGIN
  SELECT
    array_agg(json_build_object(
      'id', objid::int8, 'type', object_type, 'owner', coalesce(schema_name, CASE WHEN object_type = 'schema' THEN object_name END),
      'name', coalesce(object_name, address_names[cardinality(address_names)]),
      'table', CASE WHEN object_type IN ('trigger', 'rule', 'policy') THEN address_names[1:2] END)) FILTER (WHERE original),
    array_agg(objid::int8) FILTER (WHERE object_type IN ('table', 'foreign table')),
    array_remove(array_agg(CASE WHEN object_type LIKE '% column' THEN objid WHEN object_type = 'table constraint' THEN
      to_regclass(format('%I.%I', address_names[1], address_names[2]))::oid END), NULL),
    bool_or(object_type = 'index' AND (original OR normal))
  INTO objects, gone, changed, has_index
  FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary AND schema_name IS DISTINCT FROM 'tailrace';
  IF objects IS NULL AND gone IS NULL THEN RETURN; END IF;
  IF has_index THEN
    changed := changed || ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(SELECT tailrace.locked())) AND relreplident = 'i');
  END IF;
  -- An extension's own script gets no DDL LCRs, and for a drop only the text can tell that one is running.
  IF tailrace.search(stack, 'tailrace.extension', 'extension', '\m(create|alter)\s+extension\M') <> '{}' THEN
    IF tailrace.search(stack, 'tailrace.has_' || replace(tag, ' ', '_'), 'drop', '(' || replace(tag, ' ', '\s+') || ')') = '{}' THEN
      objects := NULL;
    END IF;
  END IF;
  PERFORM tailrace.record_ddl(tag, path, stack, coalesce(objects, '{}'), coalesce(gone, '{}'), changed, '{}');
END $$;

-- With CASCADE, an ALTER can drop the columns and keys of other tables. after_command treats them as it does those that
-- before_alter_table has released.
CREATE OR REPLACE FUNCTION tailrace.after_cascade() RETURNS void LANGUAGE plpgsql {pinned} AS $$
DECLARE relids text;
BEGIN
  SELECT string_agg(to_regclass(format('%I.%I', address_names[1], address_names[2]))::oid::text, ' ') INTO relids
  FROM pg_event_trigger_dropped_objects()
  WHERE object_type IN ('table column', 'table constraint') AND normal AND NOT original AND NOT is_temporary;
  IF relids IS NULL THEN RETURN; END IF;
  PERFORM set_config('tailrace.released', concat(current_setting('tailrace.released', true), ' ', relids), true);
END $$;

CREATE OR REPLACE FUNCTION tailrace.after_command(tag text, path text, stack text) RETURNS void LANGUAGE plpgsql {pinned} AS $$
DECLARE
  released oid[] := coalesce(string_to_array(trim(current_setting('tailrace.released', true)), ' '), '{}');
  changed oid[] := released;
  objects json[] := '{}';
  has_tagged boolean := false;
  command record;
  commands int := 0;
  may_be_plain boolean;
  own_type text;
  names text[];
  base oid;
  is_temporary boolean;
  has_children boolean;
  filled oid;
  types oid[];
  views oid[];
BEGIN
  IF released <> '{}' THEN PERFORM set_config('tailrace.released', '', true); END IF;
  FOR command IN
    SELECT classid, objid, objsubid, command_tag, object_type, schema_name, in_extension FROM pg_event_trigger_ddl_commands()
  LOOP
    commands := commands + 1;
    IF command.objid = 'tailrace.restored'::regclass AND tag = 'REFRESH MATERIALIZED VIEW' THEN
      PERFORM tailrace.drop_abandoned(NULL);
    END IF;
    CONTINUE WHEN command.schema_name IN ('pg_temp', 'tailrace', 'tailrace_apply');
    IF command.object_type = 'table' THEN
      base := command.objid;
    ELSE
      base := CASE command.classid
        WHEN 'pg_class'::regclass THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = command.objid LIMIT 1), command.objid)
        WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = command.objid LIMIT 1)
        WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = command.objid LIMIT 1)
        WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = command.objid LIMIT 1)
        WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = command.objid LIMIT 1) END;
    END IF;
    SELECT relpersistence = 't', relhassubclass OR relkind = 'p' INTO is_temporary, has_children FROM pg_class WHERE oid = base;
    CONTINUE WHEN is_temporary;

    -- The objects of the commands that have the statement's own tag, or failing those the first one.
    IF NOT command.in_extension AND (command.command_tag = tag OR cardinality(objects) = 0) THEN
      IF NOT has_tagged THEN objects := '{}'; END IF;
      has_tagged := command.command_tag = tag;
      SELECT type, object_names INTO own_type, names FROM pg_identify_object_as_address(command.classid, command.objid, 0);
      IF command.classid = 'pg_type'::regclass THEN
        names := ARRAY(SELECT typname::text FROM pg_type WHERE oid = command.objid LIMIT 1);
      END IF;
      objects := array_append(objects, json_build_object(
        'id', command.objid::int8, 'base', base::int8,
        'type', CASE WHEN command.objsubid > 0 THEN own_type ELSE command.object_type END,
        'owner', coalesce(command.schema_name, CASE WHEN own_type = 'schema' THEN names[1] END),
        'name', names[cardinality(names)]));
    END IF;

    IF command.command_tag IN ('CREATE TABLE AS', 'SELECT INTO') THEN filled := base; END IF;
    IF command.command_tag IN (
        'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE FOREIGN TABLE', 'CREATE INDEX', 'ALTER TABLE', 'ALTER FOREIGN TABLE')
      -- ALTER INDEX and ALTER VIEW can rename a table or its column.
      OR starts_with(command.command_tag, 'ALTER ') AND command.object_type IN ('table', 'table column')
    THEN
      changed := changed || base;
      IF command.command_tag = 'ALTER TABLE' AND has_children THEN
        changed := changed || tailrace.altered_descendants(base, stack);
      END IF;
    ELSIF command.command_tag = 'ALTER SCHEMA' THEN
      changed := changed || ARRAY(
        WITH RECURSIVE down(relid) AS (
          SELECT objid FROM pg_depend
          WHERE refclassid = 'pg_namespace'::regclass AND refobjid = command.objid AND classid = 'pg_class'::regclass
          UNION SELECT i.inhrelid FROM down, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid OFFSET 0) i)
        SELECT relid FROM down);
      -- The name of a column's type includes that type's schema.
      types := types || ARRAY(
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = command.objid AND classid = 'pg_type'::regclass);
    ELSIF command.command_tag IN ('ALTER TYPE', 'ALTER DOMAIN') THEN
      types := types || coalesce((SELECT reltype FROM pg_class WHERE oid = base LIMIT 1), command.objid);
    ELSIF command.command_tag = 'CREATE VIEW' THEN
      views := views || base;
    ELSIF command.command_tag = 'ALTER EXTENSION' THEN
      changed := changed || ARRAY(SELECT tailrace.locked());
    END IF;
  END LOOP;
  IF cardinality(objects) = 0 AND tag = 'ALTER PUBLICATION' THEN
    -- One that only drops tables reports no command.
    objects := ARRAY['{"type": "publication"}'::json];
  END IF;
  IF types IS NOT NULL OR views IS NOT NULL THEN changed := changed || tailrace.users(types, views); END IF;
  IF cardinality(objects) = 0 AND changed = '{}' THEN RETURN; END IF;
  may_be_plain := CASE tag
    WHEN 'CREATE TABLE' THEN true
    -- CONCURRENTLY has let go of the table by now.
    WHEN 'CREATE INDEX' THEN NOT tailrace.may_have(stack, 'concurrently')
    -- If it is one command on a table, on_ddl has tried already.
    WHEN 'ALTER TABLE' THEN (commands > 1 OR command.object_type = 'table constraint') AND released = '{}' END;
  IF may_be_plain AND changed <> '{}' AND changed[1] = ALL (changed) THEN
    IF tailrace.record_plain(tag, path, stack, objects, changed[1]) THEN RETURN; END IF;
  END IF;
  PERFORM tailrace.record_ddl(tag, path, stack, objects, '{}', changed, released);
  IF filled IS NULL THEN RETURN; END IF;
  IF EXISTS (
    SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
    WHERE prrelid = filled AND pubinsert AND tailrace.capture_of(pubname) IS NOT NULL)
  THEN
    PERFORM tailrace.log_rows(filled);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION tailrace.after_rewrite() RETURNS void LANGUAGE plpgsql {pinned} AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_class WHERE oid = pg_event_trigger_table_rewrite_oid() AND relpersistence = 't') THEN RETURN; END IF;
  PERFORM tailrace.emit(jsonb_build_object(
    'kind', 'rewrite', 'of', pg_event_trigger_table_rewrite_oid()::int8, 'reasons', pg_event_trigger_table_rewrite_reason()));
END $$;

CREATE OR REPLACE FUNCTION tailrace.tampered(event text) RETURNS void LANGUAGE plpgsql {pinned} AS $$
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
  FROM tailrace.capture_ids() id WHERE id IN (SELECT tailrace.capture_of(name) FROM unnest(touched) name);
END $$;

-- Anyone can set tailrace.own_ddl, so it hides only statements that no other user can run or that hide nothing.
CREATE OR REPLACE FUNCTION tailrace.is_own_ddl(tag text, stack text) RETURNS boolean LANGUAGE plpgsql {search path} AS $$
BEGIN
  RETURN tag LIKE '% PUBLICATION' OR pg_has_role(session_user, current_user, 'MEMBER')
    OR stack ~ '^[^\n]*\nSQL statement "ALTER TABLE ONLY "([^"]|"")+"\."([^"]|"")+" REPLICA IDENTITY FULL"\nPL/pgSQL function ';
END $$;

CREATE OR REPLACE FUNCTION tailrace.record_fault(tag text, cause text) RETURNS void LANGUAGE plpgsql {pinned} AS $$
BEGIN
  PERFORM tailrace.emit(jsonb_build_object('kind', 'fault', 'message', format('%s could not be recorded: %s', tag, cause)));
END $$;

-- It keeps the caller's search_path in order to report it, so every name and operator in it is qualified.
CREATE OR REPLACE FUNCTION tailrace.on_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  is_start pg_catalog.bool := pg_catalog.texteq(TG_EVENT, 'ddl_command_start');
  stack pg_catalog.text;
BEGIN
  GET DIAGNOSTICS stack = PG_CONTEXT;
  -- Only SET UNLOGGED needs anything at its start. A long text is left to tailrace.set_unlogged, which reads it only once.
  IF is_start THEN
    IF pg_catalog.int4eq(pg_catalog.strpos(stack, E'\n'), 0)
      AND pg_catalog.texteq(coalesce(pg_catalog.current_setting('tailrace.unlogged', true), ''), '')
      AND pg_catalog.int4le(pg_catalog.octet_length(pg_catalog.current_query()), 1024)
      AND pg_catalog.texticnlike(pg_catalog.current_query() COLLATE pg_catalog."C", '%unlogged%')
    THEN
      RETURN;
    END IF;
  END IF;
  BEGIN
    IF pg_catalog.int4gt(pg_catalog.strpos(stack, E'\n'), 0) THEN stack := tailrace.english_stack(); END IF;
    IF pg_catalog.texteq(pg_catalog.current_setting('tailrace.own_ddl', true), 'on') THEN
      IF tailrace.is_own_ddl(TG_TAG, stack) THEN RETURN; END IF;
    END IF;
    IF pg_catalog.textlike(TG_TAG, '% PUBLICATION') THEN PERFORM tailrace.tampered(TG_EVENT); END IF;
    IF is_start THEN
      PERFORM tailrace.before_alter_table(
        pg_catalog.current_setting('search_path'), stack, pg_catalog.current_setting('standard_conforming_strings'));
    ELSIF pg_catalog.starts_with(TG_TAG, 'DROP ') THEN
      IF pg_catalog.texteq(TG_EVENT, 'sql_drop') THEN
        PERFORM tailrace.after_drop(TG_TAG, pg_catalog.current_setting('search_path'), stack);
      END IF;
    ELSIF pg_catalog.texteq(TG_EVENT, 'ddl_command_end') THEN
      IF pg_catalog.texteq(TG_TAG, 'ALTER TABLE') THEN
        IF tailrace.record_plain(TG_TAG, pg_catalog.current_setting('search_path'), stack, NULL, NULL) THEN RETURN; END IF;
      END IF;
      PERFORM tailrace.after_command(TG_TAG, pg_catalog.current_setting('search_path'), stack);
    ELSIF pg_catalog.texteq(TG_EVENT, 'sql_drop') THEN
      PERFORM tailrace.after_cascade();
    ELSIF pg_catalog.texteq(TG_EVENT, 'table_rewrite') THEN
      PERFORM tailrace.after_rewrite();
    END IF;
  EXCEPTION WHEN OTHERS THEN
    IF is_start THEN
      -- These come of the lock that the statement itself was about to ask for.
      IF pg_catalog.texteq(SQLSTATE, '55P03') OR pg_catalog.texteq(SQLSTATE, '40P01') THEN RAISE; END IF;
      RETURN;
    END IF;
    BEGIN
      PERFORM tailrace.record_fault(TG_TAG, SQLERRM);
    EXCEPTION WHEN OTHERS THEN
      RAISE WARNING 'Tailrace could not record this statement: %', SQLERRM;
    END;
  END;
END $$;
