//! What each kind of source database can do, and how it words SQL and advice. No I/O.
//!
//! Code outside the sources asks a [`Spec`], and does not test which dialect it has.

pub mod lexer;
mod oracle;
mod postgres;
pub mod schema_objects;

use crate::{
    lcr::Scn,
    proto::{Dialect, column::Value},
};

pub struct Spec {
    /// The product's name, for messages.
    pub name: &'static str,
    /// Each row change carries the address of its row.
    pub row_ids: bool,
    pub tags: Support,
    pub transaction_names: Support,
    /// The log says which user changed a row.
    pub row_users: Support,
    /// The database keeps its log until each capture has read it, so a stopped capture costs it disk space.
    pub retains_log: bool,
    /// The advice for a source that Tailrace cannot copy.
    pub instead_of_copy: &'static str,
    /// A shell command that exports a table, a schema (empty name) or everything (empty owner) as of an SCN.
    pub export_command: Option<fn(owner: &str, name: &str, Scn) -> String>,

    pub syntax: lexer::Syntax,
    /// The name that an unquoted identifier stands for.
    pub fold: fn(&str) -> String,
    /// Changes in such a schema are never captured, whatever the rules say.
    pub is_system_schema: fn(&str) -> bool,
    /// Schemas that are captured only by a rule that names them.
    pub component_schemas: &'static [&'static str],
    /// The type of a column that holds this value.
    pub type_name: fn(&Value) -> &str,
    pub comparisons: Comparisons,
    pub logging: Logging,
    pub tables: Tables,
}

/// What a replica has to know of a database's table definitions.
pub struct Tables {
    /// Names that need no quotes are stored in upper case.
    pub has_upper_case_names: bool,
    /// Type names are PostgreSQL's, and a value's text is what that type prints.
    pub has_postgres_types: bool,
    /// A column's number is never given to another column of its table.
    pub keeps_column_numbers: bool,
    /// Within one statement, two rows can have the same key even if it is not deferrable.
    pub checks_keys_at_statement_end: bool,
}

pub type Support = Result<(), Unsupported>;

#[derive(Clone, Copy)]
pub struct Unsupported {
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// Where databases disagree about the meaning of a condition.
pub struct Comparisons {
    pub empty_text_is_null: bool,
    pub default_like_escape: Option<char>,
    /// A CHAR loses its trailing blanks when it meets text, UPPER or LOWER. Otherwise it keeps them, and they are
    /// ignored only if both sides are CHAR or literals.
    pub trims_char: bool,
    /// A single-precision column is widened to meet a number. Otherwise the number is narrowed.
    pub widens_floats: bool,
    /// Text that meets a binary column stands for its own bytes. Otherwise it is hexadecimal.
    pub text_is_bytes: bool,
}

/// Which old values a database logs, and the clauses of ALTER TABLE that make it log more.
pub struct Logging {
    pub has_whole_deleted_row: bool,
    pub has_whole_new_row: bool,
    /// A table's one log group identifies its rows, and is all that old values hold.
    pub has_replica_identity: bool,
    /// The dictionary is the database as it is now, so a column that it shows as unlogged is not logged. Such a source
    /// also decides itself what to do with a table that has no key.
    pub is_read_live: bool,
    /// Where columns have to be in order to be logged by every update. Completes "T does not have A, B …".
    pub always_logged: &'static str,
    /// The same, for columns that are logged when one of them changes.
    pub logged_together: &'static str,
    pub log_all: &'static str,
    /// `logs_others` says that the table has chosen other columns to be logged always.
    pub log_key: fn(logs_others: bool) -> &'static str,
    pub log_columns: fn(table: &str, columns: &[&str], always: bool) -> String,
}

impl Dialect {
    pub(crate) fn spec(self) -> &'static Spec {
        match self {
            Self::Oracle | Self::Unspecified => &oracle::SPEC,
            Self::Postgresql => &postgres::SPEC,
        }
    }
}

/// A name as a quoted SQL identifier.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
