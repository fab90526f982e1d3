//! Our own format: what `scripts/oracle/snapshot.sql` spools.
//!
//! A record is a line of fields between `|`, ended by `|;`. Other lines are SQL*Plus's own. The counts at the end
//! prove that no record was mistaken for one of those.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    str::FromStr,
};

use super::{invalid, unreadable};
use crate::{
    error::{Error, Result},
    oracle::{
        dictionary::{
            Facts,
            row::Row,
            rows::{Loader, Rows},
            settings::{Header, Logging},
            sys::{NAME, Sys},
        },
        value::{Charset, RowId},
    },
};

const VERSION: &str = "1";
/// The records that are not rows of a SYS table.
const OTHER_TAGS: [&str; 7] = ["TAILRACE_SNAPSHOT", "FACT", "THREAD", "DEFAULT", "COMPRESSED", "COUNT", "END"];
const ERROR_PREFIXES: [&str; 4] = ["ORA-", "SP2-", "PLS-", "TNS-"];

pub fn read(
    pieces: impl Iterator<Item = io::Result<Vec<u8>>>,
    charset_override: Option<Charset>,
) -> Result<(Header, Rows)> {
    let mut spool = Spool { charset: charset_override, ..Spool::default() };
    // A line ends with LF, CR LF or CR.
    for piece in pieces {
        for line in piece.map_err(unreadable)?.trim_ascii_end().split(|byte| *byte == b'\r') {
            spool.line_number += 1;
            spool.line(line.trim_ascii())?;
        }
    }
    if !spool.begun {
        return Err(invalid("the dictionary file is neither a Tailrace snapshot nor an OpenLogReplicator checkpoint"));
    }
    spool.finish()
}

fn at_line(line_number: usize, cause: impl AsRef<str>) -> Error {
    invalid(format!("line {line_number} of the snapshot: {}", cause.as_ref()))
}

/// A value that is used only later, and the line to blame if it is wrong.
struct Fact {
    value: String,
    line_number: usize,
}

#[derive(Default)]
struct Spool {
    line_number: usize,
    begun: bool,
    ended: bool,
    charset: Option<Charset>,
    facts: BTreeMap<String, Fact>,
    threads: Vec<u16>,
    compressed: BTreeSet<u32>,
    loader: Loader,
    /// ECOL$ rows, which wait for the pieces of their values, with the lengths that those must reach.
    defaults: BTreeMap<RowId, (Row<'static>, usize)>,
    rows_read: [u64; Sys::ALL.len()],
    rows_counted: [Option<u64>; Sys::ALL.len()],
}

fn parsed<T: FromStr>(text: &str, what: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("{what} is not a number in its range"))
}

fn row_id(text: &str) -> Result<RowId, String> {
    RowId::parse(text.as_bytes()).ok_or_else(|| "the ROWID is not valid".to_owned())
}

fn unhex(text: &str) -> Result<Vec<u8>, String> {
    hex::decode(text).map_err(|_| "a name or value is not valid hex".to_owned())
}

impl Spool {
    fn line(&mut self, line: &[u8]) -> Result<()> {
        let line_number = self.line_number;
        if ERROR_PREFIXES.iter().any(|prefix| line.starts_with(prefix.as_bytes())) {
            let message = String::from_utf8_lossy(&line[..line.len().min(300)]);
            return Err(invalid(format!(
                "the snapshot script failed, at line {line_number} of its output: {message:?}"
            ))
            .remedy("Fix that (`tailrace oracle-script grants` has the privileges it needs) and run it again"));
        }
        // Records are ASCII; SQL*Plus's messages need not be.
        let Some((tag, rest)) = str::from_utf8(line).ok().and_then(|line| line.split_once('|')) else { return Ok(()) };
        let sys = Sys::named(tag.as_bytes());
        if sys.is_none() && !OTHER_TAGS.contains(&tag) {
            return Ok(());
        }
        let fields = rest.strip_suffix("|;").ok_or_else(|| at_line(line_number, "it is cut short or wrapped"))?;
        if self.ended || self.begun == (tag == "TAILRACE_SNAPSHOT") {
            let cause = "it is out of place: a file holds one snapshot, from its first record to its last";
            return Err(at_line(line_number, cause));
        }
        let read = match sys {
            Some(sys) => {
                let charset = self.charset()?;
                self.row(sys, fields, charset)
            }
            None if tag == "END" => return self.end(fields),
            None => self.record(tag, fields),
        };
        read.map_err(|cause| at_line(line_number, cause))
    }

    fn charset(&mut self) -> Result<Charset> {
        match self.charset {
            Some(charset) => Ok(charset),
            None => Ok(*self.charset.insert(Charset::from_name(self.text("CHARACTER_SET")?))),
        }
    }

    fn end(&mut self, scn: &str) -> Result<()> {
        let first: u64 = self.number("SCN")?;
        if scn.trim().parse() != Ok(first) {
            let first_line = self.fact("SCN")?.line_number;
            let cause = format!("the END record does not repeat the SCN of line {first_line}, which is {first}");
            return Err(at_line(self.line_number, cause));
        }
        self.ended = true;
        Ok(())
    }

    /// Any record but a row or the last.
    fn record(&mut self, tag: &str, fields: &str) -> Result<(), String> {
        match (tag, &fields.split('|').map(str::trim).collect::<Vec<_>>()[..]) {
            ("TAILRACE_SNAPSHOT", [VERSION]) => self.begun = true,
            ("TAILRACE_SNAPSHOT", _) => {
                return Err(format!("this Tailrace reads only version {VERSION} of the format"));
            }
            ("FACT", [name, value]) => {
                let fact = Fact { value: (*value).to_owned(), line_number: self.line_number };
                self.facts.insert((*name).to_owned(), fact);
            }
            ("THREAD", [number]) => self.threads.push(parsed(number, "the thread")?),
            ("DEFAULT", [id, offset, piece]) => {
                let value = self.defaults.get_mut(&row_id(id)?).and_then(|(row, _)| row.bytes.as_mut());
                let value = value.ok_or("the default has no ECOL$ row")?.to_mut();
                if parsed::<usize>(offset, "the offset")? != value.len() + 1 {
                    return Err("the pieces of a default are out of order".into());
                }
                value.extend(unhex(piece)?);
            }
            ("COMPRESSED", [object, _flags]) => drop(self.compressed.insert(parsed(object, "the object id")?)),
            ("COUNT", [table, count]) => {
                let sys = Sys::named(table.as_bytes()).ok_or("it counts an unknown table")?;
                self.rows_counted[sys as usize] = Some(parsed(count, "the count")?);
            }
            _ => return Err(format!("it is not a valid {tag} record")),
        }
        Ok(())
    }

    fn row(&mut self, sys: Sys, fields: &str, charset: Charset) -> Result<(), String> {
        let layout = sys.layout();
        let mut fields = fields.split('|');
        let mut next = || fields.next().ok_or_else(|| format!("a row of {} has too few fields", layout.name));
        let mut row = Row::new(row_id(next()?)?);
        for (place, number) in layout.numbers.iter().enumerate() {
            let text = next()?;
            row.set(place, (!text.is_empty()).then(|| parsed(text, number.name)).transpose()?);
        }
        let last = layout.bytes.map(|_| next()).transpose()?;
        if fields.next().is_some() {
            return Err(format!("a row of {} has too many fields", layout.name));
        }
        self.rows_read[sys as usize] += 1;
        match last {
            Some(name) if layout.bytes == Some(NAME) => {
                row.bytes = Some(charset.decode_escaping(&unhex(name)?).into_bytes().into());
            }
            Some(length) => {
                row.bytes = Some(Vec::new().into());
                let length = if length.is_empty() { 0 } else { parsed(length, "the default's length")? };
                self.defaults.insert(row.row_id, (row, length));
                return Ok(());
            }
            None => {}
        }
        self.loader.add(sys, &row)
    }

    fn fact(&self, name: &str) -> Result<&Fact> {
        self.facts.get(name).ok_or_else(|| invalid(format!("the snapshot lacks the fact {name}")))
    }

    fn text(&self, name: &str) -> Result<&str> {
        Ok(&self.fact(name)?.value)
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<T> {
        let fact = self.fact(name)?;
        parsed(&fact.value, &format!("the fact {name}")).map_err(|cause| at_line(fact.line_number, cause))
    }

    fn finish(mut self) -> Result<(Header, Rows)> {
        let whole = self.check_counts().and_then(|()| self.add_defaults());
        whole.map_err(|cause| invalid(format!("the snapshot {cause}")))?;
        Ok((self.header()?, self.loader.finish()))
    }

    fn check_counts(&self) -> Result<(), String> {
        if !self.ended {
            return Err("is cut short: its END record is missing".into());
        }
        for sys in Sys::ALL {
            let read = self.rows_read[sys as usize];
            let name = sys.layout().name;
            match self.rows_counted[sys as usize] {
                Some(counted) if counted == read => {}
                Some(counted) => return Err(format!("has {read} rows of {name}, where the database had {counted}")),
                None => return Err(format!("lacks the count of {name}")),
            }
        }
        Ok(())
    }

    fn add_defaults(&mut self) -> Result<(), String> {
        for (row, length) in self.defaults.values() {
            if row.bytes.as_ref().map(|value| value.len()) != Some(*length) {
                return Err(format!("lacks part of a column default of object {}", row.subject()));
            }
            self.loader.add(Sys::Ecol, row).map_err(|cause| format!("is damaged: {cause}"))?;
        }
        Ok(())
    }

    fn header(&self) -> Result<Header> {
        // Minimal, primary key, unique key, foreign key and all columns; on in the database or in this container.
        let settings = [self.text("SUPPLEMENTAL_LOGGING")?, self.text("CONTAINER_SUPPLEMENTAL_LOGGING")?];
        let [minimal, primary_key, unique_keys, foreign_keys, all] = [0, 1, 2, 3, 4]
            .map(|index| settings.iter().any(|list| matches!(list.split(',').nth(index), Some("YES" | "IMPLICIT"))));
        let container_id = self.number("CONTAINER_ID")?;
        // Snapshots that release 0.1.0's script took lack it.
        let has_uid = container_id != 0 && self.text("CONTAINER_UID").is_ok_and(|uid| !uid.is_empty());
        let container_uid = has_uid.then(|| self.number("CONTAINER_UID")).transpose()?;
        let database_name = self.text("DATABASE_NAME")?;
        let naming_fact = if container_id == 0 { "DATABASE_NAME" } else { "CONTAINER_NAME" };
        let source_database = self.text(naming_fact)?;
        if source_database.is_empty() {
            return Err(at_line(self.fact(naming_fact)?.line_number, format!("the fact {naming_fact} is empty")));
        }
        if self.threads.is_empty() {
            return Err(invalid("the snapshot names no redo thread"));
        }
        let facts = Facts {
            scn: self.number("SCN")?,
            database_name: database_name.to_owned(),
            dbid: Some(self.number("DBID")?),
            resetlogs_id: self.number("RESETLOGS_ID")?,
            container_id,
            container_uid,
            source_database: source_database.to_owned(),
            threads: Some(self.threads.clone()),
            oldest_open_scn: Some(self.number("OLDEST_OPEN_SCN")?),
            archivelog: Some(self.text("LOG_MODE")? != "NOARCHIVELOG"),
            force_logging: Some(self.text("FORCE_LOGGING")? == "YES"),
            minimal_supplemental_logging: Some(minimal),
            archive_lag_target: Some(self.number("ARCHIVE_LAG_TARGET")?),
            block_checksums: super::checksums_are_on(self.text("DB_BLOCK_CHECKSUM")?),
        };
        Ok(Header {
            facts,
            character_set: self.text("CHARACTER_SET")?.to_owned(),
            national_character_set: self.text("NATIONAL_CHARACTER_SET")?.to_owned(),
            time_zone: self.text("TIME_ZONE")?.to_owned(),
            logging: Logging { primary_key, unique_keys, foreign_keys, all },
            scope: None,
            highest_object_id: 0,
            compressed_tables: self.compressed.clone(),
        })
    }
}
