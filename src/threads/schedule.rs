//! A stepped schedule with a clock of its own: one thread runs at a time, and a seed decides which.
//!
//! Each waiting thread has a time at which it wakes. When the running thread sleeps, the clock jumps to the earliest of
//! those times. All other waits poll, at random intervals. Threads outside a schedule get the real calls.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    sync::{Arc, mpsc},
    thread::{self, ThreadId},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::MutexGuard;

const LONGEST_POLL_MICROS: u64 = 20_000;
/// In real time. A thread that blocks in a call that the schedule cannot see never ends its turn.
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(300);

thread_local!(static CURRENT: RefCell<Option<Shared>> = const { RefCell::new(None) });

type Shared = Arc<parking_lot::Mutex<Schedule>>;

pub struct Schedule {
    now: Instant,
    random: fastrand::Rng,
    /// By the time of waking, and then in the order of falling asleep.
    sleepers: BTreeMap<(Instant, u64), mpsc::Sender<()>>,
    turns: u64,
    ended: HashSet<ThreadId>,
}

impl Schedule {
    /// Runs `work`, and the threads that it starts, in steps. Also returns how many turns they took.
    pub fn run<T>(seed: u64, work: impl FnOnce() -> T) -> (T, u64) {
        let random = fastrand::Rng::with_seed(seed);
        let schedule = Self { now: Instant::now(), random, sleepers: BTreeMap::new(), turns: 0, ended: HashSet::new() };
        let schedule = Shared::new(schedule.into());
        CURRENT.set(Some(Arc::clone(&schedule)));
        let outcome = work();
        // A thread may have said that it is done, and not yet have dropped all that it holds.
        yield_until(|| schedule.lock().sleepers.is_empty());
        CURRENT.take();
        (outcome, schedule.lock().turns)
    }

    fn book_turn(&mut self, delay: Duration) -> mpsc::Receiver<()> {
        let (wake, turn) = mpsc::channel();
        self.turns += 1;
        self.sleepers.insert((self.now + delay, self.turns), wake);
        turn
    }

    fn wake_next(&mut self) {
        if let Some(((time, _), wake)) = self.sleepers.pop_first() {
            self.now = time;
            let _ = wake.send(());
        }
    }
}

/// `None` on a thread that runs freely.
fn with_schedule<T>(work: impl FnOnce(&mut Schedule) -> T) -> Option<T> {
    CURRENT.with_borrow(|schedule| Some(work(&mut schedule.as_ref()?.lock())))
}

fn await_turn(turn: &mpsc::Receiver<()>) {
    turn.recv_timeout(LONGEST_WAIT_FOR_TURN).expect("a thread blocks on a lock or a wait that is not from `threads`");
}

pub fn now() -> Instant {
    with_schedule(|schedule| schedule.now).unwrap_or_else(Instant::now)
}

/// Files carry real times, which no seed decides, so under a schedule each one counts as just changed.
pub fn age(changed: SystemTime) -> Option<Duration> {
    with_schedule(|_| Duration::ZERO).or_else(|| changed.elapsed().ok())
}

pub fn sleep(time: Duration) {
    let turn = with_schedule(|schedule| {
        let turn = schedule.book_turn(time);
        schedule.wake_next();
        turn
    });
    turn.map_or_else(|| thread::sleep(time), |turn| await_turn(&turn));
}

/// Sometimes lets other threads get ahead of this one.
pub fn preempt() {
    if with_schedule(|schedule| schedule.random.u8(..8) == 0) == Some(true) {
        let mut is_first = true;
        yield_until(|| !std::mem::take(&mut is_first));
    }
}

pub fn yield_until(mut is_ready: impl FnMut() -> bool) {
    while let Some(micros) = with_schedule(|schedule| schedule.random.u64(1..LONGEST_POLL_MICROS))
        && !is_ready()
    {
        sleep(Duration::from_micros(micros));
    }
}

/// Puts a new thread's work under the schedule of the thread that starts it.
pub fn adopt(work: impl FnOnce() + Send) -> impl FnOnce() + Send {
    struct EndOfThread;
    impl Drop for EndOfThread {
        fn drop(&mut self) {
            with_schedule(|schedule| {
                schedule.ended.insert(thread::current().id());
                schedule.wake_next();
            });
        }
    }
    let schedule = CURRENT.with_borrow(Clone::clone);
    let turn = with_schedule(|schedule| schedule.book_turn(Duration::ZERO));
    move || {
        CURRENT.set(schedule);
        turn.inspect(await_turn);
        let _even_after_a_panic = EndOfThread;
        work();
    }
}

pub fn await_end(thread: ThreadId) {
    yield_until(|| with_schedule(|schedule| schedule.ended.contains(&thread)) == Some(true));
}

#[derive(Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        preempt();
        yield_until(|| !self.0.is_locked());
        self.0.lock()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }
}

#[derive(Default)]
pub struct Condvar(parking_lot::Condvar);

impl Condvar {
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, condition: impl FnMut(&mut T) -> bool) {
        self.wait_while_for(guard, condition, Duration::MAX);
    }

    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        limit: Duration,
    ) {
        let Some(began) = with_schedule(|schedule| schedule.now) else {
            self.0.wait_while_for(guard, condition, limit);
            return;
        };
        let mutex = MutexGuard::mutex(guard);
        let mut is_over = |value: &mut T| !condition(value) || now() - began >= limit;
        if !is_over(guard) {
            MutexGuard::unlocked(guard, || {
                yield_until(|| mutex.try_lock().is_some_and(|mut value| is_over(&mut value)))
            });
        }
    }
}
