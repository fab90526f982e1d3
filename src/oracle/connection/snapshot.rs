//! Runs snapshot.sql as SQL*Plus would, and gives what it would spool.
//!
//! Of SQL*Plus this knows only what the script uses: queries, and variables that `COLUMN … NEW_VALUE` sets.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    vec,
};

use super::{Rows, Session, sql::SNAPSHOT_SCRIPT};
use crate::error::{Error, Result};

/// A record has some 80 bytes.
const FETCH_ROWS: u32 = 1000;
/// These shape SQL*Plus's own output.
const IGNORED_COMMANDS: [&str; 5] = ["WHENEVER", "SET", "PROMPT", "SPOOL", "EXIT"];

/// Gives `read` the text of a fresh snapshot, a fetch at a time.
pub fn take<T>(session: Session, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    let script = Script::parse(SNAPSHOT_SCRIPT)?;
    let mut spool = Spool { session, script, rows: None, line: io::Cursor::default(), failure: None };
    let outcome = read(&mut spool);
    spool.failure.map_or(outcome, |error| Err(error.at("cannot take the dictionary snapshot")))
}

struct Script {
    queries: vec::IntoIter<String>,
    /// The variable that each of these columns sets, instead of being printed.
    variables: BTreeMap<String, String>,
    values: BTreeMap<String, String>,
}

impl Script {
    fn parse(text: &str) -> Result<Self> {
        let mut queries = Vec::new();
        let mut variables = BTreeMap::new();
        let mut query = String::new();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--")) {
            let words: Vec<&str> = line.split_whitespace().collect();
            match words[..] {
                _ if !query.is_empty() || words[0] == "SELECT" => {
                    query.extend([line.trim_end_matches(';'), "\n"]);
                    if line.ends_with(';') {
                        queries.push(std::mem::take(&mut query));
                    }
                }
                ["COLUMN", column, "NEW_VALUE", variable, "NOPRINT"] => {
                    variables.insert(column.to_ascii_uppercase(), variable.to_owned());
                }
                [command, ..] if IGNORED_COMMANDS.contains(&command) => {}
                _ => return Err(Error::internal(format!("snapshot.sql has a line that only SQL*Plus knows: {line}"))),
            }
        }
        Ok(Self { queries: queries.into_iter(), variables, values: BTreeMap::new() })
    }

    /// Replaces each `&name`.
    fn substitute(&self, query: &str) -> Result<String> {
        let mut parts = query.split('&');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let length = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let (name, rest) = part.split_at(length.unwrap_or(part.len()));
            let value = self.values.get(name).ok_or_else(|| Error::internal(format!("&{name} has no value")))?;
            text.extend([value, rest]);
        }
        Ok(text)
    }
}

struct Spool {
    session: Session,
    script: Script,
    rows: Option<Rows>,
    line: io::Cursor<String>,
    /// `Read` cannot carry it.
    failure: Option<Error>,
}

impl Spool {
    fn next_line(&mut self) -> Result<Option<String>> {
        let row = loop {
            if let Some(row) = self.rows.as_mut().and_then(Iterator::next) {
                break row?;
            }
            let Some(query) = self.script.queries.next() else { return Ok(None) };
            self.rows = Some(self.session.query(&self.script.substitute(&query)?, &[], FETCH_ROWS)?);
        };
        let mut line = String::new();
        for (index, column) in row.column_names().enumerate() {
            let value = row.get::<Option<String>>(index)?.unwrap_or_default();
            match self.script.variables.get(column) {
                Some(variable) => drop(self.script.values.insert(variable.clone(), value)),
                None => line += &value,
            }
        }
        Ok(Some(line + "\n"))
    }
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64 {
            let line = self.next_line().map_err(|error| io::Error::other(self.failure.insert(error).clone()))?;
            self.line = io::Cursor::new(line.unwrap_or_default());
        }
        self.line.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_query_of_the_script_is_found_and_has_its_variables() {
        let mut script = Script::parse(SNAPSHOT_SCRIPT).unwrap();
        script.values = script.variables.values().map(|name| (name.clone(), "7".to_owned())).collect();
        let queries: Vec<_> = script.queries.clone().map(|query| script.substitute(&query).unwrap()).collect();
        assert_eq!(queries.len(), SNAPSHOT_SCRIPT.lines().filter(|line| line.starts_with("SELECT")).count());
        assert_eq!(queries.last().unwrap(), "SELECT 'END|' || '7' || '|;' FROM dual\n");
        assert!(Script::parse("DEFINE x = 1").is_err());
    }
}
