//! The real queue, store and subscribers on a faulty disk, through many crashes. Each subscriber must get exactly
//! the truth. `TAILRACE_FAULT_SEEDS` sets the number of seeds.

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use fastrand::Rng;

use super::*;
use crate::{pipeline::Checkpoint, queue::faulty::Faults};

/// What outlives the service: the source, and the subscribers' own state.
struct World {
    disk: FaultyDisk,
    random: Rng,
    max_queue_bytes: u64,
    /// The transaction at index `n` commits at SCN `n + 1`.
    log: Vec<Vec<Lcr>>,
    truth: Vec<Lcr>,
    /// The source no longer has the commits up to here.
    forgotten: Arc<Mutex<Scn>>,
    clients: [Client; 2],
}

#[derive(Default)]
struct Client {
    name: &'static str,
    received: usize,
    acknowledged: String,
}

/// The inner error is a broken promise; the outer one is a fault, which ends one life of the service.
type Verdict = Result<Result<(), String>>;

macro_rules! promise {
    ($holds:expr) => {
        if !$holds {
            return Ok(Err(format!("broken: {}", stringify!($holds))));
        }
    };
}

impl World {
    fn new(seed: u64, transactions: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let log: Vec<_> = (1..=transactions).map(|scn| transaction(scn, vec![row("T"); random.usize(1..9)])).collect();
        Self {
            disk: FaultyDisk::new(seed),
            max_queue_bytes: [0, 2500, 6000, 12_000][random.usize(..4)],
            random,
            truth: log.concat(),
            log,
            forgotten: Arc::default(),
            clients: ["a", "b"].map(|name| Client { name, ..Client::default() }),
        }
    }

    /// Runs the service until the log is delivered or a fault ends it.
    fn live(&mut self, faults: Faults) -> Result<(), String> {
        self.disk.set_faults(faults);
        let outcomes = self.serve().unwrap_or_else(|error| vec![Err(error)]);
        outcomes.into_iter().try_for_each(|outcome| match outcome {
            Err(error) if matches!(error.class(), Class::DataLoss | Class::OutOfRange | Class::Internal) => {
                Err(error.to_string())
            }
            other => other.unwrap_or(Ok(())),
        })
    }

    fn serve(&mut self) -> Result<Vec<Verdict>> {
        let subscribers = &open(&self.disk)?;
        subscribers.queue().set_max_bytes(self.max_queue_bytes);
        for client in &self.clients {
            subscribers.with_subscriber(client.name, true, || Ok(()))?;
            let stored = subscribers.get(client.name)?.acknowledged_position;
            let seen = self.truth[..client.received].last().map_or("", |lcr| &lcr.position);
            if stored < client.acknowledged || subscribers.queue().end().position.as_str() < seen {
                subscribers.queue().start()?;
                return Ok(vec![Ok(Err("an acknowledgement, or an LCR that was seen, is lost".to_owned()))]);
            }
        }
        subscribers.set_state(RunState::Running);
        let (stop, truth, disk) = (&Arc::new(AtomicBool::new(false)), &self.truth, &self.disk);
        Ok(thread::scope(|scope| {
            let readers = self.clients.each_mut().map(|client| {
                let random = self.random.fork();
                scope.spawn(move || {
                    let verdict = client.follow(subscribers, disk, truth, random);
                    stop.store(true, Relaxed);
                    verdict
                })
            });
            let captured = capture(subscribers, &self.log, &self.forgotten, stop, &mut self.random);
            subscribers.set_state(RunState::Stopped);
            readers.into_iter().map(|reader| reader.join().unwrap()).chain([captured]).collect()
        }))
    }

    fn finish(&mut self) -> Result<(), String> {
        self.live(Faults::default())?;
        let is_whole = self.clients.iter().all(|client| client.received == self.truth.len());
        is_whole.then_some(()).ok_or_else(|| "a life without faults did not deliver everything".to_owned())
    }
}

fn capture(
    subscribers: &Subscribers,
    log: &[Vec<Lcr>],
    forgotten: &Arc<Mutex<Scn>>,
    stop: &Arc<AtomicBool>,
    random: &mut Rng,
) -> Verdict {
    let (store, queue) = (&subscribers.store, subscribers.queue());
    let stored = store.checkpoint("id")?.unwrap_or_default();
    promise!(stored.scanned_scn >= *forgotten.lock());
    promise!(store.source_state("source").get(b"dictionary")?.unwrap_or_default() == stored.state);
    let (mut sink, syncer) = queue.start_writing(stored.queue_end, Arc::clone(stop))?;
    let end = queue.end();
    promise!(end.commit_scn >= stored.scanned_scn);
    for (lcrs, scn) in log.iter().zip(1..).skip(end.commit_scn as usize) {
        if random.u8(..8) == 0 {
            sink.write(&mut chunk(&transaction(scn, vec![row("ABANDONED"); 3])[..3]))?;
            sink.discard_unsealed()?;
        }
        lcrs.chunks(random.usize(2..10)).try_for_each(|part| sink.write(&mut chunk(part)))?;
        syncer.scanned(scn)?;
        if random.u8(..4) == 0 {
            let state = vec![scn as u8; random.usize(1..9000)];
            let source_writes = vec![(b"dictionary".to_vec(), Some(state.clone()))];
            let checkpoint = Checkpoint { state, scanned_scn: scn, needed_scn: scn, source_writes, when_durable: None };
            let (store, forgotten) = (store.clone(), Arc::clone(forgotten));
            syncer.when_durable(move |end| {
                store.commit(WriteBatch::default().put_checkpoint("id", "source", &checkpoint, end.offset))?;
                *forgotten.lock() = scn;
                Ok(())
            })?;
        }
    }
    syncer.finish().map(Ok)
}

impl Client {
    fn follow(&mut self, subscribers: &Arc<Subscribers>, disk: &FaultyDisk, truth: &[Lcr], mut random: Rng) -> Verdict {
        let last = |received: usize| truth[..received].last().map_or("", |lcr| &lcr.position);
        loop {
            self.acknowledged = subscribers.acknowledge(self.name, last(self.received), 1)?;
            let mut stream = subscribers.subscribe(&request(self.name, last(self.received)))?;
            loop {
                match RUNTIME.block_on(stream.next())? {
                    Delivery::Lcrs(response) => {
                        let lcrs = decode(&response);
                        promise!(truth[self.received..].starts_with(&lcrs));
                        // Sometimes it takes only a part, acknowledges that, and connects again.
                        if random.u8(..4) == 0 {
                            self.received += random.usize(..=lcrs.len());
                            break;
                        }
                        self.received += lcrs.len();
                        self.acknowledged = subscribers.acknowledge(self.name, last(self.received), 1)?;
                    }
                    Delivery::Other(heartbeat) => {
                        promise!(heartbeat.position == last(self.received));
                        promise!(truth.get(self.received).is_none_or(|next| next.commit_scn > heartbeat.scanned_scn));
                        // A crash that only a deletion meets leaves the appender paused, and so stops nothing.
                        if heartbeat.capture_stopped || disk.has_crashed() {
                            return Ok(Ok(()));
                        }
                    }
                }
            }
        }
    }
}

fn simulate(seed: u64, ignored_syncs: Option<&'static str>) -> Result<(), String> {
    let mut world = World::new(seed, 50);
    for _ in 0..12 {
        let mut chance = |size| size * u32::from(world.random.u8(..3) == 0);
        let (full, bad_read, bad_sync) = (chance(30), chance(15), chance(30));
        let crash_after = Some(world.random.u64(..170));
        world.live(Faults { crash_after, full, bad_read, bad_sync, ignored_syncs, ..Faults::default() })?;
        if world.random.u8(..3) > 0 {
            world.disk.lose_power();
        }
    }
    world.finish()
}

#[test]
fn every_subscriber_gets_the_truth_through_any_faults() {
    let seeds = env::var("TAILRACE_FAULT_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        assert_eq!(simulate(seed, None), Ok(()), "seed {seed}");
    }
}

#[test]
fn power_can_fail_at_every_step() {
    for step in 0.. {
        let mut world = World::new(step, 6);
        world.max_queue_bytes = 4000;
        assert_eq!(world.live(Faults { crash_after: Some(step), ..Faults::default() }), Ok(()), "step {step}");
        let has_crashed = world.disk.has_crashed();
        world.disk.lose_power();
        assert_eq!(world.finish(), Ok(()), "step {step}");
        if !has_crashed {
            return assert!(step > 50);
        }
    }
}

#[test]
fn the_simulation_notices_each_missing_sync() {
    for ignored in [".lcr", "end", "start", "directory", "store"] {
        assert!((0..200).any(|seed| simulate(seed, Some(ignored)).is_err()), "{ignored}");
    }
}
