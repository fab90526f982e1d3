//! Which LCRs of the stream reach the destination: not those that a copy holds or that an option skips. A notice of
//! lost changes stops here.

use super::{
    Options, StreamName,
    destination::{Destination, FirstCopy, Phase, Verdict},
    failure::{broken_stream, or_else, stop, ways_past},
    stream_name,
};
use crate::{
    error::{Error, Reason, Result},
    lcr::{Scn, chunks::is_chunk, notice_name},
    proto::{CommandType, Lcr, Notice, NoticeKind, RowLcr, lcr::Kind},
};

pub struct Dispatcher<'a> {
    options: &'a Options,
    /// A table has come to need a copy, or has a new name to ask for it by.
    pub needs_copy: bool,
    skipping: Skipping,
}

/// What goes with a change that `--skip` names.
#[derive(Clone, Copy, PartialEq)]
enum Skipping {
    Nothing,
    Chunks,
    RestOfWrite,
}

impl<'a> Dispatcher<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, needs_copy: false, skipping: Skipping::Nothing }
    }

    pub async fn dispatch(&mut self, destination: &mut impl Destination, mut lcr: Lcr) -> Result<()> {
        if let Some(Kind::Row(row)) = lcr.kind.take_if(|kind| matches!(kind, Kind::Row(_))) {
            if self.skips_row(&lcr, &row) {
                return Ok(());
            }
            let name = (row.object_owner.clone(), row.object_name.clone());
            return match self.place_change(destination, &name, &lcr) {
                Verdict::Due => destination.change(lcr, row).await,
                _ => Ok(()),
            };
        }
        self.skipping = Skipping::Nothing;
        match &lcr.kind {
            Some(Kind::Table(definition)) => {
                destination.define(&lcr, definition).await?;
                self.needs_copy |= destination.table(&stream_name(definition)).phase == Phase::AwaitsCopy;
                Ok(())
            }
            Some(Kind::Notice(notice)) => self.notice(destination, &lcr, notice).await,
            Some(Kind::Ddl(_)) => destination.event(&lcr).await,
            Some(Kind::Commit(_)) => {
                if self.options.skips_transaction(&lcr) {
                    tracing::warn!("skipped transaction {}, as --skip-transaction asks", lcr.transaction_id);
                }
                destination.event(&lcr).await
            }
            Some(Kind::Row(_)) | None => Err(broken_stream("an LCR has no kind")),
        }
    }

    /// The pieces of a skipped change are skipped with it.
    fn skips_row(&mut self, lcr: &Lcr, row: &RowLcr) -> bool {
        let is_write = row.command_type() == CommandType::LobWrite && row.piecewise;
        let is_continuation = is_chunk(row) || (is_write && self.skipping == Skipping::RestOfWrite);
        if !is_chunk(row) && self.options.skips_position(lcr) {
            self.skipping = if is_write { Skipping::RestOfWrite } else { Skipping::Chunks };
        } else if !is_continuation {
            self.skipping = Skipping::Nothing;
        }
        let is_skipped = self.skipping != Skipping::Nothing;
        if is_write && row.last_chunk {
            self.skipping = Skipping::Nothing;
        }
        is_skipped || self.options.skips_transaction(lcr)
    }

    /// Whether a copy holds a change to a table's rows, or is going to.
    fn place_change(&mut self, destination: &mut impl Destination, name: &StreamName, lcr: &Lcr) -> Verdict {
        let table = destination.table(name);
        match table.phase {
            _ if is_covered(lcr, table.loaded_scn) => Verdict::Covered,
            Phase::AwaitsCopy => Verdict::AwaitsCopy,
            // A new rule's first changes can come before the definition that its prepare sends. A copy has both.
            Phase::Unknown if destination.first_copy() == FirstCopy::Made => {
                destination.await_copy(name);
                self.needs_copy = true;
                Verdict::AwaitsCopy
            }
            Phase::Unknown | Phase::Following => Verdict::Due,
        }
    }

    async fn notice(&mut self, destination: &mut impl Destination, lcr: &Lcr, notice: &Notice) -> Result<()> {
        let name = (notice.object_owner.clone(), notice.object_name.clone());
        let kind = notice.kind();
        destination.before_notice(lcr).await?;
        let verdict = self.evaluate(destination, &name, lcr, kind);
        let subject = if name.1.is_empty() { String::new() } else { format!(" for {}", destination.label(&name)) };
        let what = format!("{} notice{subject}", notice_name(kind));
        let is_ddl = matches!(kind, NoticeKind::TableTruncated | NoticeKind::TableDropped | NoticeKind::TableRenamed);
        let is_worth_a_warning = match verdict {
            // A copy makes up for the past, but a table without a key or a log goes on losing changes.
            Verdict::Covered | Verdict::AwaitsCopy => {
                matches!(kind, NoticeKind::ChangesSkipped | NoticeKind::UnloggedChanges)
            }
            Verdict::Skipped | Verdict::Ignored => true,
            Verdict::Due => !is_ddl,
        };
        // What stops at an unavailable value is its row, which can say its key.
        let is_gap = verdict == Verdict::Due && !is_ddl && kind != NoticeKind::ValueUnavailable;
        let followed = if is_gap && !destination.tolerates_gap(&name) {
            Err(changes_lost(notice))
        } else {
            if is_worth_a_warning {
                tracing::warn!("{what}: {}", notice.message);
            }
            destination.notice(lcr, notice, verdict).await
        };
        followed.map_err(|error| {
            let reload = match name.1.is_empty() {
                true => Some("begin again with --start-over".to_owned()),
                false => destination.reload_advice(&name),
            };
            let error = error.at(format!("{what} at position {}", lcr.position));
            or_else(error, &ways_past(&lcr.position, &lcr.transaction_id, reload))
        })
    }

    fn evaluate(
        &mut self,
        destination: &mut impl Destination,
        name: &StreamName,
        lcr: &Lcr,
        kind: NoticeKind,
    ) -> Verdict {
        let table = destination.table(name);
        // That notice is about the commits below its SCN.
        let covers_start = kind == NoticeKind::StartMoved && table.loaded_scn >= Some(lcr.scn);
        if covers_start || is_covered(lcr, table.loaded_scn) {
            Verdict::Covered
        } else if table.phase == Phase::AwaitsCopy && kind != NoticeKind::TableDropped {
            Verdict::AwaitsCopy
        } else if self.options.skips_position(lcr) || self.options.skips_transaction(lcr) {
            Verdict::Skipped
        } else if self.options.ignored_notices.contains(&kind) {
            Verdict::Ignored
        } else if kind == NoticeKind::TableTruncated {
            self.place_change(destination, name, lcr)
        } else {
            Verdict::Due
        }
    }
}

impl Options {
    /// Whether `--skip` names an LCR, which is then logged.
    pub(super) fn skips_position(&self, lcr: &Lcr) -> bool {
        let is_named = !lcr.initial_copy && self.skipped_positions.contains(&lcr.position);
        if is_named {
            tracing::warn!("skipped the LCR at position {}, as --skip asks", lcr.position);
        }
        is_named
    }

    pub(super) fn skips_transaction(&self, lcr: &Lcr) -> bool {
        !lcr.transaction_id.is_empty() && self.skipped_transactions.contains(&lcr.transaction_id)
    }
}

/// Whether a table that was loaded as of an SCN has an LCR's effect. What stands between transactions at that very SCN
/// comes after its commits.
pub fn is_covered(lcr: &Lcr, loaded_scn: Option<Scn>) -> bool {
    loaded_scn.is_some_and(|scn| if lcr.transaction_id.is_empty() { lcr.scn < scn } else { lcr.commit_scn <= scn })
}

fn changes_lost(notice: &Notice) -> Error {
    let cause = format!("the stream lacks changes: {}", notice.message.trim_end_matches('.'));
    let error = stop(Reason::ChangesLost, cause);
    match notice.kind() {
        NoticeKind::Unspecified => error,
        kind => {
            error.remedy(format!("To accept that for every such notice, give --ignore-notice {}", notice_name(kind)))
        }
    }
}
