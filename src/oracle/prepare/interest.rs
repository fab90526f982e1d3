//! The prefilter's first half: whether changes to an object matter, worked out once for each object.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::event::Scope;
use crate::{
    lcr::Operation,
    oracle::{
        context::{Context, ObjectKey},
        dictionary::{Object, Table},
        row::{Format, Formats},
    },
    rules::Truth,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Rows,
    LobData,
    LobIndex,
    /// The object is not listed, so it could be any of them.
    Unknown,
}

/// Why an object's changes do not matter.
#[derive(Clone, Copy)]
pub enum Unwanted {
    Filtered,
    NotOurs,
}

/// An object whose changes matter.
pub struct Interest {
    pub part: Part,
    pub scope: Scope,
    /// Its index, and not a table segment, holds its rows.
    pub is_index_organized: bool,
    /// Set if a preparer can finish its changes.
    pub direct: Option<Direct>,
}

pub struct Direct {
    pub format: Arc<Format>,
    verdicts: [Truth; 3],
}

impl Direct {
    #[inline]
    pub fn verdict(&self, operation: Operation) -> Truth {
        self.verdicts[operation as usize - 1]
    }
}

const RECENT: usize = 1024;

/// Some of the places, by the low bits of their ids. Every change vector asks, and this is quicker than hashing.
struct Recent(Box<[Option<(ObjectKey, u32)>; RECENT]>);

impl Default for Recent {
    fn default() -> Self {
        Self(Box::new([None; RECENT]))
    }
}

#[derive(Default)]
pub struct Interests {
    context: Option<Arc<Context>>,
    formats: Formats,
    /// With the number of the batch that last asked.
    known: Vec<(u64, Result<Interest, Unwanted>)>,
    /// Places in `known`.
    places: FxHashMap<ObjectKey, usize>,
    recent: Recent,
    batch: u64,
    seen: Vec<ObjectKey>,
}

impl Interests {
    pub fn start_batch(&mut self, context: &Arc<Context>) {
        self.batch += 1;
        if let Some(earlier) =
            self.context.replace(Arc::clone(context)).filter(|earlier| !Arc::ptr_eq(earlier, context))
        {
            self.known.clear();
            self.places.clear();
            self.recent.0.fill(None);
            self.formats.sweep(&context.dictionary);
            if !Arc::ptr_eq(&earlier.rules, &context.rules) {
                self.formats.clear();
            }
        }
    }

    pub fn take_seen(&mut self) -> Vec<ObjectKey> {
        let next = Vec::with_capacity(self.seen.len());
        std::mem::replace(&mut self.seen, next)
    }

    #[inline(always)]
    pub fn get(&mut self, key: ObjectKey) -> Result<&Interest, Unwanted> {
        let (ObjectKey::Object(id) | ObjectKey::Segment(id)) = key;
        let place = match self.recent.0[id as usize % RECENT] {
            Some((recent, place)) if recent == key => place as usize,
            _ => self.find(key, id).ok_or(Unwanted::NotOurs)?,
        };
        let (batch, interest) = &mut self.known[place];
        if *batch != self.batch {
            *batch = self.batch;
            self.seen.push(key);
        }
        interest.as_ref().map_err(|unwanted| *unwanted)
    }

    #[inline(never)]
    fn find(&mut self, key: ObjectKey, id: u32) -> Option<usize> {
        let context = self.context.as_deref()?;
        let place = *self.places.entry(key).or_insert(self.known.len());
        if place == self.known.len() {
            self.known.push((0, work_out(context, key, &mut self.formats)));
        }
        self.recent.0[id as usize % RECENT] = Some((key, place as u32));
        Some(place)
    }
}

#[cold]
fn work_out(context: &Context, key: ObjectKey, formats: &mut Formats) -> Result<Interest, Unwanted> {
    let deferred = |part, scope| Ok(Interest { part, scope, is_index_organized: false, direct: None });
    let (part, table): (Part, &Arc<Table>) = match key.look_up(&context.dictionary) {
        Object::Other => return Err(Unwanted::NotOurs),
        Object::Unknown => return deferred(Part::Unknown, Scope::Unlisted(key)),
        Object::System(_) => return deferred(Part::Rows, Scope::System),
        Object::Table(table) => (Part::Rows, table),
        Object::LobSegment(table) => (Part::LobData, table),
        Object::LobIndex(table) => (Part::LobIndex, table),
    };
    if matches!(context.dictionary.object(table.object_id), Object::System(_)) {
        return deferred(part, Scope::System);
    }
    let versions: Vec<Arc<Format>> = context.rules.iter().map(|version| formats.get(table, &version.rules)).collect();
    let scope = match versions.iter().filter(|format| format.plan.captures()).count() {
        0 => return Err(Unwanted::Filtered),
        count if count == versions.len() => Scope::Captured,
        _ => Scope::Contested(key),
    };
    let verdicts_of = |format: &Format| Operation::ALL.map(|operation| format.plan.prefilter(operation, None));
    let format = Arc::clone(versions.last().ok_or(Unwanted::Filtered)?);
    let verdicts = verdicts_of(&format);
    // A preparer knows neither a transaction's session nor its version of the rules.
    let can_judge = versions.iter().all(|other| verdicts_of(other) == verdicts)
        && (!verdicts.contains(&Truth::Maybe) || (versions.len() == 1 && !format.plan.needs_session()));
    let definition = &table.definition;
    let is_unsupported = !definition.unsupported_reason.is_empty();
    let is_skipped = context.tolerance.skips_table(&definition.object_owner, &definition.object_name);
    let is_index_organized = definition.index_organized;
    let is_plain = !format.has_lobs && !is_index_organized && !is_unsupported;
    let is_direct = part == Part::Rows && can_judge && is_plain && !is_skipped;
    Ok(Interest { part, scope, is_index_organized, direct: is_direct.then_some(Direct { format, verdicts }) })
}
