-- Lets an existing user run snapshot.sql, and be the user of `tailrace capture create --oracle`.
--
--   sqlplus sys@//host/service AS SYSDBA @grants.sql TAILRACE
--
-- In a container database, connect to the pluggable one. SYS.USER$ also holds password hashes, and Oracle cannot grant
-- SELECT on only some columns: revoke that grant between snapshots, or have a DBA run snapshot.sql instead.

WHENEVER SQLERROR EXIT FAILURE
SET VERIFY OFF
SET DEFINE "&"
DEFINE grantee = "&1"

GRANT CREATE SESSION TO &grantee;
GRANT EXECUTE ON sys.dbms_lob TO &grantee;

GRANT SELECT, FLASHBACK ON sys.user$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.obj$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.tab$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.col$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.cdef$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.ccol$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.ts$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.lob$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.ecol$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.deferred_stg$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.tabpart$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.tabcompart$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.tabsubpart$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.lobfrag$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.lobcomppart$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.ind$ TO &grantee;
GRANT SELECT, FLASHBACK ON sys.seg$ TO &grantee;

GRANT SELECT ON sys.v_$database TO &grantee;
GRANT SELECT ON sys.v_$database_incarnation TO &grantee;
GRANT SELECT ON sys.v_$instance TO &grantee;
GRANT SELECT ON sys.v_$parameter TO &grantee;
GRANT SELECT ON sys.v_$thread TO &grantee;
GRANT SELECT ON sys.gv_$transaction TO &grantee;

-- Only for a connection: finding the logs, and `tailrace check`.
GRANT SELECT ON sys.v_$log TO &grantee;
GRANT SELECT ON sys.v_$logfile TO &grantee;
GRANT SELECT ON sys.v_$archived_log TO &grantee;
GRANT SELECT ON sys.dba_tables TO &grantee;
GRANT SELECT ON sys.dba_tab_partitions TO &grantee;
GRANT SELECT ON sys.dba_tab_subpartitions TO &grantee;
GRANT SELECT ON sys.dba_lobs TO &grantee;
GRANT SELECT ON sys.dba_tablespaces TO &grantee;
GRANT SELECT ON sys.dba_encrypted_columns TO &grantee;

-- Only for a connection: the initial copy and `tailrace cutover`. Each table needs SELECT and FLASHBACK too.
GRANT SELECT ON sys.dba_segments TO &grantee;
GRANT SELECT ON sys.dba_extents TO &grantee;
GRANT SELECT ON sys.dba_objects TO &grantee;
GRANT SELECT ON sys.dba_policies TO &grantee;
GRANT SELECT ON sys.dba_sequences TO &grantee;
GRANT SELECT ON sys.gv_$locked_object TO &grantee;

-- Release 11 neither has nor needs these views, so ORA-00942 is expected there.
WHENEVER SQLERROR CONTINUE
GRANT SELECT ON sys.v_$containers TO &grantee;
GRANT SELECT ON sys.dba_supplemental_logging TO &grantee;
GRANT SELECT ON sys.dba_tab_identity_cols TO &grantee;
GRANT SELECT ON sys.redaction_policies TO &grantee;

EXIT SUCCESS
