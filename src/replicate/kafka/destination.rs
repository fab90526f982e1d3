//! Kafka's side of the engine's [`Destination`].

use std::time::Duration;

use super::{
    Format,
    failure::quoted,
    publisher::Publisher,
    snapshot::SnapshotMarks,
    state::{Load, Progress, Table},
};
use crate::{
    error::Result,
    lcr::Scn,
    proto::{CopyCompletion, CopyPlan, Dialect, Heartbeat, Lcr, Notice, TableDefinition, lcr::Kind},
    replicate::{
        NamedTable, StreamName,
        copy::{Loader, planned_name},
        destination::{Checkpoint, Destination, FirstCopy, Phase, TableState, Verdict},
        failure::broken_stream,
        row::EncodedRow,
    },
};

/// While more is waiting, a Kafka transaction ends at the first commit past this age.
const BATCH_TIME: Duration = Duration::from_millis(250);

impl Loader for Publisher<'_> {
    async fn await_first_copy(&mut self, plan: &CopyPlan) -> Result<bool> {
        let load = self.state.progress.as_ref().and_then(|progress| progress.awaits).or(Some(Load::First));
        for table in &plan.tables {
            // By its id it is recognized if it is renamed before its turn.
            let definition = TableDefinition { object_id: table.object_id, ..Default::default() };
            self.state.put(planned_name(table), Table::new(definition, load));
        }
        if plan.scanned_scn > 0 {
            self.state.set_copied(StreamName::default(), plan.scanned_scn);
        }
        Ok(true)
    }

    async fn begin_copy(&mut self) -> Result<()> {
        self.snapshot_marks = SnapshotMarks::default();
        Ok(())
    }

    fn marks_last_row(&self) -> bool {
        self.options.format == Format::Debezium3
    }

    fn expect_last_rows(&mut self) {
        self.snapshot_marks.is_last_table = true;
    }

    async fn load(&mut self, mut lcr: Lcr) -> Result<()> {
        if let Some(Kind::Row(row)) = lcr.kind.take_if(|kind| matches!(kind, Kind::Row(_))) {
            return self.publish_row(lcr, row).await;
        }
        match &lcr.kind {
            Some(Kind::Table(definition)) => {
                self.end_copied_table(false).await?;
                self.define(&lcr, definition).await
            }
            Some(Kind::Notice(notice)) => {
                tracing::warn!("{}", notice.message);
                self.send_event(&lcr).await
            }
            _ => Err(broken_stream("a copy holds an LCR that is neither a table nor a row")),
        }
    }

    async fn end_copy(&mut self, completion: &CopyCompletion) -> Result<()> {
        self.end_copied_table(true).await?;
        for entry in &completion.instantiations {
            self.state.set_copied((entry.object_owner.clone(), entry.object_name.clone()), entry.scn);
        }
        Ok(())
    }
}

impl Destination for Publisher<'_> {
    const ACTIVITY: &'static str = "publishing";

    fn checkpoint(&self) -> Option<Checkpoint> {
        let Progress { capture_id, epoch, position, .. } = self.state.progress.clone()?;
        Some(Checkpoint { capture_id, epoch, position })
    }

    fn first_copy(&self) -> FirstCopy {
        match &self.state.progress {
            Some(Progress { awaits: None, copies: true, .. }) => FirstCopy::Made,
            Some(Progress { awaits: None, .. }) => FirstCopy::Declined,
            _ => FirstCopy::Due,
        }
    }

    fn table(&self, name: &StreamName) -> TableState {
        let phase = match self.state.tables().get(name) {
            None => Phase::Unknown,
            Some(Table { awaits: None, .. }) => Phase::Following,
            Some(_) => Phase::AwaitsCopy,
        };
        // The SCN under the empty name is for tables that have no other, and not for the stream as a whole.
        TableState { phase, loaded_scn: if name.1.is_empty() { None } else { self.loaded_scn(name) } }
    }

    fn awaited_tables(&self) -> Vec<StreamName> {
        let awaited = self.state.tables().iter().filter(|(_, table)| table.awaits.is_some() && !table.has_left);
        awaited.map(|(name, _)| name.clone()).collect()
    }

    /// Commits a position before any change, so that topics with messages and no position mean a lost one.
    async fn start(&mut self, heartbeat: &Heartbeat) -> Result<()> {
        self.source.learn_from_heartbeat(heartbeat);
        if self.state.progress.is_some() {
            return Ok(());
        }
        let stream = &self.options.stream;
        let Checkpoint { capture_id, epoch, position } = heartbeat.into();
        self.state.progress = Some(Progress {
            capture: stream.capture.clone(),
            subscriber: stream.subscriber.clone(),
            format: self.options.format,
            capture_id,
            epoch,
            position,
            awaits: Some(if stream.start_over { Load::Replace } else { Load::First }),
            copies: false,
        });
        self.commit(&heartbeat.position).await
    }

    fn instantiate(&mut self, table: Option<&NamedTable>, scn: Scn) -> Result<Option<StreamName>> {
        let dialect = self.source.dialects()[0];
        let name = table.map(|table| table.resolve(dialect)).transpose()?.unwrap_or_default();
        let is_new = self.state.instantiation_scn(dialect, &name) != Some(scn);
        self.state.instantiate(table, scn)?;
        Ok(is_new.then_some(name))
    }

    fn await_copy(&mut self, name: &StreamName) {
        self.state.put(name.clone(), Table::new(TableDefinition::default(), Some(Load::First)));
    }

    fn await_recopy(&mut self, table: &NamedTable) -> Result<(StreamName, Phase)> {
        let name = table.resolve(self.source.dialect.unwrap_or(Dialect::Postgresql))?;
        let earlier = self.table(&name).phase;
        self.state.put(name.clone(), Table::new(TableDefinition::default(), Some(Load::Replace)));
        Ok((name, earlier))
    }

    fn end_first_copy(&mut self, scn: Option<Scn>) {
        if let Some(progress) = &mut self.state.progress {
            progress.awaits = None;
            progress.copies = scn.is_some();
        }
    }

    async fn change(&mut self, _: &StreamName, row: &EncodedRow<'_>) -> Result<()> {
        let (lcr, row) = row.decode()?;
        self.publish_row(lcr, row).await
    }

    async fn define(&mut self, lcr: &Lcr, definition: &TableDefinition) -> Result<()> {
        self.publish_definition(lcr, definition).await
    }

    async fn before_notice(&mut self, lcr: &Lcr) -> Result<()> {
        self.release_at_notice(lcr).await
    }

    async fn notice(&mut self, lcr: &Lcr, notice: &Notice, verdict: Verdict) -> Result<()> {
        self.publish_notice(lcr, notice, verdict).await
    }

    /// A reader of LCRs gets the notice. The envelope has no way to tell a sink.
    fn tolerates_gap(&self, _: &StreamName) -> bool {
        self.options.format == Format::Lcr
    }

    async fn event(&mut self, lcr: &Lcr) -> Result<()> {
        self.publish_event(lcr).await
    }

    fn reload_advice(&self, name: &StreamName) -> Option<String> {
        self.source.can_copy.then(|| format!("copy the table again with --recopy '{}'", quoted(name)))
    }

    fn label(&self, name: &StreamName) -> String {
        quoted(name)
    }

    fn is_full(&self, age: Duration, _: usize) -> bool {
        age >= BATCH_TIME
    }

    async fn commit(&mut self, position: &str) -> Result<()> {
        if let Some(progress) = &mut self.state.progress {
            position.clone_into(&mut progress.position);
        }
        self.end_transaction().await
    }
}
