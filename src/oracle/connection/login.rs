//! Opening sessions: the password, the check that it is the right database, and not locking the account.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    driver::{Driver, WAKE_EVERY},
    failure::{self, Attempt, ora_code, refusal},
    session::Session,
    sql,
    url::Url,
};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::dictionary::Facts,
    pipeline::AccessPolicy,
};

/// For this long, a failed login is the answer to others with the same address and password, so that they do not each
/// wait for a silent database in turn.
const REPEAT_FAILURE_FOR: Duration = Duration::from_secs(1);
/// Long enough for every capture to have tried after an outage. Oracle locks an account after ten wrong passwords.
const REPEAT_REFUSAL_FOR: Duration = Duration::from_secs(5);

/// Locked while logging in.
type LastFailure = Mutex<Option<Failure>>;

/// For the whole server, since several sources can have one account.
static LAST_FAILURES: Mutex<Vec<(Url, Arc<LastFailure>)>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Login {
    url: Url,
    secret: String,
    access: Arc<dyn AccessPolicy>,
    is_sysdba: bool,
    /// What the database must be.
    expected: Option<Arc<Facts>>,
    stop: Arc<AtomicBool>,
    /// How often a [`Link`] has lost its connection.
    outages: Arc<AtomicU64>,
}

struct Failure {
    until: Instant,
    password: String,
    error: Error,
}

impl Failure {
    fn new(password: &str, error: &Error) -> Self {
        let is_refusal = error.reason() == Reason::OracleLoginFailed && ora_code(error).is_some();
        let until = Instant::now() + if is_refusal { REPEAT_REFUSAL_FOR } else { REPEAT_FAILURE_FOR };
        Self { until, password: password.to_owned(), error: error.clone() }
    }

    fn is_recent(&self) -> bool {
        Instant::now() < self.until
    }
}

fn last_failure_at(url: &Url) -> Arc<LastFailure> {
    let mut all = LAST_FAILURES.lock();
    all.retain(|(_, last)| Arc::strong_count(last) > 1 || last.lock().as_ref().is_some_and(Failure::is_recent));
    if let Some((_, last)) = all.iter().find(|(known, _)| known == url) {
        return Arc::clone(last);
    }
    let last = Arc::default();
    all.push((url.clone(), Arc::clone(&last)));
    last
}

impl Login {
    /// Refuses a host that the policy does not allow. Does not connect.
    pub fn new(url: &str, secret: &str, access: &Arc<dyn AccessPolicy>) -> Result<Self> {
        let url = Url::parse(url)?;
        access.check_host(&url.host)?;
        if secret.is_empty() {
            return Err(Error::invalid(format!("there is no password secret for {url}"))
                .remedy("Declare one as [secrets.NAME] in the server's config file, and give its name"));
        }
        Ok(Self {
            url,
            secret: secret.to_owned(),
            access: Arc::clone(access),
            is_sysdba: false,
            expected: None,
            stop: Arc::default(),
            outages: Arc::default(),
        })
    }

    pub fn with_sysdba(self) -> Self {
        Self { is_sysdba: true, ..self }
    }

    /// From now on, refuses any database but the one that a snapshot was taken of.
    pub fn expect(&mut self, facts: Facts) {
        self.expected = Some(Arc::new(facts));
    }

    /// A login whose sessions stop waiting once `stop` is set.
    pub fn until(&self, stop: &Arc<AtomicBool>) -> Self {
        Self { stop: Arc::clone(stop), outages: Arc::default(), ..self.clone() }
    }

    pub fn user(&self) -> &str {
        &self.url.user
    }

    pub fn password(&self) -> Result<String> {
        self.access.password(&self.secret, std::slice::from_ref(&self.url.host))
    }

    pub fn connect(&self) -> Result<Session> {
        let password = self.password()?;
        let open = || {
            let session = self.open_in_turn(&password)?;
            if let Some(facts) = &self.expected {
                check_database(&session, facts)?;
            }
            Ok(session)
        };
        open().map_err(|error: Error| error.at(format_args!("cannot log in to {}", self.url)))
    }

    fn open_in_turn(&self, password: &str) -> Result<Session> {
        let last = last_failure_at(&self.url);
        let mut last = self.wait_for_turn(&last)?;
        if let Some(failure) = last.as_ref().filter(|failure| failure.password == password && failure.is_recent()) {
            return Err(failure.error.clone());
        }
        self.open(password).inspect_err(|error| {
            // One capture's stop is no answer for another.
            if !self.stop.load(Relaxed) {
                *last = Some(Failure::new(password, error));
            }
        })
    }

    fn wait_for_turn<'a>(&self, last: &'a LastFailure) -> Result<MutexGuard<'a, Option<Failure>>> {
        loop {
            if let Some(turn) = last.try_lock_for(WAKE_EVERY) {
                return Ok(turn);
            }
            if self.stop.load(Relaxed) {
                return Err(Error::stopped());
            }
        }
    }

    fn open(&self, password: &str) -> Result<Session> {
        let url = self.url.clone();
        let mut config = oracledb::Config::default()
            .set_credentials(&url.user, password)
            .set_transport_connect_timeout(Some(url.timeout));
        if self.is_sysdba {
            config = config.set_auth_mode(oracledb::AUTH_MODE_SYSDBA);
        }
        if let Some(wallet) = &url.wallet_location {
            config = config.set_wallet_location(wallet);
        }
        let connect = move || {
            let connected = config.set_connect_string(&url.descriptor()).and_then(oracledb::connect);
            connected.map_err(|error| {
                let ours = failure::from_driver(&error, Attempt { user: &url.user, sql: "" });
                // The driver does not tell a refused certificate from a refused connection.
                let may_be_tls = url.is_tls && *error.kind() == oracledb::ErrorKind::StreamOperation;
                if may_be_tls { ours.remedy(failure::TLS_REMEDY) } else { ours }
            })
        };
        let driver = Driver::start(connect, self.url.timeout, Arc::clone(&self.stop))?;
        Ok(Session::new(driver, self.user(), self.url.timeout))
    }
}

fn check_database(session: &Session, facts: &Facts) -> Result<()> {
    let row = session.row(sql::IDENTITY, &[])?;
    let dbid: u32 = row.get(0)?;
    let role: &str = row.get(1)?;
    let container: &str = row.get(2)?;
    let cause = if let Some(own) = facts.dbid.filter(|own| *own != dbid) {
        format!("it has DBID {dbid}, and the source has DBID {own}")
    } else if facts.container_id != 0 && container != facts.source_database {
        format!("it is container {container}, and the source is {}", facts.source_database)
    } else if role != "PRIMARY" {
        format!("it is a {role} database")
    } else {
        return Ok(());
    };
    Err(refusal(Reason::WrongDatabase, cause).remedy("Give the source the address of its primary database"))
}

/// A session that is opened when it is first needed, and again after it has broken.
pub struct Link {
    login: Login,
    /// With the number of outages before it was opened.
    session: Option<(Session, u64)>,
}

impl Link {
    pub fn new(login: Login) -> Self {
        Self { login, session: None }
    }

    /// The second argument of `work` says whether the session is a new one.
    pub fn with<T>(&mut self, work: impl FnOnce(&Session, bool) -> Result<T>) -> Result<T> {
        // What cuts one connection off usually cuts them all, and each would take its own timeout to find that out.
        let outages = self.login.outages.load(Relaxed);
        let kept = self.session.take().filter(|(session, before)| *before == outages && !session.is_broken());
        let is_new = kept.is_none();
        let session = kept.map_or_else(|| self.login.connect(), |(session, _)| Ok(session))?;
        let outcome = work(&session, is_new);
        if outcome.as_ref().is_err_and(|error| error.class() == Class::Unavailable) {
            let _ = self.login.outages.compare_exchange(outages, outages + 1, Relaxed, Relaxed);
        }
        self.session = Some((session, outages));
        outcome
    }
}
