//! Private PostgreSQL clusters on loopback. The superuser is `postgres`, and every login is trusted.
//!
//! The programs come from `TAILRACE_TEST_PG_BIN`, else PATH, else the newest in /usr/lib/postgresql.
//! A test that needs version 15 or 18 asks for it with [`Cluster::start_version`].

use std::{
    env, fs,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(120);

static BIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut installed: Vec<_> = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().collect();
    installed.sort_by_key(|entry| entry.file_name().to_string_lossy().parse::<u32>().ok());
    let on_path = || {
        let path = env::var_os("PATH").unwrap_or_default();
        let debian = installed.iter().rev().map(|entry| entry.path().join("bin"));
        // Through any link, to where the other programs are too.
        let real = |dir: PathBuf| Some(dir.join("initdb").canonicalize().ok()?.parent()?.to_owned());
        env::split_paths(&path).chain(debian).find_map(real)
    };
    let chosen = env::var_os("TAILRACE_TEST_PG_BIN").map(PathBuf::from).or_else(on_path);
    chosen.expect("PostgreSQL is not installed: install it, or set TAILRACE_TEST_PG_BIN")
});

/// The programs of one major version, wherever Debian or scripts/setup.sh has put them.
fn programs_of(major: u32) -> PathBuf {
    let places = [
        format!("/usr/lib/postgresql/{major}/bin"),
        format!("/opt/pg{major}/bin"),
        format!("{}/.tools/pg{major}/bin", env!("CARGO_MANIFEST_DIR")),
    ];
    let found = places.into_iter().map(PathBuf::from).find(|dir| dir.join("initdb").exists());
    found.unwrap_or_else(|| panic!("PostgreSQL {major} is not installed: run the tests with scripts/test"))
}

/// A fresh data directory, made once for each build of PostgreSQL and copied for each cluster.
fn template(bin: &Path) -> PathBuf {
    static MAKING: Mutex<()> = Mutex::new(());
    let _making = MAKING.lock();
    let version = Command::new(bin.join("postgres")).arg("--version").output().unwrap().stdout;
    let build = crc32fast::hash(&[bin.as_os_str().as_encoded_bytes(), &version].concat());
    let template = env::temp_dir().join(format!("tailrace-initdb-{}-{build:08x}", geteuid().as_raw()));
    if !template.exists() {
        let scratch = owned_dir();
        initdb(bin, &scratch.path().join("data"), &[]);
        // Fails if another test run was quicker, whose directory is as good.
        let _ = fs::rename(scratch.path().join("data"), &template);
    }
    template
}

fn initdb(bin: &Path, dir: &Path, more_flags: &[&str]) {
    let flags = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"];
    succeed(as_owner(bin.join("initdb")).args(flags).args(more_flags).arg(dir));
}

fn as_owner(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").stdin(Stdio::null());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_to_owner(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn owned_dir() -> TempDir {
    let dir = tempfile::Builder::new().prefix("tailrace-pg-").tempdir().unwrap();
    give_to_owner(dir.path());
    dir
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

/// Below the range that the kernel hands out, so that nothing else takes it while a cluster is down.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(15_000..32_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Cluster {
    bin: PathBuf,
    dir: TempDir,
    port: u16,
    postmaster: Option<Child>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// `settings` are lines of postgresql.conf.
    pub fn start_with(settings: &[&str]) -> Self {
        Self::start_from(BIN.clone(), settings)
    }

    pub fn start_version(major: u32, settings: &[&str]) -> Self {
        Self::start_from(programs_of(major), settings)
    }

    fn start_from(bin: PathBuf, settings: &[&str]) -> Self {
        let mut cluster = Self { bin, dir: owned_dir(), port: free_port(), postmaster: None };
        succeed(as_owner("cp").arg("-Rp").arg(template(&cluster.bin)).arg(cluster.data_dir()));
        let defaults = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nwal_level = logical\nfsync = off\n\
            shared_buffers = 16MB\nmax_connections = 50\nmax_wal_size = 256MB\ndynamic_shared_memory_type = mmap\njit = off";
        cluster.write_file("postgresql.conf", &format!("{defaults}\n{}\n", settings.join("\n")));
        cluster.restart();
        cluster
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// The superuser's URL for the database `postgres`.
    pub fn url(&self) -> String {
        self.url_for("postgres", "postgres")
    }

    pub fn url_for(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/{database}", self.port)
    }

    /// A client program, such as `pgbench` or `psql`, aimed at the database `postgres`.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        command
    }

    /// Puts a file, such as pg_hba.conf or a key, in the data directory.
    pub fn write_file(&self, name: &str, content: &str) {
        let path = self.data_dir().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        give_to_owner(&path);
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("log")).unwrap_or_default()).into_owned()
    }

    pub fn session(&self) -> Session {
        self.session_for("postgres", "postgres")
    }

    pub fn session_for(&self, user: &str, database: &str) -> Session {
        Session::open(&self.url_for(user, database)).unwrap()
    }

    /// Runs statements in a session of their own; see [`Session::sql`].
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.session().sql(sql)
    }

    pub fn major_version(&self) -> u32 {
        self.sql("SHOW server_version_num")[0].parse::<u32>().unwrap() / 10_000
    }

    /// `kill -9` of the postmaster and of every process that it started.
    pub fn kill(&mut self) {
        let Some(mut postmaster) = self.postmaster.take() else { return };
        let pid = Pid::from_child(&postmaster);
        // Stopped first, so that it neither forks nor reaps while its children are listed.
        let _ = kill_process(pid, Signal::STOP);
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", postmaster.id())).unwrap_or_default();
        for child in children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)) {
            let _ = kill_process(child, Signal::KILL);
        }
        let _ = postmaster.kill();
        let _ = postmaster.wait();
    }

    /// Starts an empty cluster, with a system identifier of its own, on the same port.
    pub fn become_another_system(&mut self) {
        self.stop();
        let settings = fs::read_to_string(self.data_dir().join("postgresql.conf")).unwrap();
        fs::remove_dir_all(self.data_dir()).unwrap();
        initdb(&self.bin, &self.data_dir(), &[]);
        self.write_file("postgresql.conf", &settings);
        self.restart();
    }

    /// Runs pg_upgrade, and starts the new version on the same port.
    pub fn upgrade_to(&mut self, major: u32) {
        self.stop();
        let settings = fs::read_to_string(self.data_dir().join("postgresql.conf")).unwrap();
        let old_data = self.dir.path().join("old");
        fs::rename(self.data_dir(), &old_data).unwrap();
        let old_bin = std::mem::replace(&mut self.bin, programs_of(major));
        initdb(&self.bin, &self.data_dir(), &["--no-data-checksums"]);
        self.write_file("postgresql.conf", &settings);
        let mut upgrade = as_owner(self.bin.join("pg_upgrade"));
        upgrade.current_dir(self.dir.path()).args(["-U", "postgres", "--no-sync", "-b"]).arg(old_bin);
        succeed(upgrade.arg("-d").arg(old_data).arg("-D").arg(self.data_dir()));
        self.restart();
    }

    /// A standby that streams from this cluster, and that can synchronize slots when asked to.
    pub fn start_standby(&self) -> Self {
        let mut standby = Self { bin: self.bin.clone(), dir: owned_dir(), port: free_port(), postmaster: None };
        let mut backup = as_owner(self.bin.join("pg_basebackup"));
        backup.args(["-d", &self.url(), "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "--create-slot"]);
        succeed(backup.args(["--slot=standby", "-D"]).arg(standby.data_dir()));
        let settings = fs::read_to_string(standby.data_dir().join("postgresql.conf")).unwrap();
        standby.write_file("postgresql.conf", &format!("{settings}hot_standby_feedback = on\n"));
        standby.restart();
        standby
    }

    /// A fast, clean shutdown.
    pub fn stop(&mut self) {
        self.signal_and_wait(Signal::INT);
    }

    fn signal_and_wait(&mut self, signal: Signal) {
        let Some(postmaster) = &mut self.postmaster else { return };
        let _ = kill_process(Pid::from_child(postmaster), signal);
        let deadline = Instant::now() + PATIENCE;
        while postmaster.try_wait().unwrap().is_none() {
            if Instant::now() > deadline {
                self.kill();
                panic!("PostgreSQL did not shut down:\n{}", self.log());
            }
            thread::sleep(Duration::from_millis(10));
        }
        self.postmaster = None;
    }

    /// Starts it on the same port, after stopping it if it runs, and waits until it takes connections.
    pub fn restart(&mut self) {
        self.stop();
        let deadline = Instant::now() + PATIENCE;
        loop {
            // It exits at once while processes of a killed predecessor are still around.
            if self.postmaster.as_mut().is_none_or(|postmaster| postmaster.try_wait().unwrap().is_some()) {
                let log = fs::File::options().create(true).append(true).open(self.dir.path().join("log")).unwrap();
                let mut postgres = as_owner(self.bin.join("postgres"));
                postgres.arg("-D").arg(self.data_dir()).args(["-p", &self.port.to_string()]);
                self.postmaster = Some(postgres.stdout(Stdio::null()).stderr(log).spawn().unwrap());
            }
            thread::sleep(Duration::from_millis(30));
            let status = fs::read_to_string(self.data_dir().join("postmaster.pid")).unwrap_or_default();
            let is_ours = status.lines().next() == self.postmaster.as_ref().map(|p| p.id().to_string()).as_deref();
            if is_ours && status.lines().last().is_some_and(|line| line.trim() == "ready") {
                return;
            }
            assert!(Instant::now() < deadline, "PostgreSQL did not start:\n{}", self.log());
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            eprintln!("PostgreSQL's log ends:\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]);
        }
        // Unlike a kill, this frees its shared memory.
        self.signal_and_wait(Signal::QUIT);
    }
}

/// One blocking connection. Not for use inside an async test.
pub struct Session {
    client: tokio_postgres::Client,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Result<Self, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).map_err(describe)?;
        runtime.spawn(connection);
        Ok(Self { client, runtime })
    }

    /// Sends one query string, and returns all its rows with `|` between values and `NULL` for a null.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        match self.try_sql(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}: {error}"),
        }
    }

    /// Runs each statement by itself, and so in its own transaction unless one is open.
    #[track_caller]
    pub fn each(&self, statements: &[&str]) {
        for statement in statements {
            self.sql(statement);
        }
    }

    pub fn try_sql(&self, sql: &str) -> Result<Vec<String>, String> {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).map_err(describe)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL"))),
            _ => None,
        });
        Ok(rows.map(|values| values.collect::<Vec<_>>().join("|")).collect())
    }

    /// Repeats a query until its first row is `expected`.
    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &str) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let rows = self.try_sql(sql);
            if rows.as_ref().is_ok_and(|rows| rows.first().is_some_and(|row| row == expected)) {
                return;
            }
            assert!(Instant::now() < deadline, "{sql} gave {rows:?}, not {expected}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn describe(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), ToString::to_string)
}

#[test]
fn a_killed_cluster_comes_back_with_its_rows() {
    let mut cluster = Cluster::start();
    cluster.sql("CREATE TABLE t AS SELECT 1 AS a, NULL::text AS b");
    cluster.kill();
    assert!(Session::open(&cluster.url()).is_err());
    cluster.restart();
    assert_eq!(cluster.sql("TABLE t"), ["1|NULL"]);
}

#[test]
fn a_cluster_has_the_version_that_was_asked_for() {
    assert_eq!([15, 18].map(|major| Cluster::start_version(major, &[]).major_version()), [15, 18]);
}
