//! A copy that is read in parts. The plan's stream holds the snapshot, and each part is a stream beside it.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    Delivery, Subscribers,
    copy::{Chosen, CopySender, CopyStream, Name, STALL_LIMIT, instantiation, stalled},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pipeline::{CopyRange, CopySnapshot},
    proto::{CopyPart, CopyPlan, CopyTablesResponse, PlannedTable},
};

/// Of one plan at a time. Each has a thread here and a session in the source.
const MAX_PARTS: usize = 16;
const MAX_RANGES: u32 = 1024;
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Plan {
    id: String,
    snapshot: Box<dyn CopySnapshot>,
    /// Each as it is listed, with the source's tables that have its name.
    tables: Vec<(PlannedTable, Vec<Name>)>,
    parts: Arc<Semaphore>,
    last_read: Mutex<Instant>,
}

impl Plan {
    pub fn new(snapshot: Box<dyn CopySnapshot>, chosen: Chosen) -> Arc<Self> {
        let mut sizes = snapshot.sizes().iter();
        let mut tables = Vec::new();
        for ((object_owner, object_name), sources) in chosen {
            let mut table = PlannedTable { object_owner, object_name, ..Default::default() };
            for size in sizes.by_ref().take(sources.len()) {
                table.estimated_rows += size.estimated_rows;
                table.estimated_bytes += size.bytes;
                if sources.len() == 1 {
                    table.object_id = size.object_id;
                    table.splittable = size.is_splittable;
                }
            }
            tables.push((table, sources));
        }
        Arc::new(Self {
            id: format!("{:016x}", fastrand::u64(..)),
            snapshot,
            tables,
            parts: Arc::new(Semaphore::new(MAX_PARTS)),
            last_read: Mutex::new(Instant::now()),
        })
    }

    /// Sends the plan, and keeps it open for as long as it is wanted. Gives the reason for its end.
    pub fn hold(self: Arc<Self>, scanned_scn: Scn, output: &CopySender) -> Error {
        output.connection.plan.get_or_init(|| Arc::downgrade(&self));
        let scn = self.snapshot.scn();
        let tables = self.tables.iter().map(|(table, _)| table.clone()).collect();
        let plan = CopyPlan { id: self.id.clone(), scn, scanned_scn: scanned_scn.min(scn), tables };
        match output.wait_for_room() {
            Ok(room) => room.send(Delivery::Other(CopyTablesResponse { plan: Some(plan), ..Default::default() })),
            Err(error) => return error,
        }
        let ended = output.runtime.block_on(output.connection.unless_ended(async {
            while timeout(STALL_CHECK_INTERVAL, output.sender.closed()).await.is_err() {
                if self.parts.available_permits() == MAX_PARTS && self.last_read.lock().elapsed() > STALL_LIMIT {
                    return Err(stalled());
                }
            }
            Ok(())
        }));
        ended.err().unwrap_or_else(Error::stopped)
    }

    fn admit(&self, part: &CopyPart) -> Result<(CopyRange, OwnedSemaphorePermit)> {
        let range = CopyRange { index: part.range, count: part.range_count.max(1) };
        let Some((table, _)) = self.tables.get(part.table as usize) else {
            return Err(Error::invalid(format!("the plan has no table {}", part.table)).remedy("Count from 0"));
        };
        let most = if table.splittable { MAX_RANGES } else { 1 };
        if range.index >= range.count || range.count > most {
            let cause = format!("the table has no range {} of {}", range.index, range.count);
            return Err(Error::invalid(cause).remedy(format!("Count from 0, and ask for at most {most}")));
        }
        let permit = Arc::clone(&self.parts).try_acquire_owned().map_err(|_| {
            let cause = format!("{MAX_PARTS} parts of the copy are being read, which is the limit");
            Error::new(Class::LimitExceeded, Reason::TooManyStreams, cause).remedy("Try again when one has ended")
        })?;
        Ok((range, permit))
    }
}

impl Subscribers {
    pub(super) fn copy_part(self: &Arc<Self>, name: &str, part: &CopyPart, runtime: &Handle) -> Result<CopyStream> {
        let connection = self.member(name)?.connection.upgrade().ok_or_else(not_open)?;
        let plan = connection.plan.get().and_then(Weak::upgrade);
        let plan = plan.filter(|plan| plan.id == part.plan_id).ok_or_else(not_open)?;
        let (range, permit) = plan.admit(part)?;
        let subscribers = Arc::clone(self);
        let index = part.table as usize;
        let subscriber = name.to_owned();
        let binary = part.binary.clone();
        CopyStream::start(connection, runtime, move |output| {
            let (table, sources) = &plan.tables[index];
            let send = &mut |run: Vec<u8>| output.send(&run);
            let read = match &binary {
                Some(wanted) => plan.snapshot.read_binary(sources, range, wanted, send),
                None => plan.snapshot.read(sources, range, send),
            };
            *plan.last_read.lock() = Instant::now();
            drop(permit);
            read?;
            let scn = plan.snapshot.scn_of(sources);
            let copied = vec![instantiation((table.object_owner.clone(), table.object_name.clone()), scn)];
            if scn != plan.snapshot.scn() {
                subscribers.remember(&subscriber, &copied)?;
            }
            Ok(subscribers.completion(scn, copied))
        })
    }
}

fn not_open() -> Error {
    Error::new(Class::Unavailable, Reason::CopyStalled, "the copy's plan is no longer open").remedy("Ask for another")
}
