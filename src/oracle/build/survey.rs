//! The first walk over a committed transaction that has raw entries, for what must be known before any row is decoded.

use std::sync::Arc;

use super::{
    pieces::{Assembled, Pieces},
    stage::At,
    transaction::Transaction,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        dictionary::{Object, SysChange, Table},
        entry::{Entry, Kind, Walk},
        fault::FaultKind,
        lob::{LobIndex, Spools},
        redo::{Flaw, ddl::Statement},
        row::{self, RowChange},
        value::ValueType,
    },
};

/// The only LOB that the dictionary reads is a column's default, which is far smaller.
const MAX_DEFAULT_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Survey {
    /// One for each transaction that was added.
    pub lobs: Vec<LobIndex>,
    /// LOB vectors that cannot be read, by object or segment. They count only for a table that is captured.
    pub lob_flaws: Vec<(u32, Flaw)>,
    pub statements: Vec<(Scn, Statement)>,
    pub system_changes: Vec<SysChange>,
}

impl Survey {
    pub fn add(&mut self, transaction: &Transaction, spools: Spools<'_>, follows_dictionary: bool) -> Result<()> {
        let mut lobs = LobIndex::default();
        let mut walk = Walk::default();
        while transaction.has_lob_data
            && let Some((offset, entry)) = walk.next(spools.scratch, spools.own)?
        {
            if matches!(entry.kind(), Kind::LobChange | Kind::LobData)
                && let Err(flaw) = lobs.add(&entry, offset, false)
                && !self.lob_flaws.contains(&(entry.target().object, flaw))
            {
                self.lob_flaws.push((entry.target().object, flaw));
            }
        }
        let mut walk = Walk::default();
        let mut pieces = Pieces::default();
        while transaction.has_system_changes
            && let Some((offset, entry)) = walk.next(spools.scratch, spools.own)?
        {
            if entry.kind() == Kind::Ddl {
                self.add_statement(&entry)?;
            } else if follows_dictionary
                && let Some(context) = transaction.context_at(offset)
                && let Object::System(table) = entry.object_key().look_up(&context.dictionary)
            {
                let added = self.add_system_entry(&entry, offset, table, &mut pieces, &mut lobs, spools);
                added.map_err(|error| cannot_follow(&table.name(), error.cause()))?;
            }
        }
        pieces.check_finished().map_err(|flaw| cannot_follow("its tables", flaw.0))?;
        self.lobs.push(lobs);
        Ok(())
    }

    fn add_statement(&mut self, entry: &Entry<'_>) -> Result<()> {
        let (vector, _) = entry.vectors()?;
        if let Some(statement) = Statement::open(&vector) {
            self.statements.push((entry.scn(), statement));
        } else if let Some((_, statement)) = self.statements.last_mut() {
            statement.extend(&vector);
        }
        Ok(())
    }

    fn add_system_entry(
        &mut self,
        entry: &Entry<'_>,
        offset: u64,
        table: &Arc<Table>,
        pieces: &mut Pieces,
        lobs: &mut LobIndex,
        spools: Spools<'_>,
    ) -> Result<()> {
        let unreadable = match entry.kind() {
            Kind::Piece | Kind::Fragment => {
                let added = pieces.add(entry, offset, table, &mut |at, assembled| match assembled {
                    Assembled::Change(change) => self.add_system_change(table, at, change, lobs, spools),
                    Assembled::Unsupported(flaw) => Err(flaw.into()),
                    Assembled::NoChange => Ok(()),
                });
                return added;
            }
            Kind::Ready | Kind::Marker | Kind::LobChange | Kind::LobData | Kind::Ddl => return Ok(()),
            Kind::Encrypted => FaultKind::Encrypted.cause(),
            Kind::Unpaired => FaultKind::UnpairedRedo.cause(),
            Kind::Image | Kind::IndexRow => "it is not an ordinary row change",
        };
        Err(Flaw(unreadable).into())
    }

    fn add_system_change(
        &mut self,
        table: &Arc<Table>,
        at: &At,
        change: &mut RowChange<'_>,
        lobs: &mut LobIndex,
        spools: Spools<'_>,
    ) -> Result<()> {
        if !change.resolve(table, false)? {
            return Ok(());
        }
        let mut new_values = Vec::with_capacity(change.new.cells.len());
        for cell in &change.new.cells {
            let value = match row::stored(table, cell.column).map(|column| &column.value_type) {
                Some(ValueType::Lob(_)) if !cell.value.is_empty() => {
                    match lobs.content(spools, cell.value, table.lob_block_size(cell.column), &at.key) {
                        Ok(Some(content)) if content.length() <= MAX_DEFAULT_BYTES => {
                            let mut value = Vec::new();
                            spools.read_all(&content, &mut value)?.map(|()| value).unwrap_or_default()
                        }
                        // The default is then not known, and rows that have it are refused.
                        _ => Vec::new(),
                    }
                }
                _ => cell.value.to_vec(),
            };
            new_values.push((cell.column, value));
        }
        self.system_changes.push(SysChange {
            table: Arc::clone(table),
            operation: change.operation,
            row_id: change.row_id,
            new_values,
        });
        Ok(())
    }
}

/// No parameter skips it: every later row of any table could be read with the wrong columns.
pub fn cannot_follow(table: &str, cause: &str) -> Error {
    let cause = format!("the dictionary cannot follow a change to {table}: {cause}");
    Error::new(Class::FailedPrecondition, Reason::StaleDictionary, cause)
        .remedy("Load a fresh dictionary snapshot and move the start SCN to it")
}
