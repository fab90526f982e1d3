//! One version of the dictionary. Cloning it is cheap.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::relation::{Attribute, Relation};
use crate::{
    proto::{ColumnGroup, Dialect, LogGroup, TableDefinition, TableName},
    rules::Catalog,
};

#[derive(Clone, Default)]
pub struct Dictionary {
    relations: OrdMap<u32, Arc<Relation>>,
    /// Each root's id with that of each relation that holds its rows.
    leaves: OrdSet<(u32, u32)>,
    roots: OrdMap<(String, String), u32>,
}

impl FromIterator<Relation> for Dictionary {
    fn from_iter<I: IntoIterator<Item = Relation>>(relations: I) -> Self {
        let mut dictionary = Self::default();
        relations.into_iter().for_each(|relation| dictionary.insert(relation));
        dictionary
    }
}

impl Dictionary {
    pub fn insert(&mut self, relation: Relation) {
        self.remove(relation.id);
        if !relation.partitioned {
            self.leaves.insert((relation.root, relation.id));
        }
        if relation.root == relation.id {
            self.roots.insert((relation.owner.clone(), relation.name.clone()), relation.id);
        }
        self.relations.insert(relation.id, Arc::new(relation));
    }

    pub fn remove(&mut self, id: u32) {
        let Some(relation) = self.relations.remove(&id) else { return };
        self.leaves.remove(&(relation.root, id));
        let name = (relation.owner.clone(), relation.name.clone());
        if self.roots.get(&name) == Some(&id) {
            self.roots.remove(&name);
        }
    }

    pub fn get(&self, id: u32) -> Option<&Relation> {
        self.relations.get(&id).map(Arc::as_ref)
    }

    pub fn root_of(&self, id: u32) -> Option<&Relation> {
        self.get(self.get(id)?.root)
    }

    pub fn root_named(&self, owner: &str, name: &str) -> Option<&Relation> {
        self.get(*self.roots.get(&(owner.to_owned(), name.to_owned()))?)
    }

    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.relations.values().map(Arc::as_ref)
    }

    /// Sorted by owner and name.
    pub fn roots(&self) -> impl Iterator<Item = &Relation> {
        self.roots.values().filter_map(|id| self.get(*id))
    }

    /// The partitions of a table, or the table itself if it is not partitioned.
    pub fn leaves(&self, root: u32) -> impl Iterator<Item = &Relation> {
        self.leaves.range((root, 0)..=(root, u32::MAX)).filter_map(|(_, id)| self.get(*id))
    }

    pub fn definition(&self, root: &Relation) -> TableDefinition {
        let is_sent = |name: &String| root.sent_columns().any(|column| column.name == *name);
        let keys = |kind| {
            let usable = root.keys.iter().filter(move |key| key.kind == kind && key.columns.iter().all(is_sent));
            usable.map(|key| ColumnGroup { columns: key.columns.clone(), deferrable: key.deferrable })
        };
        // An index can be the replica identity without being a constraint.
        let identity_index = root.identity.as_ref().filter(|index| {
            let is_same = |key: &ColumnGroup| {
                key.columns.len() == index.len() && key.columns.iter().all(|name| index.contains(name))
            };
            !index.is_empty() && index.iter().all(is_sent) && !keys('p').chain(keys('u')).any(|key| is_same(&key))
        });
        let identity_index = identity_index.map(|index| ColumnGroup { columns: index.clone(), deferrable: false });
        // Each partition has a replica identity of its own, so only what all of them log can be relied on.
        let mut logged: Vec<&String> = root.sent_columns().map(|column| &column.name).collect();
        let without_partitions = self.leaves(root.id).next().is_none().then_some(root);
        for leaf in self.leaves(root.id).chain(without_partitions) {
            logged.retain(|name| leaf.identity.as_ref().is_some_and(|key| leaf.full_identity || key.contains(name)));
        }
        let identity = LogGroup { columns: logged.into_iter().cloned().collect(), always: true, database_level: false };
        TableDefinition {
            object_owner: root.owner.clone(),
            object_name: root.name.clone(),
            columns: root.sent_columns().map(Attribute::definition).collect(),
            primary_key: keys('p').flat_map(|key| key.columns).collect(),
            primary_key_deferrable: keys('p').any(|key| key.deferrable),
            unique_keys: keys('u').chain(identity_index).collect(),
            foreign_keys: keys('f').collect(),
            log_groups: Some(identity).filter(|group| !group.columns.is_empty()).into_iter().collect(),
            dialect: Dialect::Postgresql.into(),
            unsupported_reason: if root.unlogged { "it is unlogged".to_owned() } else { String::new() },
            object_id: root.id.into(),
            ..Default::default()
        }
    }
}

impl Catalog for Dictionary {
    fn table(&self, owner: &str, name: &str) -> Option<Arc<TableDefinition>> {
        self.root_named(owner, name).map(|root| Arc::new(self.definition(root)))
    }

    fn names(&self) -> Vec<TableName> {
        self.roots.keys().map(|(owner, name)| TableName::new(owner, name)).collect()
    }

    fn scope(&self) -> Option<Vec<String>> {
        None
    }
}
