//! Follows whether the log holds all changes of each captured relation, and gives a notice or aborts where it does not.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    batch::{Key, Step},
    event::{Described, Placed},
    tables::{Captured, Tables},
    transaction::{EventLcrs, Transaction},
};
use crate::{
    error::{Class, Error, Reason},
    postgres::{
        check::disturbance,
        gap::{Gap, needs_identity},
        relation::{Published, Relation},
        row::Layout,
    },
    proto::NoticeKind,
};

pub const LEFT_OUT: &str = "the rules left the table out for a time. Copy the table again";

pub struct Coverage {
    /// Relations without a key of which subscribers have been told.
    pub known_keyless: BTreeSet<u32>,
    /// Relations whose rows are left out until they have settled, each with whether subscribers need a notice then.
    pub settling: BTreeMap<u32, bool>,
    /// Relations that have come to lack a key in the open transaction, which may yet give them one.
    newly_keyless: BTreeMap<u32, Keyless>,
}

struct Keyless {
    had_key: bool,
    has_rows: bool,
    /// The transaction's updates and deletes of the relation until then.
    changes: u64,
}

/// A relation of a captured table, before and after an event.
pub struct LeafChange<'a> {
    pub table: &'a Captured<'a>,
    /// `None` unless it was captured under the same table.
    pub old: Option<&'a Relation>,
    pub new: &'a Described,
}

impl LeafChange<'_> {
    fn was_published(&self, tables: &Tables<'_>) -> Published {
        self.old.map_or(Published::Nothing, |old| tables.published(old))
    }
}

pub fn published_late(leaf: &Relation) -> String {
    format!("{leaf} could be written before it was published")
}

impl Coverage {
    pub fn new(known_keyless: BTreeSet<u32>, settling: BTreeMap<u32, bool>) -> Self {
        Self { known_keyless, settling, newly_keyless: BTreeMap::new() }
    }

    pub fn forget(&mut self, dropped: u32) {
        self.known_keyless.remove(&dropped);
        self.settling.remove(&dropped);
    }

    pub fn follow(
        &mut self,
        change: &LeafChange<'_>,
        tables: &Tables<'_>,
        lcrs: &mut EventLcrs,
        out: &mut Transaction,
    ) {
        let LeafChange { table, old, new } = *change;
        let leaf = &new.relation;
        let was = change.was_published(tables);
        match (was, tables.published(leaf)) {
            _ if leaf.unlogged && old.is_some_and(|old| old.unlogged) => {}
            _ if leaf.unlogged => {
                if was != Published::Nothing {
                    out.lose_changes(tables.run.tolerance.skip_unsupported, table.gap(leaf).abort());
                }
                table.notify(lcrs, Step::Unlogged, NoticeKind::UnloggedChanges, &table.gap(leaf).warning());
            }
            (Published::All | Published::Inserts, Published::Nothing) => unpublished(change, tables, lcrs, out),
            _ if !needs_identity(&table.plan) => {}
            (Published::All | Published::Nothing, Published::Inserts) => {
                let had_key = was == Published::All;
                let keyless = Keyless { had_key, has_rows: !new.empty, changes: new.changes_in_transaction };
                self.newly_keyless.insert(leaf.id, keyless);
            }
            (Published::Inserts, Published::All) => self.after_new_key(change, tables, lcrs, out),
            (Published::Nothing, Published::Nothing | Published::All)
            | (Published::Inserts, Published::Inserts)
            | (Published::All, Published::All) => {}
        }
    }

    fn after_new_key(
        &mut self,
        change: &LeafChange<'_>,
        tables: &Tables<'_>,
        lcrs: &mut EventLcrs,
        out: &mut Transaction,
    ) {
        let LeafChange { table, new, .. } = *change;
        let leaf = &new.relation;
        let was_announced = self.known_keyless.remove(&leaf.id);
        let since = self.newly_keyless.remove(&leaf.id);
        let has_missed = match &since {
            Some(since) => new.changes_in_transaction != since.changes,
            None => new.changes_before + new.changes_in_transaction > 0,
        };
        if has_missed && !table.is_hidden {
            let cause = format!("{leaf} was updated or deleted from while it had no replica identity");
            let error = Error::new(Class::FailedPrecondition, Reason::KeylessTable, &cause)
                .remedy("Set keyless_inserts_only to go on with a notice, then copy the table again");
            out.lose_changes(tables.run.tolerance.keyless_inserts_only, error);
            table.notify_rewritten(lcrs, &cause);
        } else if since.is_none() && (was_announced || (!new.empty && !table.is_hidden)) {
            // Other sessions report their statistics late, so a count of none proves nothing.
            let message = format!(
                "{leaf} had rows while it had no replica identity, so updates and deletes may be missing. \
                 Copy the table again"
            );
            table.notify(lcrs, Step::Rewritten, NoticeKind::TableRewritten, &message);
        }
    }

    /// The service has moved a relation in this capture's publications.
    pub fn follow_placing(
        &mut self,
        placed: &Placed,
        change: &LeafChange<'_>,
        tables: &Tables<'_>,
        lcrs: &mut EventLcrs,
        out: &mut Transaction,
    ) {
        let leaf = &change.new.relation;
        let was = change.was_published(tables);
        let is_published = tables.published(leaf) != Published::Nothing;
        if was != Published::Nothing && was != placed.found() {
            unpublished(change, tables, lcrs, out);
        } else if was != Published::Nothing && !is_published {
            change.table.notify(lcrs, Step::Skipped, NoticeKind::ChangesSkipped, LEFT_OUT);
        } else if placed.settling {
            // The notice comes when it has settled.
        } else if was != Published::Nothing {
            self.follow(change, tables, lcrs, out);
        } else if placed.repair && is_published && !change.new.empty {
            change.table.notify_rewritten(lcrs, &published_late(leaf));
        }
    }

    pub fn begin_settling(&mut self, placed: &Placed) {
        for table in &placed.tables {
            *self.settling.entry(table.relation.id).or_default() |=
                placed.repair || placed.found() != Published::Nothing;
        }
    }

    pub fn end_settling(&mut self, relation: u32, tables: &Tables<'_>, lcrs: &mut EventLcrs, out: &Transaction) {
        if self.settling.remove(&relation) == Some(true)
            && let Some(leaf) = tables.dictionary().get(relation)
            && let Some(table) = tables.captured_root(relation, out.session())
        {
            table.notify_rewritten(lcrs, &published_late(leaf));
        }
    }

    pub fn before_keyless_row(
        &mut self,
        key: Key,
        relation: u32,
        layout: &Layout,
        tables: &Tables<'_>,
        out: &mut Transaction,
    ) {
        if let Some(keyless) = self.newly_keyless.get_mut(&relation) {
            keyless.has_rows = true;
        } else if !self.known_keyless.contains(&relation) && needs_identity(&layout.plan) {
            self.announce_keyless(key.at(Step::Skipped), relation, tables, out);
        }
    }

    /// Deals with the relations that the transaction leaves without a key.
    pub fn before_commit(&mut self, tables: &Tables<'_>, out: &mut Transaction) {
        while let Some((id, keyless)) = self.newly_keyless.pop_first() {
            if let Some(leaf) = tables.dictionary().get(id)
                && leaf.identity.is_none()
                && !leaf.unlogged
                && let Some(table) = tables.captured_root(id, out.session())
            {
                if keyless.had_key {
                    out.lose_changes(tables.run.tolerance.keyless_inserts_only, table.gap(leaf).abort());
                }
                if keyless.had_key || (keyless.has_rows && !table.is_hidden) {
                    let key = Key { lsn: out.header.commit_lsn, subject: id, step: Step::Skipped };
                    self.announce_keyless(key, id, tables, out);
                }
            }
        }
    }

    fn announce_keyless(&mut self, key: Key, relation: u32, tables: &Tables<'_>, out: &mut Transaction) {
        let dictionary = tables.dictionary();
        let Some((leaf, table)) = dictionary.get(relation).zip(dictionary.root_of(relation)) else { return };
        let message = Gap { table: table.clone(), leaf: leaf.clone() }.warning();
        self.known_keyless.insert(relation);
        out.send(key, tables.notice(relation, NoticeKind::ChangesSkipped, &message));
    }
}

fn unpublished(change: &LeafChange<'_>, tables: &Tables<'_>, lcrs: &mut EventLcrs, out: &mut Transaction) {
    let cause = format!("{} was taken out of the capture's publication", change.new.relation);
    out.lose_changes(tables.run.tolerance.skip_unsupported, disturbance(&cause));
    change.table.notify(lcrs, Step::Skipped, NoticeKind::ChangesSkipped, &format!("{cause}. Copy the table again"));
}
