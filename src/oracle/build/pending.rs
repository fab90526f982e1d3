//! All that waits for a commit, and the memory budget that it shares.

use std::{cmp::Reverse, sync::Arc};

use super::{parallel::ParallelDml, transaction::Transaction, transactions::Transactions};
use crate::{
    error::Result,
    lcr::Scn,
    oracle::{
        checkpoint::{Begun, Restart},
        lob::{LooseLobs, Spools},
    },
    pipeline::{Budget, Scratch, Spool},
};

pub struct Pending {
    pub transactions: Transactions,
    pub parallel: ParallelDml,
    pub loose_lobs: LooseLobs,
    /// The memory and the spill file behind all their spools.
    pub scratch: Scratch,
}

impl Pending {
    pub fn restore(open: Vec<Begun>, separate_children_scn: Scn, budget: Arc<Budget>) -> Self {
        let parents = open.iter().filter_map(|begun| Some((begun.xid, begun.parent?)));
        Self {
            parallel: ParallelDml::new(parents, separate_children_scn),
            transactions: Transactions::restore(open),
            loose_lobs: LooseLobs::default(),
            scratch: Scratch::new(budget),
        }
    }

    /// What a checkpoint keeps of the open transactions, oldest first.
    pub fn begun(&self) -> Vec<Begun> {
        let describe = |transaction: &Transaction| {
            Some(Begun {
                xid: transaction.xid,
                scn: transaction.begin_scn?,
                time: transaction.begin_time,
                user_name: transaction.session.user_name.clone(),
                transaction_name: transaction.session.transaction_name.clone(),
                is_ddl: transaction.is_ddl,
                parent: self.parallel.parent_of(transaction.xid),
                has_shared_undo: transaction.has_shared_undo,
            })
        };
        let mut begun: Vec<Begun> = self.transactions.all().filter_map(describe).collect();
        begun.sort_by_key(|begun| begun.scn);
        begun
    }

    /// Those that are open, and those whose commit is held.
    pub fn all(&self) -> impl Iterator<Item = &Transaction> {
        self.transactions.all().chain(self.parallel.held().flat_map(|held| &held.members))
    }

    /// `Scn::MAX` if there is no transaction, and 0 if a begin is not known.
    pub fn oldest_begin_scn(&self) -> Scn {
        self.all().map(|transaction| transaction.begin_scn.unwrap_or(0)).min().unwrap_or(Scn::MAX)
    }

    /// Where the LOB data of a transaction that has ended can be.
    pub fn spools_of<'a>(&'a self, transaction: &'a Transaction) -> Spools<'a> {
        Spools { scratch: &self.scratch, own: &transaction.spool, loose: &self.loose_lobs }
    }

    /// Spills the largest spools first, since they free the most for one write.
    pub fn keep_to_budget(&mut self) -> Result<()> {
        if !self.scratch.is_over_budget() {
            return Ok(());
        }
        let loose = self.loose_lobs.0.values_mut().map(|loose| &mut loose.spool);
        let transactions = self.transactions.all_mut().chain(self.parallel.held_transactions_mut());
        let own = transactions.flat_map(|transaction| [&mut transaction.spool, &mut transaction.undone]);
        let mut spools: Vec<&mut Spool> = own.chain(loose).filter(|spool| spool.memory() > 0).collect();
        spools.sort_unstable_by_key(|spool| Reverse(spool.memory()));
        // A quarter at a time, so that this is not needed again for every batch.
        let mut wanted = spools.iter().map(|spool| spool.memory()).sum::<usize>() / 4;
        for spool in spools {
            if wanted == 0 && !self.scratch.is_over_budget() {
                break;
            }
            wanted = wanted.saturating_sub(spool.memory());
            self.scratch.spill(spool)?;
        }
        Ok(())
    }

    /// The transaction that keeps the restart point from moving.
    pub fn restart_holder(&self) -> Option<&Transaction> {
        let holders = self.all().filter(|transaction| transaction.restart.is_some());
        holders.min_by_key(|transaction| transaction.restart.as_deref().map(log_order))
    }

    /// Where a restart has to read from to find all of it again; `None` if nothing waits.
    pub fn oldest_restart(&self) -> Option<&Restart> {
        let held = self.restart_holder().and_then(|transaction| transaction.restart.as_deref());
        let loose = self.loose_lobs.0.values().map(|loose| &*loose.restart);
        loose.chain(held).min_by_key(|restart| log_order(restart))
    }
}

fn log_order(restart: &Restart) -> (usize, Scn, u128) {
    let addresses =
        restart.cursor.threads.iter().map(|next| (u128::from(next.sequence) << 32) + u128::from(next.block));
    (restart.cursor.incarnation, restart.scn, addresses.sum())
}
