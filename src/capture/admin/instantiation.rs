//! Preparing tables for instantiation, and saying how far that has come.

use std::{sync::Arc, time::Duration};

use crate::{
    capture::{
        guard::Admin,
        handle::{Capture, Edit},
        names::not_found,
        run::status::status,
        state::{Durable, PreparationRecord, Scope},
    },
    error::{Error, Reason, Result},
    lcr::Scn,
    proto::{self, CaptureState, Dialect, Preparation, PreparationState},
    rules::Catalog,
    threads,
};

/// How long a reply waits for a running capture to finish a prepare, so that it usually holds the SCN.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

/// Returns warnings.
pub fn prepare(capture: &Admin<'_, Capture>, scope: &Scope) -> Result<Vec<String>> {
    let catalog = capture.source()?.catalog(None)?;
    let durable = capture.durable();
    let tables = scope.names(&*catalog);
    // What a rule names may be prepared before it exists.
    let is_named = durable.rules.records().any(|record| Scope::of(&record.rule) == *scope);
    if tables.is_empty() && !scope.owner.is_empty() && !is_named {
        return Err(unknown(scope, &*catalog));
    }
    let floor = lowest_prepared_scn(capture)?;
    let mut edit = capture.edit();
    let reported = capture.live.lock().progress.as_ref().map_or(0, |progress| progress.scanned_scn);
    let request_scn = capture.settled_scn(&edit)?.max(if edit.history.is_some() { reported } else { 0 });
    request_preparation(&mut edit, scope, request_scn, Some(floor));
    edit.commit()?;
    let captures_any = catalog.definitions(tables).any(|table| durable.rules.compiled().plan(&table).captures());
    let warning = "the rules capture no existing table of it, so no definition is sent".to_owned();
    Ok((!captures_any).then_some(warning).into_iter().collect())
}

/// With `floor`, asks for a prepare that waits for the transactions begun up to `request_scn`, and whose SCN is
/// at least that. Without, records that one is needed.
pub fn request_preparation(edit: &mut Edit<'_>, scope: &Scope, request_scn: Scn, floor: Option<Scn>) {
    let record = PreparationRecord {
        serial: edit.record.next_serial(),
        owner: scope.owner.clone(),
        name: scope.name.clone(),
        state: floor.map_or(PreparationState::Needed, |_| PreparationState::Pending).into(),
        request_scn,
        prepared_scn: floor.unwrap_or(0),
        from_start: request_scn == 0 && edit.history.is_none(),
    };
    edit.next.preparations.insert(record, &mut edit.batch);
}

/// A database that is told what to log does so only from then on, however far behind the capture is.
pub fn lowest_prepared_scn(capture: &Capture) -> Result<Scn> {
    Ok(capture.source()?.current_scn()?.unwrap_or(0))
}

/// Waits briefly, and only while that can help.
pub fn await_preparations(capture: &Capture) {
    let deadline = threads::now() + PATIENCE;
    while capture.is_running() && capture.durable().preparations.pending().next().is_some() && threads::now() < deadline
    {
        threads::sleep(POLL);
    }
}

/// A capture's preparations at one moment.
pub struct PreparationView {
    pub durable: Arc<Durable>,
    status: proto::Capture,
    dialect: Dialect,
    /// The last commit that the queue no longer holds.
    deleted_scn: Scn,
}

impl PreparationView {
    pub fn of(capture: &Capture) -> Self {
        // A queue that cannot be read takes no subscriber either.
        let start = capture.subscribers().and_then(|subscribers| subscribers.queue().start());
        let deleted_scn = start.map_or(0, |start| start.commit_scn);
        Self { durable: capture.durable(), status: status(capture), dialect: capture.source.dialect(), deleted_scn }
    }

    pub fn describe(&self, scope: Scope) -> Preparation {
        let durable = &self.durable;
        let status = &self.status;
        let mut preparation = Preparation::default();
        let record = durable.preparations.covering(&scope.owner, &scope.name);
        match record.map(|record| (record, record.state())) {
            None | Some((_, PreparationState::Needed | PreparationState::Unspecified)) => {
                preparation.set_state(PreparationState::Needed);
            }
            Some((record, PreparationState::Pending)) if !record.from_start => {
                preparation.set_state(PreparationState::Pending);
                preparation.waiting_for = waiting_for(record, status);
            }
            Some((record, _)) => {
                preparation.set_state(PreparationState::Ready);
                preparation.prepared_scn = record.prepared_scn.max(durable.record.start_scn).max(self.deleted_scn);
                if let Some(command) = self.dialect.spec().export_command {
                    preparation.data_pump_command = command(&scope.owner, &scope.name, preparation.prepared_scn);
                }
            }
        }
        Preparation { object_owner: scope.owner, object_name: scope.name, ..preparation }
    }
}

fn waiting_for(record: &PreparationRecord, status: &proto::Capture) -> String {
    let oldest = status.progress.as_ref().and_then(|progress| progress.oldest_transaction.as_ref());
    match (status.state(), oldest.filter(|oldest| oldest.begin_scn <= record.request_scn)) {
        (CaptureState::Stopped | CaptureState::Restricted, _) => "the capture to be started".to_owned(),
        (_, Some(oldest)) => format!("the end of transaction {}, which is older", oldest.transaction_id),
        (_, None) => format!("the capture to read past SCN {}; it is {}", record.request_scn, status.state_message),
    }
}

fn unknown(scope: &Scope, catalog: &dyn Catalog) -> Error {
    let tables = catalog.names();
    if scope.name.is_empty() {
        return not_found(
            Reason::SchemaNotFound,
            "schema",
            &scope.owner,
            tables.iter().map(|table| &table.object_owner),
        );
    }
    let known: Vec<_> = tables.iter().map(|table| format!("{}.{}", table.object_owner, table.object_name)).collect();
    not_found(Reason::TableNotFound, "table", &format!("{}.{}", scope.owner, scope.name), known.iter())
}
