//! All that outlives the service: the disk, the archive directory and the operators. It runs one life after another.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    broken,
    case::Case,
    client::Record,
    operator::{Operator, SOURCE},
    tolerate,
};
use crate::{
    capture::{
        admin::sources,
        environment::{Environment, Settings},
        run::{self, status::status},
        service::Service,
        tests::{Empty, statuses},
    },
    error::Result,
    grpc::calls,
    proto::{self, CaptureState, CreateSourceRequest, DictionarySnapshot, OracleSource, dictionary_snapshot, source},
    queue::{
        Queue,
        faulty::{Faults, FaultyDisk},
    },
    store::Store,
    threads,
};

const STEPS_OF_A_LIFE: usize = 30;
/// By the schedule's clock, as are all times here.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

/// What happened, to be printed with a failure and summed up over the seeds.
#[derive(Default)]
pub struct Journal {
    pub lines: Vec<String>,
    pub counts: BTreeMap<String, u64>,
}

impl Journal {
    pub fn note(&mut self, what: &str, detail: impl Display) {
        self.lines.push(format!("{what}: {detail}"));
        self.count(what, 1);
    }

    pub fn count(&mut self, what: &str, count: usize) {
        *self.counts.entry(what.to_owned()).or_default() += count as u64;
    }
}

pub struct World {
    pub disk: FaultyDisk,
    pub random: Rng,
    pub journal: Journal,
    case: &'static Case,
    dir: TempDir,
    /// For each thread, how many of its logs have been purged and how many have arrived.
    logs: Vec<(usize, usize)>,
    operators: Vec<Operator>,
    /// The number of captures that should exist by now.
    attended: usize,
    memory_bytes: usize,
    checkpoint_every: Duration,
}

impl World {
    /// One capture or two. The second is created later, and may start in the middle of the log.
    pub fn new(seed: u64, case: &'static Case) -> Self {
        let mut world = Self::plain(seed, case);
        let random = &mut world.random;
        world.operators = vec![Operator::new("first", random)];
        if random.u8(..3) == 0 {
            let mut second = Operator::new("second", random);
            second.start_scn = case.commit_scns[random.usize(..case.commit_scns.len())] * random.u64(..3).min(1);
            world.operators.push(second);
        }
        world.memory_bytes = [64 << 10, 64 << 20][random.usize(..2)];
        world.checkpoint_every = Duration::from_millis([0, 0, 30, 300][random.usize(..4)]);
        world
    }

    /// One capture of everything, whose queue has several segments.
    pub fn plain(seed: u64, case: &'static Case) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut operator = Operator::new("first", &mut Rng::with_seed(0));
        (operator.rules, operator.max_queue_bytes) = (vec![(0, 0)], 16_000);
        fs::create_dir(dir.path().join("archive")).unwrap();
        Self {
            disk: FaultyDisk::new(seed),
            random: Rng::with_seed(!seed),
            journal: Journal::default(),
            case,
            dir,
            logs: vec![(0, 0); case.threads.len()],
            operators: vec![operator],
            attended: 1,
            memory_bytes: 64 << 20,
            checkpoint_every: Duration::ZERO,
        }
    }

    /// All that the subscribers were sent.
    pub fn received(&self) -> Vec<Record> {
        self.operators
            .iter()
            .flat_map(|operator| &operator.clients)
            .flat_map(|client| client.received.clone())
            .collect()
    }

    pub fn lose_power(&mut self) {
        self.journal.note("power cut", "");
        self.disk.lose_power();
    }

    /// Runs the service and does things at random, until it crashes or is shut down.
    pub fn live(&mut self, faults: Faults) -> Result<()> {
        self.with_service(faults, |world, service| {
            for _ in 0..STEPS_OF_A_LIFE {
                tolerate(world.step(service))?;
                if world.disk.has_crashed() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Runs the service until every subscriber has all of the log, or it crashes.
    pub fn finish(&mut self, faults: Faults) -> Result<()> {
        self.attended = self.operators.len();
        while self.archive_next() {}
        self.with_service(faults, |world, service| {
            let mut reached = Vec::new();
            let mut since = threads::now();
            while tolerate(world.drain(service))? != Some(true) && !world.disk.has_crashed() {
                let counters: Vec<_> = statuses(service).into_iter().map(|status| status.counters).collect();
                if counters != reached {
                    (reached, since) = (counters, threads::now());
                } else if threads::since(since) > PATIENCE {
                    let states: Vec<_> = statuses(service).into_iter().map(|status| status.state_message).collect();
                    return Err(broken(format!("the captures do not come to the end of the log: {states:?}")));
                }
                threads::sleep(POLL);
            }
            Ok(())
        })
    }

    pub fn compare(&mut self) -> Result<()> {
        for (logs, (purged, _)) in self.case.threads.iter().zip(&self.logs) {
            logs[..*purged].iter().for_each(|(name, bytes)| fs::write(self.archive().join(name), bytes).unwrap());
        }
        for operator in &self.operators {
            self.journal.count("LCRs compared", operator.compare(self.case, &self.archive())?);
        }
        Ok(())
    }

    fn with_service(&mut self, faults: Faults, work: impl FnOnce(&mut Self, &Service) -> Result<()>) -> Result<()> {
        self.journal.note("start", format_args!("{faults:?}"));
        self.disk.set_faults(faults);
        let mut outcome = Ok(());
        if let Some(service) = tolerate(self.boot())? {
            outcome = work(self, &service);
            // However long it takes, since a thread that was left behind would write in the next life.
            run::halt(&service.registry.captures(), Duration::MAX);
            service.shut_down();
        }
        if let Some(step) = self.disk.crashed_at() {
            self.journal.note(&format!("crash at {step}"), "");
        }
        outcome
    }

    fn boot(&mut self) -> Result<Service> {
        let disk = self.disk.clone();
        let dir = self.dir.path();

        let ids = Mutex::new(self.random.fork());
        let settings = Settings {
            data_dir: dir.to_owned(),
            spill_dir: Some(dir.to_owned()),
            memory_bytes: self.memory_bytes,
            max_captures: 2,
            restricted: false,
            access: Arc::new(Empty),
        };
        let service = Service::load(Environment {
            open_queue: Box::new(move |dir: &Path, epoch| {
                Queue::on_disk(Arc::new(disk.directory(&format!("{}/{epoch}", dir.file_name().unwrap().display()))))
            }),
            new_id: Box::new(move || Ok(format!("{:020x}", ids.lock().u64(..)))),
            report_every: Duration::ZERO,
            checkpoint_every: self.checkpoint_every,
            ..Environment::new(settings, |_| Store::with_engine(Box::new(self.disk.clone())))?
        })?;
        service.registry.leftovers.retry();
        service.resume_enabled();
        Ok(service)
    }

    fn provide_source(&self, service: &Service) -> Result<()> {
        if self.operators[0].exists || service.registry.source(SOURCE).is_ok() {
            return Ok(());
        }
        let archive_dirs = vec![self.archive().display().to_string()];
        let threads = 1..=self.logs.len() as u32;
        let kind =
            source::Kind::Oracle(OracleSource { archive_dirs, threads: threads.collect(), ..Default::default() });
        let source = Some(proto::Source { name: SOURCE.to_owned(), kind: Some(kind), ..Default::default() });
        let content = Some(dictionary_snapshot::Content::Data(self.case.dictionary.clone()));
        calls::create_source(
            service,
            CreateSourceRequest { source, dictionary: Some(DictionarySnapshot { content }) },
        )?;
        Ok(())
    }

    fn step(&mut self, service: &Service) -> Result<()> {
        self.provide_source(service)?;
        let random = &mut self.random;
        let journal = &mut self.journal;
        let operator = &mut self.operators[random.usize(..self.attended)];
        let subscribers = operator.attend(service, journal)?;
        let client = random.usize(..2);
        match random.u8(..100) {
            0..25 => operator.clients[client].read(&subscribers, random)?,
            25..45 => operator.clients[client].acknowledge(&subscribers)?,
            45..49 => operator.change_rules(service, random, journal)?,
            49..51 => {
                operator.stop(service, journal)?;
                if random.bool() {
                    operator.change_rules(service, random, journal)?;
                }
            }
            51..53 => self.attended = self.operators.len(),
            53..63 => self.purge(service)?,
            63..75 => {
                // So that logs go on arriving until the last life.
                let total: usize = self.case.threads.iter().map(Vec::len).sum();
                for _ in 0..(total + self.random.usize(..14)) / 14 {
                    self.archive_next();
                }
            }
            75..85 => self.let_it_work(service),
            _ => threads::sleep(Duration::from_millis(random.u64(..60))),
        }
        Ok(())
    }

    /// Waits until the captures have caught up.
    fn let_it_work(&self, service: &Service) {
        let is_busy =
            |status: &proto::Capture| matches!(status.state(), CaptureState::Initializing | CaptureState::Capturing);
        let began = threads::now();
        while statuses(service).iter().any(is_busy) && !self.disk.has_crashed() && threads::since(began) < PATIENCE {
            threads::sleep(POLL);
        }
    }

    /// Reads and acknowledges. True when there will be no more.
    fn drain(&mut self, service: &Service) -> Result<bool> {
        self.provide_source(service)?;
        let mut is_done = true;
        for operator in &mut self.operators {
            let subscribers = operator.attend(service, &mut self.journal)?;
            let scanned_scn =
                status(&*service.registry.capture(&operator.name)?).progress.map(|progress| progress.scanned_scn);
            is_done &= scanned_scn.as_ref() >= self.case.commit_scns.last();
            for client in &mut operator.clients {
                while !client.has_all(&subscribers) {
                    client.read(&subscribers, &mut self.random)?;
                }
                client.acknowledge(&subscribers)?;
            }
        }
        Ok(is_done)
    }

    fn archive(&self) -> PathBuf {
        self.dir.path().join("archive")
    }

    /// Completes the next log of some thread, and sometimes begins to copy the one after it.
    fn archive_next(&mut self) -> bool {
        let threads = (0..self.logs.len()).filter(|thread| self.logs[*thread].1 < self.case.threads[*thread].len());
        let Some(thread) = self.random.choice(threads.collect::<Vec<_>>()) else { return false };
        let archive = self.archive();
        let mut coming = self.case.threads[thread][self.logs[thread].1..].iter();
        let copy = |name: &str, bytes: &[u8]| {
            let file = File::options().create(true).truncate(false).write(true).open(archive.join(name));
            file.unwrap().write_all_at(bytes, 0).unwrap();
        };
        let (name, bytes) = coming.next().unwrap();
        copy(name, bytes);
        if let Some((name, bytes)) = coming.next().filter(|_| self.random.bool()) {
            copy(name, &bytes[..self.random.usize(..bytes.len())]);
        }
        self.logs[thread].1 += 1;
        self.journal.note("log", name);
        true
    }

    /// Deletes the logs that the status says no restart needs, and sometimes the old versions of the dictionary.
    fn purge(&mut self, service: &Service) -> Result<()> {
        let statuses = statuses(service);
        if statuses.len() < self.operators.len() {
            return Ok(());
        }
        let archive = self.archive();
        for (thread, (purged, _)) in self.logs.iter_mut().enumerate() {
            let needed = |status: &proto::Capture| {
                let mut threads = status.progress.iter().flat_map(|progress| &progress.threads);
                threads.find(|own| own.thread as usize == thread + 1).map_or(0, |own| own.restart_sequence as usize)
            };
            while *purged + 1 < statuses.iter().map(needed).min().unwrap() {
                let (name, _) = &self.case.threads[thread][*purged];
                fs::remove_file(archive.join(name)).unwrap();
                self.journal.note("purge", name);
                *purged += 1;
            }
        }
        if self.random.u8(..4) == 0 {
            self.journal.note("prune", "");
            sources::prune(&service.registry, &service.registry.source(SOURCE)?.administer()?, None)?;
        }
        Ok(())
    }
}
