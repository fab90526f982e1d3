//! Oracle's errors and the driver's as ours: which of them pass by themselves, and what to do about the rest.

use std::collections::BTreeSet;

use oracledb::ErrorKind;

use crate::error::{Class, Error, Reason};

const INVALID_IDENTIFIER: u32 = 904;
const NO_SUCH_TABLE: u32 = 942;
const WRONG_PASSWORD: u32 = 1017;
const INSUFFICIENT_PRIVILEGES: u32 = 1031;
const NO_CREATE_SESSION: u32 = 1045;
/// Also for a package that the user may not execute.
const PLSQL_COMPILATION: u32 = 6550;
const ACCOUNT_LOCKED: u32 = 28000;
const PASSWORD_EXPIRED: u32 = 28001;
/// What release 23 says instead of ORA-01031.
const MISSING_PRIVILEGE: u32 = 41900;

const PASSING: &[u32] = &[
    18,    // too many sessions
    20,    // too many processes
    28,    // the session was killed
    31,    // the session is marked to be killed
    235,   // the control file changed while it was read
    257,   // the archiver is stuck
    603,   // the session ended with a fatal error
    1012,  // not logged on
    1013,  // the call was cancelled
    1033,  // starting or shutting down
    1034,  // not available
    1035,  // restricted mode
    1089,  // immediate shutdown
    1090,  // shutdown
    1092,  // the instance was terminated
    1109,  // the database is not open
    1219,  // not open: fixed views only
    2391,  // SESSIONS_PER_USER
    2396,  // IDLE_TIME
    2399,  // CONNECT_TIME
    3113,  // end of file on the channel
    3114,  // not connected
    3135,  // contact was lost
    4031,  // the shared pool is full
    27101, // the instance is down
];

pub fn unavailable(cause: impl Into<String>) -> Error {
    Error::new(Class::Unavailable, Reason::OracleUnavailable, cause)
}

pub fn refusal(reason: Reason, cause: impl Into<String>) -> Error {
    Error::new(Class::FailedPrecondition, reason, cause)
}

/// The number of the database's error, such as 1555 for ORA-01555.
pub fn ora_code(error: &Error) -> Option<u32> {
    error.sqlstate()?.strip_prefix("ORA-")?.parse().ok()
}

/// The numbers of a stack of errors, for when the driver gives only their text.
pub fn codes_in(message: &str) -> impl Iterator<Item = u32> {
    message.split("ORA-").skip(1).filter_map(|rest| rest.get(..5)?.parse().ok())
}

/// What a statement was for, so that a missing privilege can be named.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub user: &'a str,
    /// Empty for a login.
    pub sql: &'a str,
}

pub fn from_driver(error: &oracledb::Error, attempt: Attempt<'_>) -> Error {
    let cause = one_line(&error.to_string());
    match error.kind() {
        ErrorKind::DbError(refused) => from_server(refused.code() as u32, refused.message(), attempt),
        ErrorKind::CallTimeoutExceeded
        | ErrorKind::DeadConnection
        | ErrorKind::ListenerRefusedConnection(..)
        | ErrorKind::NotConnected
        | ErrorKind::StreamOperation
        | ErrorKind::UnableToRecover
        | ErrorKind::UnexpectedRefuse(_) => unavailable(cause),
        // A service is unknown to its listener while the database is down.
        ErrorKind::InvalidServiceName(..) => {
            unavailable(cause).remedy("Check the service's name with `lsnrctl status`, and that the database is open")
        }
        ErrorKind::PemFileOperation
        | ErrorKind::TlsOperation
        | ErrorKind::WalletPasswordMissingOrInvalid(..)
        | ErrorKind::WalletPrivateKeyInvalid(_)
        | ErrorKind::WalletUnreadable(_) => refusal(Reason::OracleLoginFailed, cause).remedy(TLS_REMEDY),
        ErrorKind::ServerVersionNotSupported => refusal(Reason::OracleError, cause)
            .remedy("A connection needs Oracle 12.1 or later. Use --dictionary and --archive-dir instead"),
        _ => refusal(Reason::OracleError, cause),
    }
}

pub const TLS_REMEDY: &str = "The listener must speak TLS, with a certificate for this host. For a private authority, put \
                              its certificate in DIR/ewallet.pem and add ?wallet_location=DIR";

pub fn from_server(code: u32, message: &str, attempt: Attempt<'_>) -> Error {
    let cause = one_line(message);
    let user = attempt.user;
    let grants = grants(attempt);
    let error = match code {
        WRONG_PASSWORD => refusal(Reason::OracleLoginFailed, cause)
            .remedy("Check the user and the secret. DBA_USERS.PASSWORD_VERSIONS must have 12C for this user"),
        ACCOUNT_LOCKED => {
            refusal(Reason::OracleLoginFailed, cause).remedy(format!("As a DBA, run: ALTER USER {user} ACCOUNT UNLOCK"))
        }
        PASSWORD_EXPIRED => {
            refusal(Reason::OracleLoginFailed, cause).remedy("Set a new password, and put it in the secret")
        }
        NO_CREATE_SESSION => refusal(Reason::OraclePrivilegeMissing, cause).remedy(format!(
            "As SYS, run: GRANT CREATE SESSION TO {user}; `tailrace oracle-script grants` has every grant"
        )),
        NO_SUCH_TABLE | INSUFFICIENT_PRIVILEGES | MISSING_PRIVILEGE | INVALID_IDENTIFIER | PLSQL_COMPILATION
            if !grants.is_empty() =>
        {
            refusal(Reason::OraclePrivilegeMissing, cause)
                .remedy(format!("As SYS, run: {grants} `tailrace oracle-script grants` has every grant"))
        }
        NO_SUCH_TABLE | INSUFFICIENT_PRIVILEGES | MISSING_PRIVILEGE => refusal(Reason::OraclePrivilegeMissing, cause),
        _ if PASSING.contains(&code) => unavailable(cause),
        _ => refusal(Reason::OracleError, cause),
    };
    error.with_sqlstate(&format!("ORA-{code:05}"))
}

/// Oracle does not say which object it hides, so this grants each of SYS's that the statement names.
fn grants(Attempt { user, sql }: Attempt<'_>) -> String {
    let sql = sql.to_ascii_lowercase();
    // Quoted text is the user's names, and not SYS's.
    let unquoted = sql.split(['"', '\'']).step_by(2);
    let words =
        unquoted.flat_map(|part| part.split(|letter: char| !letter.is_alphanumeric() && !"_$#.".contains(letter)));
    let grant = |word: &str| {
        let name = word.strip_prefix("sys.").unwrap_or(word).split('.').next()?;
        let privilege = if name.starts_with("v$") || name.starts_with("gv$") {
            format!("SELECT ON sys.{}", name.replacen('$', "_$", 1))
        } else if name.starts_with("dba_") {
            format!("SELECT ON sys.{name}")
        } else if name.starts_with("dbms_") {
            format!("EXECUTE ON sys.{name}")
        } else if word.starts_with("sys.") {
            format!("SELECT, FLASHBACK ON sys.{name}")
        } else {
            return None;
        };
        Some(format!("GRANT {privilege} TO {user};"))
    };
    Vec::from_iter(words.filter_map(grant).collect::<BTreeSet<_>>()).join(" ")
}

fn one_line(message: &str) -> String {
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_object_gives_the_grants_for_all_that_the_statement_names() {
        let sql =
            "SELECT 'v$x', DBMS_LOB.GETLENGTH(e.c) FROM sys.ecol$ AS OF SCN 5 e, gv$transaction, dba_lobs, \"DBA_Y\"";
        let error =
            from_server(NO_SUCH_TABLE, "ORA-00942: table or view does not exist\n", Attempt { user: "cdc", sql });
        assert_eq!(ora_code(&error), Some(942));
        assert_eq!(
            error.advice().unwrap(),
            "As SYS, run: GRANT EXECUTE ON sys.dbms_lob TO cdc; GRANT SELECT ON sys.dba_lobs TO cdc; \
             GRANT SELECT ON sys.gv_$transaction TO cdc; GRANT SELECT, FLASHBACK ON sys.ecol$ TO cdc; \
             `tailrace oracle-script grants` has every grant"
        );
    }
}
