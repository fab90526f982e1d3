//! Which tables are prepared for instantiation.
//!
//! A *scope* is a table, a schema or everything, and has at most one record. A new record removes those of the scopes
//! inside it, so the narrowest record that covers a table is also the latest.

use prost::Message;

use super::records::{self, PREPARATIONS, PreparationRecord, serial_key};
use crate::{
    error::Result,
    lcr::Scn,
    proto::{PreparationState, Rule, TableName},
    rules::Catalog,
    store::{Store, WriteBatch},
};

/// An empty `name` is the whole schema, and an empty `owner` everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub owner: String,
    pub name: String,
}

impl Scope {
    pub fn new(owner: &str, name: &str) -> Self {
        Self { owner: owner.to_owned(), name: name.to_owned() }
    }

    pub fn of(rule: &Rule) -> Self {
        Self::new(&rule.object_owner, &rule.object_name)
    }

    pub fn covers(&self, owner: &str, name: &str) -> bool {
        self.owner.is_empty() || (self.owner == owner && (self.name.is_empty() || self.name == name))
    }

    /// The tables in it that exist.
    pub fn names(&self, catalog: &dyn Catalog) -> Vec<TableName> {
        if !self.name.is_empty() {
            let name = TableName::new(&self.owner, &self.name);
            return Vec::from_iter(catalog.definition(&name).map(|_| name));
        }
        catalog.names().into_iter().filter(|table| self.covers(&table.object_owner, &table.object_name)).collect()
    }

    /// As a filter of a listing, where a name without an owner is looked for in every schema.
    pub fn matches(&self, catalog: &dyn Catalog) -> Vec<TableName> {
        if self.owner.is_empty() && !self.name.is_empty() {
            return catalog.names().into_iter().filter(|table| table.object_name == self.name).collect();
        }
        self.names(catalog)
    }
}

impl PreparationRecord {
    pub fn scope(&self) -> Scope {
        Scope::new(&self.owner, &self.name)
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Preparations {
    capture_id: String,
    records: imbl::OrdMap<Scope, PreparationRecord>,
    pending: imbl::OrdSet<Scope>,
}

impl Preparations {
    pub fn load(store: &Store, capture_id: &str) -> Result<Self> {
        let mut all =
            Self { capture_id: capture_id.to_owned(), records: Default::default(), pending: Default::default() };
        for record in records::load(store, PREPARATIONS, capture_id)? {
            all.index(record);
        }
        Ok(all)
    }

    /// The narrowest record that covers a scope.
    pub fn covering(&self, owner: &str, name: &str) -> Option<&PreparationRecord> {
        [(owner, name), (owner, ""), ("", "")]
            .iter()
            .find_map(|(owner, name)| self.records.get(&Scope::new(owner, name)))
    }

    pub fn pending(&self) -> impl Iterator<Item = &PreparationRecord> {
        self.pending.iter().filter_map(|scope| self.records.get(scope))
    }

    /// The highest SCN as of which a definition has been sent; 0 if none has.
    pub fn latest_scn(&self) -> Scn {
        let ready = self.records.values().filter(|record| record.state() == PreparationState::Ready);
        ready.map(|record| record.prepared_scn).max().unwrap_or(0)
    }

    pub fn insert(&mut self, record: PreparationRecord, batch: &mut WriteBatch) {
        self.remove(&record.scope(), batch);
        self.store(record, batch);
    }

    /// Removes the records of a scope and of those inside it.
    pub fn remove(&mut self, scope: &Scope, batch: &mut WriteBatch) {
        let inside =
            self.records.range(scope.clone()..).take_while(|(other, _)| scope.covers(&other.owner, &other.name));
        for (scope, serial) in inside.map(|(scope, record)| (scope.clone(), record.serial)).collect::<Vec<_>>() {
            batch.delete(PREPARATIONS, serial_key(&self.capture_id, serial));
            self.records.remove(&scope);
            self.pending.remove(&scope);
        }
    }

    /// Stores a record that has become ready, unless a later one has taken its place meanwhile.
    pub fn finish(&mut self, ready: &PreparationRecord, batch: &mut WriteBatch) {
        if self.records.get(&ready.scope()).is_some_and(|record| record.serial == ready.serial) {
            self.store(ready.clone(), batch);
        }
    }

    /// Makes a new epoch begin with the definitions of all that was prepared.
    pub fn rewind(&mut self, batch: &mut WriteBatch) {
        for record in self.records.clone().values().filter(|record| record.state() != PreparationState::Needed) {
            let state = PreparationState::Pending.into();
            let from_start = true;
            self.store(
                PreparationRecord { state, request_scn: 0, prepared_scn: 0, from_start, ..record.clone() },
                batch,
            );
        }
    }

    /// Prepares again once the log is read up to a raised start, since the DDL that is skipped is not sent.
    pub fn renew_at(&mut self, start_scn: Scn, batch: &mut WriteBatch) {
        for record in self.records.clone().values() {
            if matches!(
                (record.state(), record.from_start),
                (PreparationState::Needed, _) | (PreparationState::Pending, true)
            ) {
                continue;
            }
            let state = PreparationState::Pending.into();
            let request_scn = record.request_scn.max(start_scn.saturating_sub(1));
            self.store(PreparationRecord { state, request_scn, from_start: false, ..record.clone() }, batch);
        }
    }

    fn store(&mut self, record: PreparationRecord, batch: &mut WriteBatch) {
        batch.put(PREPARATIONS, serial_key(&self.capture_id, record.serial), record.encode_to_vec());
        self.index(record);
    }

    fn index(&mut self, record: PreparationRecord) {
        match record.state() {
            PreparationState::Pending => self.pending.insert(record.scope()),
            _ => self.pending.remove(&record.scope()),
        };
        self.records.insert(record.scope(), record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_record_that_covers_a_table_decides() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let mut all = Preparations::load(&store, "id").unwrap();
        let mut batch = WriteBatch::default();
        let scopes = [("A", "X"), ("", ""), ("A", "X"), ("AB", "X"), ("A", ""), ("A", "Y")];
        for (serial, (owner, name)) in (1..).zip(scopes) {
            let owner = owner.to_owned();
            let name = name.to_owned();
            all.insert(PreparationRecord { serial, owner, name, ..Default::default() }, &mut batch);
        }
        store.commit(&batch).unwrap();
        for all in [all, Preparations::load(&store, "id").unwrap()] {
            let serial = |(owner, name)| all.covering(owner, name).unwrap().serial;
            assert_eq!([("A", "X"), ("A", "Y"), ("AB", "X"), ("B", "X")].map(serial), [5, 6, 4, 2]);
        }
    }
}
