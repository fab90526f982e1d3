//! The source as it is now, as far as a capture's rules cover it and under the names that they give it.

use std::collections::HashMap;

use crate::{
    capture::{handle::Capture, run::status::status},
    error::Result,
    proto::{
        CaptureState, GetBacklogRequest, GetBacklogResponse, InspectSourceRequest, InspectSourceResponse,
        InventoryItem, SequenceValue, SourceActivity, TableDefinition, TableName, ValueKind,
    },
    rules::{Catalog, Rules},
};

/// The kinds of object that belong to the whole database.
const LARGE_OBJECT_KINDS: [&str; 2] = ["large objects", "large object contents"];

type Name = (String, String);

/// All in one response, of any size.
pub fn inspect(capture: &Capture, request: &InspectSourceRequest) -> Result<InspectSourceResponse> {
    let source = capture.source()?;
    let rules = capture.rules()?;
    let mut activity = SourceActivity { dialect: source.database().dialect.into(), ..Default::default() };
    let mut objects = Vec::new();
    let mut sequences = Vec::new();
    match source.inspector() {
        Some(inspector) => {
            // In this order, a transaction that ends meanwhile is either counted or below the SCN.
            let writers = inspector.open_writers()?;
            let writes_captured = |tables: &&Vec<Name>| tables.iter().any(|(owner, name)| rules.captures(owner, name));
            activity.open_writers = writers.iter().filter(writes_captured).count() as u32;
            activity.scn = inspector.commit_point()?;
            if request.schema {
                objects = inspector.schema(request.large_object_contents)?;
            }
            if request.sequences {
                sequences = inspector.sequences()?;
            }
        }
        None => {
            let progress = status(capture).progress.unwrap_or_default();
            activity.from_logs = true;
            activity.scn = if progress.caught_up { progress.scanned_scn } else { 0 };
        }
    }
    if !request.schema && !request.sequences {
        return Ok(InspectSourceResponse { activity: Some(activity), ..Default::default() });
    }
    let scope = Scope::new(&*source.catalog(None)?, &rules, !objects.is_empty());
    let mut objects: Vec<_> = objects.into_iter().filter_map(|object| scope.object(object)).collect();
    if request.schema {
        objects.extend(scope.outlines());
    }
    let sequences = sequences.into_iter().filter_map(|(value, users)| scope.sequence(value, &users)).collect();
    Ok(InspectSourceResponse { activity: Some(activity), objects, sequences })
}

pub fn backlog(capture: &Capture, request: &GetBacklogRequest) -> Result<GetBacklogResponse> {
    // The state is read first: once it says that the capture has stopped, the queue read after it is final.
    let status = status(capture);
    let capture_stopped = status.state() == CaptureState::Stopped;
    let backlog = capture.subscribers()?.backlog(request)?;
    Ok(GetBacklogResponse { capture_stopped, obstacle: obstacle(status), ..backlog })
}

/// What keeps a capture from reading on, in words; empty if nothing does.
fn obstacle(status: crate::proto::Capture) -> String {
    let is_waiting = status.progress.as_ref().is_some_and(|it| !it.caught_up && !it.waiting_for.is_empty());
    match status.state() {
        CaptureState::Capturing | CaptureState::Initializing => String::new(),
        CaptureState::WaitingForLog if !is_waiting => String::new(),
        CaptureState::Stopped if status.state_message.is_empty() => "stopped".to_owned(),
        CaptureState::Stopped => format!("stopped ({})", status.state_message),
        _ => status.state_message,
    }
}

struct Scope<'a> {
    rules: &'a Rules,
    /// By their names in the source.
    tables: HashMap<Name, Captured>,
    covers_large_objects: bool,
}

struct Captured {
    /// As subscribers see it.
    definition: TableDefinition,
    /// The source's own description holds for a destination too.
    is_comparable: bool,
}

impl<'a> Scope<'a> {
    fn new(catalog: &dyn Catalog, rules: &'a Rules, has_inventory: bool) -> Self {
        let mut tables = HashMap::new();
        let mut captures_all = true;
        let mut refers_to_large_objects = false;
        for table in catalog.tables() {
            let plan = rules.plan(&table);
            if !plan.captures() {
                captures_all = false;
                continue;
            }
            let definition = plan.definition(&table);
            let mut types = definition.columns.iter().map(|column| column.type_name.rsplit('.').next());
            refers_to_large_objects |= types.any(|name| matches!(name, Some("oid" | "lo")));
            let is_comparable = has_inventory && definition == *table;
            let name = (table.object_owner.clone(), table.object_name.clone());
            tables.insert(name, Captured { definition, is_comparable });
        }
        Self { rules, tables, covers_large_objects: captures_all || refers_to_large_objects }
    }

    fn object(&self, mut object: InventoryItem) -> Option<InventoryItem> {
        if LARGE_OBJECT_KINDS.contains(&object.kind.as_str()) {
            return self.covers_large_objects.then_some(object);
        }
        if !object.table.is_empty() {
            let table = self.tables.get(&(object.object_owner.clone(), object.table.clone()))?;
            return table.is_comparable.then_some(object);
        }
        let (owner, is_covered) = self.schema_in_stream(&object.object_owner, &object.name);
        object.object_owner = owner;
        is_covered.then_some(object)
    }

    /// The tables of which only the names and the columns can be compared.
    fn outlines(&self) -> Vec<InventoryItem> {
        let mut objects = Vec::new();
        for Captured { definition, .. } in self.tables.values().filter(|table| !table.is_comparable) {
            let object = |kind: &str, name: &str| InventoryItem {
                kind: kind.to_owned(),
                object_owner: definition.object_owner.clone(),
                table: definition.object_name.clone(),
                name: name.to_owned(),
                definition: None,
            };
            objects.push(object("table", ""));
            let columns = definition.columns.iter().filter(|column| column.kind() != ValueKind::Unspecified);
            objects.extend(columns.map(|column| object("column", &column.name)));
        }
        objects
    }

    /// `users` are the tables whose columns draw from it.
    fn sequence(&self, mut value: SequenceValue, users: &[Name]) -> Option<SequenceValue> {
        let (owner, is_covered) = self.schema_in_stream(&value.object_owner, &value.object_name);
        let is_used = users.iter().any(|user| self.tables.contains_key(user));
        let owning = value.table.take().map(|table| self.tables.get(&(table.object_owner, table.object_name)));
        match owning {
            Some(Some(Captured { definition, .. })) => {
                let object_owner = definition.object_owner.clone();
                value.table = Some(TableName { object_owner, object_name: definition.object_name.clone() });
            }
            _ if is_used => {}
            None if is_covered => {}
            _ => return None,
        }
        value.object_owner = owner;
        Some(value)
    }

    /// Rules are about tables. Another object is covered, and changes its schema, as a table of its name would.
    fn schema_in_stream(&self, owner: &str, name: &str) -> (String, bool) {
        let table =
            TableDefinition { object_owner: owner.to_owned(), object_name: name.to_owned(), ..Default::default() };
        let plan = self.rules.plan(&table);
        (plan.stream_name().0.to_owned(), plan.captures())
    }
}
