//! Loads rows that a PostgreSQL source sends in COPY's binary format. They pass through unread.

use std::pin::Pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::CopyInSink;

use crate::{
    error::{Class, Error, Reason, Result},
    proto::{BinaryCopy, TableDefinition},
    replicate::postgres::{
        applier::Applier,
        database::Database,
        statement::Sql,
        target::{Target, TargetColumn},
    },
};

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
}

/// An open COPY.
pub struct BinaryLoad {
    sink: Pin<Box<CopyInSink<Bytes>>>,
    same_types: Sql,
}

impl BinaryLoad {
    /// The table can have changed since the source was told of its types.
    pub async fn begin(applier: &mut Applier<'_>, definition: &TableDefinition, target: &Target) -> Result<Self> {
        let mut places = Vec::new();
        for source in &definition.columns {
            let suits = |column: &TargetColumn| !column.generated && column.declared_type == source.type_name;
            let Some(place) = target.place(&source.name)?.filter(|place| suits(&target.columns[*place])) else {
                applier.options.avoids_binary_copy.set(true);
                return Err(changed(&format!("column {:?}", source.name)));
            };
            places.push(place);
        }
        let names: Vec<_> = places.iter().map(|place| target.columns[*place].quoted.as_str()).collect();
        let sql = format!("COPY {} ({}) FROM STDIN (FORMAT binary)", target.name.sql(), names.join(", "));
        let sink = Box::pin(applier.database.copy_in(&sql).await?);
        Ok(Self { sink, same_types: target.same_types(&places) })
    }

    pub async fn send(&mut self, database: &Database, data: Vec<u8>) -> Result<()> {
        database.watch.call(self.sink.send(data.into())).await
    }

    pub async fn finish(mut self, database: &mut Database) -> Result<()> {
        database.watch.call(self.sink.as_mut().finish()).await?;
        if database.query_sql(self.same_types).await?.is_empty() { Err(changed("table")) } else { Ok(()) }
    }
}

fn changed(what: &str) -> Error {
    let cause = format!("the destination's {what} has changed since the copy began");
    Error::new(Class::Unavailable, Reason::TablesChanging, cause)
}
