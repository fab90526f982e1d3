//! `--format sql` and `undo-sql`: LCRs as a script for SQL*Plus.

mod literal;
mod script;
mod statement;
#[cfg(test)]
mod tests;
mod variable;

use std::{collections::HashMap, io::Write, path::Path, sync::Arc};

use parking_lot::Mutex;
use prost::Message;

pub use self::script::Direction;
use self::{
    script::{Script, Step, comment},
    statement::Statement,
};
use crate::{
    dialect::quote,
    error::{Error, Result},
    lcr::wire::Malformed,
    pipeline::{Chunk, Sink},
    proto::{CommandType, Lcr, RowLcr, SubscribeResponse, TableDefinition, lcr::Kind},
    rules::Catalog,
};

pub struct SqlWriter {
    direction: Direction,
    script: Script,
    /// The dictionary at the start, and what has been taken from it or has changed since.
    catalog: Arc<dyn Catalog>,
    tables: HashMap<(String, String), Arc<TableDefinition>>,
    /// The pieces of its chunked values may follow.
    pending: Option<Statement>,
    /// The comment on the transaction in hand, once that has had a step.
    heading: Option<String>,
}

impl SqlWriter {
    pub fn new(
        out: Box<dyn Write + Send>,
        direction: Direction,
        catalog: Arc<dyn Catalog>,
        spill_dir: &Path,
    ) -> Result<Self> {
        let script = Script::new(out, direction, spill_dir)?;
        Ok(Self { direction, script, catalog, tables: HashMap::new(), pending: None, heading: None })
    }

    /// Prints an undo. Returns how many changes have a comment in place of a statement.
    pub fn finish(&mut self) -> Result<u64> {
        self.script.finish()
    }

    fn add(&mut self, lcr: &Lcr) -> Result<()> {
        if let (Some(Kind::Row(piece)), Some(statement)) = (&lcr.kind, &mut self.pending)
            && piece.command_type() == CommandType::LobWrite
            && !piece.piecewise
        {
            statement.add_piece(piece);
            return self.prepare();
        }
        if let Some(statement) = self.pending.take() {
            self.script.add(statement.finish())?;
        }
        match &lcr.kind {
            Some(Kind::Table(table)) => {
                self.tables.insert((table.object_owner.clone(), table.object_name.clone()), Arc::new(table.clone()));
                Ok(())
            }
            Some(Kind::Row(row)) => {
                self.open(lcr)?;
                let table = self.table(row)?;
                self.pending = Some(Statement::new(row, &table, self.direction));
                self.prepare()
            }
            // Running it again would repeat the rows of a CREATE TABLE AS SELECT, and no statement takes it back.
            Some(Kind::Ddl(ddl)) => {
                self.open(lcr)?;
                self.script
                    .add(Step::refused(&format!("DDL, in the schema {}", quote(&ddl.current_schema)), &ddl.ddl_text))
            }
            Some(Kind::Notice(notice)) => {
                self.open(lcr)?;
                self.script.add(Step::refused(&notice.message, ""))
            }
            Some(Kind::Commit(_)) | None => match self.heading.take() {
                Some(heading) if self.direction == Direction::Undo => self.script.add(Step::plain(heading)),
                Some(_) => self.script.add(commit()),
                None => Ok(()),
            },
        }
    }

    /// Passes on what the pending statement needs to run first, so that a large value is never held whole.
    fn prepare(&mut self) -> Result<()> {
        let Some(statement) = &mut self.pending else { return Ok(()) };
        let preparation = std::mem::take(&mut statement.preparation);
        if statement.is_refused() { Ok(()) } else { self.script.prepare(&preparation) }
    }

    /// Begins the LCR's transaction, if that has not been done. An undo is written from its end.
    fn open(&mut self, lcr: &Lcr) -> Result<()> {
        if self.heading.is_some() || lcr.transaction_id.is_empty() {
            return Ok(());
        }
        let heading = self.heading.insert(heading(lcr));
        self.script.add(if self.direction == Direction::Undo { commit() } else { Step::plain(heading.clone()) })
    }

    fn table(&mut self, row: &RowLcr) -> Result<Arc<TableDefinition>> {
        let name = (row.object_owner.clone(), row.object_name.clone());
        if let Some(table) = self.tables.get(&name) {
            return Ok(Arc::clone(table));
        }
        let table = self.catalog.table(&name.0, &name.1);
        let table =
            table.ok_or_else(|| Error::internal(format!("{}.{} has rows and no definition", name.0, name.1)))?;
        self.tables.insert(name, Arc::clone(&table));
        Ok(table)
    }
}

fn commit() -> Step {
    Step::plain("COMMIT;\n\n".to_owned())
}

fn heading(lcr: &Lcr) -> String {
    let time = lcr.commit_time.map_or("a time that is not logged".to_owned(), |time| time.to_string());
    let user = if lcr.user_name.is_empty() { "a user who is not logged".to_owned() } else { quote(&lcr.user_name) };
    let name =
        if lcr.transaction_name.is_empty() { String::new() } else { format!(" ({})", quote(&lcr.transaction_name)) };
    comment(&format!(
        "Transaction {}{name}, committed at {time} (SCN {}) by {user}",
        lcr.transaction_id, lcr.commit_scn
    ))
}

impl Sink for Arc<Mutex<SqlWriter>> {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let lcrs = SubscribeResponse::decode(chunk.run.as_slice()).map_err(|_| Malformed)?.lcrs;
        let mut writer = self.lock();
        lcrs.iter().try_for_each(|lcr| writer.add(lcr))
    }

    /// SQL*Plus commits when it exits, and the transaction is not whole.
    fn discard_unsealed(&mut self) -> Result<()> {
        self.lock().script.add(Step::plain("ROLLBACK;\n".to_owned()))
    }
}
