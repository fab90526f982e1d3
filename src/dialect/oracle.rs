//! Oracle's dialect.

use super::{Comparisons, Logging, Spec, Tables, Unsupported, lexer::Syntax, quote};
use crate::{lcr::Scn, proto::column::Value};

pub static SPEC: Spec = Spec {
    name: "Oracle",
    row_ids: true,
    tags: Err(Unsupported {
        cause: "tags cannot be read from Oracle's redo",
        remedy: "Test :user_name or :transaction_name instead",
    }),
    transaction_names: Ok(()),
    row_users: Ok(()),
    retains_log: false,
    instead_of_copy: "Create the capture with --oracle; or prepare the tables, and copy them with the Data Pump command \
                      that the prepare gives",
    export_command: Some(data_pump_command),
    syntax: Syntax {
        is_word: |letter| letter.is_alphanumeric() || matches!(letter, '_' | '$' | '#'),
        line_ends: &['\n'],
        nested_comments: false,
        extended_strings: false,
    },
    fold: str::to_uppercase,
    is_system_schema: |owner| matches!(owner, "SYS" | "SYSTEM"),
    component_schemas: COMPONENT_SCHEMAS,
    type_name,
    comparisons: Comparisons {
        empty_text_is_null: true,
        default_like_escape: None,
        trims_char: false,
        widens_floats: false,
        text_is_bytes: false,
    },
    tables: Tables {
        has_upper_case_names: true,
        has_postgres_types: false,
        keeps_column_numbers: false,
        checks_keys_at_statement_end: true,
    },
    logging: Logging {
        has_whole_deleted_row: true,
        has_whole_new_row: false,
        has_replica_identity: false,
        is_read_live: false,
        always_logged: "in an unconditional log group",
        logged_together: "together in a log group",
        log_all: LOG_ALL,
        log_key: |_| "ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS",
        log_columns,
    },
};

const LOG_ALL: &str = "ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS";
/// The most columns that we put in one log group; beyond that, all are logged.
const MAX_GROUP_COLUMNS: usize = 32;

/// Schemas that Oracle's own components write to.
const COMPONENT_SCHEMAS: &[&str] = &[
    "APPQOSSYS",
    "AUDSYS",
    "CTXSYS",
    "DBSFWUSER",
    "DBSNMP",
    "DMSYS",
    "DVF",
    "DVSYS",
    "EXFSYS",
    "GGSHAREDCAP",
    "GGSYS",
    "GSMADMIN_INTERNAL",
    "LBACSYS",
    "MDDATA",
    "MDSYS",
    "OJVMSYS",
    "OLAPSYS",
    "ORDDATA",
    "ORDPLUGINS",
    "ORDSYS",
    "OUTLN",
    "SI_INFORMTN_SCHEMA",
    "SYSMAN",
    "VECSYS",
    "WMSYS",
    "XDB",
];

fn type_name(value: &Value) -> &str {
    match value {
        Value::Number(_) => "NUMBER",
        Value::Raw(_) => "RAW",
        Value::Timestamp(_) => "TIMESTAMP",
        Value::ZonedTimestamp(_) => "TIMESTAMP WITH TIME ZONE",
        Value::Interval(text) if text.contains(['D', 'T']) => "INTERVAL DAY TO SECOND",
        Value::Interval(_) => "INTERVAL YEAR TO MONTH",
        Value::BinaryFloat(_) => "BINARY_FLOAT",
        Value::BinaryDouble(_) => "BINARY_DOUBLE",
        Value::Boolean(_) => "BOOLEAN",
        Value::Typed(typed) => &typed.type_name,
        _ => "VARCHAR2",
    }
}

fn log_columns(table: &str, columns: &[&str], always: bool) -> String {
    if columns.len() > MAX_GROUP_COLUMNS {
        return LOG_ALL.to_owned();
    }
    let list = columns.iter().map(|column| quote(column)).collect::<Vec<_>>().join(", ");
    let suffix = if always { " ALWAYS" } else { "" };
    // A group's name must be unique in its schema.
    let number = crc32fast::hash(format!("{table}{list}{suffix}").as_bytes());
    format!("ADD SUPPLEMENTAL LOG GROUP TAILRACE_{number:08X} ({list}){suffix}")
}

/// `expdp` asks for the user and the password itself.
fn data_pump_command(owner: &str, name: &str, scn: Scn) -> String {
    let what = match (owner, name) {
        ("", _) => "FULL=YES".to_owned(),
        (owner, "") => format!("SCHEMAS={}", shell_word(&data_pump_name(owner))),
        (owner, name) => {
            format!("TABLES={}", shell_word(&format!("{}.{}", data_pump_name(owner), data_pump_name(name))))
        }
    };
    format!("expdp {what} FLASHBACK_SCN={scn} DIRECTORY=DATA_PUMP_DIR DUMPFILE=tailrace_{scn}_%U.dmp")
}

/// On its command line, Data Pump keeps a name's case only between escaped quotes.
fn data_pump_name(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$'));
    if is_plain { name.to_owned() } else { format!("\\\"{name}\\\"") }
}

fn shell_word(text: &str) -> String {
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.')) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[test]
fn names_reach_data_pump_as_one_word() {
    let what = |owner, name| {
        let command = format!("expdp() {{ printf %s \"$1\"; }}; {}", data_pump_command(owner, name, 7));
        String::from_utf8(std::process::Command::new("sh").args(["-c", &command]).output().unwrap().stdout).unwrap()
    };
    assert_eq!(what("", ""), "FULL=YES");
    assert_eq!(what("HR", ""), "SCHEMAS=HR");
    assert_eq!(what("HR", "EMP$LOG"), "TABLES=HR.EMP$LOG");
    assert_eq!(what("HR", "it's $HOME"), r#"TABLES=HR.\"it's $HOME\""#);
}
