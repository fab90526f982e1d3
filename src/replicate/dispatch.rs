//! Which LCRs of the stream reach the destination: not those that a copy holds or that an option skips. A notice of
//! lost changes stops here.

use super::{
    Options, StreamName,
    destination::{Destination, FirstCopy, Phase, Verdict},
    failure::{broken_stream, or_else, stop, ways_past},
    row::EncodedRow,
    stream_name,
};
use crate::{
    error::{Error, Reason, Result},
    lcr::{Scn, notice_name},
    proto::{CommandType, Lcr, Notice, NoticeKind, lcr::Kind},
};

pub struct Dispatcher<'a> {
    options: &'a Options,
    /// A table has come to need a copy, or has a new name to ask for it by.
    pub needs_copy: bool,
    /// The tables that a definition has named while they awaited a copy. A name may have passed to another table.
    pub named: Vec<StreamName>,
    skipping: Skipping,
    /// The latest row's table, kept so that naming the next one allocates nothing.
    table: StreamName,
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
        Self {
            options,
            needs_copy: false,
            named: Vec::new(),
            skipping: Skipping::Nothing,
            table: StreamName::default(),
        }
    }

    pub async fn dispatch_row(&mut self, destination: &mut impl Destination, row: &EncodedRow<'_>) -> Result<()> {
        if self.skips_row(row) {
            return Ok(());
        }
        row.owner.clone_into(&mut self.table.0);
        row.name.clone_into(&mut self.table.1);
        match place_change(destination, &self.table, row.commit_scn, &mut self.needs_copy) {
            Verdict::Due => destination.change(&self.table, row).await,
            _ => Ok(()),
        }
    }

    /// Takes any LCR but a row.
    pub async fn dispatch(&mut self, destination: &mut impl Destination, lcr: Lcr) -> Result<()> {
        self.skipping = Skipping::Nothing;
        match &lcr.kind {
            Some(Kind::Table(definition)) => {
                destination.define(&lcr, definition).await?;
                let name = stream_name(definition);
                if destination.table(&name).phase == Phase::AwaitsCopy {
                    self.needs_copy = true;
                    self.named.push(name);
                }
                Ok(())
            }
            Some(Kind::Notice(notice)) => self.notice(destination, &lcr, notice).await,
            Some(Kind::Ddl(_)) => destination.event(&lcr).await,
            Some(Kind::Commit(_)) => {
                if self.options.skips_transaction(&lcr.transaction_id) {
                    tracing::warn!("skipped transaction {}, as --skip-transaction asks", lcr.transaction_id);
                }
                destination.event(&lcr).await
            }
            Some(Kind::Row(_)) | None => Err(broken_stream("an LCR has no kind")),
        }
    }

    /// The pieces of a skipped change are skipped with it.
    fn skips_row(&mut self, row: &EncodedRow<'_>) -> bool {
        let is_write = row.command == CommandType::LobWrite && row.piecewise;
        let is_chunk = row.command == CommandType::LobWrite && !row.piecewise;
        let is_continuation = is_chunk || (is_write && self.skipping == Skipping::RestOfWrite);
        if !is_chunk && self.options.skips_position(row.position) {
            self.skipping = if is_write { Skipping::RestOfWrite } else { Skipping::Chunks };
        } else if !is_continuation {
            self.skipping = Skipping::Nothing;
        }
        let is_skipped = self.skipping != Skipping::Nothing;
        if is_write && row.last_chunk {
            self.skipping = Skipping::Nothing;
        }
        is_skipped || self.options.skips_transaction(row.transaction_id)
    }

    async fn notice(&mut self, destination: &mut impl Destination, lcr: &Lcr, notice: &Notice) -> Result<()> {
        let name = (notice.object_owner.clone(), notice.object_name.clone());
        let kind = notice.kind();
        destination.before_notice(lcr).await?;
        let verdict = self.evaluate(destination, &name, lcr, notice);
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
        notice: &Notice,
    ) -> Verdict {
        let kind = notice.kind();
        let table = destination.table(name);
        // That notice is about the commits below its SCN.
        let covers_start = kind == NoticeKind::StartMoved && table.loaded_scn >= Some(lcr.scn);
        if covers_start || is_covered(lcr, table.loaded_scn) {
            Verdict::Covered
        } else if table.phase == Phase::AwaitsCopy && kind != NoticeKind::TableDropped {
            Verdict::AwaitsCopy
        } else if self.options.skips_position(&lcr.position) || self.options.skips_transaction(&lcr.transaction_id) {
            Verdict::Skipped
        } else if self.options.ignored_notices.contains(&kind) {
            Verdict::Ignored
        } else if matches!(kind, NoticeKind::TableRewritten | NoticeKind::ChangesSkipped)
            && destination.copies_again(name, &notice.message)
        {
            Verdict::AwaitsCopy
        } else if kind == NoticeKind::TableTruncated {
            place_change(destination, name, effective_scn(lcr), &mut self.needs_copy)
        } else {
            Verdict::Due
        }
    }
}

/// Whether a copy holds a change to a table's rows, or is going to.
fn place_change(destination: &mut impl Destination, name: &StreamName, scn: Scn, needs_copy: &mut bool) -> Verdict {
    let table = destination.table(name);
    match table.phase {
        _ if table.loaded_scn >= Some(scn) => Verdict::Covered,
        Phase::AwaitsCopy => Verdict::AwaitsCopy,
        // A new rule's first changes can come before the definition that its prepare sends. A copy has both.
        Phase::Unknown if destination.first_copy() == FirstCopy::Made => {
            destination.await_copy(name);
            *needs_copy = true;
            Verdict::AwaitsCopy
        }
        Phase::Unknown | Phase::Following => Verdict::Due,
    }
}

impl Options {
    /// Whether `--skip` names an LCR, which is then logged.
    pub(super) fn skips_position(&self, position: &str) -> bool {
        let is_named = !position.is_empty() && self.skipped_positions.iter().any(|skipped| skipped == position);
        if is_named {
            tracing::warn!("skipped the LCR at position {position}, as --skip asks");
        }
        is_named
    }

    pub(super) fn skips_transaction(&self, id: &str) -> bool {
        !id.is_empty() && self.skipped_transactions.iter().any(|skipped| skipped == id)
    }
}

/// Whether a table that was loaded as of an SCN has an LCR's effect.
pub fn is_covered(lcr: &Lcr, loaded_scn: Option<Scn>) -> bool {
    loaded_scn >= Some(effective_scn(lcr))
}

/// What stands between transactions at an SCN comes after the commits of that SCN.
fn effective_scn(lcr: &Lcr) -> Scn {
    if lcr.transaction_id.is_empty() { lcr.scn.saturating_add(1) } else { lcr.commit_scn }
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
