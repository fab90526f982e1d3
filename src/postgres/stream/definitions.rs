//! Tells subscribers of new definitions, and of rows that DDL has changed without row changes.

use std::collections::{BTreeSet, HashMap};

use super::{
    batch::{Key, Step},
    event::{CONVERTS_COLUMN, FILLS_COLUMN},
    tables::Captured,
    transaction::{EventLcrs, Transaction},
};
use crate::{
    postgres::{
        relation::{Attribute, Relation},
        row::Layout,
        script::has_tag,
    },
    proto::{NoticeKind, lcr::Kind},
};

pub struct Definitions {
    /// Tables changed by a transaction that the rules left out. Their definitions go before their next rows.
    pub undefined: BTreeSet<u32>,
    /// The reasons for which the running statement rewrites relations.
    pub rewrites: HashMap<u32, u32>,
}

/// What a statement's text tells of its effect on values. Where the text is not known, it may say anything.
pub struct Wording {
    renames_label: bool,
    has_using: bool,
    /// The trigger logs the new table's rows.
    pub logs_its_rows: bool,
}

impl Wording {
    /// `text` is `None` if the trigger could not see it.
    pub fn of(tag: &str, text: Option<&str>) -> Self {
        let text = text.filter(|text| has_tag(text, tag));
        let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
        let may_say = |word| text.is_none_or(|text| text.split(is_gap).any(|said| said.eq_ignore_ascii_case(word)));
        Self {
            renames_label: tag == "ALTER TYPE" && may_say("rename") && may_say("value"),
            has_using: may_say("using"),
            logs_its_rows: matches!(tag, "CREATE TABLE AS" | "SELECT INTO"),
        }
    }

    /// Why the rows of a table read differently after the statement, if they do. `rewrite` has its reasons to rewrite them.
    pub fn change_of_values(&self, rewrite: u32, old: &Relation, new: &Relation) -> Option<&'static str> {
        if self.renames_label || changes_fields(old, new) {
            return Some("the type of a column now spells its values differently");
        }
        let is_converted = rewrite & CONVERTS_COLUMN != 0;
        let is_changed = |column: &Attribute| match old.columns.iter().find(|old| old.id == column.id) {
            Some(old) => !old.sent || (is_converted && !column.keeps_values_of(old)),
            // A rewrite stores a new column's default in the rows, and forgets it.
            None => rewrite != 0 || (column.added_default.is_some() && column.default_value().is_none()),
        };
        let is_filled = rewrite & FILLS_COLUMN != 0;
        (is_filled || (is_converted && self.has_using) || new.sent_columns().any(is_changed))
            .then_some("a column was filled or converted without row changes")
    }
}

/// Whether a row type that a column uses has gained or lost a field.
fn changes_fields(old: &Relation, new: &Relation) -> bool {
    let mut pairs = new.sent_columns().filter_map(|new| Some((old.columns.iter().find(|old| old.id == new.id)?, new)));
    pairs.any(|(old, new)| old.declared_type == new.declared_type && old.fields != new.fields)
}

impl Definitions {
    /// Adds the LCRs about a table as a whole. `now` is whatever has its id now.
    pub fn compare(
        &mut self,
        old: Option<&Captured<'_>>,
        new: Option<&Captured<'_>>,
        now: Option<&Relation>,
        lcrs: &mut EventLcrs,
    ) {
        let is_same = old.zip(new).is_some_and(|(old, new)| old.definition == new.definition);
        if let Some(old) = old
            && !old.is_hidden
        {
            // Otherwise what was left out would pass for a part of this change.
            if !is_same && self.undefined.remove(&old.table.id) {
                lcrs.add(old.table.id, Step::Deferred, old.definition_lcr());
            }
            match now {
                None => old.notify(lcrs, Step::Emptied, NoticeKind::TableDropped, "the table was dropped"),
                Some(now) if now.root != now.id => {
                    let message =
                        "the table has become a partition, and its changes are now those of the partitioned table";
                    old.notify(lcrs, Step::Emptied, NoticeKind::TableDropped, message);
                }
                Some(now) if now.owner != old.table.owner || now.name != old.table.name => {
                    let fate = if new.is_some() { "" } else { ", which no rule captures" };
                    let new_name = new.map_or((now.owner.as_str(), now.name.as_str()), |new| new.plan.stream_name());
                    let notice = old.plan.rename_notice(new_name, &format!("the table is now {now}{fate}"));
                    lcrs.add(old.table.id, Step::Renamed, notice);
                }
                Some(_) => {}
            }
        }
        match new {
            Some(new) if !is_same && new.is_hidden => {
                self.undefined.insert(new.table.id);
            }
            Some(new) if !is_same => {
                self.undefined.remove(&new.table.id);
                lcrs.add(new.table.id, Step::Definition, new.definition_lcr());
            }
            _ => {}
        }
    }

    /// For a table whose definition has been taken from the database, because the row at `key` did not fit the old one.
    pub fn after_adopting(&mut self, key: Key, table: &Captured<'_>, transaction: &mut Transaction) {
        self.undefined.remove(&table.table.id);
        transaction.send(key.at(Step::Definition), table.definition_lcr());
        let message = "the table was changed by DDL that the event triggers did not see. Copy the table again";
        transaction.send(key.at(Step::Rewritten), table.plan.notice(NoticeKind::TableRewritten, message));
    }

    #[inline]
    pub fn before_row(&mut self, key: Key, layout: &Layout, transaction: &mut Transaction) {
        if !self.undefined.is_empty() && self.undefined.remove(&(layout.definition.object_id as u32)) {
            transaction.send(key.at(Step::Deferred), Kind::Table(layout.plan.definition(&layout.definition)));
        }
    }
}
