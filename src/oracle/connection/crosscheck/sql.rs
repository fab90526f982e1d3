//! The statements for LogMiner. None of them writes.

/// A common user can go to the root container. A local one can mine only its own pluggable database.
pub const IS_COMMON_USER: &str = "SELECT common FROM user_users";
pub const GO_TO_ROOT: &str = "ALTER SESSION SET CONTAINER = CDB$ROOT";

/// LogMiner writes values in the session's formats.
pub const FIX_FORMATS: &str = "
    ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,' NLS_CALENDAR = 'GREGORIAN'
        NLS_DATE_FORMAT = 'SYYYY-MM-DD HH24:MI:SS'
        NLS_TIMESTAMP_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9'
        NLS_TIMESTAMP_TZ_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM'";

pub const ADD_LOG: &str = "BEGIN DBMS_LOGMNR.ADD_LOGFILE(LOGFILENAME => :1, OPTIONS => DBMS_LOGMNR.ADDFILE); END;";

pub const START: &str = "
    BEGIN
        DBMS_LOGMNR.START_LOGMNR(STARTSCN => :1, ENDSCN => :2,
            OPTIONS => DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + DBMS_LOGMNR.COMMITTED_DATA_ONLY);
    END;";

/// Takes the first and the last commit SCN, and the pluggable database's name or `-`.
///
/// Values are read from SQL_REDO. MINE_VALUE takes one column's name, so it would cost a pass over the logs for each
/// table.
pub const CHANGES: &str = "
    SELECT operation_code, status, csf, sql_redo, seg_owner, table_name, row_id,
           xidusn, xidslt, xidsqn, pxidusn, pxidslt, pxidsqn, scn, thread#, rbasqn, rbablk, rbabyte
      FROM v$logmnr_contents
     WHERE operation_code IN (1, 2, 3, 255) AND seg_owner NOT IN ('SYS', 'SYSTEM')
       AND commit_scn BETWEEN :1 AND :2 AND :3 IN ('-', src_con_name)";

/// Places in a row of [`CHANGES`].
pub mod change {
    pub const OPERATION: usize = 0;
    pub const STATUS: usize = 1;
    pub const CONTINUES: usize = 2;
    pub const SQL: usize = 3;
    pub const OWNER: usize = 4;
    pub const TABLE: usize = 5;
    pub const ROW_ID: usize = 6;
    pub const XID: usize = 7;
    pub const PARENT_XID: usize = 10;
    pub const SCN: usize = 13;
    pub const THREAD: usize = 14;
    pub const SEQUENCE: usize = 15;
    pub const BLOCK: usize = 16;
    pub const OFFSET: usize = 17;
}

pub const END: &str = "BEGIN DBMS_LOGMNR.END_LOGMNR; END;";
