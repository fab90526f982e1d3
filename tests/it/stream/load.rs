//! Back-pressure, deletion and many subscribers.

use std::thread;

use tailrace::proto::{CaptureState, DeleteSubscriberRequest};
use tonic::Code;

use super::rig::{CAPTURE, Rig, assert_refused, assert_same, call, changes, reached, request};

#[test]
fn a_full_queue_pauses_capture_until_its_holder_lets_go() {
    let rig = Rig::start(12_000, &["--max-queue-bytes", "1MiB"]);
    let paused = rig.wait_for_state(CaptureState::PausedForSubscriber);
    assert!((1 << 20..2 << 20).contains(&paused.queue_bytes), "{paused:?}");
    rig.server.cli(&["capture", "stop", CAPTURE]);
    rig.server.cli(&["capture", "start", CAPTURE]);
    rig.wait_for_state(CaptureState::PausedForSubscriber);

    drop(rig.subscribe("slow", ""));
    let mut fast = rig.subscribe("fast", "");
    let (mut received, heartbeat) = fast.until_heartbeat(|beat| beat.end_of_queue);
    rig.acknowledge("fast", &heartbeat.position).unwrap();
    assert!(received.last().unwrap().row_id.is_none() && received.len() < rig.truth.len());
    assert_eq!(rig.wait_for_state(CaptureState::PausedForSubscriber).queue_holder, "slow");

    let slow = DeleteSubscriberRequest { capture: CAPTURE.into(), subscriber: "slow".into() };
    call(rig.client().delete_subscriber(slow)).unwrap();
    received.extend(changes(&fast.until(|response| {
        rig.acknowledge("fast", reached(response)).unwrap();
        reached(response) >= rig.last_position()
    })));
    assert_same(&received, &rig.truth);
    assert!(rig.capture().queue_bytes < 1 << 20);

    for name in ["fast", "late"] {
        let resumed = rig.try_subscribe(request(name, &rig.truth[0].position));
        assert_refused(resumed, Code::OutOfRange, "POSITION_NOT_RETAINED");
    }
    assert_refused(rig.subscriber("late"), Code::NotFound, "SUBSCRIBER_NOT_FOUND");
}

#[test]
fn stalled_subscribers_do_not_harm_the_others() {
    let mut rig = Rig::without_logs(12_000, &[]);
    // More is queued than their windows hold, so these streams come to a stand.
    let mut stalled: Vec<_> = (0..20).map(|number| rig.subscribe(&format!("stalled{number}"), "")).collect();
    let tail = rig.truth.len() - 100;
    let mut tailing: Vec<_> = (0..179).map(|n| rig.subscribe(&format!("tail{n}"), &rig.truth[tail].position)).collect();
    let mut whole = rig.subscribe("whole", "");
    rig.archive(usize::MAX);
    let rig = &rig;
    thread::scope(|scope| {
        for readers in tailing.chunks_mut(30) {
            scope.spawn(move || {
                for reader in readers {
                    assert_same(&reader.up_to(rig.last_position()), &rig.truth[tail + 1..]);
                }
            });
        }
        assert_same(&whole.up_to(rig.last_position()), &rig.truth);
    });
    assert_eq!(rig.capture().subscriber_count, 200);
    assert_same(&stalled[0].up_to(rig.last_position()), &rig.truth);
}
