//! Subscribers as resources, and their instantiation SCNs.

use prost_types::FieldMask;
use tailrace::proto::{
    CopyTablesRequest, CreateSubscriberRequest, DeleteSubscriberRequest, Instantiation, ListSubscribersRequest,
    SubscribeRequest, Subscriber, UpdateSubscriberRequest, lcr::Kind,
};
use tonic::{Code, Response};

use super::rig::{CAPTURE, Rig, assert_refused, assert_same, call, reached, request};
use crate::support::wait_until;

fn create(rig: &Rig, name: &str, instantiations: Vec<Instantiation>) -> Result<Subscriber, tonic::Status> {
    let subscriber = Some(Subscriber { name: name.into(), instantiations, ..Default::default() });
    let request = CreateSubscriberRequest { capture: CAPTURE.into(), subscriber };
    call(rig.client().create_subscriber(request)).map(|reply| reply.subscriber.unwrap())
}

#[test]
fn subscribers_are_durable_resources() {
    let mut rig = Rig::start(100, &[]);
    for name in ["c", "a", "b"] {
        create(&rig, name, Vec::new()).unwrap();
    }
    assert_refused(create(&rig, "a", Vec::new()), Code::AlreadyExists, "SUBSCRIBER_EXISTS");
    assert_refused(create(&rig, "../a", Vec::new()), Code::InvalidArgument, "INVALID_ARGUMENT");

    let mut reader = rig.subscribe("a", "");
    rig.acknowledge(
        "a",
        &reader.until_heartbeat(|beat| beat.end_of_queue && *beat.position >= *rig.last_position()).1.position,
    )
    .unwrap();
    let (a, b) = (rig.subscriber("a").unwrap(), rig.subscriber("b").unwrap());
    assert_eq!((a.connected, a.acknowledged_scn), (true, rig.truth.last().unwrap().commit_scn));
    assert!(!b.connected && b.backlog_bytes > a.backlog_bytes + 10_000);
    drop(reader);
    wait_until("the stream to close", || !rig.subscriber("a").unwrap().connected);

    let mut reader = rig.subscribe("c", "");
    call(rig.client().delete_subscriber(DeleteSubscriberRequest { capture: CAPTURE.into(), subscriber: "c".into() }))
        .unwrap();
    assert_refused(reader.until_error().1, Code::NotFound, "SUBSCRIBER_NOT_FOUND");

    rig.server.restart();
    let page = |page_token| {
        let request = ListSubscribersRequest { capture: CAPTURE.into(), page_size: 1, page_token };
        call(rig.client().list_subscribers(request)).unwrap()
    };
    let first = page(String::new());
    let second = page(first.next_page_token);
    assert_eq!(first.subscribers[0].acknowledged_position, a.acknowledged_position);
    assert_eq!((second.subscribers[0].name.as_str(), second.next_page_token.as_str()), ("b", ""));
}

#[test]
fn a_subscriber_gets_only_commits_after_its_instantiation_scn() {
    let mut rig = Rig::start(600, &[]);
    let last = rig.last_position().to_owned();
    let lcrs = rig.subscribe("all", "").until(|response| reached(response) >= last.as_str());
    let Some(Kind::Row(row)) = lcrs.into_iter().filter_map(|lcr| lcr.kind).find(|kind| matches!(kind, Kind::Row(_)))
    else {
        panic!("no row")
    };
    let truth = rig.truth.clone();
    let as_of = |index: usize| {
        let (object_owner, object_name) = (row.object_owner.clone(), row.object_name.clone());
        vec![Instantiation { object_owner, object_name, scn: truth[index].commit_scn }]
    };
    let later = |index: usize| &truth[truth.partition_point(|change| change.commit_scn <= truth[index].commit_scn)..];

    let created = create(&rig, "s", as_of(200)).unwrap();
    rig.server.restart();
    assert_same(&rig.subscribe("s", "").up_to(&last), later(200));
    let own = SubscribeRequest { instantiations: as_of(100), ..request("s", "") };
    assert_same(&rig.try_subscribe(own).unwrap().up_to(&last), later(100));

    let update = |path: &str| {
        let subscriber = Some(Subscriber { instantiations: as_of(truth.len() - 1), ..created.clone() });
        let update_mask = Some(FieldMask { paths: vec![path.into()] });
        call(rig.client().update_subscriber(UpdateSubscriberRequest {
            capture: CAPTURE.into(),
            subscriber,
            update_mask,
        }))
    };
    assert_refused(update("acknowledged_position"), Code::InvalidArgument, "INVALID_ARGUMENT");
    update("instantiations").unwrap();
    assert_refused(update("instantiations"), Code::Aborted, "STALE_ETAG");
    assert_same(&rig.subscribe("s", "").up_to(&last), &[]);
}

#[test]
fn an_oracle_source_refuses_a_copy_and_leaves_no_subscriber() {
    let rig = Rig::start(10, &[]);
    let (capture, subscriber) = (CAPTURE.into(), "s".into());
    let request = CopyTablesRequest { capture, subscriber, create_subscriber: true, ..Default::default() };
    let mut client = rig.client();
    let first = call(async { client.copy_tables(request).await?.into_inner().message().await.map(Response::new) });
    assert_refused(first, Code::FailedPrecondition, "COPY_UNSUPPORTED");
    assert_refused(rig.subscriber("s"), Code::NotFound, "SUBSCRIBER_NOT_FOUND");
}
