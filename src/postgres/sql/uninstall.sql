-- By themselves, so that no statement starts to use what is about to go.
BEGIN;
DROP EVENT TRIGGER IF EXISTS tailrace_start, tailrace_rewrite, tailrace_drop, tailrace_end;
COMMIT;
DROP FUNCTION IF EXISTS tailrace.on_ddl, tailrace.dispatch, tailrace.tampered, tailrace.ended, tailrace.dropped,
  tailrace.starting, tailrace.log_rows, tailrace.place_all, tailrace.statement, tailrace.query, tailrace.locked,
  tailrace.reseal, tailrace.audit, tailrace.place, tailrace.unplaced, tailrace.scope, tailrace.remove_capture,
  tailrace.add_capture, tailrace.seal, tailrace.move, tailrace.own_ddl, tailrace.misplaced, tailrace.covers,
  tailrace.publications, tailrace.describe, tailrace.emit, tailrace.format_version, tailrace.returned,
  tailrace.indirect, tailrace.may_say, tailrace.users, tailrace.outdated, tailrace.has_committed, tailrace.published,
  tailrace.capture_ids, tailrace.keeps_snapshot;
DROP VIEW IF EXISTS tailrace.relations;
DROP TABLE IF EXISTS tailrace.events, tailrace.captures;
DROP FUNCTION IF EXISTS tailrace.guard;
-- What others have put in the schema stays.
DO $$ BEGIN DROP SCHEMA IF EXISTS tailrace; EXCEPTION WHEN dependent_objects_still_exist THEN NULL; END $$;
