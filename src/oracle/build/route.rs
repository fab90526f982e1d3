//! The one place that decides what becomes of a committed change, by what its object was when the change was made and
//! what it is once the transaction has committed.

use std::sync::Arc;

use crate::{
    lcr::Scn,
    oracle::{
        context::ObjectKey,
        dictionary::{Dictionary, Object, Table, TableChange},
        outcome::Outcome,
        redo::ddl::Statement,
        statement::Command,
    },
};

pub enum Route<'a> {
    /// With this definition. The rules decide from there.
    Decode(&'a Arc<Table>),
    Drop(Outcome),
}

/// What a transaction did to the dictionary.
pub struct Effects<'a> {
    pub commit_scn: Scn,
    pub before: &'a Dictionary,
    pub after: &'a Dictionary,
    pub changes: &'a [TableChange],
    pub statements: &'a [(Scn, Statement)],
    /// Its session's attributes mark it as DDL.
    pub is_ddl: bool,
}

impl<'a> Effects<'a> {
    /// For a change that was made under the dictionary `then`.
    pub fn route(&self, object: ObjectKey, then: &'a Dictionary) -> Route<'a> {
        match (object.look_up(then), object.look_up(self.after)) {
            (Object::Table(then), Object::Table(now)) => match self.change_of(now) {
                None => Route::Decode(then),
                // The statement dropped a column, and rewrote each row without it.
                Some(_) if now.columns.len() < then.columns.len() => Route::Drop(Outcome::Moved),
                Some(change) if moves_rows(change) => Route::Drop(Outcome::Moved),
                Some(_) => Route::Decode(now),
            },
            (Object::Table(then) | Object::LobSegment(then) | Object::LobIndex(then), _) => Route::Decode(then),
            (Object::Unknown, Object::Table(now)) => match self.change_of(now) {
                Some(change) if change.before.is_none() => Route::Decode(now),
                Some(change) if moves_rows(change) => Route::Drop(Outcome::Moved),
                // DDL fills a segment that is new to an old table only with rows that the table had.
                _ if (self.is_ddl || !self.statements.is_empty()) && !self.creates() => Route::Drop(Outcome::Moved),
                // Another transaction listed the segment while this one was open.
                _ => Route::Decode(now),
            },
            (Object::Unknown, Object::Unknown) if self.after.is_full() => Route::Drop(Outcome::UnknownObject),
            (Object::Unknown, Object::Unknown) => Route::Drop(Outcome::NotOurs),
            (Object::Unknown, Object::System(_) | Object::LobSegment(_) | Object::LobIndex(_) | Object::Other)
            | (Object::System(_) | Object::Other, _) => Route::Drop(Outcome::NotOurs),
        }
    }

    /// For a row that a preparer has decoded and that the rules keep.
    pub fn outcome_of_ready(&self, object: u32) -> Outcome {
        let is_moved = !self.changes.is_empty()
            && matches!(self.route(ObjectKey::Object(object), self.before), Route::Drop(Outcome::Moved));
        if is_moved { Outcome::Moved } else { Outcome::Delivered }
    }

    /// Whether one of its statements creates something.
    pub fn creates(&self) -> bool {
        self.statements
            .iter()
            .filter_map(|(_, statement)| Command::of(statement.command))
            .any(|command| command.creates())
    }

    fn change_of(&self, table: &Table) -> Option<&'a TableChange> {
        self.changes.iter().find(|change| change.after.as_ref().is_some_and(|after| after.object_id == table.object_id))
    }
}

fn moves_rows(change: &TableChange) -> bool {
    change.segments_replaced || change.segments_swapped
}
