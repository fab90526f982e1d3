//! What a change to the dictionary means to subscribers: new definitions, notices, or the end of the capture.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    batch::{Batch, Item, Key, Step},
    decoder::Decoder,
    event::{CONVERTS_COLUMN, Described, FILLS_COLUMN},
};
use crate::{
    error::{Class, Error, Reason},
    lcr::{self, DEFERRED_TAG, Operation, Scn, field, wire},
    postgres::{
        check::{self, Gap, needs_identity},
        dictionary::Dictionary,
        relation::{Attribute, Published, Relation},
        row::Layout,
    },
    proto::{NoticeKind, TableDefinition, lcr::Kind},
    rules::{TablePlan, Truth},
};

const LEFT_OUT: &str = "the rules left the table out for a time. Copy the table again";

/// A captured table in one version of the dictionary.
pub(super) struct View<'a> {
    table: &'a Relation,
    definition: TableDefinition,
    plan: TablePlan,
    /// The rules leave this transaction out for its tag. A notice would then go back to where the change came from.
    pub is_hidden: bool,
}

/// A relation that has come to lack a key in the open transaction, which may yet give it one.
pub(super) struct Keyless {
    had_key: bool,
    has_rows: bool,
    /// The transaction's updates and deletes of it until then.
    changes: u64,
}

/// The service has moved a relation in this capture's publications.
#[derive(Clone, Copy)]
pub(super) struct Placing<'a> {
    pub repair: bool,
    pub settling: bool,
    /// The publications that it was in.
    pub found: &'a [String],
}

/// The LCRs for one event, in their order. A table gets at most one of each step.
#[derive(Default)]
struct Sendings(BTreeMap<(u32, Step), Kind>);

impl Sendings {
    fn notice(&mut self, view: &View<'_>, step: Step, kind: NoticeKind, message: &str) {
        self.0.entry((view.table.id, step)).or_insert_with(|| view.plan.notice(kind, message));
    }

    fn rewritten(&mut self, view: &View<'_>, cause: &str) {
        if !view.is_hidden {
            self.notice(view, Step::Rewritten, NoticeKind::TableRewritten, &format!("{cause}. Copy the table again"));
        }
    }
}

fn published_late(leaf: &Relation) -> String {
    format!("{leaf} could be written before it was published")
}

fn gap(view: &View<'_>, leaf: &Relation) -> Gap {
    Gap { table: view.table.clone(), leaf: leaf.clone() }
}

impl Decoder<'_> {
    /// `None` unless `id` is a table, not a partition, whose rows are captured.
    pub(super) fn view<'d>(&self, dictionary: &'d Dictionary, id: u32) -> Option<View<'d>> {
        let table =
            dictionary.get(id).filter(|table| table.root == id && self.rules.captures(&table.owner, &table.name))?;
        let definition = dictionary.definition(table);
        let plan = self.rules.plan(&definition);
        let session = &self.transaction.session;
        let drops = |operation: &Operation| plan.prefilter(*operation, Some(session)) == Truth::False;
        let is_hidden = !session.tag.is_empty() && Operation::ALL.iter().all(drops);
        let is_skipped = self.run.tolerance.skips_table(&table.owner, &table.name);
        (plan.captures() && !is_skipped).then_some(View { table, definition, plan, is_hidden })
    }

    /// Returns the dictionary as it was.
    pub(super) fn change_dictionary(&mut self, dropped: &[u32], tables: &[Described]) -> Dictionary {
        let before = self.dictionary.clone();
        dropped.iter().for_each(|id| self.record(*id, None));
        tables.iter().for_each(|table| self.record(table.relation.id, Some(table.relation.clone())));
        before
    }

    /// Gives `tables` their publications. A statement describes tables that it has not locked too, and the service may
    /// move one of those before the statement commits. So only what the statement itself moved is taken from it.
    pub(super) fn follow_moves(&mut self, moved: Vec<(u32, Vec<String>)>, tables: &mut [Described]) {
        let mut moved = BTreeMap::from_iter(moved);
        for Described { relation, .. } in tables {
            let known = || self.dictionary.get(relation.id).map(|known| known.publications.clone());
            if let Some(publications) = moved.remove(&relation.id).or_else(known) {
                relation.publications = publications;
            }
        }
        for (id, publications) in moved {
            if let Some(outdated) = self.dictionary.get(id) {
                self.record(id, Some(Relation { publications, ..outdated.clone() }));
            }
        }
    }

    fn record(&mut self, id: u32, relation: Option<Relation>) {
        let old = self.dictionary.get(id);
        if old == relation.as_ref() {
            return;
        }
        let change = &mut self.transaction.change;
        let apart_from_publications = |new: &Relation| {
            old.is_some_and(|old| Relation { publications: old.publications.clone(), ..new.clone() } == *old)
        };
        if !relation.as_ref().is_some_and(apart_from_publications) {
            change.names.extend(relation.as_ref().or(old).map(ToString::to_string));
        }
        change.relations.insert(id, relation.clone());
        match relation {
            Some(relation) => self.dictionary.insert(relation),
            None => {
                self.dictionary.remove(id);
                self.memory.undefined.remove(&id);
                self.memory.known_keyless.remove(&id);
                self.memory.settling.remove(&id);
            }
        }
        self.transaction.has_outcome = true;
        self.routes.clear();
    }

    fn send(&mut self, key: Key, kind: Kind, batch: &mut Batch) {
        self.open(batch);
        let mut body = lcr::body(key.lsn, kind);
        if key.step == Step::Deferred {
            // It comes after the transaction's own tag, and so takes its place.
            wire::put_bytes(&mut body, field::lcr::TAG, DEFERRED_TAG);
        }
        batch.push_body(key, 0, &body);
    }

    fn send_all(&mut self, lsn: Scn, sendings: Sendings, batch: &mut Batch) {
        for ((subject, step), kind) in sendings.0 {
            self.send(Key { lsn, subject, step }, kind, batch);
        }
    }

    pub(super) fn send_notice(&mut self, key: Key, relation: u32, kind: NoticeKind, message: &str, batch: &mut Batch) {
        let notice = match self.dictionary.root_of(relation) {
            Some(table) => self.rules.plan(&self.dictionary.definition(table)).notice(kind, message),
            None => lcr::notice(kind, "", "", message),
        };
        self.send(key, notice, batch);
    }

    /// Ends the capture unless a parameter allows the loss, which is then counted.
    fn lose(&mut self, is_allowed: bool, error: impl FnOnce() -> Error, batch: &mut Batch) {
        self.open(batch);
        batch.items.push(if is_allowed { Item::Skipped } else { Item::Fault(error()) });
    }

    pub(super) fn after_fault(&mut self, lsn: Scn, cause: &str, batch: &mut Batch) {
        self.lose(self.run.tolerance.skip_unsupported, || check::disturbance(cause), batch);
        let message = format!("{cause}, so changes to any table may be missing. Copy the tables again");
        let notice = lcr::notice(NoticeKind::ChangesSkipped, "", "", message);
        self.send(Key { lsn, subject: 0, step: Step::Skipped }, notice, batch);
    }

    pub(super) fn after_return(&mut self, lsn: Scn, tables: &BTreeSet<u32>, batch: &mut Batch) {
        for &subject in tables {
            if self.dictionary.get(subject).is_some() {
                let key = Key { lsn, subject, step: Step::Skipped };
                self.send_notice(key, subject, NoticeKind::ChangesSkipped, LEFT_OUT, batch);
            }
        }
    }

    /// `text` is `None` if the statement's own could not be found.
    pub(super) fn after_ddl(
        &mut self,
        lsn: Scn,
        (tag, text): (&str, Option<&str>),
        before: &Dictionary,
        (dropped, tables, outdated): (&[u32], &[Described], &[u32]),
        batch: &mut Batch,
    ) {
        let (after, mut sendings) = (self.dictionary.clone(), Sendings::default());
        let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
        let may_say = |word| text.is_none_or(|text| text.split(is_gap).any(|said| said.eq_ignore_ascii_case(word)));
        let renames_label = tag == "ALTER TYPE" && may_say("rename") && may_say("value");
        let has_using = may_say("using");
        let run = self.run;
        let is_published = |leaf: &Relation| leaf.published(&run.capture_id) != Published::Nothing;
        let logs_its_rows = matches!(tag, "CREATE TABLE AS" | "SELECT INTO");

        let ids = dropped.iter().chain(outdated).copied().chain(tables.iter().map(|table| table.relation.id));
        let roots: BTreeSet<u32> =
            ids.flat_map(|id| [before, &after].map(|d| d.get(id).map(|r| r.root))).flatten().collect();
        let views = |id: &u32| (*id, (self.view(before, *id), self.view(&after, *id)));
        let views: BTreeMap<_, _> = roots.iter().map(views).collect();
        for (id, (old, new)) in &views {
            self.compare(old.as_ref(), new.as_ref(), after.get(*id), &mut sendings);
        }
        let view = |root: u32| views.get(&root).and_then(|(_, new)| new.as_ref());
        for partition in dropped.iter().filter_map(|id| before.get(*id)).filter(|relation| !relation.partitioned) {
            view(partition.root)
                .inspect(|view| sendings.rewritten(view, &format!("partition {partition} was dropped")));
        }
        for view in outdated.iter().filter_map(|id| view(after.get(*id)?.root)) {
            sendings
                .rewritten(view, "the table was altered by a transaction whose snapshot is older than its last DDL");
        }
        for described in tables.iter().filter(|table| !table.relation.partitioned) {
            let (leaf, old) = (&described.relation, before.get(described.relation.id));
            let rewrite = self.transaction.rewrites.remove(&leaf.id).unwrap_or_default();
            let old_root = old.map(|old| old.root).filter(|root| *root != leaf.root && !described.empty);
            old_root.and_then(view).inspect(|view| sendings.rewritten(view, &format!("partition {leaf} was detached")));
            let Some(view) = view(leaf.root) else { continue };
            let earlier = views.get(&leaf.root).and_then(|(old, _)| old.as_ref());
            let is_behind = leaf.identity.is_some() && leaf.published(&run.capture_id) == Published::Inserts;
            batch.needs_repair |= !leaf.unlogged && (!is_published(leaf) || is_behind);
            // Its past counts only if its rows were captured under this same table.
            let old = old.filter(|old| old.root == leaf.root && earlier.is_some());
            let cause = match (old, earlier) {
                _ if described.empty || leaf.unlogged || logs_its_rows => None,
                (None, _) | (_, None) => Some(format!("{leaf} has come under this name with rows in it")),
                (Some(old), _) if old.unlogged => Some(format!("{leaf} is logged again")),
                (Some(old), _) if !is_published(old) && is_published(leaf) => Some(published_late(leaf)),
                (_, Some(earlier)) if renames_label || changes_fields(earlier.table, view.table) => {
                    Some("the type of a column now spells its values differently".to_owned())
                }
                (_, Some(earlier)) if changes_values(rewrite, has_using, earlier.table, view.table) => {
                    Some("a column was filled or converted without row changes".to_owned())
                }
                _ => None,
            };
            cause.inspect(|cause| sendings.rewritten(view, cause));
            self.follow_coverage(view, old, described, &mut sendings, batch);
        }
        self.send_all(lsn, sendings, batch);
    }

    /// The LCRs about a table as a whole. `now` is whatever has its id now.
    fn compare(
        &mut self,
        old: Option<&View<'_>>,
        new: Option<&View<'_>>,
        now: Option<&Relation>,
        sendings: &mut Sendings,
    ) {
        if let Some(old) = old.filter(|old| !old.is_hidden) {
            // Otherwise what was left out would pass for a part of this change.
            if new.is_none_or(|new| new.definition != old.definition) && self.memory.undefined.remove(&old.table.id) {
                sendings.0.insert((old.table.id, Step::Deferred), Kind::Table(old.plan.definition(&old.definition)));
                self.transaction.has_outcome = true;
            }
            match now {
                None => sendings.notice(old, Step::Emptied, NoticeKind::TableDropped, "the table was dropped"),
                Some(now) if now.root != now.id => {
                    let message =
                        "the table has become a partition, and its changes are now those of the partitioned table";
                    sendings.notice(old, Step::Emptied, NoticeKind::TableDropped, message);
                }
                Some(now) if (&now.owner, &now.name) != (&old.table.owner, &old.table.name) => {
                    let fate = if new.is_some() { "" } else { ", which no rule captures" };
                    sendings.notice(
                        old,
                        Step::Renamed,
                        NoticeKind::TableRenamed,
                        &format!("the table is now {now}{fate}"),
                    );
                }
                Some(_) => {}
            }
        }
        let Some(new) = new.filter(|new| old.is_none_or(|old| old.definition != new.definition)) else { return };
        if new.is_hidden {
            self.memory.undefined.insert(new.table.id);
        } else {
            self.memory.undefined.remove(&new.table.id);
            sendings.0.insert((new.table.id, Step::Definition), Kind::Table(new.plan.definition(&new.definition)));
        }
        self.transaction.has_outcome = true;
    }

    /// Follows whether the log holds all changes of a relation. `old` is how it was, if it was captured.
    fn follow_coverage(
        &mut self,
        view: &View<'_>,
        old: Option<&Relation>,
        new: &Described,
        sendings: &mut Sendings,
        batch: &mut Batch,
    ) {
        let (leaf, tolerance) = (&new.relation, &self.run.tolerance);
        let was = old.map_or(Published::Nothing, |old| old.published(&self.run.capture_id));
        match (was, leaf.published(&self.run.capture_id)) {
            _ if leaf.unlogged && old.is_some_and(|old| old.unlogged) => {}
            _ if leaf.unlogged => {
                if was != Published::Nothing {
                    self.lose(tolerance.skip_unsupported, || gap(view, leaf).abort(), batch);
                }
                sendings.notice(view, Step::Unlogged, NoticeKind::UnloggedChanges, &gap(view, leaf).warning());
            }
            (Published::All | Published::Inserts, Published::Nothing) => self.unpublished(view, leaf, sendings, batch),
            _ if !needs_identity(&view.plan) => {}
            (Published::All | Published::Nothing, Published::Inserts) => {
                let keyless = Keyless {
                    had_key: was == Published::All,
                    has_rows: !new.empty,
                    changes: new.changes_in_transaction,
                };
                self.transaction.keyless.insert(leaf.id, keyless);
            }
            (Published::Inserts, Published::All) => {
                let was_announced = self.memory.known_keyless.remove(&leaf.id);
                self.transaction.has_outcome |= was_announced;
                let since = self.transaction.keyless.remove(&leaf.id);
                let has_missed = match &since {
                    Some(since) => new.changes_in_transaction != since.changes,
                    None => new.changes_before + new.changes_in_transaction > 0,
                };
                if has_missed && !view.is_hidden {
                    let cause = format!("{leaf} was updated or deleted from while it had no replica identity");
                    let remedy = "Set keyless_inserts_only to go on with a notice, then copy the table again";
                    let error = || Error::new(Class::FailedPrecondition, Reason::KeylessTable, &cause).remedy(remedy);
                    self.lose(tolerance.keyless_inserts_only, error, batch);
                    sendings.rewritten(view, &cause);
                } else if since.is_none() && (was_announced || (!new.empty && !view.is_hidden)) {
                    // Other sessions report their statistics late, so a count of none proves nothing.
                    let message = format!(
                        "{leaf} had rows while it had no replica identity, so updates and deletes may be missing. \
                         Copy the table again"
                    );
                    sendings.notice(view, Step::Rewritten, NoticeKind::TableRewritten, &message);
                }
            }
            _ => {}
        }
    }

    fn unpublished(&mut self, view: &View<'_>, leaf: &Relation, sendings: &mut Sendings, batch: &mut Batch) {
        let cause = format!("{leaf} was taken out of the capture's publication");
        self.lose(self.run.tolerance.skip_unsupported, || check::disturbance(&cause), batch);
        sendings.notice(view, Step::Skipped, NoticeKind::ChangesSkipped, &format!("{cause}. Copy the table again"));
    }

    /// `ours` is `None` if it was for another capture.
    pub(super) fn after_placing(
        &mut self,
        lsn: Scn,
        ours: Option<Placing<'_>>,
        before: &Dictionary,
        tables: &[Described],
        batch: &mut Batch,
    ) {
        let (after, mut sendings, id) = (self.dictionary.clone(), Sendings::default(), &self.run.capture_id);
        for described in tables {
            let (leaf, old) = (&described.relation, before.get(described.relation.id));
            if let Some(ours) = ours.filter(|ours| ours.settling) {
                let needs_notice = ours.repair || Published::by(ours.found, id) != Published::Nothing;
                *self.memory.settling.entry(leaf.id).or_default() |= needs_notice;
                self.transaction.has_outcome = true;
                self.routes.clear();
            }
            let Some(view) = self.view(&after, leaf.root) else { continue };
            let earlier = self.view(before, leaf.root);
            self.compare(earlier.as_ref(), Some(&view), Some(view.table), &mut sendings);
            let (was, is) = (old.map_or(Published::Nothing, |old| old.published(id)), leaf.published(id));
            match ours {
                None => self.follow_coverage(&view, old, described, &mut sendings, batch),
                Some(ours) if was != Published::Nothing && was != Published::by(ours.found, id) => {
                    self.unpublished(&view, leaf, &mut sendings, batch);
                }
                Some(_) if was != Published::Nothing && is == Published::Nothing => {
                    sendings.notice(&view, Step::Skipped, NoticeKind::ChangesSkipped, LEFT_OUT);
                }
                // The notice comes when it has settled.
                Some(ours) if ours.settling => {}
                Some(ours) if was == Published::Nothing => {
                    if ours.repair && is != Published::Nothing && !described.empty {
                        sendings.rewritten(&view, &published_late(leaf));
                    }
                }
                Some(_) => self.follow_coverage(&view, old, described, &mut sendings, batch),
            }
        }
        self.send_all(lsn, sendings, batch);
    }

    pub(super) fn after_settling(&mut self, lsn: Scn, relations: &[u32], batch: &mut Batch) {
        let dictionary = self.dictionary.clone();
        let mut sendings = Sendings::default();
        for id in relations {
            if self.memory.settling.remove(id) == Some(true)
                && let Some(leaf) = dictionary.get(*id)
                && let Some(view) = self.view(&dictionary, leaf.root)
            {
                sendings.rewritten(&view, &published_late(leaf));
            }
        }
        self.transaction.has_outcome = true;
        self.routes.clear();
        self.send_all(lsn, sendings, batch);
    }

    /// Takes the database's present word for a relation whose rows do not fit the dictionary.
    pub(super) fn adopt(&mut self, key: Key, relation: u32, present: Vec<Relation>, batch: &mut Batch) {
        // Publications are followed from the log alone.
        for mut found in present {
            found.publications = self.dictionary.get(found.id).map(|old| old.publications.clone()).unwrap_or_default();
            self.record(found.id, Some(found));
        }
        let dictionary = self.dictionary.clone();
        let Some(view) = dictionary.get(relation).and_then(|leaf| self.view(&dictionary, leaf.root)) else { return };
        self.memory.undefined.remove(&view.table.id);
        self.send(Key { step: Step::Definition, ..key }, Kind::Table(view.plan.definition(&view.definition)), batch);
        let message = "the table was changed by DDL that the event triggers did not see. Copy the table again";
        self.send_notice(Key { step: Step::Rewritten, ..key }, relation, NoticeKind::TableRewritten, message, batch);
    }

    /// Sends what subscribers are owed before they get a row of `relation`.
    pub(super) fn before_row(&mut self, key: Key, relation: u32, layout: &Layout, batch: &mut Batch) {
        if self.memory.undefined.remove(&(layout.definition.object_id as u32)) {
            self.transaction.has_outcome = true;
            self.send(
                Key { step: Step::Deferred, ..key },
                Kind::Table(layout.plan.definition(&layout.definition)),
                batch,
            );
        }
        if let Some(keyless) = self.transaction.keyless.get_mut(&relation) {
            keyless.has_rows = true;
        } else if !layout.has_key && !self.memory.known_keyless.contains(&relation) && needs_identity(&layout.plan) {
            self.announce_keyless(Key { step: Step::Skipped, ..key }, relation, batch);
        }
    }

    /// At a commit: deals with the relations that the transaction leaves without a key.
    pub(super) fn settle_keyless(&mut self, batch: &mut Batch) {
        while let Some((id, keyless)) = self.transaction.keyless.pop_first() {
            let dictionary = self.dictionary.clone();
            let Some(leaf) = dictionary.get(id).filter(|leaf| leaf.identity.is_none() && !leaf.unlogged) else {
                continue;
            };
            let Some(view) = self.view(&dictionary, leaf.root) else { continue };
            if keyless.had_key {
                self.lose(self.run.tolerance.keyless_inserts_only, || gap(&view, leaf).abort(), batch);
            }
            if keyless.had_key || (keyless.has_rows && !view.is_hidden) {
                self.announce_keyless(
                    Key { lsn: self.transaction.commit_lsn, subject: id, step: Step::Skipped },
                    id,
                    batch,
                );
            }
        }
    }

    fn announce_keyless(&mut self, key: Key, relation: u32, batch: &mut Batch) {
        let Some((leaf, table)) = self.dictionary.get(relation).zip(self.dictionary.root_of(relation)) else { return };
        let message = Gap { table: table.clone(), leaf: leaf.clone() }.warning();
        self.memory.known_keyless.insert(relation);
        self.transaction.has_outcome = true;
        self.send_notice(key, relation, NoticeKind::ChangesSkipped, &message, batch);
    }
}

/// Whether a row type that a column uses has gained or lost a field.
fn changes_fields(old: &Relation, new: &Relation) -> bool {
    let mut pairs = new.sent_columns().filter_map(|new| Some((old.columns.iter().find(|old| old.id == new.id)?, new)));
    pairs.any(|(old, new)| old.declared_type == new.declared_type && old.fields != new.fields)
}

/// Whether rows now have values that a subscriber cannot work out from the new definition.
fn changes_values(rewrite: u32, has_using: bool, old: &Relation, new: &Relation) -> bool {
    let is_converted = rewrite & CONVERTS_COLUMN != 0;
    let is_changed = |column: &Attribute| match old.columns.iter().find(|old| old.id == column.id) {
        Some(old) => !old.sent || (is_converted && !column.keeps_values_of(old)),
        // A rewrite stores a new column's default in the rows, and forgets it.
        None => rewrite != 0 || (column.added_default.is_some() && column.default_value().is_none()),
    };
    rewrite & FILLS_COLUMN != 0 || (is_converted && has_using) || new.sent_columns().any(is_changed)
}
