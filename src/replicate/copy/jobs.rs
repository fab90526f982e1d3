//! Loads the tables of a plan on several connections at once. Each table is committed as soon as it is whole.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::{HashSet, VecDeque},
};

use futures_util::future::try_join_all;
use tokio::sync::Mutex;

use super::{
    commit,
    loader::{Arrivals, Portion, planned_name},
    progress::Tally,
};
use crate::{
    client::{self, Channel, TableCopy},
    error::{Reason, Result},
    proto::{BinaryCopy, CopyPart, CopyPlan, CopyTablesRequest, PlannedTable},
    replicate::{
        Options, StreamName,
        destination::{Destination, Phase},
    },
};

/// A smaller range would not repay its connection and its commit.
const LEAST_RANGE_BYTES: u64 = 4 << 20;

pub struct OpenPlan {
    pub plan: CopyPlan,
    /// The source keeps its snapshot while this call lasts.
    pub call: TableCopy,
}

struct Jobs<'a> {
    options: &'a Options,
    plan_id: &'a str,
    queue: Mutex<VecDeque<Job<'a>>>,
    call: Cell<Option<TableCopy>>,
    /// The tables that have rows still to come from the source.
    unread: Cell<usize>,
    /// Those that it could no longer read in this snapshot.
    changed: RefCell<Vec<StreamName>>,
    /// The index of the last table that has rows, if the destination wants to know.
    last_with_rows: Option<u32>,
}

struct Table<'a> {
    planned: &'a PlannedTable,
    index: u32,
    range_count: Cell<u32>,
    ranges_left: Cell<u32>,
    has_changed: Cell<bool>,
    /// Set before its first range is asked for.
    binary: RefCell<Option<BinaryCopy>>,
    tally: Tally<'a>,
}

struct Job<'a> {
    table: &'a Table<'a>,
    range: u32,
}

/// Loads the tables that await a copy, and gives those that need another snapshot. It splits none of `unsplit`.
pub async fn load<D: Destination>(
    options: &Options,
    destination: &mut D,
    OpenPlan { plan, call }: OpenPlan,
    unsplit: &HashSet<StreamName>,
) -> Result<Vec<StreamName>> {
    let is_awaited = |table: &PlannedTable| destination.table(&planned_name(table)).phase == Phase::AwaitsCopy;
    let mut planned: Vec<_> = plan.tables.iter().zip(0..).filter(|(table, _)| is_awaited(table)).collect();
    if planned.is_empty() {
        return Ok(Vec::new());
    }
    // So that no job is left alone with a large table at the end.
    planned.sort_by_key(|(table, _)| Reverse(table.estimated_bytes));
    let total_bytes = planned.iter().map(|(table, _)| table.estimated_bytes).sum();
    let total_rows = planned.iter().map(|(table, _)| table.estimated_rows).sum();
    let ranges = |table: &PlannedTable, job_count| match table.splittable && !unsplit.contains(&planned_name(table)) {
        true => range_count(table.estimated_bytes, total_bytes, job_count),
        false => 1,
    };

    destination.begin_copy().await?;
    commit(destination).await?;
    let job_count: usize = planned.iter().map(|(table, _)| ranges(table, options.jobs) as usize).sum();
    let mut workers = open_workers(destination, job_count.min(options.jobs) - 1).await;
    let noun = if planned.len() == 1 { "table" } else { "tables" };
    tracing::info!("copying {} {noun}, about {total_rows} rows, as of SCN {}", planned.len(), plan.scn);
    let meter = options.copy_progress.start(planned.len() as u64, total_rows);
    let table = |(planned, index)| Table {
        planned,
        index,
        range_count: Cell::new(ranges(planned, workers.len() + 1)),
        ranges_left: Cell::new(1),
        has_changed: Cell::new(false),
        binary: RefCell::default(),
        tally: meter.tally(planned.estimated_rows),
    };
    let tables: Vec<_> = planned.into_iter().map(table).collect();
    let mut jobs = Jobs {
        options,
        plan_id: &plan.id,
        queue: Mutex::new(tables.iter().map(|table| Job { table, range: 0 }).collect()),
        call: Cell::new(Some(call)),
        unread: Cell::new(tables.len()),
        changed: RefCell::default(),
        last_with_rows: None,
    };
    if destination.marks_last_row() {
        jobs.last_with_rows = jobs.find_last_with_rows(&tables).await?;
    }
    try_join_all(workers.iter_mut().chain([&mut *destination]).map(|worker| jobs.work(worker))).await?;
    if !workers.is_empty() {
        destination.rejoin().await?;
    }
    Ok(jobs.changed.take())
}

/// A table gets as many jobs as its share of the bytes calls for.
fn range_count(bytes: u64, total_bytes: u64, job_count: usize) -> u32 {
    let share = (u128::from(bytes) * job_count as u128).div_ceil(total_bytes.max(1).into());
    share.min((bytes / LEAST_RANGE_BYTES).into()).max(1) as u32
}

async fn open_workers<D: Destination>(destination: &mut D, count: usize) -> Vec<D> {
    let mut workers = Vec::new();
    while workers.len() < count {
        match destination.open_worker().await {
            Ok(Some(worker)) => workers.push(worker),
            Ok(None) => break,
            Err(error) => {
                tracing::warn!("copying with {} of {} jobs: {error}", workers.len() + 1, count + 1);
                break;
            }
        }
    }
    workers
}

impl<'a> Jobs<'a> {
    async fn work(&self, destination: &mut impl Destination) -> Result<()> {
        // One each, so that a job which waits for its destination holds up no other.
        let channel = self.options.connection.connect().await?;
        loop {
            let mut queue = self.queue.lock().await;
            let Some(Job { table, range }) = queue.pop_front() else { return Ok(()) };
            let is_splitting =
                range == 0 && table.range_count.get() > 1 && destination.can_split(table.planned).await?;
            let arrivals = if is_splitting {
                // The other jobs wait, so that the ranges begin together and leave DDL no gap between their locks.
                let arrivals = self.begin(destination, &channel, (table, range), Portion::FirstRange).await?;
                if arrivals.is_some() {
                    table.ranges_left.set(table.range_count.get());
                    (1..table.range_count.get()).for_each(|range| queue.push_front(Job { table, range }));
                }
                drop(queue);
                arrivals
            } else if range > 0 {
                drop(queue);
                self.begin(destination, &channel, (table, range), Portion::LaterRange).await?
            } else {
                drop(queue);
                table.range_count.set(1);
                self.begin(destination, &channel, (table, range), Portion::Table(table.planned.estimated_bytes)).await?
            };
            self.finish(destination, table, arrivals).await?;
        }
    }

    async fn open(&self, channel: &Channel, table: &Table<'a>, range: u32) -> Result<Arrivals, client::Error> {
        let part = CopyPart {
            plan_id: self.plan_id.to_owned(),
            table: table.index,
            range,
            range_count: table.range_count.get(),
            binary: table.binary.borrow().clone(),
        };
        let request = CopyTablesRequest {
            capture: self.options.capture.clone(),
            subscriber: self.options.subscriber.clone(),
            part: Some(part),
            ..Default::default()
        };
        Arrivals::begin(TableCopy::open(channel.clone(), request).await?).await
    }

    /// Statistics cannot tell whether a table is empty, so the smallest ones are read up to their first row.
    async fn find_last_with_rows(&self, tables: &[Table<'a>]) -> Result<Option<u32>> {
        let channel = self.options.connection.connect().await?;
        for table in tables.iter().skip(1).rev() {
            // A table that cannot be read fails again in its turn.
            let Ok(arrivals) = self.open(&channel, table, 0).await else { continue };
            if arrivals.has_rows().await? {
                return Ok(Some(table.index));
            }
        }
        Ok(tables.first().map(|table| table.index))
    }

    /// `None`, with nothing written, if the table needs another snapshot.
    async fn begin(
        &self,
        destination: &mut impl Destination,
        channel: &Channel,
        (table, range): (&Table<'a>, u32),
        portion: Portion,
    ) -> Result<Option<Arrivals>> {
        if table.has_changed.get() {
            return Ok(None);
        }
        if range == 0 {
            table.binary.replace(destination.binary_copy(table.planned).await?);
        }
        let mut arrivals = match self.open(channel, table, range).await {
            Err(error) if matches!(error.known_reason(), Some(Reason::TablesChanging | Reason::CopyStalled)) => {
                let name = planned_name(table.planned);
                if !table.has_changed.replace(true) {
                    tracing::info!("{} is put off to a later snapshot: {error}", destination.label(&name));
                    self.changed.borrow_mut().push(name);
                }
                return Ok(None);
            }
            begun => begun?,
        };
        destination.expect(portion);
        if self.last_with_rows == Some(table.index) && self.changed.borrow().is_empty() {
            destination.expect_last_rows();
        }
        arrivals.load_definition(destination).await?;
        Ok(Some(arrivals))
    }

    /// The job that ends a table's last range makes it whole.
    async fn finish<D: Destination>(
        &self,
        destination: &mut D,
        table: &Table<'a>,
        rows: Option<Arrivals>,
    ) -> Result<()> {
        let mut completion = None;
        if let Some(rows) = rows {
            completion = Some(rows.load_rows(destination, &table.tally).await?);
            if table.range_count.get() > 1 {
                destination.end_range().await?;
            }
        }
        if count_down(&table.ranges_left) > 0 {
            return Ok(());
        }
        // The snapshot keeps the source from cleaning up, and building indexes does not need it.
        if self.unread.replace(self.unread.get() - 1) == 1 {
            self.call.take();
        }
        if let Some(completion) = completion.filter(|_| !table.has_changed.get()) {
            destination.end_copy(&completion).await?;
            commit(destination).await?;
            let name = planned_name(table.planned);
            // Otherwise the name has passed to another table, and the destination took no rows.
            if destination.table(&name).phase == Phase::Following {
                self.options.copy_progress.count_committed();
                table.tally.finish(&destination.label(&name));
            }
        }
        Ok(())
    }
}

fn count_down(count: &Cell<u32>) -> u32 {
    count.set(count.get() - 1);
    count.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_table_that_would_hold_up_the_rest_is_split() {
        const GIB: u64 = 1 << 30;
        assert_eq!(range_count(GIB, GIB, 4), 4);
        assert_eq!(range_count(GIB, 3 * GIB, 4), 2);
        assert_eq!(range_count(GIB, 4 * GIB, 4), 1);
        assert_eq!(range_count(9 << 20, 9 << 20, 4), 2);
        assert_eq!(range_count(0, 0, 4), 1);
    }
}
