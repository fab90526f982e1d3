//! Changes that cannot be captured, at which a reader has to stop.

use super::{
    database::Database, ddl::Command, domain::Domain, options::Fault, redo::Container, schema, table::Table,
    transaction::Ending,
};
use crate::error::Result;

impl Fault {
    pub fn table(self) -> Table {
        let two_columns = |name, domain| schema::table(name, &[("ID", Domain::Key, 0), ("V", domain, 0)]);
        match self {
            Self::Nologging => schema::people("STAGING"),
            Self::Encrypted | Self::EncryptedDictionary => schema::people("SECRETS"),
            Self::Iot => Table { index_organized: true, overflow: Some(0), ..two_columns("LOOKUP", Domain::Count(9)) },
            Self::BinaryXml => two_columns("LEGACY", Domain::BinaryXml),
            Self::CompressedArray | Self::CompressedLoad => Table { compressed: true, ..schema::people("PACKED") },
            Self::ChainedLoad => schema::people("SPANNING"),
            Self::ReplacedContainer | Self::Resetlogs => schema::people("LOST"),
        }
    }

    /// A reader's refusal has to contain one of these.
    fn words(self) -> &'static [&'static str] {
        match self {
            Self::Nologging => &["NOLOGGING"],
            Self::Encrypted | Self::EncryptedDictionary => &["encrypt"],
            Self::Iot => &["index-organi", "index organi"],
            Self::BinaryXml => &["binary XML"],
            Self::CompressedArray | Self::CompressedLoad => &["compress"],
            Self::ChainedLoad => &["chained", "pieces"],
            Self::ReplacedContainer => &["container", "pluggable"],
            Self::Resetlogs => &["incarnation"],
        }
    }
}

impl Database {
    /// Commits a change that cannot be captured. The truth ends before it.
    pub fn commit_fault(&mut self, fault: Fault, table: &Table) -> Result<()> {
        self.refusal = Some(fault.words());
        match fault {
            Fault::EncryptedDictionary => return self.drop_column_unseen(table),
            Fault::ReplacedContainer => self.container = Container::CLONE,
            // No commit of the truth may share the SCN at which recovery stops.
            Fault::Resetlogs => self.advance_scn(),
            _ => {}
        }
        let mut transaction = self.begin();
        let values = self.make_row(table);
        self.ensure_begun(&mut transaction)?;
        transaction.encrypted = fault == Fault::Encrypted;
        match fault {
            Fault::Nologging => self.load_unlogged(&mut transaction, table)?,
            Fault::BinaryXml => {
                let tokens = vec![(1, self.content_for(&table.columns[1], 100))];
                self.insert_with_lobs(&mut transaction, table, values, tokens, false)?;
            }
            Fault::CompressedArray => drop(self.insert_array(&mut transaction, table, vec![values; 2])?),
            Fault::CompressedLoad => drop(self.load(&mut transaction, table, vec![values; 2])?),
            Fault::ChainedLoad => self.load_head_alone(&mut transaction, table, values)?,
            _ => drop(self.insert(&mut transaction, table, values)?),
        }
        match self.end(&transaction, Ending::Commit)? {
            // Recovery runs until just below the resetlogs SCN less one, so this commit is the first that it drops.
            Some(scn) if fault == Fault::Resetlogs => self.open_two_children(scn + 1),
            _ => Ok(()),
        }
    }

    /// SYSTEM is encrypted and the table is not, so a reader that missed the DDL would put values in wrong columns.
    fn drop_column_unseen(&mut self, before: &Table) -> Result<()> {
        let mut after = before.clone();
        let rest = format!("DROP COLUMN {}", after.columns.remove(1).name);
        self.catalog.is_encrypted = true;
        self.run_ddl(Command::Alter, Some(before), Some(&after), &rest, |_, _| Ok(()))?;
        let mut transaction = self.begin();
        let values = self.make_row(&after);
        self.insert(&mut transaction, &after, values)?;
        self.commit(transaction)
    }
}
