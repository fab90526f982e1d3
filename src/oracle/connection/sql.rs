//! The statements for following a database and checking it. Binds are positional, and each is named once.
//!
//! No test runs these on Oracle, so keep them plain. scripts/oracle/grants.sql has their privileges.

/// The dictionary's queries are those of the script that a user without a connection runs.
pub const SNAPSHOT_SCRIPT: &str = include_str!("../../../scripts/oracle/snapshot.sql");

pub const IDENTITY: &str = "SELECT dbid, database_role, SYS_CONTEXT('USERENV', 'CON_NAME') FROM v$database";

pub const CURRENT_SCN: &str = "SELECT current_scn FROM v$database";

/// A row for each usable member of each online log of an enabled thread. On RAC, V$ views cover all threads.
pub const ONLINE_LOGS: &str = "
    SELECT l.thread#, l.sequence#, l.archived, f.member
      FROM v$log l
      JOIN v$thread t ON t.thread# = l.thread#
      LEFT JOIN v$logfile f ON f.group# = l.group# AND f.type = 'ONLINE' AND f.status IS NULL
     WHERE l.sequence# > 0 AND t.enabled <> 'DISABLED'
     ORDER BY l.thread#, l.sequence#, f.member";

/// A row for each copy that has not been deleted. Takes an SCN and a resetlogs id: a later incarnation's SCNs may be
/// lower.
pub const ARCHIVED_LOGS: &str = "
    SELECT thread#, sequence#, resetlogs_id, first_change#, next_change#, blocks, block_size, name
      FROM v$archived_log
     WHERE status = 'A' AND standby_dest = 'NO' AND name IS NOT NULL
       AND (next_change# >= :1 OR resetlogs_id > :2)
     ORDER BY recid";

/// Those on which the user has a privilege.
pub const DIRECTORIES: &str = "SELECT directory_name, directory_path FROM all_directories ORDER BY directory_name";

/// The file is opened for each read, so that an online log is seen as it is now. A missing one has no length.
pub const READ_BFILE: &str = "
    DECLARE
      f BFILE := BFILENAME(:directory_name, :file_name);
    BEGIN
      IF DBMS_LOB.FILEEXISTS(f) = 1 THEN
        DBMS_LOB.FILEOPEN(f, DBMS_LOB.FILE_READONLY);
        :file_length := DBMS_LOB.GETLENGTH(f);
        :bytes := DBMS_LOB.SUBSTR(f, :amount, :first_byte);
        DBMS_LOB.FILECLOSE(f);
      END IF;
    EXCEPTION WHEN OTHERS THEN
      IF DBMS_LOB.FILEISOPEN(f) = 1 THEN
        DBMS_LOB.FILECLOSE(f);
      END IF;
      RAISE;
    END;";

// Oracle does not document DBMS_DISKGROUP.

/// The number of blocks leaves out block 0.
pub const OPEN_ASM_FILE: &str = "
    DECLARE
      file_name VARCHAR2(1024) := :file_name;
      file_type NUMBER;
      blocks NUMBER;
      block_size NUMBER;
      physical_block_size NUMBER;
      opened_blocks NUMBER;
      handle NUMBER;
    BEGIN
      DBMS_DISKGROUP.GETFILEATTR(file_name, file_type, blocks, block_size);
      DBMS_DISKGROUP.OPEN(file_name, 'r', file_type, block_size, handle, physical_block_size, opened_blocks);
      :handle := handle;
      :blocks := blocks;
      :block_size := block_size;
    END;";

pub const READ_ASM_FILE: &str = "
    DECLARE
      amount NUMBER := :amount;
    BEGIN
      DBMS_DISKGROUP.READ(:handle, :first_block, amount, :bytes);
    END;";

pub const CLOSE_ASM_FILE: &str = "BEGIN DBMS_DISKGROUP.CLOSE(:handle); END;";

pub const LOGGING: &str = "SELECT log_mode, force_logging, supplemental_log_data_min FROM v$database";

/// Of the pluggable database.
pub const CONTAINER_LOGGING: &str = "SELECT minimal FROM dba_supplemental_logging";

pub const PARAMETER: &str = "SELECT value FROM v$parameter WHERE name = :1";

pub const COMPRESSED_TABLES: &str = "
    SELECT owner, table_name FROM dba_tables WHERE compression = 'ENABLED'
    UNION SELECT table_owner, table_name FROM dba_tab_partitions WHERE compression = 'ENABLED'
    UNION SELECT table_owner, table_name FROM dba_tab_subpartitions WHERE compression = 'ENABLED'";

pub const ENCRYPTED_COLUMNS: &str =
    "SELECT owner, table_name, column_name FROM dba_encrypted_columns ORDER BY owner, table_name, column_name";

pub const TABLES_IN_ENCRYPTED_TABLESPACES: &str = "
    SELECT s.owner, s.table_name, s.tablespace_name
      FROM (SELECT owner, table_name, tablespace_name FROM dba_tables
            UNION SELECT table_owner, table_name, tablespace_name FROM dba_tab_partitions
            UNION SELECT table_owner, table_name, tablespace_name FROM dba_tab_subpartitions
            UNION SELECT owner, table_name, tablespace_name FROM dba_lobs) s,
           dba_tablespaces t
     WHERE t.tablespace_name = s.tablespace_name AND t.encrypted = 'YES'
     ORDER BY s.owner, s.table_name, s.tablespace_name";
