//! Recoveries that stop short of the end of the redo, after which the database is opened with RESETLOGS.

use super::{
    database::Database,
    redo::Incarnation,
    table::Table,
    transaction::{Ending, Transaction},
};
use crate::error::Result;

impl Database {
    /// The `open` transactions go on in the new incarnation, as prepared ones can. What is lost changes `table`.
    pub fn recover<'a>(&mut self, open: impl Iterator<Item = &'a Transaction>, table: &Table) -> Result<()> {
        let loses_work = self.chance(75);
        if !loses_work {
            self.flush_all(true)?;
        }
        self.advance_scn();
        let until_scn = self.scn();
        if loses_work {
            self.lose_work(open, table)?;
            self.flush_all(true)?;
        }
        (0..self.settings.threads.into()).try_for_each(|thread| self.switch_log(thread))?;
        let child = self.child(until_scn + 1);
        self.open_resetlogs(child)
    }

    /// Logs work that changes neither the truth nor what later work finds.
    fn lose_work<'a>(&mut self, open: impl Iterator<Item = &'a Transaction>, table: &Table) -> Result<()> {
        // A reader of online logs would deliver a commit before it could know that the commit is lost.
        let may_commit = !self.live;
        let bystander = self.bystander.take();
        for transaction in open {
            let mut lost = transaction.unreported_copy();
            let values = self.make_row(table);
            self.insert(&mut lost, table, values)?;
            if may_commit && self.chance(50) {
                self.log_end(&lost, Ending::Commit)?;
            }
        }
        if may_commit {
            let catalog = self.catalog.rows.clone();
            self.drop_column(&Table { unreported: true, ..table.clone() }, 1, &mut [])?;
            self.catalog.rows = catalog;
        }
        self.bystander = bystander;
        Ok(())
    }

    /// Its id is the wall-clock time of another host, which can be hours behind.
    fn child(&mut self, scn: u64) -> Incarnation {
        let parent = self.incarnation;
        let id = parent.id - 20_000 + self.rng.u32(..40_000);
        Incarnation { id: if id == parent.id { id + 1 } else { id }, scn, parent: Some((parent.id, parent.scn)) }
    }

    /// Recovers twice to the same SCN, which leaves a reader no way to tell which incarnation lives.
    pub fn open_two_children(&mut self, scn: u64) -> Result<()> {
        let child = self.child(scn);
        for id in [child.id + 50_000, child.id + 60_000] {
            self.switch_logs()?;
            self.open_resetlogs(Incarnation { id, ..child })?;
        }
        Ok(())
    }
}
