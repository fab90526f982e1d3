//! One capture as its operator and its subscribers know it, whatever the service remembers.

use std::{path::Path, sync::Arc};

use fastrand::Rng;

use super::{
    broken,
    case::{Case, RULE_SETS, rule_set},
    client::Client,
    is_injected,
    world::Journal,
};
use crate::{
    capture::{Service, subscribers::Subscribers},
    error::Result,
    grpc::calls,
    lcr::Scn,
    proto::{
        self, AddRulesRequest, CaptureParameters, CaptureStatus, CreateCaptureRequest, StartCaptureRequest,
        StopCaptureRequest,
    },
};

pub const SOURCE: &str = "database";

pub struct Operator {
    pub name: String,
    pub clients: [Client; 2],
    /// Its creation was confirmed.
    pub exists: bool,
    /// 0 for the snapshot's.
    pub start_scn: Scn,
    /// Far below what the parameter allows, so that these few LCRs fill segments and the queue.
    pub max_queue_bytes: u64,
    /// The rule sets that were confirmed, each with the SCN above which it holds.
    pub rules: Vec<(Scn, usize)>,
    parallelism: u32,
    /// The rule set of a call that failed, and so may or may not be stored.
    in_doubt: Option<usize>,
}

impl Operator {
    pub fn new(name: &str, random: &mut Rng) -> Self {
        Self {
            name: name.to_owned(),
            clients: ["one", "two"].map(Client::new),
            exists: false,
            start_scn: 0,
            max_queue_bytes: [1 << 30, 400_000, 60_000][random.usize(..3)],
            rules: vec![(0, random.usize(..RULE_SETS) * random.usize(..2))],
            parallelism: [1, 1, 2, 4][random.usize(..4)],
            in_doubt: None,
        }
    }

    /// Makes the capture exist and run with its subscribers, and checks it against what was confirmed.
    pub fn attend(&mut self, service: &Service, journal: &mut Journal) -> Result<Arc<Subscribers>> {
        if !self.exists && service.registry.capture(&self.name).is_err() {
            journal.note("creation", format_args!("{} from SCN {}, {:?}", self.name, self.start_scn, self.rules));
            self.create(service)?;
        }
        self.exists = true;
        let capture = service.registry.capture(&self.name)?;
        let durable = capture.durable();
        let has = |set| durable.rules.records().map(|record| record.rule.clone()).eq(rule_set(set));
        if let Some(set) = self.in_doubt.take().filter(|set| has(*set)) {
            self.confirm(durable.record.rules_above_scn, set, journal);
        }
        if !self.rules.last().is_some_and(|&(scn, set)| has(set) && scn == durable.record.rules_above_scn) {
            return Err(broken(format!("{} has lost the rules {:?}", self.name, self.rules)));
        }
        if let Some(error) = &durable.record.error {
            if !error.reason.parse().is_ok_and(is_injected) {
                return Err(broken(format!("{} aborted: {}: {}", self.name, error.reason, error.message)));
            }
            journal.note("abort", format_args!("{}: {}", self.name, error.message));
        }
        if durable.record.parameters.max_queue_bytes != self.max_queue_bytes {
            let mut edit = capture.edit();
            edit.record.parameters.max_queue_bytes = self.max_queue_bytes;
            edit.commit()?;
        }
        if durable.record.status() != CaptureStatus::Enabled {
            calls::start_capture(service, StartCaptureRequest { name: self.name.clone() })?;
        }
        let subscribers = capture.subscribers()?;
        self.clients.iter_mut().try_for_each(|client| client.attend(&subscribers))?;
        Ok(subscribers)
    }

    fn create(&self, service: &Service) -> Result<()> {
        let capture = Some(proto::Capture {
            name: self.name.clone(),
            source: SOURCE.to_owned(),
            start_scn: self.start_scn,
            parameters: Some(CaptureParameters { parallelism: self.parallelism, ..Default::default() }),
            ..Default::default()
        });
        let rules = rule_set(self.rules[0].1);
        calls::create_capture(service, CreateCaptureRequest { capture, rules, ..Default::default() }).map(drop)
    }

    pub fn change_rules(&mut self, service: &Service, random: &mut Rng, journal: &mut Journal) -> Result<()> {
        let present = self.rules.last().unwrap().1;
        // Often back to all tables, so that there is much to lose.
        let set = if present != 0 && random.bool() { 0 } else { (present + random.usize(1..RULE_SETS)) % RULE_SETS };
        self.in_doubt = Some(set);
        let response = calls::add_rules(
            service,
            AddRulesRequest {
                capture: self.name.clone(),
                rules: rule_set(set),
                remove_others: true,
                skip_prepare: random.bool(),
                ..Default::default()
            },
        )?;
        self.in_doubt = None;
        self.confirm(response.above_scn, set, journal);
        Ok(())
    }

    fn confirm(&mut self, above_scn: Scn, set: usize, journal: &mut Journal) {
        journal.note("rule change", format_args!("{}: set {set} above SCN {above_scn}", self.name));
        self.rules.retain(|(scn, _)| *scn != above_scn);
        self.rules.push((above_scn, set));
        self.clients.iter_mut().for_each(|client| client.rules_changed(above_scn));
    }

    pub fn stop(&self, service: &Service, journal: &mut Journal) -> Result<()> {
        journal.note("stop", &self.name);
        calls::stop_capture(service, StopCaptureRequest { name: self.name.clone() }).map(drop)
    }

    /// Returns the number of LCRs compared.
    pub fn compare(&self, case: &Case, logs: &Path) -> Result<usize> {
        let truth = case.mine(logs, self.start_scn, &self.rules)?;
        self.clients.iter().try_for_each(|client| client.compare(&truth)).map_err(|error| error.at(&self.name))?;
        if self.clients[0].received != self.clients[1].received {
            return Err(broken(format!("the subscribers of {} were sent different definitions", self.name)));
        }
        Ok(truth.len() * self.clients.len())
    }
}
