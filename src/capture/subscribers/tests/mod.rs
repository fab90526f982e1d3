mod copies;
mod faults;
mod options;
mod streams;

use std::sync::{Arc, LazyLock};

use prost::Message;
use tokio::runtime::{Builder, Runtime};

use super::*;
use crate::{
    lcr::wire,
    pipeline::Chunk,
    proto::{Commit, Heartbeat, Instantiation, Lcr, RowLcr, SubscribeRequest, SubscribeResponse, lcr::Kind},
    queue::faulty::FaultyDisk,
};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap());

fn open(disk: &FaultyDisk) -> Result<Arc<Subscribers>> {
    let store = Store::with_engine(Box::new(disk.clone()))?;
    Subscribers::open(&store, Queue::on_disk(Arc::new(disk.clone()))?, "id", 1)
}

fn row(table: &str) -> Kind {
    Kind::Row(RowLcr { object_owner: "S".into(), object_name: table.into(), ..Default::default() })
}

fn transaction(scn: Scn, changes: impl IntoIterator<Item = Kind>) -> Vec<Lcr> {
    let lcr = |(index, kind)| Lcr {
        position: format!("{scn:04}.{index:03}"),
        transaction_id: scn.to_string(),
        commit_scn: scn,
        kind: Some(kind),
        ..Default::default()
    };
    changes.into_iter().chain([Kind::Commit(Commit {})]).enumerate().map(lcr).collect()
}

fn chunk(lcrs: &[Lcr]) -> Chunk {
    let (last, mut run) = (lcrs.last().unwrap(), Vec::new());
    lcrs.iter().for_each(|lcr| wire::put_bytes(&mut run, 1, &lcr.encode_to_vec()));
    let sealed = matches!(last.kind, Some(Kind::Commit(_))) || last.transaction_id.is_empty();
    let commit_scn = lcrs.iter().map(|lcr| lcr.commit_scn).max().unwrap();
    let only_rows = lcrs.iter().all(|lcr| matches!(lcr.kind, Some(Kind::Row(_) | Kind::Commit(_))));
    Chunk { only_rows, run, last_position: Position::parse(&last.position).unwrap(), commit_scn, sealed }
}

fn enqueue(subscribers: &Subscribers, chunks: &[&[Lcr]]) {
    let (mut sink, syncer) = subscribers.queue().start_writing(0, Arc::default()).unwrap();
    chunks.iter().for_each(|lcrs| sink.write(&mut chunk(lcrs)).unwrap());
    syncer.finish().unwrap();
}

fn request(name: &str, after: &str) -> SubscribeRequest {
    let (subscriber, after_position) = (name.to_owned(), after.to_owned());
    SubscribeRequest { subscriber, after_position, create_subscriber: true, ..Default::default() }
}

fn instantiation(owner: &str, name: &str, scn: Scn) -> Instantiation {
    Instantiation { object_owner: owner.into(), object_name: name.into(), scn }
}

fn decode(response: &[u8]) -> Vec<Lcr> {
    assert!(response.len() < 4 << 20);
    SubscribeResponse::decode(&response[HEADROOM..]).unwrap().lcrs
}

/// The positions that a stream sends, and its heartbeat at the end of the queue.
fn drain(stream: &mut Stream) -> (Vec<String>, Heartbeat) {
    let mut positions = Vec::new();
    loop {
        match RUNTIME.block_on(stream.next()).unwrap() {
            Delivery::Lcrs(response) => positions.extend(decode(&response).into_iter().map(|lcr| lcr.position)),
            Delivery::Other(heartbeat) if heartbeat.end_of_queue => return (positions, heartbeat),
            Delivery::Other(_) => {}
        }
    }
}

fn positions(lcrs: &[Lcr]) -> Vec<String> {
    lcrs.iter().map(|lcr| lcr.position.clone()).collect()
}
