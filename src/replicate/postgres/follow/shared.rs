//! Follows what tables share: extensions, collations, types, domains, and sequences that no column owns.

use std::collections::{HashMap, HashSet};

use super::{
    reconcile::{Reconciler, SPARE},
    sql::{self, id, key},
};
use crate::{
    error::Result,
    proto::{SchemaObject, SchemaObjectKind as Kind},
};

/// Labels in their order, by their enum's schema and name.
type Labels<'a> = HashMap<(&'a str, &'a str), Vec<&'a SchemaObject>>;

impl Reconciler<'_> {
    /// Makes all that rows or definitions may need between the stream's position and the description.
    pub async fn relax_shared(&mut self) -> Result<()> {
        let is_final = std::mem::replace(&mut self.is_final, true);
        for object in
            [Kind::Extension, Kind::Collation].into_iter().flat_map(|kind| self.of_kind(kind)).collect::<Vec<_>>()
        {
            if self.record.objects.get(&id(object)) != Some(object) {
                self.make(object, &[vec![sql::create(&self.table, object, "")]]).await?;
            }
        }
        self.follow_renames(&[Kind::Type, Kind::Domain, Kind::Sequence]).await?;
        for sequence in self.of_kind(Kind::Sequence) {
            match self.is_current(sequence) {
                true => self.remember(sequence),
                false => self.follow_sequence(sequence, &[]).await?,
            }
        }
        let created = self.follow_types().await?;
        self.follow_renames(&[Kind::Label, Kind::DomainClause]).await?;
        self.follow_labels().await?;

        let domains: HashSet<_> = self.of_kind(Kind::Domain).into_iter().map(sql::as_parent).collect();
        for clause in self.gone(Kind::DomainClause) {
            if clause.parent.as_ref().is_some_and(|domain| domains.contains(domain)) {
                self.remove(&clause).await?;
            }
        }
        for clause in self.of_kind(Kind::DomainClause) {
            if clause.parent.as_ref().is_some_and(|domain| created.contains(domain)) {
                self.replace(clause).await?;
            }
        }
        self.is_final = is_final;
        Ok(())
    }

    /// Adds the domains' new clauses. Once the stream has reached a description of all tables, drops what is gone.
    /// `owned` has the sequences that belong to a table.
    pub async fn tighten_shared(&mut self, owned: &HashSet<u64>) -> Result<()> {
        for clause in self.of_kind(Kind::DomainClause) {
            if !self.is_current(clause) && self.is_due(clause) {
                self.replace(clause).await?;
            }
        }
        if !self.is_final {
            return Ok(());
        }
        let taken: HashSet<_> = self.source.objects.iter().map(key).collect();
        let mut kept = Vec::new();
        for gone in
            [Kind::Sequence, Kind::Domain, Kind::Type].into_iter().flat_map(|kind| self.gone(kind)).collect::<Vec<_>>()
        {
            let is_there = self.present.contains_key(&key(&gone)) && !taken.contains(&key(&gone));
            let statement = sql::remove(&self.table, &gone).filter(|_| is_there && !owned.contains(&gone.id));
            // A table that awaits its copy may still use it, or something that only the destination has.
            if let Some(statement) = statement
                && self.run(&[statement]).await?.is_some()
            {
                kept.push(gone);
            }
        }
        self.record.objects = self.source.objects.iter().cloned().chain(kept).map(|it| (id(&it), it)).collect();
        Ok(())
    }

    /// Gives the types that it has created.
    async fn follow_types(&mut self) -> Result<HashSet<crate::proto::TableName>> {
        let labels = labels_of(self.source.objects.iter());
        let mut waiting = Vec::new();
        for object in self.source.objects.iter().filter(|object| matches!(object.kind(), Kind::Type | Kind::Domain)) {
            if self.present.contains_key(&key(object)) && self.is_outdated(object, &labels) {
                // Its columns get the new type when their tables are copied or settled.
                self.set_aside(&key(object)).await?;
                if let Some(old) = self.record.objects.remove(&id(object)) {
                    // It needs a number of its own, to be dropped once nothing uses it.
                    self.remember(&SchemaObject { id: fastrand::u64(1 << 32..), ..old });
                }
            }
            match self.present.contains_key(&key(object)) {
                true => self.remember(object),
                false => waiting.push(object),
            }
        }
        let create = |object: &SchemaObject| {
            let labels = labels.get(&(object.schema.as_str(), object.name.as_str())).into_iter().flatten();
            let labels: Vec<_> = labels.map(|label| sql::literal(&label.name)).collect();
            [vec![sql::create(&Default::default(), object, &labels.join(", "))]]
        };
        // A type can have come to use a younger one.
        let mut created = HashSet::new();
        loop {
            let mut failed = Vec::new();
            for object in &waiting {
                match self.try_make(object, &create(object)).await? {
                    None => drop(created.insert(sql::as_parent(object))),
                    Some(reason) => failed.push((*object, reason)),
                }
            }
            if failed.len() == waiting.len() {
                for (object, reason) in failed {
                    self.list(object, &create(object)[0], &reason).await?;
                }
                break;
            }
            waiting = failed.into_iter().map(|(object, _)| object).collect();
        }
        if self.has_changed {
            self.read_destination().await?;
        }
        Ok(created)
    }

    /// Whether the destination's type of this name stands for another type of the source, or for this one as it was.
    fn is_outdated(&self, object: &SchemaObject, labels: &Labels<'_>) -> bool {
        let name = key(object);
        let is_same = self.present.get(&name).is_some_and(|present| present.definition == object.definition);
        match self.record.objects.get(&id(object)) {
            Some(recorded) if key(recorded) == name => {
                let has_outdated_part = self.present.get(&name).is_some_and(|it| it.definition.contains(SPARE));
                !is_same && (has_outdated_part || recorded.definition != object.definition)
            }
            _ if sql::is_enum(object) && is_same => {
                let present = self.present.values().filter(|it| it.parent == Some(sql::as_parent(object)));
                let mut present: Vec<_> = present.collect();
                present.sort_by_key(|label| label.id);
                let wanted = labels.get(&(object.schema.as_str(), object.name.as_str())).into_iter().flatten();
                !present.iter().map(|label| &label.name).eq(wanted.map(|label| &label.name))
            }
            _ => !is_same,
        }
    }

    async fn follow_labels(&mut self) -> Result<()> {
        for labels in labels_of(self.source.objects.iter()).into_values() {
            for (place, label) in labels.iter().enumerate() {
                if self.present.contains_key(&key(label)) {
                    self.remember(label);
                    continue;
                }
                let next = labels[place..].iter().find(|next| self.present.contains_key(&key(next)));
                let before = next.map(|next| format!("BEFORE {}", sql::literal(&next.name))).unwrap_or_default();
                self.make(label, &[vec![sql::create(&self.table, label, &before)]]).await?;
            }
        }
        Ok(())
    }
}

pub fn labels_of<'a>(objects: impl Iterator<Item = &'a SchemaObject>) -> Labels<'a> {
    let mut labels = Labels::new();
    for label in objects.filter(|object| object.kind() == Kind::Label) {
        if let Some(parent) = &label.parent {
            labels.entry((&parent.object_owner, &parent.object_name)).or_default().push(label);
        }
    }
    labels
}
