//! The loads, and the target that each has to meet.

use std::rc::Rc;

use futures_util::future::try_join_all;

use crate::{
    Result,
    process::Sample,
    server::{Peaks, Redo, Server, Tailrace},
    subscriber::{Subscriber, Tally},
};

const CAPTURE: &str = "load";
const ORDERS: &str = "ORDERS";
const MAX_RSS_MIB: f64 = 192.0;
/// How much two measurements of the same cost may differ.
const MARGIN: f64 = 1.1;
/// What a server gains over its first ten million rows, before its peak levels off.
const WARMING_MIB: f64 = 3.0;
const FEW_ROWS: u64 = 100;
const LOB_BYTES: u64 = 1 << 30;

/// Whether it was met, and what it is.
type Goal = (bool, &'static str);

pub struct Bench {
    tailrace: Tailrace,
    rows: u64,
    runs: u32,
    orders: Option<Rc<Redo>>,
    usual: Option<Sample>,
    pub has_missed: bool,
}

impl Bench {
    pub fn new(tailrace: Tailrace, rows: u64, runs: u32) -> Self {
        Self { tailrace, rows, runs, orders: None, usual: None, has_missed: false }
    }

    /// A capture's first start prepares each table that a rule names. That is measured apart, on next to no redo.
    pub async fn rules(&mut self) -> Result<()> {
        let tables: Vec<_> = (1..10_000).map(|number| format!("TABLE_{number}")).chain([ORDERS.into()]).collect();
        let orders = self.orders()?;
        let few_rows = self.tailrace.simulate(FEW_ROWS, "")?;
        let mut one = Vec::new();
        let mut many = Vec::new();
        let mut starts = Vec::new();
        for _ in 0..self.runs {
            one.push(self.deliver(&orders, &[ORDERS.into()]).await?.0);
            many.push(self.deliver(&orders, &tables).await?.0);
            starts.push(self.start(&few_rows, &tables).await?);
        }
        self.set_usual(&one)?;
        let start = median(&starts)?.cpu;
        // Runs that follow each other have met much the same machine.
        let ratio = |(one, many): (&Sample, &Sample)| Sample { cpu: (many.cpu - start) / one.cpu, ..*many };
        let ratio = median(&one.iter().zip(&many).map(ratio).collect::<Vec<_>>())?.cpu;
        let seen = format!("{start:.2} s to prepare the tables, then {ratio:.2}x the usual CPU");
        self.report("10,000 table rules", self.rows, median(&many)?, &seen, &[(ratio <= MARGIN, "CPU within 10%")]);
        Ok(())
    }

    pub async fn stalled(&mut self) -> Result<()> {
        let orders = self.orders()?;
        let server = self.serve(&orders, &[ORDERS.into()]).await?;
        let subscriber = Subscriber::open(&server, CAPTURE, "stalled").await?;
        let (sample, ..) = server.measure(&[CAPTURE], server.wait_until_enqueued(CAPTURE, orders.rows)).await?;
        subscriber.read(orders.rows).await?;
        self.report("A subscriber that does not read", orders.rows, sample, "Afterwards it got every row", &[]);
        Ok(())
    }

    pub async fn subscribers(&mut self) -> Result<()> {
        let redo = self.tailrace.simulate(self.rows / 25, "")?;
        for (case, stalled) in [("160 subscribers", 0), ("The same, and 40 stalled", 40)] {
            let server = self.serve(&redo, &[ORDERS.into()]).await?;
            let mut readers = Vec::new();
            for number in 0..160 + stalled {
                readers.push(Subscriber::open(&server, CAPTURE, &format!("s{number}")).await?);
            }
            let _stalled = readers.split_off(160);
            let reading = try_join_all(readers.into_iter().map(|reader| reader.read(redo.rows)));
            let (sample, ..) = server.measure(&[CAPTURE], reading).await?;
            self.print(case, 160 * redo.rows, sample, "Each reader got every row", &[]);
        }
        Ok(())
    }

    pub async fn captures(&mut self) -> Result<()> {
        let redo = self.tailrace.simulate(self.rows / 25, "")?;
        let server = self.tailrace.serve(&redo).await?;
        let (names, mut reading): (Vec<_>, _) = ((1..=99).map(|number| format!("c{number}")).collect(), Vec::new());
        for name in &names {
            server.create_capture(name, &[ORDERS.into()]).await?;
            reading.push(Subscriber::open(&server, name, "counter").await?.read(redo.rows));
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let (sample, ..) = server.measure(&names, try_join_all(reading)).await?;
        self.print("99 captures", 99 * redo.rows, sample, "Each delivered every row", &[]);
        Ok(())
    }

    pub async fn open_transactions(&mut self) -> Result<()> {
        // A few more than are wanted, since a transaction is not in the log before its first change.
        let flags = format!("--open-transactions 21000 --rows-per-transaction {}", (self.rows / 20_000).max(1));
        let redo = self.tailrace.simulate(2 * self.rows, &flags)?;
        let (sample, peaks, _) = self.deliver(&redo, &[ORDERS.into()]).await?;
        let seen = format!("{} open, {} MiB spilled", peaks.open_transactions, peaks.spilled_bytes >> 20);
        self.report("20,000 open transactions", redo.rows, sample, &seen, &[]);
        Ok(())
    }

    pub async fn lob(&mut self) -> Result<()> {
        let redo = self.tailrace.simulate(2, &format!("--shape huge-lob --lob-size {LOB_BYTES}"))?;
        let (sample, peaks, tally) = self.deliver(&redo, &["BASIC_FILES".into(), "SECURE_FILES".into()]).await?;
        let is_whole = (tally.whole_lobs == 2 && tally.blob_bytes == LOB_BYTES, "both values, the BLOB at its length");
        let seen = format!("{} MiB spilled", peaks.spilled_bytes >> 20);
        self.report("A CLOB and a BLOB of 1 GiB", redo.rows, sample, &seen, &[is_whole]);
        Ok(())
    }

    pub async fn large_transaction(&mut self) -> Result<()> {
        let (usual, rows) = (self.usual().await?, 10 * self.rows);
        let flags = format!("--shape deep-rollback --open-transactions 1 --rows-per-transaction {rows}");
        let (sample, peaks, tally) = self.deliver(&self.tailrace.simulate(rows, &flags)?, &[ORDERS.into()]).await?;
        let speed = 10.0 * usual.cpu / sample.cpu;
        let seen = format!("{speed:.2}x the usual rows per CPU second, {} MiB spilled", peaks.spilled_bytes >> 20);
        let goals = [(tally.transactions == 1, "one transaction"), (speed >= 0.5, "half the usual speed")];
        self.report("One transaction, a tenth more rolled back", rows, sample, &seen, &goals);
        Ok(())
    }

    /// Against ten runs of the usual input, half before and half after. They differ by a third among themselves, and
    /// the long run may find less of its redo in the page cache, so it is held to the slowest of them.
    pub async fn tenfold(&mut self) -> Result<()> {
        let redo = self.tailrace.simulate(10 * self.rows, "")?;
        let mut usual = self.usual_runs(5).await?;
        let (sample, ..) = self.deliver(&redo, &[ORDERS.into()]).await?;
        usual.extend(self.usual_runs(5).await?);
        let most = |value: fn(&Sample) -> f64| usual.iter().map(value).fold(0.0, f64::max);
        let of_mean = sample.cpu / usual.iter().map(|run| run.cpu).sum::<f64>();
        let of_slowest = sample.cpu / (10.0 * most(|run| run.cpu));
        let usual_peak = most(|run| run.peak_mib);
        let seen = format!(
            "CPU for a row {of_mean:.2}x the mean of ten usual runs and {of_slowest:.2}x the slowest, \
             which peaked at {usual_peak:.0} MiB"
        );
        let goals = [
            (of_slowest <= MARGIN, "the same CPU for a row"),
            (sample.peak_mib <= MARGIN * usual_peak + WARMING_MIB, "the same memory"),
        ];
        self.report("Ten times the input", redo.rows, sample, &seen, &goals);
        Ok(())
    }

    fn orders(&mut self) -> Result<Rc<Redo>> {
        let orders = self.orders.take().map_or_else(|| self.tailrace.simulate(self.rows, "").map(Rc::new), Ok)?;
        Ok(Rc::clone(self.orders.insert(orders)))
    }

    async fn usual(&mut self) -> Result<Sample> {
        if let Some(usual) = self.usual {
            return Ok(usual);
        }
        let samples = self.usual_runs(self.runs).await?;
        self.set_usual(&samples)
    }

    async fn usual_runs(&mut self, count: u32) -> Result<Vec<Sample>> {
        let orders = self.orders()?;
        let mut samples = Vec::new();
        for _ in 0..count {
            samples.push(self.deliver(&orders, &[ORDERS.into()]).await?.0);
        }
        Ok(samples)
    }

    fn set_usual(&mut self, samples: &[Sample]) -> Result<Sample> {
        let usual = *self.usual.insert(median(samples)?);
        let each: Vec<_> = samples.iter().map(|sample| format!("{:.2}", sample.cpu)).collect();
        self.report(
            "The usual input, one rule",
            self.rows,
            usual,
            &format!("CPU of each run: {}", each.join(", ")),
            &[],
        );
        Ok(usual)
    }

    async fn serve(&self, redo: &Redo, tables: &[String]) -> Result<Server> {
        let server = self.tailrace.serve(redo).await?;
        server.create_capture(CAPTURE, tables).await?;
        Ok(server)
    }

    /// From starting one capture until its one subscriber has every row.
    async fn deliver(&self, redo: &Redo, tables: &[String]) -> Result<(Sample, Peaks, Tally)> {
        let server = self.serve(redo, tables).await?;
        let subscriber = Subscriber::open(&server, CAPTURE, "counter").await?;
        server.measure(&[CAPTURE], subscriber.read(redo.rows)).await
    }

    /// From starting one capture until it reports its first rows, which it does once its tables are stored as prepared.
    async fn start(&self, redo: &Redo, tables: &[String]) -> Result<Sample> {
        let server = self.serve(redo, tables).await?;
        Ok(server.measure(&[CAPTURE], server.wait_until_enqueued(CAPTURE, redo.rows)).await?.0)
    }

    /// For a case that also has to keep to the budget.
    fn report(&mut self, case: &str, rows: u64, sample: Sample, seen: &str, goals: &[Goal]) {
        self.print(case, rows, sample, seen, &[goals, &[(sample.peak_mib < MAX_RSS_MIB, "under 192 MiB")]].concat());
    }

    fn print(&mut self, case: &str, rows: u64, Sample { wall, cpu, peak_mib }: Sample, seen: &str, goals: &[Goal]) {
        let missed: Vec<_> = goals.iter().filter(|(is_met, _)| !is_met).map(|(_, goal)| *goal).collect();
        self.has_missed |= !missed.is_empty();
        println!("| {case} | {rows} | {wall:.1} | {cpu:.2} | {peak_mib:.0} | {seen} | {} |", missed.join("; "));
    }
}

fn median(samples: &[Sample]) -> Result<Sample> {
    Ok(Sample::median(samples).ok_or("no run was made")?)
}
