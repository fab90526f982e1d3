//! Reads the columns and values out of a statement that LogMiner has written.

use std::iter::Peekable;

use crate::{
    dialect::lexer::{Kind, Token},
    proto::Dialect,
};

#[derive(Debug, PartialEq)]
pub enum Literal {
    Null,
    /// What stands in quotes, also inside a function such as TO_DATE or HEXTORAW.
    Quoted(String),
    /// Such as `TRUE` or `Unsupported Type`, without its spaces.
    Bare(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Images {
    pub old: Vec<(String, Literal)>,
    pub new: Vec<(String, Literal)>,
}

/// `None` unless it is a whole INSERT, UPDATE or DELETE.
pub fn parse(sql: &str) -> Option<Images> {
    let mut tokens = Dialect::Oracle.spec().syntax.tokens(sql).peekable();
    match tokens.next()? {
        verb if verb.is("insert") => parse_insert(&mut tokens),
        verb if verb.is_any(&["update", "delete"]) => parse_comparisons(&mut tokens),
        _ => None,
    }
}

/// `insert into "S"."T"("A","B") values ('1',NULL);`
fn parse_insert<'a>(tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>) -> Option<Images> {
    tokens.find(|token| token.is("("))?;
    let list = tokens.take_while(|token| !token.is("values"));
    let names: Vec<_> = list.filter_map(|token| token.unquoted()).collect();
    let mut new = Vec::new();
    for name in names {
        tokens.next_if(|token| token.is_any(&["(", ","]))?;
        new.push((name, parse_value(tokens)?));
    }
    tokens.next_if(|token| token.is(")")).map(|_| Images { old: Vec::new(), new })
}

/// `update "S"."T" set "A" = '1' where "A" = '0' and "B" IS NULL and ROWID = '…';`
fn parse_comparisons<'a>(tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>) -> Option<Images> {
    let mut images = Images::default();
    let mut image = &mut images.new;
    while let Some(token) = tokens.next() {
        if token.is("where") {
            image = &mut images.old;
        } else if token.kind == Kind::QuotedName && tokens.next_if(|next| next.is_any(&["=", "is"])).is_some() {
            image.push((token.unquoted()?, parse_value(tokens)?));
        }
    }
    Some(images)
}

fn parse_value<'a>(tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>) -> Option<Literal> {
    let mut depth = 0;
    let mut function = "";
    let mut bare = String::new();
    let mut quoted: Option<Vec<u16>> = None;
    let mut is_in_format = false;
    while let Some(token) = tokens.next_if(|token| depth > 0 || !token.is_any(&[",", ")", ";", "and", "where"])) {
        match (token.kind, token.text) {
            (Kind::Literal, _) if is_in_format => {}
            (Kind::Literal, _) if depth > 0 && function.eq_ignore_ascii_case("UNISTR") => {
                quoted.get_or_insert_default().extend(unescape(&token.unquoted()?)?);
            }
            (Kind::Literal, _) => quoted.get_or_insert_default().extend(token.unquoted()?.encode_utf16()),
            (Kind::Mark, "(") => depth += 1,
            (Kind::Mark, ")") => depth -= 1,
            (Kind::Mark, ",") => is_in_format = true,
            _ => {
                function = if token.kind == Kind::Word { token.text } else { function };
                bare.push_str(token.text);
            }
        }
    }
    Some(match quoted {
        Some(units) => Literal::Quoted(String::from_utf16_lossy(&units)),
        None if bare.eq_ignore_ascii_case("NULL") => Literal::Null,
        None => Literal::Bare(bare),
    })
}

/// In UNISTR, `\00E9` is a UTF-16 unit and `\\` a backslash.
fn unescape(mut text: &str) -> Option<Vec<u16>> {
    let mut units = Vec::new();
    while let Some((plain, escaped)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        if let Some(rest) = escaped.strip_prefix('\\') {
            units.push(b'\\'.into());
            text = rest;
        } else {
            let (digits, rest) = escaped.split_at_checked(4)?;
            units.push(u16::from_str_radix(digits, 16).ok()?);
            text = rest;
        }
    }
    units.extend(text.encode_utf16());
    Some(units)
}

#[cfg(test)]
mod tests {
    use super::{Literal::*, *};

    fn image(columns: Vec<(&str, Literal)>) -> Vec<(String, Literal)> {
        columns.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    #[test]
    fn an_insert_gives_each_column_its_value_whatever_the_text_holds() {
        let sql = r#"insert into "S"."T(1)"("A","values","C","D","E","F") values ('it''s, (a) -- "b"',NULL,
            TO_DATE(' 2024-03-01 00:00:00', 'SYYYY-MM-DD HH24:MI:SS'),UNISTR('\00E9\\\D83D') || UNISTR('\DE42') || '\x',
            EMPTY_CLOB(),Unsupported Type);"#;
        let new = image(vec![
            ("A", Quoted(r#"it's, (a) -- "b""#.into())),
            ("values", Null),
            ("C", Quoted(" 2024-03-01 00:00:00".into())),
            ("D", Quoted("é\\🙂\\x".into())),
            ("E", Bare("EMPTY_CLOB".into())),
            ("F", Bare("UnsupportedType".into())),
        ]);
        assert_eq!(parse(sql), Some(Images { old: Vec::new(), new }));
    }

    #[test]
    fn an_update_has_two_images_and_a_delete_one() {
        let conditions = r#"where "A" = ' where ' and "B" IS NULL and ROWID = 'AAASERAAHAAAACHAAB';"#;
        let old = || image(vec![("A", Quoted(" where ".into())), ("B", Null)]);
        let update = parse(&format!(r#"update "S"."T" set "A" = NULL, "B" = HEXTORAW('00ff') {conditions}"#));
        assert_eq!(update, Some(Images { old: old(), new: image(vec![("A", Null), ("B", Quoted("00ff".into()))]) }));
        assert_eq!(
            parse(&format!(r#"delete from "S"."T" {conditions}"#)),
            Some(Images { old: old(), new: Vec::new() })
        );
    }

    #[test]
    fn what_is_cut_short_or_no_statement_is_refused() {
        for sql in ["", "Unsupported", r#"insert into "T"("A","B") values ('1'"#, r#"update "T" set "A" = 'x"#] {
            assert_eq!(parse(sql), None, "{sql}");
        }
    }
}
