//! The library's client, against streams that break off or break the rules.

use tailrace::{
    client::{Connection, ErrorKind, Event, Subscription},
    proto::{SubscribeRequest, lcr::Kind},
};

use super::script::*;

async fn subscribe(stage: &Stage) -> Subscription {
    let request = SubscribeRequest { create_subscriber: true, ..Default::default() };
    Connection::new([&stage.endpoint]).unwrap().subscribe(request).await.unwrap()
}

/// The positions that come before the error, and its kind.
async fn read_to_error(stage: &Stage) -> (Vec<String>, ErrorKind) {
    let (mut subscription, mut positions) = (subscribe(stage).await, Vec::new());
    loop {
        match subscription.next().await {
            Ok(Event::Lcr(lcr)) => positions.push(lcr.position),
            Ok(_) => {}
            Err(error) => {
                assert_eq!(subscription.next().await.unwrap_err().kind(), error.kind());
                return (positions, error.kind());
            }
        }
    }
}

#[tokio::test]
async fn transactions_come_whole_through_broken_connections() {
    let stage = Stage::start();
    for key in 1..=3 {
        let pieces = [piece(key, text("V", "né"), 1, false), piece(key, text("V", "e"), 3, true)].map(Kind::Row);
        stage.commit([insert(&[id(key), chunked("V")])].into_iter().chain(pieces));
    }
    stage.script().cut_after = Some(3);
    let mut subscription = subscribe(&stage).await;
    for key in 1..=3 {
        let transaction = subscription.next_transaction(1 << 20).await.unwrap();
        assert_eq!(transaction.lcrs.len(), 2);
        assert_eq!(transaction.lcrs[0].kind, Some(insert(&[id(key), text("V", "née")])));
        subscription.acknowledge(&transaction.position);
    }
    subscription.close().await.unwrap();

    let script = stage.script();
    assert_eq!(script.acknowledged.last().unwrap(), "000012");
    let again = &script.requests[1];
    assert_eq!((&*again.after_position, again.epoch, &*again.capture_id), ("000003", 7, "id"));
    assert!(!again.create_subscriber);
}

#[tokio::test]
async fn borrowed_lcrs_are_those_that_were_sent_whatever_came_before() {
    let stage = Stage::start();
    let random = &mut fastrand::Rng::with_seed(3);
    for key in 0..40 {
        let value = |name| text(name, &["x", "é"][random.usize(..2)].repeat(random.usize(..70)));
        let columns: Vec<_> = ["A", "B", "C"][..key as usize % 4].iter().copied().map(value).chain([id(key)]).collect();
        stage.commit([insert(&columns), insert(&[id(key)])]);
    }
    stage.script().cut_after = Some(50);
    let sent = stage.script().lcrs.clone();
    let mut subscription = subscribe(&stage).await;
    let mut received = Vec::new();
    while received.len() < sent.len() {
        let event = match random.u8(..5) {
            0 => subscription.next().await.unwrap(),
            _ => subscription.next_borrowed().await.unwrap().clone(),
        };
        if let Event::Lcr(lcr) = event {
            received.push(lcr);
        }
    }
    assert_eq!(received, sent);
}

#[tokio::test]
async fn it_stops_at_what_it_cannot_trust_after_all_that_precedes_it() {
    type Damage = fn(&mut Script);
    let cases: [(Damage, usize, ErrorKind); 5] = [
        (|script| script.lcrs[2].kind = None, 2, ErrorKind::UnknownKind),
        (|script| script.lcrs[2].position = "000002".into(), 2, ErrorKind::BrokenStream),
        (|script| row(script).command_type = 99, 2, ErrorKind::UnknownKind),
        (|script| row(script).new_values[0].value = None, 2, ErrorKind::UnknownKind),
        (|script| script.abort_message = "a log is missing".into(), 4, ErrorKind::CaptureAborted),
    ];
    fn row(script: &mut Script) -> &mut tailrace::proto::RowLcr {
        let Some(Kind::Row(row)) = &mut script.lcrs[2].kind else { unreachable!() };
        row
    }
    for (damage, count, kind) in cases {
        let stage = Stage::start();
        stage.commit([insert(&[id(1)])]);
        stage.commit([insert(&[id(2)])]);
        damage(&mut stage.script());
        let (positions, error) = read_to_error(&stage).await;
        assert_eq!((positions.len(), error), (count, kind));
    }
}
