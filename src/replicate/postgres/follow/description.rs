//! What the source says of its schema. It speaks of the present, which the stream has yet to reach.

use std::{collections::HashMap, rc::Rc};

use tonic::Code;

use crate::{
    dialect::schema_objects::SHARED,
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{ColumnDefinition, DescribeTablesRequest, SchemaObject, SchemaOverview, TableDefinition},
    replicate::{Options, failure::stop},
};

/// One table, or the shared objects.
pub struct Description {
    /// When it was made. Its `objects` are here instead.
    pub overview: Rc<SchemaOverview>,
    pub definition: TableDefinition,
    pub objects: Vec<SchemaObject>,
}

pub struct Answer {
    pub shared: Rc<Description>,
    /// Without those that are locked, or gone.
    pub tables: HashMap<u64, Rc<Description>>,
}

impl Description {
    /// Of a table that has been dropped, or that the rules no longer capture.
    pub fn gone(overview: Rc<SchemaOverview>, object_id: u64) -> Self {
        Self { overview, definition: TableDefinition { object_id, ..Default::default() }, objects: Vec::new() }
    }

    pub fn is_gone(&self) -> bool {
        self.definition.object_id != SHARED && self.definition.object_name.is_empty()
    }

    /// Whether it shows what a transaction did.
    pub fn covers(&self, commit_scn: Scn, transaction_id: &str) -> bool {
        commit_scn <= self.overview.begin_scn
            && !self.overview.open_transaction_ids.iter().any(|id| id == transaction_id)
    }

    /// Whether its SQL names the columns as a definition of the stream does.
    pub fn matches(&self, definition: &TableDefinition) -> bool {
        fn outline(column: &ColumnDefinition) -> (u32, &str, &str) {
            (column.column_id, &column.name, &column.type_name)
        }
        self.definition.columns.iter().map(outline).eq(definition.columns.iter().map(outline))
    }
}

/// No `object_ids` stands for all tables.
pub async fn describe(options: &Options, object_ids: Vec<u64>) -> Result<Answer> {
    let request =
        DescribeTablesRequest { capture: options.capture.clone(), subscriber: options.subscriber.clone(), object_ids };
    let described = options.connection.describe_tables(request).await;
    let (mut overview, tables) = described.map_err(|error| match error.status().map(tonic::Status::code) {
        Some(Code::Unimplemented) => {
            stop(Reason::Refused, "the server is too old to describe a schema").remedy("Upgrade it")
        }
        Some(Code::ResourceExhausted) => Error::new(Class::Unavailable, Reason::TooManyStreams, error.to_string()),
        _ => error.into(),
    })?;
    let objects = std::mem::take(&mut overview.objects);
    let overview = Rc::new(overview);
    let tables = tables.into_iter().filter_map(|table| {
        let definition = table.definition.filter(|definition| definition.object_id != SHARED)?;
        let id = definition.object_id;
        Some((id, Rc::new(Description { overview: overview.clone(), definition, objects: table.objects })))
    });
    let tables = tables.collect();
    Ok(Answer { shared: Rc::new(Description { overview, definition: TableDefinition::default(), objects }), tables })
}
