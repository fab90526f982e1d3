//! The thread on which the driver runs for one session, so that its hangs and panics reach no caller.

use std::{
    cell::OnceCell,
    panic,
    sync::{
        Arc, Once, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::failure::{refusal, unavailable};
use crate::{
    error::{Class, Error, Reason, Result},
    threads,
};

/// How soon a wait notices a stop or a panic.
pub const WAKE_EVERY: Duration = Duration::from_millis(100);

type Job = Box<dyn FnOnce(&oracledb::Connection) + Send>;

/// Why a session can no longer be used.
type Breakage = Arc<OnceLock<Error>>;

thread_local! {
    /// Set on a driver's thread, once it has logged in.
    static BREAKAGE: OnceCell<Breakage> = const { OnceCell::new() };
}

/// The thread logs off and ends when the last clone is dropped.
#[derive(Clone)]
pub struct Driver {
    jobs: Sender<Job>,
    breakage: Breakage,
    stop: Arc<AtomicBool>,
}

impl Driver {
    /// Every wait ends early once `stop` is set.
    pub fn start(
        connect: impl FnOnce() -> Result<oracledb::Connection> + Send + 'static,
        patience: Duration,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        static PREPARE: Once = Once::new();
        PREPARE.call_once(|| {
            // The driver takes rustls's default provider, and there is none while two are built in.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            keep_panics_from_unwinding();
        });

        let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
        let (reply, connected) = crossbeam_channel::bounded(1);
        let driver = Self { jobs, breakage: Breakage::default(), stop };
        let breakage = Arc::clone(&driver.breakage);
        threads::spawn("oracle-driver", move || {
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(connect));
            let connection = match outcome.unwrap_or_else(|_| Err(login_panicked())) {
                Ok(connection) => connection,
                Err(error) => return drop(reply.send(Err(error))),
            };
            BREAKAGE.with(|cell| drop(cell.set(breakage)));
            let _ = reply.send(Ok(()));
            for job in queue {
                job(&connection);
            }
        })?;
        driver.wait(&connected, patience)?;
        Ok(driver)
    }

    pub fn is_broken(&self) -> bool {
        self.breakage.get().is_some()
    }

    pub fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        job: impl FnOnce(&oracledb::Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(error) = self.breakage.get() {
            return Err(error.clone());
        }
        let (reply, outcome) = crossbeam_channel::bounded(1);
        self.run_later(move |connection| drop(reply.send(job(connection))));
        self.wait(&outcome, patience).inspect_err(|error| {
            if matches!(error.class(), Class::Unavailable | Class::Halted) {
                let _ = self.breakage.set(error.clone());
            }
        })
    }

    fn wait<T>(&self, outcome: &Receiver<Result<T>>, patience: Duration) -> Result<T> {
        let began = Instant::now();
        loop {
            match outcome.recv_timeout(WAKE_EVERY) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::internal("the Oracle driver's thread ended")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Some(error) = self.breakage.get() {
                return Err(error.clone());
            }
            if self.stop.load(Relaxed) {
                return Err(Error::stopped());
            }
            if began.elapsed() >= patience {
                return Err(unavailable(format!("Oracle has not answered for {} s", patience.as_secs()))
                    .remedy("If it is only slow, add ?timeout=SECONDS to its address"));
            }
        }
    }

    /// Does not wait for the job.
    pub fn run_later(&self, job: impl FnOnce(&oracledb::Connection) + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    pub fn hold<T: Send + 'static>(&self, value: T) -> Held<T> {
        Held { value: Some(value), jobs: self.jobs.clone() }
    }
}

/// A cursor or a LOB. Dropping one takes the connection's lock, so that is left to the driver's thread too.
pub struct Held<T: Send + 'static> {
    /// `None` while a job has it, and for good if that job never returns.
    pub value: Option<T>,
    jobs: Sender<Job>,
}

impl<T: Send + 'static> Drop for Held<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            let _ = self.jobs.send(Box::new(move |_| drop(value)));
        }
    }
}

/// A panic poisons the connection's lock, and the driver's statements unwrap that lock when they are dropped. So
/// unwinding would panic a second time, which aborts the process. The thread is parked for good instead.
fn keep_panics_from_unwinding() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        let Ok(Some(breakage)) = BREAKAGE.try_with(|cell| cell.get().cloned()) else { return };
        let cause = format!("the Oracle driver failed: {}", panic.payload_as_str().unwrap_or("no message"));
        let error = refusal(Reason::OracleDriverFailed, cause).remedy("Nothing was lost. Please report it");
        let _ = breakage.set(error);
        loop {
            thread::park();
        }
    }));
}

fn login_panicked() -> Error {
    refusal(Reason::OracleDriverFailed, "the Oracle driver failed while logging in").remedy(
        "It does so if the server requires native network encryption, which it lacks. Connect by TLS, with tcps://, \
         or set SQLNET.ENCRYPTION_SERVER and SQLNET.CRYPTO_CHECKSUM_SERVER to REQUESTED",
    )
}
