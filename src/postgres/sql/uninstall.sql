-- Runs once the event triggers are gone, and no transaction is left that could still fire them.
SET LOCAL lock_timeout = '20ms';
DO $$
DECLARE ours regprocedure;
BEGIN
  DROP VIEW IF EXISTS tailrace.relations;
  DROP MATERIALIZED VIEW IF EXISTS tailrace.restored;
  DROP TABLE IF EXISTS {tables};
  FOR ours IN SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('tailrace') AND proname = ANY (string_to_array('{names}', ',')) LOOP
    EXECUTE format('DROP FUNCTION %s', ours);
  END LOOP;
  -- What others have put in the schema stays.
  BEGIN
    DROP SCHEMA IF EXISTS tailrace;
  EXCEPTION WHEN dependent_objects_still_exist THEN NULL;
  END;
END $$;
