//! The tables that are compared.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    change::{Image, NOT_COMPARED},
    value::is_compared,
};
use crate::{
    proto::{ColumnDefinition, TableDefinition},
    rules::{Catalog, Rules},
};

/// LogMiner ignores a table if its name or a column's is longer.
const MAX_NAME_CHARACTERS: usize = 30;

pub struct ComparedTable {
    /// Its place in [`Tables::list`].
    pub number: u32,
    pub definition: Arc<TableDefinition>,
    /// The places of the primary key's columns.
    pub key: Vec<u32>,
    /// It has no column whose values are not compared.
    pub is_wholly_compared: bool,
    places: HashMap<String, u32>,
}

impl ComparedTable {
    fn new(number: u32, definition: Arc<TableDefinition>) -> Self {
        let places: HashMap<_, _> = definition.columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        Self {
            number,
            key: definition.primary_key.iter().filter_map(|name| places.get(name).copied()).collect(),
            is_wholly_compared: definition.columns.iter().all(is_compared),
            places,
            definition,
        }
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.definition.object_owner, self.definition.object_name)
    }

    /// Leaves out what the definition lacks: LogMiner also shows hidden and virtual columns.
    pub fn image<'a, V: 'a>(
        &self,
        values: impl Iterator<Item = (&'a String, &'a V)>,
        digest: fn(&ColumnDefinition, &V) -> Option<u64>,
    ) -> Image {
        let entry = |(name, value): (&String, &V)| {
            let place = *self.places.get(name)?;
            let column = Some(&self.definition.columns[place as usize]).filter(|column| is_compared(column));
            Some((place, column.and_then(|column| digest(column, value)).unwrap_or(NOT_COMPARED)))
        };
        values.filter_map(entry).collect()
    }
}

#[derive(Default)]
pub struct Tables {
    pub list: Vec<ComparedTable>,
    /// Captured tables that LogMiner ignores.
    pub with_long_names: BTreeSet<String>,
    numbers: HashMap<String, HashMap<String, usize>>,
}

impl Tables {
    pub fn captured(catalog: &dyn Catalog, rules: &Rules) -> Self {
        let mut tables = Self::default();
        for definition in catalog.tables().filter(|table| rules.plan(table).captures()) {
            let table = ComparedTable::new(tables.list.len() as u32, definition);
            let TableDefinition { object_owner, object_name, .. } = &*table.definition;
            if table.places.keys().chain([object_name]).any(|name| name.chars().count() > MAX_NAME_CHARACTERS) {
                tables.with_long_names.insert(table.name());
            } else {
                tables.numbers.entry(object_owner.clone()).or_default().insert(object_name.clone(), tables.list.len());
                tables.list.push(table);
            }
        }
        tables
    }

    pub fn find(&self, owner: &str, name: &str) -> Option<&ComparedTable> {
        self.list.get(*self.numbers.get(owner)?.get(name)?)
    }
}
