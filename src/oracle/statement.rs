//! What can be said of a DDL statement from its command number and its words, without parsing it.

use crate::{
    dialect::lexer::{Kind, Token},
    proto::{Dialect, NoticeKind},
};

pub const TRUNCATE_CLUSTER: u16 = 86;

/// Statements about the database, the instance or the session, and calls: none is ever an LCR.
const NEVER_CAPTURED: [u16; 13] = [26, 34, 35, 42, 47, 48, 49, 50, 55, 57, 170, 187, 188];

/// Oracle's audit action numbers for CREATE, ALTER and DROP of each type of object; 0 where there is none.
const OBJECT_TYPES: [(&str, [u16; 3]); 26] = [
    ("TABLE", [1, 15, 12]),
    ("CLUSTER", [4, 5, 8]),
    ("INDEX", [9, 11, 10]),
    ("SEQUENCE", [13, 14, 16]),
    ("SYNONYM", [19, 192, 20]),
    ("VIEW", [21, 88, 22]),
    ("PROCEDURE", [24, 25, 68]),
    ("DATABASE LINK", [32, 225, 33]),
    ("ROLLBACK SEGMENT", [36, 37, 38]),
    ("TABLESPACE", [39, 40, 41]),
    ("USER", [51, 43, 53]),
    ("ROLE", [52, 79, 54]),
    ("TRIGGER", [59, 60, 61]),
    ("PROFILE", [65, 67, 66]),
    ("MATERIALIZED VIEW LOG", [71, 72, 73]),
    ("MATERIALIZED VIEW", [74, 75, 76]),
    ("TYPE", [77, 80, 78]),
    ("TYPE BODY", [81, 82, 83]),
    ("FUNCTION", [91, 92, 93]),
    ("PACKAGE", [94, 95, 96]),
    ("PACKAGE BODY", [97, 98, 99]),
    ("PUBLIC SYNONYM", [110, 134, 111]),
    ("PUBLIC DATABASE LINK", [112, 226, 113]),
    ("DIRECTORY", [157, 0, 158]),
    ("CONTEXT", [177, 0, 178]),
    ("OUTLINE", [180, 179, 181]),
];

const OTHER_COMMANDS: [(u16, &str); 18] = [
    (17, "GRANT OBJECT"),
    (18, "REVOKE OBJECT"),
    (28, "RENAME"),
    (29, "COMMENT"),
    (30, "AUDIT OBJECT"),
    (31, "NOAUDIT OBJECT"),
    (62, "ANALYZE TABLE"),
    (63, "ANALYZE INDEX"),
    (64, "ANALYZE CLUSTER"),
    (85, "TRUNCATE TABLE"),
    (TRUNCATE_CLUSTER, "TRUNCATE CLUSTER"),
    (197, "PURGE USER_RECYCLEBIN"),
    (198, "PURGE DBA_RECYCLEBIN"),
    (199, "PURGE TABLESPACE"),
    (200, "PURGE TABLE"),
    (201, "PURGE INDEX"),
    (202, "UNDROP OBJECT"),
    (205, "FLASHBACK TABLE"),
];

pub struct Command {
    pub name: String,
    number: u16,
}

impl Command {
    /// `None` for one that is never captured.
    pub fn of(number: u16) -> Option<Self> {
        let verb = |(object, numbers): &(&str, [u16; 3])| {
            let place = numbers.iter().position(|own| *own == number && number != 0)?;
            Some(format!("{} {object}", ["CREATE", "ALTER", "DROP"][place]))
        };
        let other = || OTHER_COMMANDS.iter().find(|other| other.0 == number).map(|other| other.1.to_owned());
        let name = OBJECT_TYPES.iter().find_map(verb).or_else(other).unwrap_or_else(|| format!("COMMAND {number}"));
        (!NEVER_CAPTURED.contains(&number)).then_some(Self { name, number })
    }

    pub fn object_type(&self) -> Option<&'static str> {
        let object = self.name.split_once(' ')?.1;
        OBJECT_TYPES.iter().map(|(known, _)| *known).find(|known| *known == object)
    }

    pub fn creates(&self) -> bool {
        self.name.starts_with("CREATE ")
    }

    /// Whether the statement gives stored columns other places or names.
    pub fn moves_columns(&self, text: &str) -> bool {
        const NOT_COLUMNS: [&str; 9] = [
            "PARTITION",
            "PARTITIONS",
            "SUBPARTITION",
            "SUBPARTITIONS",
            "CONSTRAINT",
            "PRIMARY",
            "UNIQUE",
            "SUPPLEMENTAL",
            "STORAGE",
        ];
        let moves = |pair: &[Token<'_>]| {
            (pair[0].is("DROP") && !pair[1].is_any(&NOT_COLUMNS)) || (pair[0].is("RENAME") && pair[1].is("COLUMN"))
        };
        self.number == 15 && words(text).windows(2).any(moves)
    }

    /// Whether it is a CREATE TABLE AS SELECT.
    pub fn fills_table(&self, text: &str) -> bool {
        self.creates() && words(text).iter().any(|word| word.is("SELECT"))
    }

    /// What the statement does to its table's rows without logging row changes.
    pub fn effect(&self, text: &str) -> Option<NoticeKind> {
        let replaces_rows = |pair: &[Token<'_>]| {
            let is_of_partition = pair[1].is_any(&["PARTITION", "PARTITIONS", "SUBPARTITION", "SUBPARTITIONS"]);
            // A move, split, merge or conversion with INCLUDING ROWS keeps only those that meet a condition.
            (pair[0].is_any(&["DROP", "TRUNCATE", "EXCHANGE"]) && is_of_partition)
                || (pair[0].is("INCLUDING") && pair[1].is("ROWS"))
        };
        let undrops = |pair: &[Token<'_>]| pair[0].is("BEFORE") && pair[1].is("DROP");
        // An import that plugs in a tablespace creates each table on a segment that has rows, with these options.
        let reuses_segment = |word: &Token<'_>| word.is_any(&["OBJNO_REUSE", "SEG_OBJD"]);
        match self.number {
            1 if words(text).iter().any(reuses_segment) => Some(NoticeKind::TableRewritten),
            202 | 205 if words(text).windows(2).any(undrops) => Some(NoticeKind::TableRewritten),
            85 => Some(NoticeKind::TableTruncated),
            12 => Some(NoticeKind::TableDropped),
            15 if words(text).windows(2).any(replaces_rows) => Some(NoticeKind::TableRewritten),
            _ => None,
        }
    }
}

/// Names, keywords and quoted strings, without comments and punctuation.
fn words(text: &str) -> Vec<Token<'_>> {
    Dialect::Oracle.spec().syntax.tokens(text).filter(|token| token.kind != Kind::Mark).collect()
}

/// Replaces what follows IDENTIFIED BY: a password or its hash, and the old password after REPLACE.
pub fn redact(text: String) -> String {
    let upper = text.to_ascii_uppercase();
    let mut redacted = String::new();
    let mut copied = 0;
    // By the bare text and not its words, so that a statement inside a string, as in PL/SQL, is covered too.
    for (at, keyword) in upper.match_indices("IDENTIFIED") {
        let from = at + keyword.len();
        let window = &text[from..text.floor_char_boundary(from + 8192)];
        let words = words(window);
        let is = |index: usize, wanted: &str| words.get(index).is_some_and(|word| word.is(wanted));
        let first = if is(1, "VALUES") { 2 } else { 1 };
        // Inside a string, a quoted password has doubled quotes, and reads as several tokens that touch.
        let touches = |pair: &[Token<'_>]| pair[0].end() == pair[1].start;
        let end_of = |index: usize| {
            index + words.get(index..).map_or(0, |rest| rest.windows(2).take_while(|pair| touches(pair)).count())
        };
        let last = if is(end_of(first) + 1, "REPLACE") { end_of(end_of(first) + 2) } else { end_of(first) };
        if let Some((first, last)) =
            words.get(first).zip(words.get(last).or(words.last())).filter(|_| is(0, "BY") && from >= copied)
        {
            redacted.push_str(&text[copied..from + first.start]);
            redacted.push_str("<redacted>");
            copied = from + last.end();
        }
    }
    if copied == 0 { text } else { redacted + &text[copied..] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_redacted_and_nothing_else() {
        let cases = [
            (
                "create user a identified by s3cret quota 1m on u",
                "create user a identified by <redacted> quota 1m on u",
            ),
            ("ALTER USER a IDENTIFIED /* c */ BY \"p w\" REPLACE old", "ALTER USER a IDENTIFIED /* c */ BY <redacted>"),
            (
                "CREATE USER a IDENTIFIED BY VALUES 'S:AB;T:CD' TEMPORARY",
                "CREATE USER a IDENTIFIED BY VALUES <redacted> TEMPORARY",
            ),
            (
                "begin x('alter user a identified by pw account lock'); end;",
                "begin x('alter user a identified by <redacted> account lock'); end;",
            ),
            ("create table t (identified date)", "create table t (identified date)"),
        ];
        for (text, expected) in cases {
            assert_eq!(redact(text.to_owned()), expected);
        }
    }

    #[test]
    fn only_statements_that_replace_rows_have_an_effect() {
        let effect = |number, text| Command::of(number).unwrap().effect(text);
        assert_eq!(
            effect(15, "alter table p exchange /* x */\n partition p1 with table t"),
            Some(NoticeKind::TableRewritten)
        );
        assert_eq!(effect(15, "alter table p split partition p1 at (50)"), None);
        assert_eq!(effect(15, "alter table p add note varchar2(20) default 'drop partition'"), None);
        assert_eq!(effect(15, "alter table t move online"), None);
        for filtered in [
            "alter table t move online including rows where id <= 50",
            "ALTER TABLE p MERGE PARTITIONS p1, p2 INTO PARTITION p2 INCLUDING\nROWS WHERE open = 1",
        ] {
            assert_eq!(effect(15, filtered), Some(NoticeKind::TableRewritten));
        }
        assert_eq!(effect(205, "flashback table t to before drop"), Some(NoticeKind::TableRewritten));
        assert_eq!(effect(205, "flashback table t to scn 5"), None);
        assert_eq!(effect(85, "truncate table p"), Some(NoticeKind::TableTruncated));
        let moves = |text| Command::of(15).unwrap().moves_columns(text);
        assert!(moves("alter table t drop (a)") && moves("alter table t rename column a to b"));
        assert!(!moves("alter table t drop partition p") && !moves("alter table t add (c number)"));
        assert!(Command::of(49).is_none() && Command::of(9).unwrap().object_type() == Some("INDEX"));
    }
}
