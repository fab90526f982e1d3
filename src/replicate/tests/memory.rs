//! A destination that keeps the positions of rows in memory, and fails where it is told to.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{CopyCompletion, CopyPlan, Heartbeat, Lcr, Notice, TableDefinition, lcr::Kind},
    replicate::{
        NamedTable, StreamName,
        copy::Loader,
        destination::{Checkpoint, Destination, FirstCopy, Phase, TableState, Verdict},
        row::EncodedRow,
    },
};

#[derive(Clone, Default)]
pub struct Contents {
    pub checkpoint: Option<Checkpoint>,
    /// The ROWID of each row that was written.
    pub rows: Vec<String>,
    first_copy: Option<FirstCopy>,
    copy_scn: Option<Scn>,
    phases: HashMap<StreamName, Phase>,
}

pub struct Memory<'a> {
    pub committed: &'a RefCell<Contents>,
    pub pending: Contents,
    /// Says at each step whether the connection breaks there.
    pub breaks: &'a dyn Fn() -> bool,
    /// A commit fails if it has the row with this ROWID.
    pub refused_row: &'a str,
}

impl Memory<'_> {
    fn step(&self) -> Result<()> {
        let outage = || Error::new(Class::Unavailable, Reason::DestinationUnavailable, "broken on purpose");
        if (self.breaks)() { Err(outage()) } else { Ok(()) }
    }
}

impl Loader for Memory<'_> {
    async fn await_first_copy(&mut self, _: &CopyPlan) -> Result<bool> {
        Ok(false)
    }
    async fn load(&mut self, lcr: Lcr) -> Result<()> {
        match lcr.kind.clone() {
            Some(Kind::Row(row)) => self.pending.rows.push(row.row_id),
            Some(Kind::Table(definition)) => self.define(&lcr, &definition).await?,
            _ => {}
        }
        self.step()
    }
    async fn end_copy(&mut self, completion: &CopyCompletion) -> Result<()> {
        self.instantiate(None, completion.scn).map(drop)
    }
}

impl Destination for Memory<'_> {
    const ACTIVITY: &'static str = "remembering";

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.pending.checkpoint.clone()
    }
    fn first_copy(&self) -> FirstCopy {
        self.pending.first_copy.unwrap_or(FirstCopy::Due)
    }
    fn table(&self, name: &StreamName) -> TableState {
        let phase = self.pending.phases.get(name).copied().unwrap_or(Phase::Unknown);
        TableState { phase, loaded_scn: self.pending.copy_scn }
    }
    fn awaited_tables(&self) -> Vec<StreamName> {
        let awaited = self.pending.phases.iter().filter(|(_, phase)| **phase == Phase::AwaitsCopy);
        awaited.map(|(name, _)| name.clone()).collect()
    }
    async fn start(&mut self, heartbeat: &Heartbeat) -> Result<()> {
        self.pending.checkpoint.get_or_insert_with(|| heartbeat.into());
        Ok(())
    }
    fn instantiate(&mut self, _: Option<&NamedTable>, scn: Scn) -> Result<Option<StreamName>> {
        self.pending.copy_scn = Some(scn);
        Ok(None)
    }
    fn await_copy(&mut self, name: &StreamName) {
        self.pending.phases.insert(name.clone(), Phase::AwaitsCopy);
    }
    fn await_recopy(&mut self, _: &NamedTable) -> Result<(StreamName, Phase)> {
        Err(Error::invalid("rows in memory are not replaced"))
    }
    fn end_first_copy(&mut self, scn: Option<Scn>) {
        self.pending.first_copy = Some(if scn.is_some() { FirstCopy::Made } else { FirstCopy::Declined });
    }
    async fn change(&mut self, _: &StreamName, row: &EncodedRow<'_>) -> Result<()> {
        self.pending.rows.push(row.decode()?.1.row_id);
        self.step()
    }
    async fn define(&mut self, _: &Lcr, definition: &TableDefinition) -> Result<()> {
        self.pending.phases.insert(crate::replicate::stream_name(definition), Phase::Following);
        self.step()
    }
    async fn before_notice(&mut self, _: &Lcr) -> Result<()> {
        self.step()
    }
    async fn notice(&mut self, _: &Lcr, _: &Notice, _: Verdict) -> Result<()> {
        self.step()
    }
    fn tolerates_gap(&self, _: &StreamName) -> bool {
        false
    }
    async fn event(&mut self, _: &Lcr) -> Result<()> {
        self.step()
    }
    fn reload_advice(&self, _: &StreamName) -> Option<String> {
        None
    }
    fn label(&self, name: &StreamName) -> String {
        name.1.clone()
    }
    fn is_full(&self, _: Duration, lcr_count: usize) -> bool {
        lcr_count >= 40
    }
    async fn commit(&mut self, position: &str) -> Result<()> {
        if self.pending.rows.iter().any(|row| row == self.refused_row) {
            return Err(Error::invalid("refused on purpose"));
        }
        self.step()?;
        position.clone_into(&mut self.pending.checkpoint.get_or_insert_default().position);
        self.committed.replace(self.pending.clone());
        // The answer to a commit can be lost too.
        self.step()
    }
}
