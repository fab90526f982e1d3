//! The database as it is now, for verifying a destination and cutting over to it.

use std::collections::HashMap;

use super::{Login, copy::sql};
use crate::{
    error::Result,
    lcr::Scn,
    pipeline::{Inspector, UsedSequence},
    proto::{InventoryItem, SchemaOverview, SequenceValue, TableName, TableSchema},
    rules::Rules,
};

impl Inspector for Login {
    /// Tailrace cannot write, so on an idle database a capture reaches it only with the next redo of Oracle's own.
    fn commit_point(&self) -> Result<Scn> {
        self.connect()?.current_scn()
    }

    fn open_writers(&self) -> Result<Vec<Vec<(String, String)>>> {
        let mut by_session = HashMap::<(u64, u64), Vec<_>>::new();
        for row in self.connect()?.rows(sql::WRITERS, &[])? {
            by_session.entry((row.get(0)?, row.get(1)?)).or_default().push((row.get(2)?, row.get(3)?));
        }
        Ok(by_session.into_values().collect())
    }

    fn schema(&self, _reads_large_objects: bool) -> Result<Vec<InventoryItem>> {
        Ok(Vec::new())
    }

    /// LAST_NUMBER is the first value that no instance has cached, so it is beyond every value in use.
    fn sequences(&self) -> Result<Vec<UsedSequence>> {
        let mut sequences = Vec::new();
        for row in self.connect()?.rows(sql::SEQUENCES, &[])? {
            let owner: String = row.get(0)?;
            let value = SequenceValue {
                object_name: row.get(1)?,
                last_value: row.get::<String>(2)?.parse().ok(),
                called: false,
                table: row.get::<Option<&str>>(3)?.map(|table| TableName::new(&owner, table)),
                column: row.get::<Option<String>>(4)?.unwrap_or_default(),
                object_owner: owner,
            };
            sequences.push((value, Vec::new()));
        }
        Ok(sequences)
    }

    fn describe(&self, _: &Rules, _: &[u64]) -> Result<Option<(SchemaOverview, Vec<TableSchema>)>> {
        Ok(None)
    }
}
