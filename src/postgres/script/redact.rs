//! Takes credentials out of a statement.

use super::{name, tokens};
use crate::dialect::lexer::{Kind, dollar_delimiter};

const REDACTED: &str = "********";

pub fn redact(statement: &str, every_literal: bool, depth: usize) -> String {
    const SECRET_OPTIONS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "credential", "auth"];
    let mut redacted = String::new();
    let mut copied = 0;
    let mut word = String::new();
    let mut in_options = false;
    let mut is_mapping = false;
    for token in tokens(statement) {
        if !matches!(token.kind, Kind::Literal | Kind::DollarQuoted) {
            let next = name(token).unwrap_or_default().to_ascii_lowercase();
            is_mapping = token.text != ";" && (is_mapping || (word == "user" && next == "mapping"));
            in_options = token.text != ")" && (in_options || (word == "options" && token.text == "("));
            word = next;
            continue;
        }
        let is_secret_option = (is_mapping && word != "user") || SECRET_OPTIONS.iter().any(|part| word.contains(part));
        redacted.push_str(&statement[copied..token.start]);
        copied = token.end();
        let is_secret = matches!(word.as_str(), "password" | "connection") || (in_options && is_secret_option);
        // Dynamic SQL leaves a quote open, or has a placeholder, where a variable's value goes.
        let is_gap = depth > 0 && matches!(token.text, "'" | "'%s'");
        if every_literal || (is_secret && !is_gap) {
            redacted.push_str(&format!("'{REDACTED}'"));
        } else if let Some(quote) =
            dollar_delimiter(token.text).filter(|_| token.kind == Kind::DollarQuoted && depth < 4)
        {
            let body = token.text[quote.len()..].strip_suffix(quote).unwrap_or_default();
            redacted.extend([quote, &redact_connection_strings(&redact(body, false, depth + 1)), quote]);
        } else {
            let quoted = redact_quoted_statement(token.text, depth);
            redacted.push_str(&redact_connection_strings(quoted.as_deref().unwrap_or(token.text)));
        }
    }
    redacted + &statement[copied..]
}

/// For a string that holds a statement with a credential, as a function's body or the operand of EXECUTE can.
fn redact_quoted_statement(literal: &str, depth: usize) -> Option<String> {
    let (prefix, body) = literal.strip_suffix('\'')?.split_once('\'').filter(|_| depth < 4)?;
    let is_any = |word: &str, wanted: &[&str]| wanted.iter().any(|wanted| word.eq_ignore_ascii_case(wanted));
    let words: Vec<_> = body.split(|it: char| !it.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    words.windows(2).find(|pair| {
        is_any(pair[0], &["create", "alter"])
            && is_any(pair[1], &["role", "user", "group", "subscription", "server", "foreign"])
    })?;
    let doubled = match prefix {
        "e" | "E" => body.split(r"\\").map(|part| part.replace(r"\'", "''")).collect::<Vec<_>>().join(r"\\"),
        _ => body.to_owned(),
    };
    let statement = doubled.replace("''", "'");
    let redacted = redact(&statement, false, depth + 1);
    (redacted != statement).then(|| format!("{prefix}'{}'", redacted.replace('\'', "''")))
}

/// Replaces the password in `host=h password=x` and in `scheme://user:x@host`.
fn redact_connection_strings(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let is_connection = ["host=", "hostaddr=", "dbname=", "user=", "://"].iter().any(|sign| lower.contains(sign));
    let keyed = lower.match_indices("password=").filter(|_| is_connection).map(|(at, key)| {
        let start = at + key.len();
        let value = &text[at + key.len()..];
        match value.strip_prefix("''").and_then(|quoted| quoted.find("''")) {
            Some(length) => start + 2..start + 2 + length,
            None => start..start + value.find([' ', '\'', '\n', '&']).unwrap_or(value.len()),
        }
    });
    let in_urls = text.match_indices("://").filter_map(|(at, mark)| {
        let authority = text[at + mark.len()..].split(['/', ' ', '\'', '\n']).next()?;
        let colon = authority.find(':')?;
        let end = authority.rfind('@')?;
        Some(at + mark.len() + colon + 1..at + mark.len() + end)
    });
    let mut secrets: Vec<_> = keyed.chain(in_urls).filter(|secret| !secret.is_empty()).collect();
    secrets.sort_by_key(|secret| secret.start);
    let mut redacted = String::new();
    let mut copied = 0;
    for secret in secrets {
        redacted.extend([&text[copied..secret.start.max(copied)], REDACTED]);
        copied = copied.max(secret.end);
    }
    redacted + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_redacted_and_nothing_else() {
        for statement in [
            "CREATE USER MAPPING FOR a SERVER s OPTIONS (user 'u', anything 'hunter2')",
            "CREATE SUBSCRIPTION s CONNECTION 'host=h password=hunter2' PUBLICATION p",
            "CREATE SERVER s FOREIGN DATA WRAPPER w OPTIONS (api_key $$hunter2$$)",
            "CREATE VIEW v AS SELECT * FROM dblink('dbname=d password=''a hunter2''', 'x') AS t(a int)",
            "CREATE FUNCTION f() RETURNS void AS $f$ ALTER ROLE r PASSWORD 'hunter2'; SELECT 'pg://u:hunter2@h' $f$",
        ] {
            let redacted = redact(statement, false, 0);
            assert!(!redacted.contains("hunter2") && redacted.contains(REDACTED), "{redacted}");
        }
        for harmless in [
            "CREATE FUNCTION f(password text DEFAULT 'é') AS $$ SELECT $1 WHERE password = 'x' $$",
            "COMMENT ON TABLE t IS 'We alter the password''s hash, and call it password ''x'''",
            "CREATE FUNCTION f(p text) AS $$ BEGIN EXECUTE 'ALTER ROLE r PASSWORD ''' || p || ''''; END $$",
            "CREATE FUNCTION f(p text) AS $$ BEGIN EXECUTE format('ALTER ROLE r PASSWORD ''%s''', p); END $$",
        ] {
            assert_eq!(redact(harmless, false, 0), harmless);
        }
    }

    #[test]
    fn a_credential_in_a_quoted_statement_is_redacted() {
        for statement in [
            "CREATE FUNCTION f() AS $$ BEGIN EXECUTE 'alter role r password ''hunter2'' login'; END $$",
            "CREATE FUNCTION f() AS 'BEGIN EXECUTE ''CREATE USER r PASSWORD ''''hunter2''''''; END'",
            "CREATE FUNCTION f() AS 'CREATE USER MAPPING FOR a SERVER s OPTIONS (user ''u'', password ''hunter2'')'",
            r"CREATE FUNCTION f() AS E'SELECT \'\\\'; ALTER ROLE r PASSWORD \'hunter2\''",
        ] {
            assert_eq!(redact(statement, false, 0), statement.replace(r"\'", "''").replace("hunter2", REDACTED));
        }
    }
}
