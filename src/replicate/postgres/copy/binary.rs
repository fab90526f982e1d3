//! Loads rows that a PostgreSQL source sends in COPY's binary format. They pass through unread.

use std::pin::Pin;

use bytes::Bytes;
use tokio_postgres::CopyInSink;

use crate::{
    error::{Class, Error, Reason, Result},
    proto::{BinaryCopy, TableDefinition},
    replicate::postgres::{applier::Applier, target::Target},
};

pub type Sink = Pin<Box<CopyInSink<Bytes>>>;

impl Applier<'_> {
    /// Tells the source which types the table has, if it is there.
    pub(super) async fn ask_for_binary(&mut self, definition: &TableDefinition) -> Result<Option<BinaryCopy>> {
        if !definition.dialect().spec().tables.has_postgres_types || self.options.avoids_binary_copy.get() {
            return Ok(None);
        }
        let Some(target) = self.find_table(definition).await? else { return Ok(Some(BinaryCopy::default())) };
        let written = target.columns.into_iter().filter(|column| !column.generated);
        let wanted = BinaryCopy { column_types: written.map(|column| (column.name, column.declared_type)).collect() };
        Ok(Some(wanted).filter(|wanted| !wanted.column_types.is_empty()))
    }

    /// The format names no types, so a column of another type could take the bytes for a different value.
    pub(super) async fn begin_binary(&mut self, definition: &TableDefinition, target: &Target) -> Result<Sink> {
        let mut names = Vec::new();
        for source in &definition.columns {
            let column = target.place(&source.name)?.map(|place| &target.columns[place]);
            let Some(column) = column.filter(|column| !column.generated && column.declared_type == source.type_name)
            else {
                self.options.avoids_binary_copy.set(true);
                let cause = format!("the destination's column {:?} has changed since the copy began", source.name);
                return Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause));
            };
            names.push(column.quoted.as_str());
        }
        let sql = format!("COPY {} ({}) FROM STDIN (FORMAT binary)", target.name.sql(), names.join(", "));
        self.database.copy_in(&sql).await.map(Box::pin)
    }
}
