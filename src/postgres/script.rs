//! Finds the statement that fired a trigger in the text that a client sent, and takes credentials out of it.

use std::ops::Range;

const REDACTED: &str = "********";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Word,
    QuotedName,
    Literal,
    DollarQuoted,
    Mark,
}

#[derive(Clone, Debug)]
struct Token {
    class: Class,
    at: Range<usize>,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..)
}

/// Leaves white space and comments out.
fn tokens(text: &str) -> impl Iterator<Item = Token> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = text.as_bytes().get(at..)?;
            let run = |test: fn(u8) -> bool| rest.iter().take_while(|byte| test(**byte)).count();
            let (class, length) = match rest {
                [] => return None,
                [space, ..] if space.is_ascii_whitespace() => (None, 1),
                [b'-', b'-', ..] => (None, run(|byte| !matches!(byte, b'\n' | b'\r'))),
                [b'/', b'*', ..] => (None, comment_length(rest)),
                [b'e' | b'E', b'\'', ..] => (Some(Class::Literal), 1 + quoted_length(&rest[1..], true)),
                [b'u' | b'U', b'&', b'\'', ..] => (Some(Class::Literal), 2 + quoted_length(&rest[2..], false)),
                [b'\'', ..] => (Some(Class::Literal), quoted_length(rest, false)),
                [b'"', ..] => (Some(Class::QuotedName), quoted_length(rest, false)),
                [b'$', ..] if let Some(length) = dollar_length(&text[at..]) => (Some(Class::DollarQuoted), length),
                [first, ..] if is_word_byte(*first) => (Some(Class::Word), run(|b| is_word_byte(b) || b == b'$')),
                _ => (Some(Class::Mark), 1),
            };
            at += length;
            if let Some(class) = class {
                return Some(Token { class, at: at - length..at });
            }
        }
    })
}

fn comment_length(text: &[u8]) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < text.len() {
        match &text[at..] {
            [b'/', b'*', ..] => (depth, at) = (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    at
}

fn quoted_length(text: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        match *byte {
            b'\\' if has_escapes => at += 2,
            quote if quote == text[0] && text.get(at + 1) == Some(&quote) => at += 2,
            quote if quote == text[0] => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}

fn dollar_delimiter(text: &str) -> Option<&str> {
    let name = text.bytes().skip(1).take_while(|byte| is_word_byte(*byte)).count();
    text.get(..name + 2).filter(|delimiter| delimiter.ends_with('$'))
}

fn dollar_length(text: &str) -> Option<usize> {
    let delimiter = dollar_delimiter(text)?;
    Some(text[delimiter.len()..].find(delimiter).map_or(text.len(), |body| body + 2 * delimiter.len()))
}

impl Token {
    fn is(&self, text: &str, word: &str) -> bool {
        text[self.at.clone()].eq_ignore_ascii_case(word)
    }

    fn name(&self, text: &str) -> Option<String> {
        let spelling = &text[self.at.clone()];
        match self.class {
            Class::Word => Some(spelling.to_ascii_lowercase()),
            Class::QuotedName => Some(spelling.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\"")),
            _ => None,
        }
    }
}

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
            let words: Vec<_> = tokens(&text[statement.clone()]).take(5).collect();
            let words: Vec<_> = words.iter().filter_map(|token| token.name(&text[statement.clone()])).collect();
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
        let mentions =
            |text: &str| tokens(text).filter_map(|t| t.name(text)).any(|name| names.contains(&name.as_str()));
        match candidates.clone().find(|(_, text)| mentions(text)).or_else(|| candidates.clone().next()) {
            Some((number, text)) => (number, redact(text, false, 0)),
            // A function written in SQL ran it. The call is all that is known, and its arguments may be anything.
            None if count == 1 => (0, redact(&self.text[self.statements[0].clone()], true, 0)),
            None => (from, String::new()),
        }
    }
}

fn split(text: &str) -> Vec<Range<usize>> {
    let mut statements = Vec::new();
    let mut current: Option<Range<usize>> = None;
    // Semicolons also occur in a rule's parentheses, and in a function between BEGIN ATOMIC and END.
    let (mut parentheses, mut blocks, mut after_begin) = (0_u32, 0_u32, false);
    for token in tokens(text) {
        let is = |word| token.is(text, word);
        if is(";") && parentheses == 0 && blocks == 0 {
            statements.extend(current.take());
            continue;
        }
        parentheses = (parentheses + u32::from(is("("))).saturating_sub(is(")").into());
        let opens = (after_begin && is("atomic")) || (blocks > 0 && is("case"));
        blocks = (blocks + u32::from(opens)).saturating_sub(is("end").into());
        after_begin = is("begin");
        current.get_or_insert(token.at.clone()).end = token.at.end;
    }
    statements.extend(current);
    statements
}

pub fn has_tag(statement: &str, tag: &str) -> bool {
    if tag == "SELECT INTO" {
        let opens_query = |first: Token| ["select", "with", "("].iter().any(|word| first.is(statement, word));
        return tokens(statement).next().is_some_and(opens_query) && tokens(statement).any(|t| t.is(statement, "into"));
    }
    let (mut opening, mut wanted) = (tokens(statement).take(6), tag.split(' '));
    opening.next().zip(wanted.next()).is_some_and(|(first, verb)| first.is(statement, verb))
        && wanted.next().is_none_or(|noun| opening.any(|token| token.is(statement, noun)))
}

/// The schema, if one is given, and the name of each table that a GRANT or REVOKE lists.
pub fn granted_tables(statement: &str) -> Vec<(Option<String>, String)> {
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| token.is(statement, word));
    let list = tokens(statement).skip_while(|token| !token.is(statement, "on")).skip(1);
    let list: Vec<_> = list.take_while(|token| !is_any(token, &["to", "from"])).collect();
    let table = |tokens: &[Token]| {
        let mut parts = tokens.iter().filter(|t| !is_any(t, &["table"])).filter_map(|t| t.name(statement)).rev();
        let (name, owner) = (parts.next()?, parts.next());
        // ALL TABLES IN SCHEMA names no table.
        Some(if is_any(tokens.first()?, &["all"]) { (Some(name), String::new()) } else { (owner, name) })
    };
    list.split(|token| token.is(statement, ",")).filter_map(table).collect()
}

/// The name that the schema of an ALTER SCHEMA had before it.
pub fn altered_schema(statement: &str) -> Option<String> {
    tokens(statement).nth(2).filter(|_| has_tag(statement, "ALTER SCHEMA"))?.name(statement)
}

fn redact(statement: &str, every_literal: bool, depth: usize) -> String {
    const SECRET_OPTIONS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "credential", "auth"];
    let mut redacted = String::new();
    let (mut copied, mut word, mut in_options, mut is_mapping) = (0, String::new(), false, false);
    for token in tokens(statement) {
        let spelling = &statement[token.at.clone()];
        if !matches!(token.class, Class::Literal | Class::DollarQuoted) {
            let next = token.name(statement).unwrap_or_default().to_ascii_lowercase();
            is_mapping = spelling != ";" && (is_mapping || (word == "user" && next == "mapping"));
            in_options = spelling != ")" && (in_options || (word == "options" && spelling == "("));
            word = next;
            continue;
        }
        let is_secret_option = (is_mapping && word != "user") || SECRET_OPTIONS.iter().any(|part| word.contains(part));
        redacted.push_str(&statement[copied..token.at.start]);
        copied = token.at.end;
        let is_secret = matches!(word.as_str(), "password" | "connection") || (in_options && is_secret_option);
        // Dynamic SQL leaves a quote open, or has a placeholder, where a variable's value goes.
        let is_gap = depth > 0 && matches!(spelling, "'" | "'%s'");
        if every_literal || (is_secret && !is_gap) {
            redacted.push_str(&format!("'{REDACTED}'"));
        } else if let Some(quote) =
            dollar_delimiter(spelling).filter(|_| token.class == Class::DollarQuoted && depth < 4)
        {
            let body = spelling[quote.len()..].strip_suffix(quote).unwrap_or_default();
            redacted.extend([quote, &redact_connection_strings(&redact(body, false, depth + 1)), quote]);
        } else {
            let quoted = redact_quoted_statement(spelling, depth);
            redacted.push_str(&redact_connection_strings(quoted.as_deref().unwrap_or(spelling)));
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
        let (start, value) = (at + key.len(), &text[at + key.len()..]);
        match value.strip_prefix("''").and_then(|quoted| quoted.find("''")) {
            Some(length) => start + 2..start + 2 + length,
            None => start..start + value.find([' ', '\'', '\n', '&']).unwrap_or(value.len()),
        }
    });
    let in_urls = text.match_indices("://").filter_map(|(at, mark)| {
        let authority = text[at + mark.len()..].split(['/', ' ', '\'', '\n']).next()?;
        let (colon, end) = (authority.find(':')?, authority.rfind('@')?);
        Some(at + mark.len() + colon + 1..at + mark.len() + end)
    });
    let mut secrets: Vec<_> = keyed.chain(in_urls).filter(|secret| !secret.is_empty()).collect();
    secrets.sort_by_key(|secret| secret.start);
    let (mut redacted, mut copied) = (String::new(), 0);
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
