//! Parallel DML: a parent transaction, and a child for each server process, which are one transaction to a subscriber.
//!
//! Each child is marked as prepared. Then the parent commits, which is the commit of all. Then each child ends, naming
//! the SCN of that commit, and at last the parent is marked as finished.
//!
//! A child's begin should name its parent, but no sample shows that. Where it does not, only the child's end tells
//! whose it is. The parent's commit is held until then, and every later commit behind it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    transaction::{Commit, Transaction},
    transactions::Transactions,
};
use crate::{
    lcr::Scn,
    oracle::redo::transaction::{Ending, ParallelStep, Xid},
};

/// Far more commits than fit between a parent's and its children's. Children that end later are sent by themselves.
const MAX_HELD: usize = 4096;

/// A commit that has not been given to the output.
pub struct Held {
    /// The transaction that committed, then its children.
    pub members: Vec<Transaction>,
    pub commit: Commit,
    /// Its file and block.
    pub place: String,
    /// Prepared transactions that may turn out to be its children.
    awaited: Vec<Xid>,
}

pub struct ParallelDml {
    /// The children that have not ended, each with its parent; `None` for a prepared one whose parent is not known.
    children: FxHashMap<Xid, Option<Xid>>,
    /// In commit order.
    held: VecDeque<Held>,
    /// The children of parents that commit up to this SCN stay transactions of their own.
    pub separate_children_scn: Scn,
}

impl ParallelDml {
    pub fn new(parents: impl Iterator<Item = (Xid, Xid)>, separate_children_scn: Scn) -> Self {
        let children = parents.map(|(child, parent)| (child, Some(parent))).collect();
        Self { children, held: VecDeque::new(), separate_children_scn }
    }

    /// No commit has anything to do with a parallel statement.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.children.is_empty() && self.held.is_empty()
    }

    pub fn held(&self) -> impl Iterator<Item = &Held> {
        self.held.iter()
    }

    pub fn held_transactions_mut(&mut self) -> impl Iterator<Item = &mut Transaction> {
        self.held.iter_mut().flat_map(|held| &mut held.members)
    }

    pub fn parent_of(&self, child: Xid) -> Option<Xid> {
        *self.children.get(&child)?
    }

    /// Whether the end of `parent` decides on changes that matter, although it may have none of its own.
    pub fn has_relevant_child(&self, parent: Xid, open: &mut Transactions) -> bool {
        let mut children = self.children.iter().filter(|(_, its_parent)| **its_parent == Some(parent));
        children.any(|(child, _)| open.find(*child).is_some_and(|child| child.is_relevant()))
    }

    pub fn add_child(&mut self, child: Xid, parent: Xid) {
        self.children.insert(child, Some(parent));
    }

    pub fn note(&mut self, step: ParallelStep, open: &mut Transactions) {
        match step {
            ParallelStep::Prepared(child) if open.find(child).is_some() => {
                self.children.entry(child).or_default();
            }
            ParallelStep::Prepared(_) => {}
            ParallelStep::Finished(parent) => {
                self.held.iter_mut().filter(|held| held.members[0].xid == parent).for_each(|held| held.awaited.clear());
            }
        }
    }

    /// Takes note of any end. A child whose parent is held for it gives its changes to that.
    pub fn end_child(&mut self, transaction: &mut Transaction, ending: Ending) {
        let xid = transaction.xid;
        if self.children.remove(&xid).is_none() {
            return;
        }
        let is_parent =
            |held: &&mut Held| ending == Ending::ChildCommit(held.commit.key.scn) && held.awaited.contains(&xid);
        if let Some(parent) = self.held.iter_mut().find(is_parent) {
            parent.members.push(transaction.take_changes());
        }
        self.held.iter_mut().for_each(|held| held.awaited.retain(|awaited| *awaited != xid));
    }

    /// Puts a commit behind those that are held, with the changes of the children that are known to be its own. They
    /// stay open, and empty, until their own ends.
    pub fn add_commit(
        &mut self,
        transaction: Transaction,
        commit: Commit,
        is_parent: bool,
        place: String,
        open: &mut Transactions,
    ) {
        let xid = transaction.xid;
        // The changes that follow depend on the dictionary, so a commit that changes it cannot wait.
        let is_urgent = transaction.has_system_changes;
        let mut held = Held { members: vec![transaction], commit, place, awaited: Vec::new() };
        if commit.key.scn > self.separate_children_scn {
            for (child, parent) in &mut self.children {
                let may_be_its = is_parent && parent.is_none();
                if *parent == Some(xid) || (may_be_its && is_urgent) {
                    *parent = Some(xid);
                    held.members.extend(open.find(*child).map(Transaction::take_changes));
                } else if may_be_its {
                    held.awaited.push(*child);
                }
            }
            held.members[1..].sort_by_key(|child| child.xid);
        }
        if is_urgent || self.held.len() >= MAX_HELD {
            self.held.iter_mut().for_each(|earlier| earlier.awaited.clear());
        }
        self.held.push_back(held);
    }

    /// The next commit that waits for nothing.
    pub fn pop_ready(&mut self) -> Option<Held> {
        self.held.pop_front_if(|held| held.awaited.is_empty())
    }
}
