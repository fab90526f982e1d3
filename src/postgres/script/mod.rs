//! Finds the statement that fired a trigger in the text that a client sent.

mod redact;

use std::ops::Range;

use self::redact::redact;
use crate::{
    dialect::lexer::{Kind, Token},
    proto::Dialect,
};

/// A query string, cut into the statements of it that were not rolled back.
pub struct Script {
    text: String,
    statements: Vec<Range<usize>>,
}

impl Script {
    pub fn new(text: String) -> Self {
        let mut statements: Vec<Range<usize>> = Vec::new();
        // Each savepoint's name with the number of statements before it; the first is the transaction's start.
        let mut marks = vec![(String::new(), 0)];
        for statement in split(&text) {
            let words: Vec<_> = tokens(&text[statement.clone()]).take(5).filter_map(name).collect();
            let last = words.last().cloned().unwrap_or_default();
            match words.first().map(String::as_str) {
                Some("commit" | "end") => marks = vec![(String::new(), statements.len())],
                Some("savepoint") => marks.push((last, statements.len())),
                Some("rollback" | "abort") => {
                    let to_savepoint = words.iter().any(|word| word == "to");
                    marks.truncate(marks.iter().rposition(|mark| to_savepoint && mark.0 == last).unwrap_or(0) + 1);
                    statements.truncate(marks.last().map_or(0, |mark| mark.1));
                }
                _ => statements.push(statement),
            }
        }
        Self { text, statements }
    }

    pub fn has_several(&self) -> bool {
        self.statements.len() > 1
    }

    /// The number and the redacted text of the first statement, from number `from` on, that has this command tag and
    /// if possible one of these names.
    pub fn find(&self, from: usize, tag: &str, names: &[&str]) -> (usize, String) {
        let count = self.statements.len();
        let order = (from.min(count)..count).chain(0..from.min(count));
        let statements = order.map(|number| (number, &self.text[self.statements[number].clone()]));
        let candidates = statements.filter(|(_, text)| has_tag(text, tag));
        let mentions = |text: &str| tokens(text).filter_map(name).any(|name| names.contains(&name.as_str()));
        match candidates.clone().find(|(_, text)| mentions(text)).or_else(|| candidates.clone().next()) {
            Some((number, text)) => (number, redact(text, false, 0)),
            // A function written in SQL ran it. The call is all that is known, and its arguments may be anything.
            None if count == 1 => (0, redact(&self.text[self.statements[0].clone()], true, 0)),
            None => (from, String::new()),
        }
    }
}

fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    Dialect::Postgresql.spec().syntax.tokens(text)
}

fn name(token: Token<'_>) -> Option<String> {
    match token.kind {
        Kind::Word => Some(token.text.to_ascii_lowercase()),
        Kind::QuotedName => token.unquoted(),
        _ => None,
    }
}

fn split(text: &str) -> Vec<Range<usize>> {
    let mut statements = Vec::new();
    let mut current: Option<Range<usize>> = None;
    // Semicolons also occur in a rule's parentheses, and in a function between BEGIN ATOMIC and END.
    let mut parentheses = 0_u32;
    let mut blocks = 0_u32;
    let mut after_begin = false;
    for token in tokens(text) {
        let is = |word| token.is(word);
        if is(";") && parentheses == 0 && blocks == 0 {
            statements.extend(current.take());
            continue;
        }
        parentheses = (parentheses + u32::from(is("("))).saturating_sub(is(")").into());
        let opens = (after_begin && is("atomic")) || (blocks > 0 && is("case"));
        blocks = (blocks + u32::from(opens)).saturating_sub(is("end").into());
        after_begin = is("begin");
        current.get_or_insert(token.start..token.end()).end = token.end();
    }
    statements.extend(current);
    statements
}

pub fn has_tag(statement: &str, tag: &str) -> bool {
    if tag == "SELECT INTO" {
        let opens_query = |first: Token<'_>| first.is_any(&["select", "with", "("]);
        return tokens(statement).next().is_some_and(opens_query) && tokens(statement).any(|t| t.is("into"));
    }
    let mut opening = tokens(statement).take(6);
    let mut wanted = tag.split(' ');
    opening.next().zip(wanted.next()).is_some_and(|(first, verb)| first.is(verb))
        && wanted.next().is_none_or(|noun| opening.any(|token| token.is(noun)))
}

/// The schema, if one is given, and the name of each table that a GRANT or REVOKE lists.
pub fn granted_tables(statement: &str) -> Vec<(Option<String>, String)> {
    let list = tokens(statement).skip_while(|token| !token.is("on")).skip(1);
    let list: Vec<_> = list.take_while(|token| !token.is_any(&["to", "from"])).collect();
    let table = |tokens: &[Token<'_>]| {
        let mut parts = tokens.iter().copied().filter(|token| !token.is("table")).filter_map(name).rev();
        let name = parts.next()?;
        let owner = parts.next();
        // ALL TABLES IN SCHEMA names no table.
        Some(if tokens.first()?.is("all") { (Some(name), String::new()) } else { (owner, name) })
    };
    list.split(|token| token.is(",")).filter_map(table).collect()
}

/// Such a statement has to be alone in its query string.
pub fn builds_index_concurrently(query: &str) -> bool {
    tokens(query).filter(|token| !token.is(";")).take(4).any(|token| token.is("concurrently"))
}

/// The name that the schema of an ALTER SCHEMA had before it.
pub fn altered_schema(statement: &str) -> Option<String> {
    tokens(statement).nth(2).filter(|_| has_tag(statement, "ALTER SCHEMA")).and_then(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_firing_gets_its_own_statement() {
        let script = Script::new(
            "INSERT INTO s VALUES ('x;y'); ALTER TABLE t ADD gone int; ROLLBACK; /* ; /* ; */ */ ALTER TABLE t ADD a int; \
             CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END; SAVEPOINT p; \
             ALTER TABLE t ADD gone int; ROLLBACK TO p; ALTER TABLE tmp ADD z int; ALTER TABLE \"t\" ADD b text DEFAULT E'\\';'"
                .into(),
        );
        assert_eq!(script.find(0, "ALTER TABLE", &["t"]), (0, "ALTER TABLE t ADD a int".into()));
        assert!(script.find(1, "CREATE FUNCTION", &["f"]).1.ends_with("1 END; END"));
        assert_eq!(script.find(2, "ALTER TABLE", &["t"]), (3, "ALTER TABLE \"t\" ADD b text DEFAULT E'\\';'".into()));
    }

    #[test]
    fn no_text_makes_it_panic() {
        let parts =
            ["'", "\"", "$$", "$é$", "$", "e'", "\\", "é", ";", "/*", "*/", "--", " ", "create ", "://", ":", "@"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]).collect();
            granted_tables(&format!("GRANT ALL ON {text}"));
            assert!(Script::new(text.clone()).find(1, "CREATE", &["é"]).1.len() <= 10 * text.len());
        }
    }
}
