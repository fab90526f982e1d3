//! How a capture takes what its source does, with a source that fails on cue.

use std::{
    collections::VecDeque,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    environment::Settings,
    run::status::status,
    service::Service,
    source::SourceEntry,
    state::{CAPTURES, SourceRecord, records},
};
use crate::{
    error::{Class, Error, Reason, Result},
    grpc::calls,
    lcr::Scn,
    pipeline::{
        AccessPolicy, Checkpoint, Database, Output, Progress, RetainedLog, Run, Slots, Source, Supervisor, Tolerance,
    },
    proto::{
        self, AddRulesRequest, CaptureState, CaptureStatus, CreateCaptureRequest, DeleteCaptureRequest, Dialect,
        DictionaryVersion, Finding, ReadProgress, RuleKind, StartCaptureRequest, TableDefinition, TableName,
    },
    rules::{Catalog, Rules, simple_rule},
    threads::{self, Schedule},
};

#[derive(Default)]
struct Scripted {
    /// How the next runs end; `None` is a panic. When there is no more, a run idles.
    endings: Mutex<VecDeque<Option<Class>>>,
    unreachable: AtomicBool,
    hangs: AtomicBool,
    slots: AtomicUsize,
}

pub struct Empty;

impl Catalog for Empty {
    fn table(&self, _: &str, _: &str) -> Option<Arc<TableDefinition>> {
        None
    }

    fn names(&self) -> Vec<TableName> {
        Vec::new()
    }

    fn scope(&self) -> Option<Vec<String>> {
        None
    }
}

impl Progress for Empty {
    fn scanned_scn(&self) -> Scn {
        10
    }

    fn report(&self) -> ReadProgress {
        ReadProgress { caught_up: true, ..Default::default() }
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(Self))
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        None
    }
}

impl AccessPolicy for Empty {
    fn check_path(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn check_host(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn password(&self, _: &str, _: &[String]) -> Result<String> {
        Ok(String::new())
    }
}

impl Scripted {
    fn connect(&self) -> Result<()> {
        if self.unreachable.load(Relaxed) {
            Err(Error::new(Class::Unavailable, Reason::PostgresUnavailable, "it is down"))
        } else {
            Ok(())
        }
    }
}

impl Slots for Scripted {
    fn admit_rules(&self, _: &str, _: &Rules, _: &Tolerance) -> Result<Vec<String>> {
        self.connect().map(|()| Vec::new())
    }

    fn remove_capture(&self, _: &str) -> Result<()> {
        self.connect()?;
        self.slots.fetch_sub(1, Relaxed);
        Ok(())
    }

    fn retained_log(&self, _: &str) -> Result<RetainedLog> {
        Ok(RetainedLog::default())
    }
}

impl Source for Scripted {
    fn slots(&self) -> Option<&dyn Slots> {
        Some(self)
    }

    fn database(&self) -> Database {
        let (name, identifier) = ("DB".to_owned(), "1".to_owned());
        Database { dialect: Dialect::Oracle, name, identifier, first_scn: 1, position_width: 20 }
    }

    fn catalog(&self, _: Option<Scn>) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(Empty))
    }

    fn dictionary_versions(&self) -> Result<Vec<DictionaryVersion>> {
        Ok(Vec::new())
    }

    fn prune(&self, _: Scn) -> Result<()> {
        Ok(())
    }

    fn add_capture(&self, _: &str, _: Option<Scn>) -> Result<Scn> {
        self.slots.fetch_add(1, Relaxed);
        Ok(1)
    }

    fn check_start(&self, _: Scn, _: Scn) -> Result<()> {
        Ok(())
    }

    fn check(&self, _: &str, _: &Rules) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn run(&self, _: Run, output: &mut Output, supervisor: &mut dyn Supervisor) -> Result<()> {
        let ending = self.endings.lock().pop_front();
        if let Some(ending) = ending {
            return Err(Error::new(ending.expect("a bug"), Reason::CorruptLog, "on cue"));
        }
        loop {
            self.connect()?;
            if !self.hangs.load(Relaxed) {
                supervisor.between_batches(&mut Empty, output)?;
            }
            threads::sleep(Duration::from_millis(10));
        }
    }
}

fn open(dir: &Path) -> (Arc<Service>, Arc<Scripted>) {
    let (data_dir, access) = (dir.to_owned(), Arc::new(Empty));
    let settings =
        Settings { data_dir, spill_dir: None, memory_bytes: 1 << 20, max_captures: 9, restricted: false, access };
    let (service, source) = (Service::open(settings).unwrap(), Arc::new(Scripted::default()));
    let settings = proto::Source { name: "s".to_owned(), ..Default::default() };
    let record = SourceRecord { id: "id".to_owned(), settings, ..Default::default() };
    service.registry.add(Some(&SourceEntry::new(record, Ok(source.clone()))), None);
    (service, source)
}

pub fn statuses(service: &Service) -> Vec<proto::Capture> {
    service.registry.captures().iter().map(|capture| status(capture)).collect()
}

fn create(service: &Service, name: &str) -> Result<()> {
    let capture = Some(proto::Capture { name: name.to_owned(), source: "s".to_owned(), ..Default::default() });
    let rules = vec![simple_rule(RuleKind::Dml, "A", "")];
    calls::create_capture(service, CreateCaptureRequest { capture, rules, start: true, ..Default::default() }).map(drop)
}

#[track_caller]
fn wait_for(service: &Service, name: &str, state: CaptureState) -> proto::Capture {
    let began = Instant::now();
    loop {
        let status = status(&service.registry.capture(name).unwrap());
        if status.state() == state {
            return status;
        }
        assert!(began.elapsed().as_secs() < 60, "{status:#?}");
        threads::sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_panic_aborts_one_capture_and_it_can_be_started_again() {
    let dir = tempfile::tempdir().unwrap();
    let (service, source) = open(dir.path());
    create(&service, "bystander").unwrap();
    let run_start_time = wait_for(&service, "bystander", CaptureState::WaitingForLog).run_start_time;
    source.endings.lock().push_back(None);
    create(&service, "victim").unwrap();
    let aborted = wait_for(&service, "victim", CaptureState::Stopped);
    assert!(aborted.status() == CaptureStatus::Aborted && aborted.error.unwrap().message.contains("a bug"));

    calls::start_capture(&service, StartCaptureRequest { name: "victim".to_owned() }).unwrap();
    assert_eq!(wait_for(&service, "victim", CaptureState::WaitingForLog).error, None);
    assert_eq!(wait_for(&service, "bystander", CaptureState::WaitingForLog).run_start_time, run_start_time);
    service.shut_down();
}

#[test]
fn an_unreachable_source_and_a_full_disk_are_waited_out() {
    let dir = tempfile::tempdir().unwrap();
    let (service, source) = open(dir.path());
    source.endings.lock().extend([Some(Class::DiskFull); 100]);
    create(&service, "c").unwrap();
    assert_eq!(wait_for(&service, "c", CaptureState::PausedForDisk).status(), CaptureStatus::Enabled);
    source.unreachable.store(true, Relaxed);
    source.endings.lock().clear();
    assert_eq!(wait_for(&service, "c", CaptureState::Reconnecting).error.unwrap().reason, "POSTGRES_UNAVAILABLE");
    source.unreachable.store(false, Relaxed);
    assert_eq!(wait_for(&service, "c", CaptureState::WaitingForLog).error, None);
    service.shut_down();
}

#[test]
fn calls_that_the_source_fails_change_nothing_and_leave_nothing_in_it() {
    let dir = tempfile::tempdir().unwrap();
    let (service, source) = open(dir.path());
    create(&service, "kept").unwrap();
    source.unreachable.store(true, Relaxed);
    let drop_kept = |force| {
        calls::delete_capture(&service, DeleteCaptureRequest { name: "kept".to_owned(), force, ..Default::default() })
    };
    let rules = vec![simple_rule(RuleKind::Dml, "B", "")];
    calls::add_rules(&service, AddRulesRequest { capture: "kept".to_owned(), rules, ..Default::default() })
        .unwrap_err();
    assert!(drop_kept(false).unwrap_err().to_string().contains("force"));
    create(&service, "half").unwrap_err();
    assert_eq!((statuses(&service).len(), source.slots.load(Relaxed)), (1, 2));

    source.unreachable.store(false, Relaxed);
    service.registry.leftovers.retry();
    assert_eq!(wait_for(&service, "kept", CaptureState::WaitingForLog).rule_count, 1);
    assert_eq!(source.slots.load(Relaxed), 1);

    source.unreachable.store(true, Relaxed);
    assert_eq!(drop_kept(true).unwrap().warnings.len(), 1);
    for table in [CAPTURES, records::RULES, records::PREPARATIONS] {
        assert_eq!(service.registry.environment.store.keys(table, b"").unwrap().len(), 0, "{table}");
    }
}

#[test]
fn a_run_that_hangs_is_not_shown_as_caught_up() {
    Schedule::run(0, || {
        let dir = tempfile::tempdir().unwrap();
        let (service, source) = open(dir.path());
        create(&service, "c").unwrap();
        let after = |seconds, hangs| {
            source.hangs.store(hangs, Relaxed);
            threads::sleep(Duration::from_secs(seconds));
            let request = proto::CheckCaptureRequest { name: "c".to_owned(), ..Default::default() };
            let findings = calls::check_capture(&service, request).unwrap().findings;
            (statuses(&service)[0].lag_seconds, findings.iter().any(|finding| finding.reason == "CAPTURE_STALLED"))
        };
        assert_eq!(after(11, false), (Some(0.0), false));
        assert_eq!(after(11, true), (None, true));
        assert_eq!(after(1, false), (Some(0.0), false));
        service.shut_down();
    });
}
