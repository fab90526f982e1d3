//! Threads, waits and the clock, for code that the fault simulation runs.
//!
//! In the product these are the plain ones. In tests, a thread may be under a [`Schedule`] that decides when it runs.
//! A lock has to come from here if it is held across a wait, a write to the queue, or the taking of such a lock.

#[cfg(test)]
mod schedule;

#[cfg(not(test))]
pub use std::thread::sleep;
use std::{
    cell::RefCell,
    thread::{self, JoinHandle, ThreadId},
    time::{Duration, Instant},
};

#[cfg(not(test))]
pub use parking_lot::{Condvar, Mutex};

#[cfg(test)]
pub use self::schedule::{Condvar, Mutex, Schedule, age, now, preempt, sleep, yield_until};
#[cfg(test)]
use self::schedule::{adopt, await_end};
use crate::error::{IoContext, Result};

#[cfg(not(test))]
pub fn now() -> Instant {
    Instant::now()
}

/// How long ago a file was changed. `None` for a time in the future.
#[cfg(not(test))]
pub fn age(changed: std::time::SystemTime) -> Option<Duration> {
    changed.elapsed().ok()
}

/// Put before a blocking call from elsewhere. Under a schedule, it lets others run until that call would not block.
#[cfg(not(test))]
pub fn yield_until(_is_ready: impl FnMut() -> bool) {}

#[cfg(not(test))]
fn adopt<F>(work: F) -> F {
    work
}

#[cfg(not(test))]
fn await_end(_: ThreadId) {}

/// Takes a lock without sleeping for as long as its holders have been quicker than waking a thread is.
#[derive(Default)]
pub struct Spinner {
    last_wait: Duration,
}

impl Spinner {
    /// Under a schedule, the holder would not run meanwhile.
    const PATIENCE: Duration = if cfg!(test) { Duration::ZERO } else { Duration::from_micros(100) };

    pub fn lock<'a, T>(&mut self, mutex: &'a Mutex<T>) -> parking_lot::MutexGuard<'a, T> {
        let began = Instant::now();
        let guard = loop {
            if self.last_wait.max(began.elapsed()) >= Self::PATIENCE {
                break mutex.lock();
            }
            match mutex.try_lock() {
                Some(guard) => break guard,
                None => thread::yield_now(),
            }
        };
        self.last_wait = began.elapsed();
        guard
    }
}

pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(adopt(work)).doing(|| "start a thread")
}

pub fn join(thread: JoinHandle<()>) {
    await_end(thread.thread().id());
    let _ = thread.join();
}

pub struct Scope<'scope, 'env> {
    scope: &'scope thread::Scope<'scope, 'env>,
    threads: RefCell<Vec<ThreadId>>,
}

/// As [`thread::scope`].
pub fn scope<'env, T>(body: impl for<'scope> FnOnce(&Scope<'scope, 'env>) -> T) -> T {
    thread::scope(|scope| {
        let scope = Scope { scope, threads: RefCell::default() };
        let outcome = body(&scope);
        scope.threads.take().into_iter().for_each(await_end);
        outcome
    })
}

impl<'scope> Scope<'scope, '_> {
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'scope) -> Result<()> {
        let spawned = thread::Builder::new().name(name.to_owned()).spawn_scoped(self.scope, adopt(work));
        self.threads.borrow_mut().push(spawned.doing(|| "start a thread")?.thread().id());
        Ok(())
    }
}
