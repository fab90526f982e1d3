//! The whole service, from redo files to subscribers, on a faulty disk and through many crashes.
//!
//! A seed chooses the logs, the faults, all that the operator and the subscribers do, and the order in which the
//! service's threads run, so it replays exactly. `TAILRACE_SIMULATION_SEEDS=0..1000` chooses the seeds.

mod case;
mod client;
mod operator;
mod world;

use std::{
    collections::BTreeMap,
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;

use self::{case::Case, world::World};
use crate::{
    error::{Error, Reason, Result},
    queue::faulty::Faults,
    threads::Schedule,
};

/// Every kind of change to the disk: to the queue's segments, its end and start files, its directory, and the store.
const CHANGES: [&str; 14] = [
    "create lcr",
    "write lcr",
    "sync lcr",
    "cut lcr",
    "remove lcr",
    "create end",
    "write end",
    "sync end",
    "create start",
    "write start",
    "sync start",
    "sync directory",
    "write store",
    "sync store",
];

fn broken(promise: impl Into<String>) -> Error {
    Error::internal(promise)
}

/// Whether an error is only a fault of the disk being reported.
fn is_injected(reason: Reason) -> bool {
    matches!(reason, Reason::IoError | Reason::SyncFailed | Reason::DiskFull)
}

fn tolerate<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if is_injected(error.reason()) => Ok(None),
        other => other.map(Some),
    }
}

/// Works through `numbers` until `work` returns false.
fn in_parallel(numbers: impl Iterator<Item = u64> + Send, work: impl Fn(u64) -> bool + Sync) {
    let numbers = Mutex::new(numbers);
    let is_done = AtomicBool::new(false);
    let next = || numbers.lock().next().filter(|_| !is_done.load(Relaxed));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(next).for_each(|number| _ = is_done.fetch_or(!work(number), Relaxed)));
        }
    });
}

/// Also returns how many turns the threads took.
fn simulate(seed: u64, world: &mut World, ignored_syncs: Option<&'static str>) -> (Result<()>, u64) {
    Schedule::run(seed, || run_lives(world, ignored_syncs))
}

fn run_lives(world: &mut World, ignored_syncs: Option<&'static str>) -> Result<()> {
    for _ in 0..6 {
        let mut chance = |size| size * u32::from(world.random.u8(..4) == 0);
        let full = chance(40);
        let bad_read = chance(10);
        let bad_sync = chance(40);
        let crash_at_change = Some(match world.random.bool() {
            true => ("", world.random.u64(..80)),
            false => (CHANGES[world.random.usize(..CHANGES.len())], world.random.u64(..5)),
        });
        world.live(Faults { crash_at_change, full, bad_read, bad_sync, ignored_syncs, ..Faults::default() })?;
        if world.random.u8(..3) > 0 {
            world.lose_power();
        }
    }
    world.finish(Faults::default())?;
    world.compare()
}

#[test]
fn every_subscriber_gets_the_truth_through_any_faults() {
    let seeds = env::var("TAILRACE_SIMULATION_SEEDS").unwrap_or("0..14".to_owned());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let failures = Mutex::new(Vec::new());
    let totals = Mutex::new(BTreeMap::<_, u64>::new());
    in_parallel(first.parse().unwrap()..end.parse().unwrap(), |seed| {
        let mut world = World::new(seed, Case::chosen_by(seed));
        let (outcome, turns) = simulate(seed, &mut world, None);
        world.journal.count("turns", turns as usize);
        if let Err(error) = outcome {
            eprintln!("seed {seed}: {}: {error}\n  {}", error.reason(), world.journal.lines.join("\n  "));
            failures.lock().push(seed);
        }
        world.journal.counts.into_iter().for_each(|(what, count)| *totals.lock().entry(what).or_default() += count);
        failures.lock().len() < 10
    });
    println!("{:#?}", totals.into_inner());
    assert_eq!(failures.into_inner(), [0; 0], "these seeds failed");
}

#[test]
fn power_can_fail_at_every_step() {
    in_parallel(0..CHANGES.len() as u64, |index| {
        let kind = CHANGES[index as usize];
        for spared in 0.. {
            let mut world = World::plain(index * 100 + spared, Case::smallest());
            let mut has_crashed = false;
            let (outcome, _) = Schedule::run(spared, || {
                world.finish(Faults { crash_at_change: Some((kind, spared)), ..Faults::default() })?;
                has_crashed = world.disk.has_crashed();
                world.lose_power();
                world.finish(Faults::default())?;
                world.compare()
            });
            outcome.unwrap_or_else(|error| panic!("{kind}, after {spared} of them: {error}"));
            if !has_crashed {
                assert!(spared > 0, "there was no {kind}");
                break;
            }
        }
        true
    });
}

#[test]
fn a_seed_replays_exactly() {
    let replay = |seed, order| {
        let mut world = World::new(seed, Case::chosen_by(seed));
        let (outcome, turns) = simulate(order, &mut world, None);
        outcome.unwrap();
        (turns, world.disk.history(), world.received(), world.journal.lines)
    };
    in_parallel(0..4, |seed| {
        let first = replay(seed, seed);
        assert!(first == replay(seed, seed), "seed {seed} went two ways");
        assert!(seed > 0 || first.1 != replay(seed, 99).1, "the order of the threads makes no difference to the disk");
        true
    });
}

#[test]
fn each_missing_sync_shows_as_the_loss_that_it_causes() {
    let losses = [
        (".lcr", "the queue is damaged"),
        ("end", "was sent, and is not in the queue"),
        ("directory", ".lcr is missing"),
        ("store", "has lost the rules"),
    ];
    for (ignored, loss) in losses {
        let outcome = |seed, ignored| simulate(seed, &mut World::plain(seed, Case::smallest()), ignored).0;
        let shows_loss = |seed: &u64| outcome(*seed, Some(ignored)).is_err_and(|error| error.cause().contains(loss));
        let seed =
            (0..200).find(shows_loss).unwrap_or_else(|| panic!("without syncs of {ignored}, no seed shows {loss:?}"));
        outcome(seed, None).unwrap_or_else(|error| panic!("seed {seed} fails with every sync too: {error}"));
    }
}
