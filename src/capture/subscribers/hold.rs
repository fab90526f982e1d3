//! Holds, which stop a subscriber's stream at an SCN so that its destination can be compared with a copy.

use std::time::{Duration, Instant};

use super::{
    Subscribers,
    filter::{self, Body},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Position, Scn},
    proto::HoldSubscriberRequest,
    threads,
};

/// A hold that is not renewed ends, so that a holder that dies does not stop replication.
const LEASE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Hold {
    id: u64,
    scn: Scn,
    expiry: Instant,
}

impl Hold {
    fn stands(&self) -> bool {
        threads::now() < self.expiry
    }
}

impl Subscribers {
    /// Returns the hold's id. Does not block.
    pub fn hold(&self, request: &HoldSubscriberRequest) -> Result<String> {
        self.check_open()?;
        self.change_member(&request.subscriber, |member| {
            let id = match member.hold.filter(Hold::stands) {
                None if request.hold_id.is_empty() => fastrand::u64(..),
                Some(hold) if hold.id.to_string() == request.hold_id => hold.id,
                Some(_) if request.hold_id.is_empty() => {
                    let cause = format!("subscriber {:?} is being held by someone else", request.subscriber);
                    return Err(Error::new(Class::Conflict, Reason::SubscriberHeld, cause)
                        .remedy("Wait until the other `tailrace verify` has ended"));
                }
                _ => {
                    let cause = "the hold has ended: it was not renewed in time, or the server restarted";
                    return Err(Error::new(Class::Conflict, Reason::HoldEnded, cause).remedy("Begin again"));
                }
            };
            let hold = Hold { id, scn: request.scn, expiry: threads::now() + LEASE };
            member.hold = (!request.release).then_some(hold);
            Ok(id.to_string())
        })?
    }

    /// The highest commit SCN that the subscriber may be sent, if it is held. Does not block.
    pub(super) fn held_scn(&self, name: &str) -> Result<Option<Scn>> {
        self.change_member(name, |member| member.hold.filter(Hold::stands).map(|hold| hold.scn))
    }
}

/// The start of a run, up to the first transaction that a hold keeps back.
pub struct Allowed<'a> {
    pub run: &'a [u8],
    /// That of its last LCR; empty if it has none.
    pub position: Position,
}

/// `None` if the hold keeps nothing of `run` back. A transaction that the subscriber has a part of is finished.
pub fn cut<'a>(
    run: &'a [u8],
    after: &Position,
    mut between_transactions: bool,
    held_scn: Scn,
) -> Result<Option<Allowed<'a>>> {
    let mut length = 0;
    let mut last: &[u8] = b"";
    for lcr in filter::lcrs(run) {
        let lcr = lcr?;
        if between_transactions && lcr.commit_scn > held_scn && lcr.position > after.as_bytes() {
            return Ok(Some(Allowed { run: &run[..length], position: Position::parse(last).unwrap_or_default() }));
        }
        between_transactions = matches!(lcr.body, Body::Commit) || !lcr.in_transaction;
        length += lcr.encoded.len();
        last = lcr.position;
    }
    Ok(None)
}
