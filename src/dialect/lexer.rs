//! Cuts SQL into tokens. It takes any text, and knows only words, quotes and comments.

/// Where dialects differ.
pub struct Syntax {
    pub is_word: fn(char) -> bool,
    /// What ends a `--` comment.
    pub line_ends: &'static [char],
    pub nested_comments: bool,
    /// `E'…'`, `U&'…'` and `$tag$…$tag$`.
    pub extended_strings: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// White space or a comment.
    Blank,
    Word,
    QuotedName,
    Literal,
    DollarQuoted,
    /// Any other single character.
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In bytes.
    pub start: usize,
    /// False for a quote or a comment that runs into the end of the text.
    pub is_closed: bool,
}

impl Syntax {
    /// Leaves white space and comments out.
    pub fn tokens<'a>(&'static self, text: &'a str) -> impl Iterator<Item = Token<'a>> + Clone {
        let all = std::iter::successors(self.token_at(text, 0), move |token| self.token_at(text, token.end()));
        all.filter(|token| token.kind != Kind::Blank)
    }

    pub fn token_at<'a>(&self, text: &'a str, start: usize) -> Option<Token<'a>> {
        let rest = &text[start..];
        let first = rest.chars().next()?;
        let until = |end: Option<usize>| end.or(Some(rest.len()));
        let quoted =
            |prefix: usize, has_escapes| Some(prefix + quoted_length(&rest.as_bytes()[prefix..], has_escapes)?);
        let (kind, length) = match rest.as_bytes() {
            [b'-', b'-', ..] => (Kind::Blank, until(rest.find(self.line_ends))),
            [b'/', b'*', ..] => (Kind::Blank, self.comment_length(rest.as_bytes())),
            [b'\'', ..] => (Kind::Literal, quoted(0, false)),
            [b'"', ..] => (Kind::QuotedName, quoted(0, false)),
            [b'e' | b'E', b'\'', ..] if self.extended_strings => (Kind::Literal, quoted(1, true)),
            [b'u' | b'U', b'&', b'\'', ..] if self.extended_strings => (Kind::Literal, quoted(2, false)),
            [b'$', ..] if self.extended_strings => match dollar_delimiter(rest) {
                Some(tag) => (Kind::DollarQuoted, rest[tag.len()..].find(tag).map(|body| body + 2 * tag.len())),
                None => (Kind::Mark, Some(1)),
            },
            _ if (self.is_word)(first) => (Kind::Word, until(rest.find(|letter| !(self.is_word)(letter)))),
            _ if first.is_whitespace() => (Kind::Blank, Some(first.len_utf8())),
            _ => (Kind::Mark, Some(first.len_utf8())),
        };
        Some(Token { kind, text: &rest[..length.unwrap_or(rest.len())], start, is_closed: length.is_some() })
    }

    fn comment_length(&self, text: &[u8]) -> Option<usize> {
        let mut depth = 1;
        let mut at = 2;
        while depth > 0 {
            match text.get(at..at + 2)? {
                b"/*" if self.nested_comments => depth += 1,
                b"*/" => depth -= 1,
                _ => {
                    at += 1;
                    continue;
                }
            }
            at += 2;
        }
        Some(at)
    }
}

fn quoted_length(text: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        match *byte {
            b'\\' if has_escapes => at += 2,
            quote if quote == text[0] && text.get(at + 1) == Some(&quote) => at += 2,
            quote if quote == text[0] => return Some(at + 1),
            _ => at += 1,
        }
    }
    None
}

/// The `$tag$` that `text` begins with.
pub fn dollar_delimiter(text: &str) -> Option<&str> {
    let tag =
        text.bytes().skip(1).take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..)).count();
    text.get(..tag + 2).filter(|delimiter| delimiter.ends_with('$'))
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// What stands between plain single or double quotes, with doubled ones undone.
    pub fn unquoted(&self) -> Option<String> {
        let quote = self.text.get(..1).filter(|quote| self.is_closed && matches!(*quote, "'" | "\""))?;
        Some(self.text[1..self.text.len() - 1].replace(&quote.repeat(2), quote))
    }
}
