-- Writes a Tailrace dictionary snapshot to tailrace-dictionary.txt in the current directory. It only reads.
--
--   sqlplus tailrace@//host/service @snapshot.sql
--
-- For Oracle 11.2 and later. Connect to the primary database; in a container database, to the pluggable one that
-- holds the tables. grants.sql has the privileges. Tailrace's CONTRIBUTING.md describes the output.

WHENEVER OSERROR EXIT FAILURE
WHENEVER SQLERROR EXIT FAILURE
SET ECHO OFF VERIFY OFF FEEDBACK OFF TIMING OFF PAUSE OFF
SET MARKUP HTML OFF
SET HEADING OFF PAGESIZE 0 LINESIZE 2100 TRIMSPOOL ON TAB OFF ARRAYSIZE 5000
SET DEFINE "&"
PROMPT Writing tailrace-dictionary.txt. If SQL*Plus exits with a failure, the error is at the end of that file.
SET TERMOUT OFF
SPOOL tailrace-dictionary.txt

COLUMN container_id NEW_VALUE container_id NOPRINT
COLUMN container_uid NEW_VALUE container_uid NOPRINT
COLUMN container_name NEW_VALUE container_name NOPRINT
COLUMN container_logging NEW_VALUE container_logging NOPRINT
COLUMN guard_id NEW_VALUE guard_id NOPRINT
COLUMN scn_before NEW_VALUE scn_before NOPRINT
COLUMN oldest_open_scn NEW_VALUE oldest_open_scn NOPRINT
COLUMN snapshot_scn NEW_VALUE scn NOPRINT

-- Release 11 has neither containers nor guard columns.
SELECT DECODE(major, '11.', '0', q'[SYS_CONTEXT('USERENV', 'CON_ID')]') container_id,
       DECODE(major, '11.', 'NULL',
              q'[(SELECT con_uid FROM v$containers WHERE con_id = SYS_CONTEXT('USERENV', 'CON_ID'))]') container_uid,
       DECODE(major, '11.', 'NULL', q'[SYS_CONTEXT('USERENV', 'CON_NAME')]') container_name,
       DECODE(major, '11.', 'NULL',
              q'[(SELECT minimal || ',' || primary_key || ',' || unique_index || ',' || foreign_key || ',' || ]'
              || 'all_column FROM dba_supplemental_logging WHERE ROWNUM = 1)') container_logging,
       DECODE(major, '11.', 'NULL', 'guard_id') guard_id
  FROM (SELECT SUBSTR(version, 1, 3) major FROM v$instance);

-- The order of these three matters. A transaction that is open at the snapshot's SCN either began after the first
-- query, or was open all through the second.
SELECT TO_CHAR(current_scn) scn_before FROM v$database;
SELECT TO_CHAR(LEAST(&scn_before, NVL(MIN(start_scn), &scn_before))) oldest_open_scn
  FROM gv$transaction WHERE start_scn > 0;
SELECT TO_CHAR(current_scn) snapshot_scn FROM v$database;

SELECT 'TAILRACE_SNAPSHOT|1|;' FROM dual;
SELECT 'FACT|SCN|' || '&scn' || '|;' FROM dual;
SELECT 'FACT|OLDEST_OPEN_SCN|' || '&oldest_open_scn' || '|;' FROM dual;
SELECT 'FACT|DATABASE_NAME|' || name || '|;' FROM v$database;
SELECT 'FACT|DBID|' || dbid || '|;' FROM v$database;
SELECT 'FACT|RESETLOGS_ID|' || resetlogs_id || '|;' FROM v$database_incarnation WHERE status = 'CURRENT';
SELECT 'FACT|CONTAINER_ID|' || &container_id || '|;' FROM dual;
SELECT 'FACT|CONTAINER_UID|' || &container_uid || '|;' FROM dual;
SELECT 'FACT|CONTAINER_NAME|' || &container_name || '|;' FROM dual;
SELECT 'FACT|LOG_MODE|' || log_mode || '|;' FROM v$database;
SELECT 'FACT|FORCE_LOGGING|' || force_logging || '|;' FROM v$database;
SELECT 'FACT|SUPPLEMENTAL_LOGGING|' || supplemental_log_data_min || ',' || supplemental_log_data_pk || ','
       || supplemental_log_data_ui || ',' || supplemental_log_data_fk || ',' || supplemental_log_data_all || '|;'
  FROM v$database;
SELECT 'FACT|CONTAINER_SUPPLEMENTAL_LOGGING|' || &container_logging || '|;' FROM dual;
SELECT 'FACT|ARCHIVE_LAG_TARGET|' || value || '|;' FROM v$parameter WHERE name = 'archive_lag_target';
SELECT 'FACT|DB_BLOCK_CHECKSUM|' || value || '|;' FROM v$parameter WHERE name = 'db_block_checksum';
SELECT 'FACT|CHARACTER_SET|' || value || '|;' FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET';
SELECT 'FACT|NATIONAL_CHARACTER_SET|' || value || '|;'
  FROM nls_database_parameters WHERE parameter = 'NLS_NCHAR_CHARACTERSET';
SELECT 'FACT|TIME_ZONE|' || DBTIMEZONE || '|;' FROM dual;
SELECT 'THREAD|' || thread# || '|;' FROM v$thread WHERE enabled <> 'DISABLED' ORDER BY thread#;

-- Every row, those that describe these tables included. Names are in hex, which no client setting can alter.
SELECT 'USER$|' || ROWIDTOCHAR(ROWID) || '|' || user# || '|' || spare1 || '|' || RAWTOHEX(name) || '|;'
  FROM sys.user$ AS OF SCN &scn;
SELECT 'OBJ$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || dataobj# || '|' || owner# || '|' || type#
       || '|' || flags || '|' || RAWTOHEX(name) || '|;'
  FROM sys.obj$ AS OF SCN &scn;
SELECT 'TAB$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || dataobj# || '|' || bobj# || '|' || clucols
       || '|' || flags || '|' || property || '|;'
  FROM sys.tab$ AS OF SCN &scn;
SELECT 'COL$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || col# || '|' || segcol# || '|' || intcol#
       || '|' || type# || '|' || length || '|' || precision# || '|' || scale || '|' || null$
       || '|' || property || '|' || charsetid || '|' || charsetform || '|' || spare3 || '|' || RAWTOHEX(name) || '|;'
  FROM sys.col$ AS OF SCN &scn;
SELECT 'CDEF$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || con# || '|' || type# || '|' || enabled
       || '|' || defer || '|;'
  FROM sys.cdef$ AS OF SCN &scn;
SELECT 'CCOL$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || con# || '|' || intcol# || '|' || pos#
       || '|' || spare1 || '|;'
  FROM sys.ccol$ AS OF SCN &scn;
SELECT 'TS$|' || ROWIDTOCHAR(ROWID) || '|' || ts# || '|' || blocksize || '|;'
  FROM sys.ts$ AS OF SCN &scn;
SELECT 'LOB$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || intcol# || '|' || lobj# || '|' || ind#
       || '|' || ts# || '|;'
  FROM sys.lob$ AS OF SCN &scn;
SELECT 'ECOL$|' || ROWIDTOCHAR(ROWID) || '|' || tabobj# || '|' || colnum || '|' || &guard_id
       || '|' || DBMS_LOB.GETLENGTH(binarydefval) || '|;'
  FROM sys.ecol$ AS OF SCN &scn;
SELECT 'DEFERRED_STG$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || flags_stg || '|;'
  FROM sys.deferred_stg$ AS OF SCN &scn;
SELECT 'TABPART$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || dataobj# || '|' || bo# || '|;'
  FROM sys.tabpart$ AS OF SCN &scn;
SELECT 'TABCOMPART$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || dataobj# || '|' || bo# || '|;'
  FROM sys.tabcompart$ AS OF SCN &scn;
SELECT 'TABSUBPART$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || dataobj# || '|' || pobj# || '|;'
  FROM sys.tabsubpart$ AS OF SCN &scn;
SELECT 'LOBFRAG$|' || ROWIDTOCHAR(ROWID) || '|' || fragobj# || '|' || parentobj# || '|' || indfragobj#
       || '|' || ts# || '|;'
  FROM sys.lobfrag$ AS OF SCN &scn;
SELECT 'LOBCOMPPART$|' || ROWIDTOCHAR(ROWID) || '|' || partobj# || '|' || lobj# || '|;'
  FROM sys.lobcomppart$ AS OF SCN &scn;
SELECT 'IND$|' || ROWIDTOCHAR(ROWID) || '|' || obj# || '|' || dataobj# || '|' || bo# || '|' || type#
       || '|' || property || '|;'
  FROM sys.ind$ AS OF SCN &scn;

-- The defaults of added columns, in pieces of 1,000 bytes.
SELECT 'DEFAULT|' || ROWIDTOCHAR(e.ROWID) || '|' || p.first_byte || '|'
       || RAWTOHEX(DBMS_LOB.SUBSTR(e.binarydefval, 1000, p.first_byte)) || '|;'
  FROM sys.ecol$ AS OF SCN &scn e, (SELECT LEVEL * 1000 - 999 first_byte FROM dual CONNECT BY LEVEL <= 33) p
 WHERE p.first_byte <= DBMS_LOB.GETLENGTH(e.binarydefval)
 ORDER BY p.first_byte;

-- Tables and partitions whose segment is compressed: bit 11 of SEG$.SPARE1. DEFERRED_STG$ has those without a segment.
SELECT 'COMPRESSED|' || o.obj# || '|' || s.spare1 || '|;'
  FROM (SELECT obj#, ts#, file#, block# FROM sys.tab$ AS OF SCN &scn
        UNION ALL SELECT obj#, ts#, file#, block# FROM sys.tabpart$ AS OF SCN &scn
        UNION ALL SELECT obj#, ts#, file#, block# FROM sys.tabsubpart$ AS OF SCN &scn) o,
       sys.seg$ AS OF SCN &scn s
 WHERE s.ts# = o.ts# AND s.file# = o.file# AND s.block# = o.block# AND BITAND(s.spare1, 2048) <> 0;

SELECT 'COUNT|USER$|' || COUNT(*) || '|;' FROM sys.user$ AS OF SCN &scn;
SELECT 'COUNT|OBJ$|' || COUNT(*) || '|;' FROM sys.obj$ AS OF SCN &scn;
SELECT 'COUNT|TAB$|' || COUNT(*) || '|;' FROM sys.tab$ AS OF SCN &scn;
SELECT 'COUNT|COL$|' || COUNT(*) || '|;' FROM sys.col$ AS OF SCN &scn;
SELECT 'COUNT|CDEF$|' || COUNT(*) || '|;' FROM sys.cdef$ AS OF SCN &scn;
SELECT 'COUNT|CCOL$|' || COUNT(*) || '|;' FROM sys.ccol$ AS OF SCN &scn;
SELECT 'COUNT|TS$|' || COUNT(*) || '|;' FROM sys.ts$ AS OF SCN &scn;
SELECT 'COUNT|LOB$|' || COUNT(*) || '|;' FROM sys.lob$ AS OF SCN &scn;
SELECT 'COUNT|ECOL$|' || COUNT(*) || '|;' FROM sys.ecol$ AS OF SCN &scn;
SELECT 'COUNT|DEFERRED_STG$|' || COUNT(*) || '|;' FROM sys.deferred_stg$ AS OF SCN &scn;
SELECT 'COUNT|TABPART$|' || COUNT(*) || '|;' FROM sys.tabpart$ AS OF SCN &scn;
SELECT 'COUNT|TABCOMPART$|' || COUNT(*) || '|;' FROM sys.tabcompart$ AS OF SCN &scn;
SELECT 'COUNT|TABSUBPART$|' || COUNT(*) || '|;' FROM sys.tabsubpart$ AS OF SCN &scn;
SELECT 'COUNT|LOBFRAG$|' || COUNT(*) || '|;' FROM sys.lobfrag$ AS OF SCN &scn;
SELECT 'COUNT|LOBCOMPPART$|' || COUNT(*) || '|;' FROM sys.lobcomppart$ AS OF SCN &scn;
SELECT 'COUNT|IND$|' || COUNT(*) || '|;' FROM sys.ind$ AS OF SCN &scn;
SELECT 'END|' || '&scn' || '|;' FROM dual;

SPOOL OFF
SET TERMOUT ON
PROMPT The snapshot is as of SCN &scn.. Keep the archived logs from SCN &oldest_open_scn on.
EXIT SUCCESS
