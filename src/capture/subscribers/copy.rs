//! The initial copy: a source's tables as of one SCN, and the instantiation SCNs that join it to the stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread,
    time::Duration,
};

use tokio::{runtime::Handle, sync::mpsc, time::timeout};

use super::{Connection, Delivery, HEADROOM, Subscribers, filter::Instantiations};
use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    lcr::{Scn, wire},
    pipeline::{CopyRequest, Source},
    proto::{CopyCompletion, CopyTablesRequest, Instantiation, TableName},
    rules::{Catalog, Rules},
};

/// With the largest LCR after it, a response is under 4 MiB.
const RESPONSE_BYTES: usize = 1 << 20;
/// A copy holds a snapshot, which keeps the source from cleaning up, so it does not wait for its reader for ever.
const STALL_LIMIT: Duration = Duration::from_secs(600);

type Name = (String, String);

pub struct CopyStream {
    connection: Arc<Connection>,
    runs: mpsc::Receiver<Vec<u8>>,
    worker: Option<thread::JoinHandle<Result<CopyCompletion>>>,
    first: Option<Delivery<CopyCompletion>>,
}

impl CopyStream {
    /// Waits for the next response. The completion or an error is the stream's end.
    pub async fn next(&mut self) -> Result<Delivery<CopyCompletion>> {
        let next = async {
            if let Some(first) = self.first.take() {
                return Ok(first);
            }
            if let Some(run) = self.runs.recv().await {
                return Ok(Delivery::Lcrs(run));
            }
            // The channel closes as the thread returns, so this is no wait to speak of.
            let outcome = self.worker.take().and_then(|worker| worker.join().ok());
            outcome.unwrap_or_else(|| Err(Error::internal("the copy was interrupted"))).map(Delivery::Other)
        };
        self.connection.unless_ended(next).await
    }
}

impl Subscribers {
    /// Starts a copy on a thread of its own, and waits for its first response. `runtime` is the one that reads the stream.
    pub fn copy(
        self: &Arc<Self>,
        request: CopyTablesRequest,
        source: Arc<dyn Source>,
        rules: Arc<Rules>,
        runtime: Handle,
    ) -> Result<CopyStream> {
        // Taken before the tables are listed: whatever has a commit up to here is either listed or gone.
        let scanned_scn = self.queue.watch().borrow().scanned_scn;
        let chosen = choose_tables(&*source.catalog(None)?, &rules, &request.tables)?;
        let entry = |(owner, name): Name, scn| Instantiation { object_owner: owner, object_name: name, scn };
        let mut instantiations: Vec<_> = chosen.keys().map(|name| entry(name.clone(), Scn::MAX)).collect();
        if request.tables.is_empty() && scanned_scn > 0 {
            instantiations.insert(0, entry(Name::default(), scanned_scn));
        }
        Instantiations::new(&instantiations)?;
        let tables = chosen.into_values().flatten().collect();
        let copy = CopyRequest { capture_id: self.capture_id.clone(), rules, tables };

        // The subscriber holds the queue before the snapshot is taken, so no later change can be deleted.
        let name = request.subscriber.clone();
        self.with_subscriber(&name, request.create_subscriber, || {
            let connection = self.connect(&name)?;
            let (sender, runs) = mpsc::channel(1);
            let subscribers = Arc::clone(self);
            let output = CopySender { connection: Arc::clone(&connection), sender, runtime: runtime.clone() };
            let work = move || {
                let scn =
                    source.copier().ok_or_else(|| cannot_copy(&*source))?.copy(&copy, &mut |run| output.send(&run))?;
                instantiations.iter_mut().for_each(|entry| entry.scn = entry.scn.min(scn));
                if request.client_keeps_instantiations {
                    subscribers.remember(&request.subscriber, &instantiations)?;
                } else {
                    // Every row has been taken, and nobody has replaced this stream.
                    output.wait_for_room()?;
                    subscribers.instantiate(&request.subscriber, |member| {
                        output.connection.check().map(|()| merge(&member.registration.instantiations, &instantiations))
                    })?;
                }
                Ok(CopyCompletion { scn, instantiations, epoch: subscribers.epoch, capture_id: copy.capture_id })
            };
            let worker = thread::Builder::new().name("copy".to_owned()).spawn(work).doing(|| "start a thread")?;
            // A copy that the source refuses fails here, and so leaves no new subscriber behind.
            let mut stream = CopyStream { connection, runs, worker: Some(worker), first: None };
            stream.first = Some(runtime.block_on(stream.next())?);
            Ok(stream)
        })
    }
}

fn cannot_copy(source: &dyn Source) -> Error {
    Error::new(Class::FailedPrecondition, Reason::CopyUnsupported, "Tailrace reads only this source's logs")
        .remedy(source.database().dialect.spec().instead_of_copy)
}

struct CopySender {
    connection: Arc<Connection>,
    sender: mpsc::Sender<Vec<u8>>,
    runtime: Handle,
}

impl CopySender {
    fn send(&self, mut run: &[u8]) -> Result<()> {
        while !run.is_empty() {
            let mut lcrs = wire::fields(run);
            while run.len() - lcrs.rest().len() < RESPONSE_BYTES && lcrs.next().transpose()?.is_some() {}
            let (part, rest) = run.split_at(run.len() - lcrs.rest().len());
            self.wait_for_room()?.send([&[0; HEADROOM], part].concat());
            run = rest;
        }
        Ok(())
    }

    fn wait_for_room(&self) -> Result<mpsc::Permit<'_, Vec<u8>>> {
        self.runtime.block_on(self.connection.unless_ended(async {
            let room = timeout(STALL_LIMIT, self.sender.reserve()).await.map_err(|_| {
                let cause = format!("the copy was not read for {} seconds", STALL_LIMIT.as_secs());
                Error::new(Class::Conflict, Reason::CopyStalled, cause)
                    .remedy("Discard what has arrived, and copy again")
            })?;
            room.map_err(|_| Error::stopped())
        }))
    }
}

/// The source's tables under each chosen name of the stream. Those that share one share its SCN, so they go together.
fn choose_tables(catalog: &dyn Catalog, rules: &Rules, wanted: &[TableName]) -> Result<BTreeMap<Name, Vec<Name>>> {
    let (mut captured, mut renamed) = (BTreeMap::<Name, Vec<Name>>::new(), BTreeMap::new());
    for table in catalog.tables() {
        let plan = rules.plan(&table);
        if plan.captures() {
            let seen = plan.definition(&table);
            let source = (table.object_owner.clone(), table.object_name.clone());
            let stream = (seen.object_owner, seen.object_name);
            captured.entry(stream.clone()).or_default().push(source.clone());
            renamed.insert(source, stream);
        }
    }
    if wanted.is_empty() {
        return Ok(captured);
    }
    let mut chosen = BTreeSet::new();
    for TableName { object_owner: owner, object_name: table } in wanted {
        let name = (owner.clone(), table.clone());
        let found = if captured.contains_key(&name) { Some(&name) } else { renamed.get(&name) };
        chosen.insert(found.cloned().ok_or_else(|| {
            Error::new(
                Class::NotFound,
                Reason::TableNotCaptured,
                format!("the rules capture no table {owner:?}.{table:?}"),
            )
            .remedy("Give its exact name, and add a rule for it first")
        })?);
    }
    captured.retain(|name, _| chosen.contains(name));
    Ok(captured)
}

fn merge(earlier: &[Instantiation], later: &[Instantiation]) -> Vec<Instantiation> {
    let by_name = earlier.iter().chain(later).map(|entry| ((&entry.object_owner, &entry.object_name), entry));
    by_name.collect::<BTreeMap<_, _>>().into_values().cloned().collect()
}
