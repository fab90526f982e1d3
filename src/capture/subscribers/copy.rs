//! The initial copy: a source's tables as of one SCN, and the instantiation SCNs that join it to the stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread,
    time::Duration,
};

use tokio::{runtime::Handle, sync::mpsc, time::timeout};

use super::{Connection, Delivery, HEADROOM, Subscribers, filter::Instantiations, joiner::Joiner, plan::Plan};
use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    lcr::{Scn, wire},
    pipeline::{CopyRequest, CopyScns, Source},
    proto::{CopyCompletion, CopyTablesRequest, CopyTablesResponse, Instantiation, TableName},
    rules::{Catalog, Rules},
};

/// With the largest LCR after it, a response is under 4 MiB.
const RESPONSE_BYTES: usize = 1 << 20;
/// A copy holds a snapshot, which keeps the source from cleaning up, so it does not wait for its reader for ever.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(600);

pub(super) type Name = (String, String);

/// The source's tables under each name of the stream.
pub(super) type Chosen = BTreeMap<Name, Vec<Name>>;

pub struct CopyStream {
    connection: Arc<Connection>,
    responses: mpsc::Receiver<Delivery<CopyTablesResponse>>,
    worker: Option<thread::JoinHandle<Result<CopyCompletion>>>,
    first: Option<Delivery<CopyTablesResponse>>,
    joiner: Option<Joiner>,
}

impl CopyStream {
    /// Starts `work` on a thread of its own, and waits for its first response. `runtime` is the one that reads the stream.
    pub(super) fn start(
        connection: Arc<Connection>,
        runtime: &Handle,
        work: impl FnOnce(CopySender) -> Result<CopyCompletion> + Send + 'static,
    ) -> Result<Self> {
        let (sender, responses) = mpsc::channel(1);
        let output = CopySender { connection: Arc::clone(&connection), sender, runtime: runtime.clone() };
        let worker =
            thread::Builder::new().name("copy".to_owned()).spawn(|| work(output)).doing(|| "start a thread")?;
        let mut stream = Self { connection, responses, worker: Some(worker), first: None, joiner: None };
        stream.first = Some(runtime.block_on(stream.next())?);
        Ok(stream)
    }

    /// Waits for the next response. The completion or an error is the stream's end.
    pub async fn next(&mut self) -> Result<Delivery<CopyTablesResponse>> {
        loop {
            if let Some(response) = self.joiner.as_mut().and_then(Joiner::next_response) {
                return Ok(Delivery::Lcrs(response));
            }
            match (self.receive().await?, &mut self.joiner) {
                (Delivery::Lcrs(response), Some(joiner)) => joiner.add(&response[HEADROOM..])?,
                (response, _) => return Ok(response),
            }
        }
    }

    async fn receive(&mut self) -> Result<Delivery<CopyTablesResponse>> {
        let next = async {
            if let Some(first) = self.first.take() {
                return Ok(first);
            }
            if let Some(response) = self.responses.recv().await {
                return Ok(response);
            }
            // The channel closes as the thread returns, so this is no wait to speak of.
            let outcome = self.worker.take().and_then(|worker| worker.join().ok());
            let completion = outcome.unwrap_or_else(|| Err(Error::internal("the copy was interrupted")))?;
            Ok(Delivery::Other(CopyTablesResponse { completion: Some(completion), ..Default::default() }))
        };
        self.connection.unless_ended(next).await
    }
}

impl Subscribers {
    /// Starts a copy, a plan or a part of one, and waits for its first response. It chooses the tables of `copy`.
    pub fn copy(
        self: &Arc<Self>,
        request: CopyTablesRequest,
        source: Arc<dyn Source>,
        copy: CopyRequest,
        runtime: Handle,
    ) -> Result<CopyStream> {
        let joiner = Some(Joiner::new(request.max_joined_bytes)?).filter(Joiner::joins);
        Ok(CopyStream { joiner, ..self.start_copy(request, source, copy, runtime)? })
    }

    fn start_copy(
        self: &Arc<Self>,
        request: CopyTablesRequest,
        source: Arc<dyn Source>,
        mut copy: CopyRequest,
        runtime: Handle,
    ) -> Result<CopyStream> {
        if request.detached && (request.plan || request.part.is_some()) {
            return Err(Error::invalid("a detached copy has no plan").remedy("Name a subscriber for it"));
        }
        if let Some(part) = &request.part {
            if part.binary.is_some() && request.max_joined_bytes > 0 {
                return Err(Error::invalid("binary rows have no values to join").remedy("Leave max_joined_bytes out"));
            }
            return self.copy_part(&request.subscriber, part, &runtime);
        }
        // Taken before the tables are listed: whatever has a commit up to here is either listed or gone.
        let scanned_scn = if request.tables.is_empty() { self.queue.watch().borrow().scanned_scn } else { 0 };
        let scanned_scn = scanned_scn.min(copy.dictionary_scn);
        let chosen = choose_tables(&*source.catalog(None)?, &copy.rules, &request.tables)?;
        Instantiations::new(&instantiations(&chosen, scanned_scn, &Scn::MAX.into()))?;
        copy.tables = chosen.values().flatten().cloned().collect();

        let name = request.subscriber.clone();
        let creates = request.create_subscriber;
        let is_detached = request.detached;
        let subscribers = Arc::clone(self);
        let work = move |output: CopySender| {
            let copier = source.copier().ok_or_else(|| cannot_copy(&*source))?;
            if request.plan {
                let snapshot = copier.snapshot(&copy)?;
                let planned = instantiations(&chosen, scanned_scn, &snapshot.scn().into());
                subscribers.remember(&request.subscriber, &planned)?;
                return Err(Plan::new(snapshot, chosen).hold(scanned_scn, &output));
            }
            let scns = copier.copy(&copy, &mut |run| output.send(&run))?;
            let instantiations = instantiations(&chosen, scanned_scn, &scns);
            if !request.detached {
                subscribers.record_copy(&request, &instantiations, &output)?;
            }
            Ok(subscribers.completion(scns.first, instantiations))
        };
        if is_detached {
            self.check_open()?;
            return CopyStream::start(Arc::default(), &runtime, work);
        }
        // The subscriber holds the queue before the snapshot is taken, so no later change can be deleted. A copy that
        // the source refuses fails here, and so leaves no new subscriber behind.
        self.with_subscriber(&name, creates, || CopyStream::start(self.connect(&name)?, &runtime, work))
    }

    fn record_copy(&self, request: &CopyTablesRequest, copied: &[Instantiation], output: &CopySender) -> Result<()> {
        if request.client_keeps_instantiations {
            return self.remember(&request.subscriber, copied);
        }
        // Every row has been taken, and nobody has replaced this stream.
        output.wait_for_room()?;
        self.instantiate(&request.subscriber, |member| {
            output.connection.check().map(|()| merge(&member.registration.instantiations, copied))
        })
    }

    pub(super) fn completion(&self, scn: Scn, instantiations: Vec<Instantiation>) -> CopyCompletion {
        CopyCompletion { scn, instantiations, epoch: self.epoch, capture_id: self.capture_id.clone() }
    }
}

/// What makes the stream go on from a copy. A `scanned_scn` other than 0 is for all other tables.
fn instantiations(chosen: &Chosen, scanned_scn: Scn, scns: &CopyScns) -> Vec<Instantiation> {
    let others = (scanned_scn > 0).then(|| instantiation(Name::default(), scanned_scn.min(scns.first)));
    let scn_of = |sources: &[Name]| *sources.iter().find_map(|name| scns.later.get(name)).unwrap_or(&scns.first);
    others
        .into_iter()
        .chain(chosen.iter().map(|(name, sources)| instantiation(name.clone(), scn_of(sources))))
        .collect()
}

pub(super) fn instantiation((object_owner, object_name): Name, scn: Scn) -> Instantiation {
    Instantiation { object_owner, object_name, scn }
}

fn cannot_copy(source: &dyn Source) -> Error {
    Error::new(Class::FailedPrecondition, Reason::CopyUnsupported, "Tailrace reads only this source's logs")
        .remedy(source.database().dialect.spec().instead_of_copy)
}

pub(super) struct CopySender {
    pub connection: Arc<Connection>,
    pub sender: mpsc::Sender<Delivery<CopyTablesResponse>>,
    pub runtime: Handle,
}

impl CopySender {
    pub fn send(&self, mut run: &[u8]) -> Result<()> {
        while !run.is_empty() {
            let mut lcrs = wire::fields(run);
            while run.len() - lcrs.rest().len() < RESPONSE_BYTES && lcrs.next().transpose()?.is_some() {}
            let (part, rest) = run.split_at(run.len() - lcrs.rest().len());
            self.wait_for_room()?.send(Delivery::Lcrs([&[0; HEADROOM], part].concat()));
            run = rest;
        }
        Ok(())
    }

    pub fn wait_for_room(&self) -> Result<mpsc::Permit<'_, Delivery<CopyTablesResponse>>> {
        self.runtime.block_on(self.connection.unless_ended(async {
            let room = timeout(STALL_LIMIT, self.sender.reserve()).await.map_err(|_| stalled())?;
            room.map_err(|_| Error::stopped())
        }))
    }
}

pub(super) fn stalled() -> Error {
    let cause = format!("the copy was not read for {} seconds", STALL_LIMIT.as_secs());
    Error::new(Class::Conflict, Reason::CopyStalled, cause).remedy("Discard what has arrived, and copy again")
}

/// Tables that share a name in the stream share its SCN, so they go together.
fn choose_tables(catalog: &dyn Catalog, rules: &Rules, wanted: &[TableName]) -> Result<Chosen> {
    let mut captured = Chosen::new();
    let mut renamed = BTreeMap::new();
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
