//! Looking things up in one version.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{
    Dictionary, Object, Table,
    objects::{self, Part},
    rows::Rows,
    settings::Settings,
    sys::{Sys, obj},
    table::Built,
};
use crate::{
    lcr::Scn,
    oracle::value::Charset,
    proto::{TableDefinition, TableName},
    rules::Catalog,
};

/// What [`Rows::home`] has said of the objects that were looked up, which takes it several searches.
#[derive(Default)]
pub(super) struct Homes(Mutex<FxHashMap<u32, (u32, Part)>>);

/// A clone starts empty, since it may become another version.
impl Clone for Homes {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Dictionary {
    pub(super) fn new(settings: Settings, rows: Rows) -> Self {
        let tables = rows.subjects(Sys::Obj).filter(|id| rows.is_table(*id)).map(|id| (id, Arc::default()));
        Self {
            settings: Arc::new(settings),
            tables: tables.collect::<Vec<(u32, super::Slot)>>().into(),
            rows,
            homes: Homes::default(),
        }
    }

    pub(super) fn built(&self, table: u32) -> Option<&Built> {
        Some(self.tables.get(&table)?.get_or_init(|| self.build(table)))
    }

    pub(super) fn user_table(&self, table: u32) -> Option<&Arc<Table>> {
        self.built(table)?.user()
    }

    fn home(&self, object_id: u32) -> Option<(u32, Part)> {
        let known = self.homes.0.lock().get(&object_id).copied();
        known.or_else(|| self.rows.home(object_id).map(|home| *self.homes.0.lock().entry(object_id).or_insert(home)))
    }

    pub fn object(&self, object_id: u32) -> Object<'_> {
        let Some((table, part)) = self.home(object_id) else {
            return if self.rows.exists(object_id) { Object::Other } else { Object::Unknown };
        };
        let table = match (part, self.built(table)) {
            (Part::Rows, Some(Built::System(table))) => return Object::System(table),
            (_, Some(Built::System(table))) if table.definition.object_name == Sys::Ecol.layout().name => table,
            (_, Some(Built::User(table))) => table,
            _ => return Object::Other,
        };
        match part {
            Part::Rows => Object::Table(table),
            Part::LobData => Object::LobSegment(table),
            Part::LobIndex => Object::LobIndex(table),
            Part::Index => Object::Other,
        }
    }

    /// For a cluster's segment, which several tables share, any one of its user tables.
    pub fn segment(&self, data_object_id: u32) -> Object<'_> {
        let mut found = Object::Unknown;
        for object in self.rows.objects_in(data_object_id).map(|id| self.object(id)) {
            match (object, found) {
                (Object::Unknown, _) | (Object::Other, Object::System(_)) => {}
                (Object::Other | Object::System(_), _) => found = object,
                _ => return object,
            }
        }
        // OpenLogReplicator lists no object for the LOBs of SYS tables. Those are never moved, so the ids are equal.
        if matches!(found, Object::Unknown)
            && self.rows.one(Sys::Obj, data_object_id).is_none()
            && let lob @ Object::LobSegment(_) = self.object(data_object_id)
        {
            return lob;
        }
        found
    }

    /// Owner, name and type (such as `INDEX`) of any listed object, and the table that it is or belongs to.
    pub fn describe(&self, object_id: u32) -> Option<(String, String, &'static str, Option<Arc<Table>>)> {
        let object = self.rows.one(Sys::Obj, object_id)?;
        let owner = self.rows.one(Sys::User, object.get(obj::OWNER)?)?;
        let table = self.rows.home(object_id).and_then(|(table, _)| self.user_table(table)).cloned();
        Some((owner.name().to_owned(), object.name().to_owned(), objects::type_name(object.get(obj::TYPE)?), table))
    }

    /// Whether an object that is not listed may be one that a transaction is creating: OBJ$ is followed, and the id
    /// is above all in the snapshot, or the snapshot left nothing out (Oracle reuses the ids of dropped objects).
    pub fn may_be_new(&self, object_id: u32) -> bool {
        let header = &self.settings.header;
        (header.scope.is_none() || object_id > header.highest_object_id) && self.describes(Sys::Obj)
    }

    /// Whether every object of the database should be listed.
    pub fn is_full(&self) -> bool {
        self.settings.header.scope.is_none()
    }

    /// The SCN of the snapshot that this version follows, unless versions have been folded into that.
    pub fn snapshot_scn(&self) -> Option<Scn> {
        let facts = &self.settings.header.facts;
        facts.oldest_open_scn.map(|_| facts.scn)
    }

    /// Whether DDL can be followed at all.
    pub fn follows_ddl(&self) -> bool {
        [Sys::Obj, Sys::Tab, Sys::Col].into_iter().all(|sys| self.describes(sys))
    }

    /// Whether a SYS table's columns are known, without which its changes cannot be followed.
    pub(super) fn describes(&self, sys: Sys) -> bool {
        self.rows.user_named("SYS").is_some_and(|owner| {
            self.rows
                .objects_named(owner, sys.layout().name)
                .any(|row| self.rows.one(Sys::Col, row.subject()).is_some())
        })
    }

    /// Whether the schema is one of Oracle's own, or outside the snapshot's scope.
    pub fn ignores_schema(&self, owner: &str) -> bool {
        match &self.settings.header.scope {
            Some(scope) => matches!(owner, "SYS" | "SYSTEM") || !scope.iter().any(|schema| schema == owner),
            None => objects::is_built_in_schema(owner),
        }
    }

    /// The database's character set, or its override.
    pub fn charset(&self) -> Charset {
        self.settings.charset
    }

    pub fn catalog(&self) -> Arc<dyn Catalog> {
        Arc::new(self.clone())
    }

    pub fn table_named(&self, owner: &str, name: &str) -> Option<&Arc<Table>> {
        self.rows.objects_named(self.rows.user_named(owner)?, name).find_map(|row| self.user_table(row.subject()))
    }
}

impl Catalog for Dictionary {
    fn table(&self, owner: &str, name: &str) -> Option<Arc<TableDefinition>> {
        let mut objects = self.rows.objects_named(self.rows.user_named(owner)?, name).map(|row| row.subject());
        objects.find_map(|id| {
            // What is built only for administration is not kept: it is many times the size of its rows.
            let built = self.tables.get(&id)?.get().cloned().unwrap_or_else(|| self.build(id));
            Some(built.user()?.definition.clone())
        })
    }

    fn names(&self) -> Vec<TableName> {
        let mut names: Vec<_> = self.tables.keys().filter_map(|id| self.user_table_name(*id)).collect();
        names.sort_by(|a, b| (&a.object_owner, &a.object_name).cmp(&(&b.object_owner, &b.object_name)));
        names
    }

    fn scope(&self) -> Option<Vec<String>> {
        self.settings.header.scope.clone()
    }
}
