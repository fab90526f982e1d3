//! Runs a source's reader, preparers and builder on threads. The builder sees batches in log order however many
//! threads there are, so the output does not depend on their number.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crossbeam_channel::{Receiver, Select, Sender, bounded};
use parking_lot::MutexGuard;

use super::{Output, Progress, Supervisor};
use crate::{
    error::{Error, Result, contain},
    threads::{self, Condvar, Mutex, Spinner},
};

pub const MAX_PARALLELISM: usize = 64;
/// How many batches a thread may be ahead of the builder and still take another.
const MAX_LEAD: u64 = 2;

pub enum Cut<B> {
    Batch(B),
    /// There will be no more.
    End,
}

pub trait Reader: Send {
    type Batch: Send;

    /// The next stretch of log. Returns within a few tenths of a second, with an empty batch if nothing has arrived.
    fn cut(&mut self) -> Result<Cut<Self::Batch>>;
}

/// The work that needs no other batch. Each thread has a clone.
pub trait Preparer<B>: Clone + Send {
    type Prepared: Send;

    /// A fault in the log belongs in the result, so that what precedes it is still built.
    fn prepare(&mut self, batch: B) -> Self::Prepared;
}

/// Files changes under their transactions, cancels undone ones, and finishes each transaction at its commit.
pub trait Builder<P>: Progress + Send {
    fn build(&mut self, prepared: P, output: &mut Output) -> Result<()>;
}

/// Runs to the end of the log or the first error. Either way, every whole transaction reaches the output's sink.
pub fn run_stages<R: Reader, P: Preparer<R::Batch>>(
    parallelism: usize,
    reader: R,
    preparer: P,
    builder: &mut impl Builder<P::Prepared>,
    output: &mut Output,
    supervisor: &mut dyn Supervisor,
    stop: &AtomicBool,
) -> Result<()> {
    let build = |prepared: P::Prepared, buffer: &mut Vec<u8>| {
        if stop.load(Relaxed) {
            return Err(Error::stopped());
        }
        output.exchange_buffer(buffer);
        builder.build(prepared, output)?;
        output.flush()?;
        output.exchange_buffer(buffer);
        supervisor.between_batches(builder, output)
    };
    let result = divide(parallelism, reader, preparer, build);
    let flushed = output.abandon().and_then(|()| output.flush());
    result.and(flushed)
}

fn divide<R: Reader, P: Preparer<R::Batch>>(
    parallelism: usize,
    reader: R,
    preparer: P,
    build: impl FnMut(P::Prepared, &mut Vec<u8>) -> Result<()> + Send,
) -> Result<()> {
    match parallelism {
        ..3 => take_turns(parallelism.max(1), reader, preparer, build),
        _ => dedicate(parallelism - 2, reader, preparer, build),
    }
}

/// Each thread takes a batch through all three stages, which keeps its bytes in one core's cache. A batch that is
/// ready before its turn is left for the thread ahead to build, because waking a thread costs a good part of a batch.
fn take_turns<R: Reader, P: Preparer<R::Batch>>(
    threads: usize,
    reader: R,
    preparer: P,
    build: impl FnMut(P::Prepared, &mut Vec<u8>) -> Result<()> + Send,
) -> Result<()> {
    struct Line<T> {
        /// The batch that is being built, or is to be built next.
        next: u64,
        ready: BTreeMap<u64, Result<Cut<T>>>,
        outcome: Option<Result<()>>,
    }
    // The reader is dropped at its end or first error, so that nothing is cut past either.
    let cutting = Mutex::new((Some(reader), 0_u64));
    let line = Mutex::new(Line { next: 0, ready: BTreeMap::new(), outcome: None });
    let build = Mutex::new(build);
    let line_moved = Condvar::default();

    let work = |mut preparer: P| {
        let mut buffer = Vec::new();
        let mut spinner = Spinner::default();
        loop {
            let (cut, number) = {
                let (reader, count) = &mut *spinner.lock(&cutting);
                let Some(cut) = reader.as_mut().map(|reader| contain(|| reader.cut())) else { return };
                if !matches!(cut, Ok(Cut::Batch(_))) {
                    *reader = None;
                }
                *count += 1;
                (cut, *count - 1)
            };
            let prepared = prepare(&mut preparer, cut);
            let mut line = line.lock();
            line.ready.insert(number, prepared);
            while let Line { next, ready, outcome: None } = &mut *line
                && let Some(prepared) = ready.remove(next)
            {
                line.outcome = MutexGuard::unlocked(&mut line, || match prepared {
                    Ok(Cut::Batch(prepared)) => contain(|| build.lock()(prepared, &mut buffer)).err().map(Err),
                    end => Some(end.map(drop)),
                });
                line.next += 1;
                line_moved.notify_all();
            }
            line_moved.wait_while(&mut line, |line| number > line.next + MAX_LEAD && line.outcome.is_none());
            if line.outcome.is_some() {
                return;
            }
        }
    };
    threads::scope(|scope| {
        for _ in 1..threads {
            let preparer = preparer.clone();
            scope.spawn("worker", || work(preparer))?;
        }
        work(preparer);
        Ok::<(), Error>(())
    })?;
    line.lock().outcome.take().unwrap_or(Ok(()))
}

/// A thread for the reader and one for each preparer; the caller's is the builder. Batches go round the preparers
/// and are collected in the same order, so nothing has to be sorted.
fn dedicate<R: Reader, P: Preparer<R::Batch>>(
    preparers: usize,
    mut reader: R,
    preparer: P,
    mut build: impl FnMut(P::Prepared, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    threads::scope(|scope| {
        let mut inputs = Vec::new();
        let mut results = Vec::new();
        for _ in 0..preparers {
            let ((input, cuts), (done, result)) = (bounded(1), bounded(1));
            let mut preparer = preparer.clone();
            scope.spawn("preparer", move || {
                while let Some(cut) = receive(&cuts)
                    && send(&done, prepare(&mut preparer, cut))
                {}
            })?;
            inputs.push(input);
            results.push(result);
        }
        scope.spawn("reader", move || {
            for input in inputs.iter().cycle() {
                let cut = contain(|| reader.cut());
                let is_last = !matches!(cut, Ok(Cut::Batch(_)));
                if !send(input, cut) || is_last {
                    return;
                }
            }
        })?;
        let mut buffer = Vec::new();
        for result in results.iter().cycle() {
            match receive(result).ok_or_else(|| Error::internal("a preparer ended before the log did"))?? {
                Cut::Batch(prepared) => contain(|| build(prepared, &mut buffer))?,
                Cut::End => break,
            }
        }
        Ok(())
    })
}

fn prepare<B, P: Preparer<B>>(preparer: &mut P, cut: Result<Cut<B>>) -> Result<Cut<P::Prepared>> {
    match cut? {
        Cut::Batch(batch) => contain(|| Ok(Cut::Batch(preparer.prepare(batch)))),
        Cut::End => Ok(Cut::End),
    }
}

/// False if the receiver has ended.
fn send<T>(channel: &Sender<T>, message: T) -> bool {
    threads::yield_until(|| {
        let mut select = Select::new();
        select.send(channel);
        select.try_ready().is_ok()
    });
    channel.send(message).is_ok()
}

fn receive<T>(channel: &Receiver<T>) -> Option<T> {
    threads::yield_until(|| {
        let mut select = Select::new();
        select.recv(channel);
        select.try_ready().is_ok()
    });
    channel.recv().ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const BATCHES: u64 = 60;

    /// Where a run fails, if it does.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Failure {
        None,
        Cut(u64),
        Prepare(u64),
        Build(u64),
    }

    struct Numbers(u64, Failure);

    impl Reader for Numbers {
        type Batch = u64;

        fn cut(&mut self) -> Result<Cut<u64>> {
            let number = self.0;
            self.0 += 1;
            match number {
                _ if self.1 == Failure::Cut(number) => Err(Error::internal("cut")),
                BATCHES => Ok(Cut::End),
                _ => Ok(Cut::Batch(number)),
            }
        }
    }

    #[derive(Clone)]
    struct Uneven(Failure);

    impl Preparer<u64> for Uneven {
        type Prepared = u64;

        fn prepare(&mut self, batch: u64) -> u64 {
            assert_ne!(self.0, Failure::Prepare(batch));
            threads::sleep(Duration::from_micros(fastrand::Rng::with_seed(batch).u64(..1000)));
            batch
        }
    }

    #[test]
    fn exactly_the_batches_before_a_failure_are_built_in_order() {
        let failures = [0, 1, 31, BATCHES - 1]
            .into_iter()
            .flat_map(|at| [Failure::Cut(at), Failure::Prepare(at), Failure::Build(at)].map(|failure| (failure, at)));
        for (failure, count) in failures.chain([(Failure::None, BATCHES)]) {
            for parallelism in [1, 2, 3, 6] {
                let mut built = Vec::new();
                let build = |batch, _: &mut Vec<u8>| {
                    if failure == Failure::Build(batch) {
                        return Err(Error::stopped());
                    }
                    built.push(batch);
                    Ok(())
                };
                let result = divide(parallelism, Numbers(0, failure), Uneven(failure), build);
                assert_eq!(result.is_ok(), failure == Failure::None, "{failure:?} at parallelism {parallelism}");
                assert_eq!(built, Vec::from_iter(0..count), "{failure:?} at parallelism {parallelism}");
            }
        }
    }
}
