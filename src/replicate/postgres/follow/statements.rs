//! What a DDL statement of the source means for the destination. Its text is read, and never run.

use crate::proto::{DdlLcr, Dialect};

/// The kinds of object that a description has.
const DESCRIBED: [&str; 6] = ["TABLE", "INDEX", "SEQUENCE", "TYPE", "DOMAIN", "TABLE CONSTRAINT"];

/// Clauses about what a description lacks.
const UNDESCRIBED_CLAUSES: [&[&str]; 24] = [
    &["OWNER", "TO"],
    &["ROW", "LEVEL", "SECURITY"],
    &["ENABLE", "TRIGGER"],
    &["ENABLE", "RULE"],
    &["ENABLE", "ALWAYS"],
    &["ENABLE", "REPLICA"],
    &["DISABLE", "TRIGGER"],
    &["DISABLE", "RULE"],
    &["SET", "STATISTICS"],
    &["SET", "STORAGE"],
    &["SET", "COMPRESSION"],
    &["SET", "ACCESS", "METHOD"],
    &["SET", "TABLESPACE"],
    &["SET", "WITHOUT"],
    &["SET", "UNLOGGED"],
    &["SET", "("],
    &["RESET", "("],
    &["CLUSTER", "ON"],
    &["REPLICA", "IDENTITY"],
    &["INHERIT"],
    &["INHERITS", "("],
    &["RESTART"],
    &[")", "TABLESPACE"],
    &["NOT", "OF"],
];

/// Oracle's clauses about what a definition lacks.
const UNDEFINED_CLAUSES: [&[&str]; 7] =
    [&["DEFAULT"], &["CHECK"], &["REFERENCES"], &["UNIQUE"], &["PARTITION"], &["IDENTITY"], &["DROP", "CONSTRAINT"]];

/// The descriptions that a statement may have outdated.
#[derive(Debug, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    BaseTable,
    Everything,
}

pub fn reach(ddl: &DdlLcr) -> Reach {
    let has = |phrase: &[&str]| has_phrase(Dialect::Postgresql, &ddl.ddl_text, phrase);
    let (verb, kind) = ddl.command_type.split_once(' ').unwrap_or_default();
    match (verb, kind) {
        ("TRUNCATE", _) | ("DROP", "VIEW" | "MATERIALIZED VIEW" | "TRIGGER" | "POLICY" | "RULE") => Reach::Nothing,
        ("DROP", _) if has(&["CASCADE"]) => Reach::Everything,
        ("DROP", "INDEX") if has(&[","]) => Reach::Everything,
        // The table's definition follows, or the notice of its drop.
        ("CREATE" | "DROP", "TABLE" | "TABLE AS") | ("SELECT", _) if ddl.base_table_name == ddl.object_name => {
            Reach::Nothing
        }
        _ if !DESCRIBED.contains(&ddl.object_type.as_str())
            && !matches!(kind, "SCHEMA" | "COLLATION" | "TYPE" | "DOMAIN") =>
        {
            Reach::Nothing
        }
        ("CREATE" | "ALTER" | "DROP" | "REINDEX", _) if ddl.base_table_name.is_empty() => Reach::Everything,
        ("CREATE" | "ALTER" | "DROP" | "REINDEX", _) => Reach::BaseTable,
        _ => Reach::Nothing,
    }
}

/// Why a statement is not followed, in whole or in part, if that shows in the statement itself.
pub fn refusal(dialect: Dialect, ddl: &DdlLcr) -> Option<String> {
    let (verb, kind) = ddl.command_type.split_once(' ').unwrap_or_default();
    let is_postgres = dialect.spec().tables.has_postgres_types;
    let is_followed = match (verb, kind) {
        ("TRUNCATE" | "SELECT", _) | ("CREATE", "TABLE AS") => true,
        ("CREATE" | "ALTER", "SCHEMA") => is_postgres,
        ("CREATE" | "ALTER" | "DROP", "TYPE" | "DOMAIN") => is_postgres,
        ("CREATE" | "ALTER" | "DROP", _) if is_postgres => DESCRIBED.contains(&ddl.object_type.as_str()),
        ("CREATE" | "ALTER" | "DROP", _) => kind == "TABLE",
        _ => ddl.command_type == "RENAME" && ddl.object_type == "TABLE",
    };
    if !is_followed {
        return Some(format!("apply does not follow {}", ddl.command_type));
    }
    let clauses: &[&[&str]] = if is_postgres { &UNDESCRIBED_CLAUSES } else { &UNDEFINED_CLAUSES };
    let clause = clauses.iter().find(|clause| has_phrase(dialect, &ddl.ddl_text, clause))?;
    Some(format!("apply does not follow its {} clause", clause.join(" ").trim_matches(['(', ')', ' '])))
}

fn has_phrase(dialect: Dialect, text: &str, phrase: &[&str]) -> bool {
    let tokens: Vec<_> = dialect.spec().syntax.tokens(text).collect();
    tokens.windows(phrase.len()).any(|window| window.iter().zip(phrase).all(|(token, word)| token.is(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ddl(command_type: &str, object_type: &str, ddl_text: &str) -> DdlLcr {
        DdlLcr {
            command_type: command_type.into(),
            object_type: object_type.into(),
            ddl_text: ddl_text.into(),
            ..Default::default()
        }
    }

    #[test]
    fn a_clause_that_is_not_followed_is_told_from_a_word_in_quotes() {
        let refused = |text| refusal(Dialect::Postgresql, &ddl("ALTER TABLE", "TABLE", text));
        assert_eq!(
            refused("alter table t add c int, owner  to bob").unwrap(),
            "apply does not follow its OWNER TO clause"
        );
        assert_eq!(refused("ALTER TABLE t ADD c text DEFAULT 'owner to' /* restart */"), None);
        assert!(refusal(Dialect::Postgresql, &ddl("ALTER TABLE", "VIEW", "ALTER TABLE v RENAME TO w")).is_some());
    }

    #[test]
    fn a_cascade_can_reach_any_table() {
        assert_eq!(reach(&ddl("DROP FUNCTION", "FUNCTION", "DROP FUNCTION f CASCADE")), Reach::Everything);
        assert_eq!(reach(&ddl("DROP FUNCTION", "FUNCTION", "DROP FUNCTION f")), Reach::Nothing);
    }
}
