//! Reads a table, or a range of it, as of an SCN into runs of LCRs.

use super::{
    column::{Selected, Written},
    ranges::RowIdRange,
    sql,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{self, Operation, Scn, field, wire},
    oracle::{
        connection::{Bind, Row, Session, ora_code},
        dictionary::{Dictionary, Table, outline::Outline},
        value::RowId,
    },
    pipeline::{CopyRequest, CopyRuns, LargeValue, deliver_row},
    proto::{Counters, NoticeKind, lcr::Kind},
    rules::Truth,
};

const SNAPSHOT_TOO_OLD: u32 = 1555;
const LOB_SNAPSHOT_TOO_OLD: u32 = 22924;
const DEFINITION_CHANGED: u32 = 1466;
/// These three come of a TRUNCATE, a MOVE or a direct-path load during the query.
const INVALID_ROW_ID: u32 = 1410;
const OBJECT_GONE: u32 = 8103;
const NO_ROLLBACK_DATA: u32 = 8176;
const NO_SUCH_TABLE: u32 = 942;
const INSUFFICIENT_PRIVILEGES: u32 = 1031;
/// Release 23 gives this for a missing FLASHBACK privilege.
const MISSING_PRIVILEGE: u32 = 41900;

/// If every value had its declared length. Real replies are a fraction of it.
const MAX_REPLY_BYTES: u32 = 512 << 10;
const MAX_FETCH_ROWS: u32 = 500;

pub struct TableRead<'a> {
    pub session: &'a Session,
    pub request: &'a CopyRequest,
    pub dictionary: &'a Dictionary,
    pub table: &'a Table,
    pub scn: Scn,
}

impl TableRead<'_> {
    /// With no `range`, only the definition is sent.
    pub fn copy(&self, range: Option<RowIdRange>, runs: &mut CopyRuns<'_>) -> Result<()> {
        self.send(range, runs).map_err(|error| self.explain(error))
    }

    fn send(&self, range: Option<RowIdRange>, runs: &mut CopyRuns<'_>) -> Result<()> {
        let definition = &*self.table.definition;
        let plan = self.request.rules.plan(definition);
        let no_session = lcr::Session::default();
        let wants_rows = plan.prefilter(Operation::Insert, Some(&no_session)) != Truth::False;
        let range = if wants_rows { range } else { None };
        let columns = Selected::all(self.table);
        self.refuse_mislabelled_text(&columns)?;

        let opened = range.map(|range| self.open(&columns, range)).transpose();
        // Now that the query has resolved its names, and before its error, which DDL may be the cause of.
        self.check_unchanged()?;
        runs.push(&lcr::body(self.scn, Kind::Table(plan.definition(definition))))?;

        let mut encoded = Vec::new();
        let mut counters = Counters::default();
        let mut has_warned = false;
        for row in opened?.into_iter().flatten() {
            let mut row = row?;
            let mut lobs = Vec::new();
            self.begin_row(&row, &mut encoded)?;
            let mut place = 0;
            let mut places = || {
                place += 1;
                place
            };
            for column in &columns {
                let start = wire::open(&mut encoded, field::row::NEW_VALUES);
                wire::put_bytes(&mut encoded, field::column::NAME, column.stored.name.as_bytes());
                let written = column.write(self.session, &mut row, &mut places, &mut encoded);
                wire::close(&mut encoded, start);
                match written.map_err(|error| error.at(format_args!("column {}", column.stored.name)))? {
                    Written::Chunked(lob) => lobs.push(lob),
                    Written::Unavailable if !has_warned => {
                        let notice = plan.notice(NoticeKind::ChangesSkipped, &self.tolerate(column)?);
                        runs.push(&lcr::body(self.scn, notice))?;
                        has_warned = true;
                    }
                    Written::Whole | Written::Unavailable => {}
                }
            }
            let mut lobs: Vec<_> = lobs.iter_mut().map(|lob| lob as &mut dyn LargeValue).collect();
            let emit = &mut |_, body: &[u8]| runs.push(body);
            deliver_row((self.scn, &encoded), &mut lobs, (definition, &plan), &no_session, &mut counters, emit)?;
        }
        Ok(())
    }

    /// Has fetched the first rows when it returns.
    fn open(&self, columns: &[Selected<'_>], range: RowIdRange) -> Result<impl Iterator<Item = Result<Row>>> {
        let mut binds = vec![Bind::from(self.scn)];
        let mut operators = Vec::new();
        for (operator, bound) in [(">=", range.start), ("<", range.end)] {
            if let Some(bound) = bound {
                operators.push(operator);
                binds.push(bound.to_string().into());
            }
        }
        let sql = sql::rows(&self.table.definition, columns, &operators);
        let row_bytes = columns.iter().map(Selected::reply_bytes).fold(1, u32::saturating_add);
        let fetch_rows = (MAX_REPLY_BYTES / row_bytes).clamp(1, MAX_FETCH_ROWS);
        let mut rows = match columns.iter().any(Selected::is_fetched_as_lob) {
            true => self.session.query_with_lobs(&sql, &binds, fetch_rows)?,
            false => self.session.query(&sql, &binds, fetch_rows)?,
        };
        let first = rows.next().transpose()?;
        Ok(first.map(Ok).into_iter().chain(rows))
    }

    fn begin_row(&self, row: &Row, encoded: &mut Vec<u8>) -> Result<()> {
        encoded.clear();
        wire::put_uint(encoded, field::row::COMMAND_TYPE, Operation::Insert as u64);
        wire::put_bytes(encoded, field::row::OBJECT_OWNER, self.table.definition.object_owner.as_bytes());
        wire::put_bytes(encoded, field::row::OBJECT_NAME, self.table.definition.object_name.as_bytes());
        if let Some(row_id) = RowId::parse(row.get::<&str>(0)?.as_bytes()) {
            wire::put_bytes(encoded, field::row::ROW_ID, &row_id.text());
        }
        Ok(())
    }

    /// A flashback query reads old rows by today's names, and the dictionary is only as new as the capture's last
    /// checkpoint. If the two agree, the table had that definition at the SCN too.
    fn check_unchanged(&self) -> Result<()> {
        let charset = self.dictionary.charset();
        let mut now = Outline::new();
        for sql in [sql::OBJECT_NOW, sql::COLUMNS_NOW, sql::KEYS_NOW] {
            for row in self.session.rows(sql, &[u64::from(self.table.object_id).into()])? {
                let name = charset.decode_escaping(&hex::decode(row.get::<&str>(0)?).unwrap_or_default());
                let numbers = (1..row.column_names().count()).map(|place| row.get(place)).collect::<Result<_>>()?;
                now.insert((name, numbers));
            }
        }
        if now == self.dictionary.outline(self.table.object_id) {
            return Ok(());
        }
        let cause = "DDL has changed it since the dictionary that the copy began with";
        Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause)
            .remedy("Copy it again once the capture has read that DDL. It has to be running"))
    }

    fn refuse_mislabelled_text(&self, columns: &[Selected<'_>]) -> Result<()> {
        if !self.dictionary.is_charset_overridden() {
            return Ok(());
        }
        let Some(column) = columns.iter().find(|column| column.is_converted_by_database()) else { return Ok(()) };
        let cause = format!(
            "Oracle would convert column {} from the declared character set, and not from `character_set`",
            column.stored.name
        );
        Err(Error::new(Class::FailedPrecondition, Reason::UnsupportedColumn, cause)
            .remedy("Leave the table out of the copy, and load it as of the SCN that `tailrace prepare` gives"))
    }

    /// As in the stream, a value of an unsupported type is an error unless a parameter allows it. Gives the notice.
    fn tolerate(&self, column: &Selected<'_>) -> Result<String> {
        let tolerance = &self.request.tolerance;
        let table = &self.table.definition;
        let why = format!("column {} is not supported: {}", column.stored.name, column.definition.unsupported_reason);
        if tolerance.skip_unsupported || tolerance.skips_table(&table.object_owner, &table.object_name) {
            return Ok(format!("values of {} were left out of the copy: {why}", self.table.name()));
        }
        Err(Error::new(Class::FailedPrecondition, Reason::UnsupportedColumn, why).remedy(
            "Leave the table out of the rules, or use --skip-unsupported (skip_unsupported) to go on with a notice",
        ))
    }

    fn explain(&self, error: Error) -> Error {
        let needs_later_scn = |remedy: &str| {
            Error::new(Class::Unavailable, Reason::TablesChanging, error.cause().trim_end_matches('.')).remedy(remedy)
        };
        let error = match ora_code(&error) {
            Some(SNAPSHOT_TOO_OLD | LOB_SNAPSHOT_TOO_OLD) => needs_later_scn(
                "Copy it again. If this recurs, raise UNDO_RETENTION and the RETENTION of its LOBs, or use more --jobs",
            ),
            Some(DEFINITION_CHANGED | INVALID_ROW_ID | OBJECT_GONE | NO_ROLLBACK_DATA) => {
                needs_later_scn("Copy it again")
            }
            Some(NO_SUCH_TABLE | INSUFFICIENT_PRIVILEGES | MISSING_PRIVILEGE) => {
                let table = sql::table_name(&self.table.definition);
                Error::new(Class::FailedPrecondition, Reason::NoCopyPrivilege, error.cause())
                    .remedy(format!("Run GRANT SELECT, FLASHBACK ON {table} TO {}", self.session.user()))
            }
            _ if error.reason() == Reason::UndecodableChange => {
                error.remedy("Leave the table out of the rules, and please report it")
            }
            _ => error,
        };
        error.at(format_args!("cannot copy {} as of SCN {}", self.table.name(), self.scn))
    }
}
