//! A subscriber, whose memory of what it has applied outlives the service.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use fastrand::Rng;
use prost::Message;
use tokio::runtime::{Builder, Runtime};

use super::broken;
use crate::{
    capture::subscribers::{Delivery, HEADROOM, Subscribers},
    error::Result,
    lcr::Scn,
    proto::{Lcr, SubscribeRequest},
};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap());

/// An LCR with its columns left undecoded, which in a debug build would take most of the time.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(string, tag = "1")]
    position: String,
    #[prost(string, tag = "3")]
    transaction_id: String,
    #[prost(uint64, tag = "4")]
    pub commit_scn: Scn,
    #[prost(bytes = "bytes", tag = "1000")]
    whole: Bytes,
}

#[derive(Message)]
struct Run {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    lcrs: Vec<Bytes>,
}

impl Record {
    pub fn all_in(run: &[u8]) -> Vec<Self> {
        let lcrs = Run::decode(run).unwrap().lcrs;
        lcrs.into_iter().map(|whole| Self { whole: whole.clone(), ..Self::decode(whole).unwrap() }).collect()
    }

    pub fn lcr(&self) -> Lcr {
        Lcr::decode(&*self.whole).unwrap()
    }

    /// The others are the definitions that a prepare sends, whose place depends on when it was asked for.
    fn is_from_the_log(&self) -> bool {
        !self.transaction_id.is_empty()
    }
}

#[derive(Default)]
pub struct Client {
    pub received: Vec<Record>,
    name: &'static str,
    is_registered: bool,
    acknowledged: String,
    /// From heartbeats: after this many LCRs, there is no commit up to this SCN.
    assurances: Vec<(usize, Scn)>,
}

impl Client {
    pub fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    fn last(&self) -> &str {
        self.received.last().map_or("", |record| &record.position)
    }

    pub fn has_all(&self, subscribers: &Subscribers) -> bool {
        subscribers.queue().end().position.as_str() == self.last()
    }

    /// Registers once, and from then on checks that the service has forgotten nothing that it confirmed.
    pub fn attend(&mut self, subscribers: &Subscribers) -> Result<()> {
        if !self.is_registered && subscribers.get(self.name).is_err() {
            subscribers.create(self.name, Vec::new())?;
        }
        self.is_registered = true;
        if subscribers.get(self.name)?.acknowledged_position < self.acknowledged {
            return Err(broken(format!("the acknowledgement of {} is lost", self.acknowledged)));
        } else if subscribers.queue().end().position.as_str() < self.last() {
            return Err(broken(format!("{} was sent, and is not in the queue", self.last())));
        }
        Ok(())
    }

    /// Connects, and applies one response or a part of it.
    pub fn read(&mut self, subscribers: &Arc<Subscribers>, random: &mut Rng) -> Result<()> {
        let has_all = self.has_all(subscribers);
        let after = if self.acknowledged == self.last() && random.bool() { "" } else { self.last() };
        let subscriber = self.name.to_owned();
        let after_position = after.to_owned();
        let mut stream =
            subscribers.subscribe(&SubscribeRequest { subscriber, after_position, ..Default::default() })?;
        loop {
            match RUNTIME.block_on(stream.next())? {
                Delivery::Other(heartbeat) => self.assurances.push((self.received.len(), heartbeat.scanned_scn)),
                Delivery::Lcrs(response) => {
                    let mut records = Record::all_in(&response[HEADROOM..]);
                    if random.u8(..3) == 0 {
                        records.truncate(random.usize(..=records.len()));
                    }
                    self.received.extend(records);
                    return Ok(());
                }
            }
            if has_all {
                return Ok(());
            }
        }
    }

    pub fn acknowledge(&mut self, subscribers: &Subscribers) -> Result<()> {
        self.acknowledged = subscribers.acknowledge(self.name, self.last(), 1)?;
        Ok(())
    }

    /// A heartbeat speaks only of the rules of its time.
    pub fn rules_changed(&mut self, above_scn: Scn) {
        self.assurances.iter_mut().for_each(|(_, scn)| *scn = above_scn.min(*scn));
    }

    pub fn compare(&self, truth: &[Record]) -> Result<()> {
        if let Some(pair) = self.received.windows(2).find(|pair| pair[0].position >= pair[1].position) {
            return Err(broken(format!("{} came after {}", pair[1].position, pair[0].position)));
        }
        let changes: Vec<_> = self.received.iter().filter(|record| record.is_from_the_log()).collect();
        let same = changes.iter().zip(truth).take_while(|(a, b)| a.whole == b.whole).count();
        if same < changes.len().max(truth.len()) {
            let got = changes.get(same).map(|record| record.lcr());
            let wanted = truth.get(same).map(Record::lcr);
            let [got, wanted] = [got, wanted].map(|lcr| format!("{:.700}", format!("{lcr:?}")));
            return Err(broken(format!("LCR {same} of {} is\n{got}\nand should be\n{wanted}", truth.len())));
        }
        for &(count, scn) in &self.assurances {
            let next = self.received[count..].iter().find(|record| record.is_from_the_log());
            if let Some(next) = next.filter(|next| next.commit_scn <= scn) {
                return Err(broken(format!("commit {} came after a heartbeat at SCN {scn}", next.commit_scn)));
            }
        }
        Ok(())
    }
}
