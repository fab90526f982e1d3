//! Runs the scripts of `mine` on tables in memory, reading them line by line as SQL*Plus does.
//!
//! It knows only the SQL that `mine` writes. A value is its text, or `#` and its bytes in hex; a number, a time or
//! an interval is the text of its literal.

use std::collections::{BTreeMap, VecDeque};

/// A NULL is left out.
pub type Row = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub struct Database {
    pub tables: BTreeMap<String, Vec<Row>>,
    variables: BTreeMap<String, String>,
    /// The LOB that a block has selected: its table, row and column.
    selected: (String, usize, String),
    pub statements: usize,
}

struct Tokens(VecDeque<String>);

impl Tokens {
    fn new(mut sql: &str) -> Self {
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || "_$:.-".contains(letter);
        let mut tokens = VecDeque::new();
        while let Some(first) = sql.trim_start().chars().next() {
            sql = sql.trim_start();
            let mut end = 1;
            if matches!(first, '\'' | '"') {
                end = 0;
                while sql[end..].starts_with(first) {
                    end += 2 + sql[end + 1..].find(first).expect("a quote is not closed");
                }
            } else if is_word(first) {
                end = sql.find(|letter| !is_word(letter)).unwrap_or(sql.len());
            }
            tokens.push_back(sql[..end].to_owned());
            sql = &sql[end..];
        }
        Self(tokens)
    }

    fn next(&mut self) -> String {
        self.0.pop_front().expect("the statement ends early")
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.pop_front_if(|next| next == token).is_some()
    }

    #[track_caller]
    fn expect(&mut self, tokens: &str) {
        tokens.split(' ').for_each(|token| assert_eq!(self.next(), token));
    }

    fn quoted(&mut self) -> String {
        unquote(&self.next())
    }

    fn table(&mut self) -> String {
        self.expect("\"APP\" .");
        self.quoted()
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        self.expect("(");
        while !self.take(")") {
            items.push(item(self));
            self.take(",");
        }
        items
    }
}

fn unquote(token: &str) -> String {
    token[1..token.len() - 1].replace(&token[..1].repeat(2), &token[..1])
}

impl Database {
    pub fn run(&mut self, script: &str) {
        let mut buffer = String::new();
        for line in script.lines() {
            assert!(line.len() < 2499 && !line.contains('&'), "SQL*Plus would not pass this on: {line}");
            let is_block = buffer.starts_with("BEGIN") || buffer.starts_with("DECLARE");
            if buffer.is_empty() && (line.is_empty() || line.starts_with("--") || line.starts_with("VARIABLE ")) {
                continue;
            }
            assert!(!matches!(line.trim(), "" | "."), "this line would end the statement early");
            if line.trim() != "/" {
                buffer += &format!("{line}\n");
            }
            if line.trim() == "/" || (!is_block && line.ends_with(';')) {
                let mut tokens = Tokens::new(&std::mem::take(&mut buffer));
                while !tokens.0.is_empty() {
                    self.statement(&mut tokens);
                }
            }
        }
        assert_eq!(buffer, "");
    }

    /// The tables that have rows, with those in order.
    pub fn contents(&self) -> BTreeMap<String, Vec<Row>> {
        let mut tables = self.tables.clone();
        tables.retain(|_, rows| !rows.is_empty());
        tables.values_mut().for_each(|rows| rows.sort());
        tables
    }

    fn statement(&mut self, tokens: &mut Tokens) {
        let word = tokens.next();
        match word.as_str() {
            "BEGIN" | "DECLARE" => return,
            "END" | "COMMIT" => {}
            "INSERT" => {
                tokens.expect("INTO");
                let table = tokens.table();
                let names = tokens.list(Tokens::quoted);
                tokens.expect("VALUES");
                let values = tokens.list(|tokens| self.expression(tokens));
                assert_eq!(names.len(), values.len());
                let row = names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect();
                self.tables.entry(table).or_default().push(row);
            }
            "DELETE" => {
                tokens.expect("FROM");
                let table = tokens.table();
                let row = self.find(&table, tokens);
                self.tables.get_mut(&table).unwrap().remove(row);
            }
            "UPDATE" => {
                let table = tokens.table();
                let mut assignments = Vec::new();
                while tokens.take("SET") || tokens.take(",") {
                    let name = tokens.quoted();
                    tokens.expect("=");
                    assignments.push((name, self.expression(tokens)));
                }
                let row = self.find(&table, tokens);
                let row = &mut self.tables.get_mut(&table).unwrap()[row];
                for (name, value) in assignments {
                    row.remove(&name);
                    row.extend(value.map(|value| (name, value)));
                }
            }
            "SELECT" => {
                let column = tokens.quoted();
                tokens.expect("INTO tailrace$value FROM");
                let table = tokens.table();
                self.selected = (table.clone(), self.find(&table, tokens), column);
                tokens.expect("FOR UPDATE");
            }
            "tailrace$value" | "amount" => {
                while tokens.0[0] != ";" && tokens.0[0] != ":" {
                    tokens.next();
                }
                let value = tokens.take(":").then(|| (tokens.expect("="), self.expression(tokens)).1);
                self.variables.insert(word, value.flatten().unwrap_or_default());
            }
            _ => self.call(&word, tokens),
        }
        tokens.expect(";");
        self.statements += 1;
    }

    fn call(&mut self, procedure: &str, tokens: &mut Tokens) {
        let target = tokens.0[1].clone();
        self.variables.entry(target.clone()).or_default();
        let arguments: Vec<String> = tokens.list(|tokens| self.expression(tokens).unwrap());
        let digits = |index: usize| 2 * arguments[index].parse::<usize>().unwrap();
        let variable = self.variables.get_mut(&target).unwrap();
        match procedure {
            "DBMS_LOB.CREATETEMPORARY" | "DBMS_LOB.FREETEMPORARY" => return variable.clear(),
            "DBMS_LOB.APPEND" => return variable.push_str(&arguments[1][usize::from(variable.starts_with('#'))..]),
            _ => {}
        }
        // Only BLOBs are changed in parts.
        let (table, row, column) = &self.selected;
        let lob = self.tables.get_mut(table).unwrap()[*row].get_mut(column).unwrap();
        let (start, written) = match procedure {
            "DBMS_LOB.TRIM" => return lob.truncate(1 + digits(1)),
            "DBMS_LOB.ERASE" => (digits(2) - 1, "0".repeat(digits(1))),
            "DBMS_LOB.COPY" => (digits(3) - 1, arguments[1][1..].to_owned()),
            _ => panic!("{procedure} is not known"),
        };
        lob.replace_range(start..lob.len().min(start + written.len()), &written);
    }

    /// Reads a WHERE clause, which must fit exactly one row.
    fn find(&self, table: &str, tokens: &mut Tokens) -> usize {
        let mut tests = Vec::new();
        let mut limit = usize::MAX;
        while tokens.take("WHERE") || tokens.take("AND") {
            if tokens.take("ROWNUM") {
                tokens.expect("= 1");
                limit = 1;
            } else {
                let name = tokens.quoted();
                let value = if tokens.take("=") { self.expression(tokens) } else { (tokens.expect("IS NULL"), None).1 };
                tests.push((name, value));
            }
        }
        let fits =
            |index: &usize| tests.iter().all(|(name, value)| self.tables[table][*index].get(name) == value.as_ref());
        let found: Vec<usize> = (0..self.tables[table].len()).filter(fits).take(limit).collect();
        assert_eq!(found.len(), 1, "rows of {table} with {tests:?}");
        found[0]
    }

    fn expression(&self, tokens: &mut Tokens) -> Option<String> {
        let mut value = self.operand(tokens)?;
        while tokens.take("|") {
            tokens.expect("|");
            value += &self.operand(tokens).unwrap();
        }
        Some(value)
    }

    fn operand(&self, tokens: &mut Tokens) -> Option<String> {
        let token = tokens.next();
        if token.starts_with('\'') {
            assert!(token.len() <= 4000, "ORA-01704: string literal too long");
            return Some(unquote(&token));
        } else if token == "(" {
            let instant = self.operand(tokens)?;
            tokens.expect("AT TIME ZONE");
            let region = tokens.quoted();
            tokens.expect(")");
            return Some(format!("{instant} {region}"));
        } else if token == "TIMESTAMP" {
            return Some(tokens.quoted());
        } else if tokens.0[0] != "(" {
            return (token != "NULL").then(|| self.variables.get(&token).cloned().unwrap_or(token));
        }
        let argument = tokens.list(|tokens| self.expression(tokens).unwrap()).into_iter().next().unwrap_or_default();
        Some(match token.as_str() {
            "CHR" => char::from(argument.parse::<u8>().unwrap()).into(),
            "HEXTORAW" | "EMPTY_BLOB" => format!("#{}", argument.to_lowercase()),
            "UNISTR" => {
                let mut parts = argument.split('\\');
                let mut units: Vec<u16> = parts.next().unwrap().encode_utf16().collect();
                for part in parts {
                    units.push(u16::from_str_radix(&part[..4], 16).unwrap());
                    units.extend(part[4..].encode_utf16());
                }
                String::from_utf16(&units).unwrap()
            }
            // The others only give their argument a type.
            _ => argument,
        })
    }
}
