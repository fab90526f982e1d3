-- What the triggers of format 1 would record as DDL, and so has to come after they are replaced.
DO $$
DECLARE unguarded regclass;
BEGIN
  FOR unguarded IN
    SELECT unnest(string_to_array('{tables}', ', ')::regclass[])
    EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname = 'guard'
  LOOP
    -- No other transaction sees an event that it could delete.
    EXECUTE format('CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR TRUNCATE %s ON %s EXECUTE FUNCTION tailrace.guard()',
      CASE WHEN unguarded <> 'tailrace.events'::regclass THEN 'OR DELETE' END, unguarded);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER guard', unguarded);
  END LOOP;
END $$;

DO $$
DECLARE grantee text;
BEGIN
  IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
    ALTER FUNCTION tailrace.english_stack() SET lc_messages = 'C';
  END IF;
  -- Default privileges may have given anyone anything.
  FOR grantee IN
    SELECT 'PUBLIC' UNION SELECT a.grantee::regrole::text FROM (
      SELECT relacl, relowner FROM pg_class WHERE relnamespace = 'tailrace'::regnamespace
      UNION ALL SELECT proacl, proowner FROM pg_proc WHERE pronamespace = 'tailrace'::regnamespace
      UNION ALL SELECT nspacl, nspowner FROM pg_namespace WHERE nspname = 'tailrace') o(acl, owner), aclexplode(acl) a
    WHERE a.grantee NOT IN (0, owner) AND pg_get_userbyid(a.grantee) <> current_user
  LOOP
    EXECUTE 'REVOKE ALL ON {tables}, tailrace.restored FROM ' || grantee;
    EXECUTE 'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tailrace FROM ' || grantee;
    EXECUTE 'REVOKE CREATE ON SCHEMA tailrace FROM ' || grantee;
  END LOOP;
  FOR grantee IN SELECT unnest(current_setting('tailrace.service_roles')::oid[])::regrole LOOP
    EXECUTE 'GRANT EXECUTE ON FUNCTION {service functions} TO ' || grantee;
    IF to_regclass('tailrace.relations') IS NOT NULL THEN
      -- The service may be in the middle of something that it began under format 1.
      EXECUTE 'GRANT EXECUTE ON FUNCTION tailrace.audit, tailrace.place, tailrace.remove_capture TO ' || grantee;
    END IF;
  END LOOP;

  -- For pg_dump. No other transaction ever sees an event, and a scope holds only names.
  GRANT USAGE ON SCHEMA tailrace TO PUBLIC;
  GRANT SELECT ON {tables}, tailrace.restored TO PUBLIC;

  -- The captures of format 1 get their pools.
  PERFORM tailrace.create_publications(tailrace.pool(id)) FROM tailrace.captures WHERE id NOT IN (SELECT capture FROM tailrace.pools);
  INSERT INTO tailrace.pools (capture, seal) SELECT id, tailrace.pool_seal(id) FROM tailrace.captures ON CONFLICT DO NOTHING;
  PERFORM tailrace.drop_abandoned(NULL);
  PERFORM set_config('tailrace.own_ddl', 'on', true);

  IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_')) THEN
    CREATE EVENT TRIGGER tailrace_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION tailrace.on_ddl();
    CREATE EVENT TRIGGER tailrace_rewrite ON table_rewrite EXECUTE FUNCTION tailrace.on_ddl();
    CREATE EVENT TRIGGER tailrace_drop ON sql_drop EXECUTE FUNCTION tailrace.on_ddl();
    CREATE EVENT TRIGGER tailrace_end ON ddl_command_end EXECUTE FUNCTION tailrace.on_ddl();
    ALTER EVENT TRIGGER tailrace_start ENABLE ALWAYS;
    ALTER EVENT TRIGGER tailrace_rewrite ENABLE ALWAYS;
    ALTER EVENT TRIGGER tailrace_drop ENABLE ALWAYS;
    ALTER EVENT TRIGGER tailrace_end ENABLE ALWAYS;
  END IF;
END $$;
