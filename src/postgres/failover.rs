//! Follows the promotion of a standby, where that can be proved to lose nothing and to leave nothing behind.

use super::{
    server::{Server, timeline_changed},
    slot::Slot,
    stored::Stored,
};
use crate::{
    error::{Class, Result},
    lcr::Scn,
    pgclient::connection::{Connection, Mode, parse_lsn, spell_lsn},
};

/// Moves a capture to the server's timeline, if that has changed. `used_up_to` is the LSN below which lies all that the
/// capture has read or queued. That the slot is not ahead of the capture is checked at the start of every run.
pub fn follow(server: &Server, stored: &Stored, capture_id: &str, used_up_to: Scn) -> Result<()> {
    let origin = stored.origin(capture_id)?;
    let own = origin.timeline.unwrap_or(server.identity.timeline);
    let (mut connection, found) = server.connect_on_any_timeline(Mode::Replication)?;
    if found == own {
        return Ok(());
    }
    let refuse = |problem: &str| Err(timeline_changed(found, own, problem));

    let history = history(&mut connection, found)?;
    let fork_from = |timeline| history.iter().find(|(parent, _)| *parent == timeline).map(|(_, fork)| *fork);
    let Some(fork) = fork_from(own) else { return refuse("its log does not continue the one that was captured") };
    match Slot::read(&mut connection, capture_id) {
        Ok(slot) if slot.is_synchronized => {}
        Err(error) if error.class() != Class::DataLoss => return Err(error),
        _ => return refuse("it has no synchronized copy of the capture's slot"),
    }
    let used_up_to = used_up_to.max(origin.copied_scn + 1);
    if used_up_to > fork {
        return refuse(&format!(
            "it has the old log only up to {}, while the capture has used it up to {}",
            spell_lsn(fork),
            spell_lsn(used_up_to)
        ));
    }
    // The source's captures share the versions of its dictionary.
    if found != server.timeline() {
        let last_version = stored.last_scn()?;
        if fork_from(server.timeline()).is_none_or(|fork| last_version >= fork) {
            return refuse("another capture of the source has read DDL that it lacks");
        }
    }

    stored.follow(capture_id, found)?;
    server.follow(found);
    tracing::info!("followed a promotion from timeline {own} to {found}, at {}", spell_lsn(fork));
    Ok(())
}

/// Each ancestor of a timeline, with the LSN at which the next one left it.
fn history(connection: &mut Connection, timeline: u32) -> Result<Vec<(u32, Scn)>> {
    // The first timeline has no history file.
    if timeline == 1 {
        return Ok(Vec::new());
    }
    let file = connection.row(&format!("TIMELINE_HISTORY {timeline}"))?;
    let entry = |line: &str| {
        let mut fields = line.split_whitespace();
        Some((fields.next()?.parse().ok()?, parse_lsn(fields.next()?)?))
    };
    Ok(file.text(1).lines().filter_map(entry).collect())
}
