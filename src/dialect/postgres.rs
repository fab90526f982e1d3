//! PostgreSQL's dialect.

use super::{Comparisons, Logging, Spec, Tables, Unsupported, lexer::Syntax};
use crate::proto::column::Value;

pub static SPEC: Spec = Spec {
    name: "PostgreSQL",
    row_ids: false,
    tags: Ok(()),
    transaction_names: Err(Unsupported {
        cause: "PostgreSQL's transactions have no names",
        remedy: "Test :tag instead",
    }),
    row_users: Err(Unsupported {
        cause: "PostgreSQL's log does not say who changed a row",
        remedy: "Test :tag instead",
    }),
    retains_log: true,
    instead_of_copy: "Prepare the tables, and copy them with pg_dump",
    export_command: None,
    syntax: Syntax {
        is_word: |letter| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '\u{80}'..),
        line_ends: &['\n', '\r'],
        nested_comments: true,
        extended_strings: true,
    },
    fold: str::to_ascii_lowercase,
    is_system_schema: |owner| {
        owner.starts_with("pg_") || matches!(owner, "information_schema" | "tailrace" | "tailrace_apply")
    },
    component_schemas: &[],
    type_name,
    comparisons: Comparisons {
        empty_text_is_null: false,
        default_like_escape: Some('\\'),
        trims_char: true,
        widens_floats: true,
        text_is_bytes: true,
    },
    tables: Tables {
        has_upper_case_names: false,
        has_postgres_types: true,
        keeps_column_numbers: true,
        checks_keys_at_statement_end: false,
    },
    logging: Logging {
        has_whole_deleted_row: false,
        has_whole_new_row: true,
        has_replica_identity: true,
        is_read_live: true,
        always_logged: "in its replica identity",
        logged_together: "in its replica identity",
        log_all: LOG_ALL,
        // An identity that was chosen for another reason must not be narrowed to the key.
        log_key: |logs_others| if logs_others { LOG_ALL } else { "REPLICA IDENTITY DEFAULT" },
        log_columns: |_, _, _| LOG_ALL.to_owned(),
    },
};

const LOG_ALL: &str = "REPLICA IDENTITY FULL";

fn type_name(value: &Value) -> &str {
    match value {
        Value::Number(_) => "numeric",
        Value::Raw(_) => "bytea",
        Value::Timestamp(_) => "timestamp without time zone",
        Value::ZonedTimestamp(_) => "timestamp with time zone",
        Value::Interval(_) => "interval",
        Value::BinaryFloat(_) => "real",
        Value::BinaryDouble(_) => "double precision",
        Value::Boolean(_) => "boolean",
        Value::Typed(typed) => &typed.type_name,
        _ => "text",
    }
}
