//! What a transaction's DDL gives: DDL LCRs, notices of rows that came or went unlogged, and new table definitions.

use std::sync::Arc;

use super::{
    route::Effects,
    stage::{At, FIRST_NOTICE_PIECE, Stage},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr,
    oracle::{
        dictionary::{Appearance, Table, TableChange, is_database_owned_name},
        outcome::Outcome,
        redo::{
            Flaw,
            ddl::{MISSING_PART, Statement},
            key,
        },
        statement::{self, Command},
    },
    pipeline::deliver_ddl,
    proto::{DdlLcr, NoticeKind, RuleKind, lcr::Kind},
};

/// Ranks of `key::before_rows`: statements from 0, then tables, then the faults of new tables.
const FIRST_TABLE_RANK: u16 = 0x4000;
pub const FIRST_FAULT_RANK: u16 = 0x8000;

/// A table that a statement names, and what the statement did to its rows. The dictionary may not show it.
type StatedEffect = (Arc<Table>, NoticeKind);

/// `filled` has the ids of new tables that other transactions have put rows into.
pub fn stage_ddl(stage: &mut Stage<'_>, effects: &Effects<'_>, filled: &[u32]) -> Result<()> {
    if effects.statements.len() > FIRST_TABLE_RANK.into() {
        return Err(Flaw("it has over 16,384 DDL statements, the limit").into());
    }
    let mut stated = Vec::new();
    for (rank, (scn, statement)) in (0..).zip(effects.statements) {
        let at = At { scn: *scn, key: key::before_rows(rank) };
        let outcome = stage_statement(stage, &at, statement, effects, &mut stated)?;
        stage.count(outcome, 1);
    }
    let scn = effects.statements.first().map_or(effects.commit_scn, |(scn, _)| *scn);
    let mut ranks = FIRST_TABLE_RANK..FIRST_FAULT_RANK;
    let mut next_place = || At { scn, key: key::before_rows(ranks.next().unwrap_or(FIRST_FAULT_RANK - 1)) };
    for change in effects.changes {
        let notice_place = next_place();
        let definition_place = next_place();
        let [old, new] =
            [&change.before, &change.after].map(|table| table.as_ref().and_then(|table| stage.format(table)));
        let id = change.before.as_ref().or(change.after.as_ref()).map(|table| table.object_id);
        let own = stated.extract_if(.., |(table, _)| Some(table.object_id) == id).last().map(|(_, kind)| kind);
        let own = own.or(id.filter(|id| filled.contains(id)).map(|_| NoticeKind::TableRewritten));
        if let Some((format, kind)) = old.as_ref().or(new.as_ref()).zip(notice_of(change, old.is_some(), own, effects))
        {
            let now = change.after.as_deref().map(Table::name).unwrap_or_default();
            let message = message(kind, &format.name(), &now);
            match &change.after {
                Some(after) if kind == NoticeKind::TableRenamed => {
                    let in_source = (after.definition.object_owner.as_str(), after.definition.object_name.as_str());
                    let new_name = new.as_ref().map_or(in_source, |new| new.plan.stream_name());
                    let notice = lcr::body(scn, format.plan.rename_notice(new_name, &message));
                    stage.add(&notice_place.key, FIRST_NOTICE_PIECE + kind as u64, &notice)?;
                }
                _ => stage.add_notice(&notice_place, format, kind, &message)?,
            }
        }
        if let Some(new) = new
            && old.is_none_or(|old| old.table.definition != new.table.definition)
        {
            let definition = Kind::Table(new.plan.definition(&new.table.definition));
            stage.add(&definition_place.key, 0, &lcr::body(scn, definition))?;
        }
    }
    for (table, kind) in stated {
        let at = next_place();
        if let Some(format) = stage.format(&table) {
            stage.add_notice(&at, &format, kind, &message(kind, &format.name(), ""))?;
        }
    }
    Ok(())
}

fn stage_statement(
    stage: &mut Stage<'_>,
    at: &At,
    statement: &Statement,
    effects: &Effects<'_>,
    stated: &mut Vec<StatedEffect>,
) -> Result<Outcome> {
    let Some(command) = Command::of(statement.command) else { return Ok(Outcome::NotOurs) };
    let (ddl, table) = describe(statement, &command, effects);
    let captured = table.as_ref().and_then(|table| stage.format(table));
    if let Some(format) = &captured
        && effects.changes.is_empty()
        && command.moves_columns(&ddl.ddl_text)
        && !effects.after.follows_ddl()
    {
        let cause = format!(
            "the columns of {} changed, and the snapshot does not describe the SYS tables that say how",
            format.name()
        );
        return Err(Error::new(Class::FailedPrecondition, Reason::StaleDictionary, cause)
            .remedy("Load a fresh dictionary snapshot and move the start SCN to it"));
    }
    let is_database_owned = match &table {
        Some(table) => table.definition.database_owned,
        None => is_database_owned_name(&ddl.base_table_name),
    };
    // The rows of a new index-organized table are built into its index, and not logged one by one.
    let is_index_organized = table.as_ref().is_some_and(|table| table.definition.index_organized);
    let is_built = is_index_organized
        && matches!(ddl.object_type.as_str(), "TABLE" | "MATERIALIZED VIEW")
        && command.fills_table(&ddl.ddl_text);
    let effect = if is_built { Some(NoticeKind::TableRewritten) } else { command.effect(&ddl.ddl_text) };
    stated.extend(table.zip(effect));

    let is_ignored_schema = !ddl.object_owner.is_empty() && effects.after.ignores_schema(&ddl.object_owner);
    let says_nothing = ddl.ddl_text.is_empty() && ddl.object_name.is_empty();
    let outcome = if is_ignored_schema || says_nothing {
        Outcome::NotOurs
    } else if is_database_owned && !stage.rules.names_table(RuleKind::Ddl, &ddl.base_table_owner, &ddl.base_table_name)
    {
        Outcome::Filtered
    } else if stage.rules.keeps_ddl(&ddl, stage.session)? {
        Outcome::Delivered
    } else {
        Outcome::Filtered
    };
    // The part that is missing could also be the one that says that rows went.
    if !statement.is_whole() && (outcome == Outcome::Delivered || captured.is_some()) {
        return Err(
            Error::from(MISSING_PART).at(format_args!("{} {}.{}", command.name, ddl.object_owner, ddl.object_name))
        );
    }
    if outcome == Outcome::Delivered {
        deliver_ddl(at.scn, ddl, &mut |piece, body| stage.add(&at.key, piece, body))?;
    }
    Ok(outcome)
}

/// What subscribers have to be told of a table's rows. `stated` is what is known from elsewhere.
fn notice_of(
    change: &TableChange,
    was_captured: bool,
    stated: Option<NoticeKind>,
    effects: &Effects<'_>,
) -> Option<NoticeKind> {
    let (before, after) = match (&change.before, &change.after) {
        (Some(before), Some(after)) => (before, after),
        (Some(_), None) => return Some(NoticeKind::TableDropped),
        (None, _) => {
            let has_rows = match change.appearance? {
                Appearance::WithOlderSegments => true,
                // Only a statement that creates a table says that its rows, if it has any, are in the redo.
                Appearance::WithSegments => !effects.creates(),
                Appearance::WithoutSegment => false,
            };
            return Some(NoticeKind::TableRewritten).filter(|kind| has_rows || stated == Some(*kind));
        }
    };
    let is_renamed = before.name() != after.name();
    let truncates_cluster = effects.statements.iter().any(|(_, it)| it.command == statement::TRUNCATE_CLUSTER);
    // A direct-path load can merge an index-organized table's old and new rows into another segment.
    let is_reloaded = after.definition.index_organized && change.segments_replaced && effects.statements.is_empty();
    // A table that is renamed into the rules comes with rows that no subscriber has.
    if change.segments_swapped || is_reloaded || (is_renamed && !was_captured) {
        Some(NoticeKind::TableRewritten)
    } else if is_renamed {
        Some(NoticeKind::TableRenamed)
    } else if truncates_cluster && change.segments_replaced {
        Some(NoticeKind::TableTruncated)
    } else {
        stated
    }
}

fn message(kind: NoticeKind, name: &str, new_name: &str) -> String {
    match kind {
        NoticeKind::TableTruncated => format!("{name} was truncated"),
        NoticeKind::TableDropped => format!("{name} was dropped"),
        NoticeKind::TableRenamed => format!("{name} was renamed to {new_name}"),
        _ => format!(
            "rows of {name} came or went without row changes, by partition maintenance, a filtered move, a rename, a redefinition, a flashback, a plugged-in tablespace or a load of an index-organized table: copy it again"
        ),
    }
}

/// The statement's LCR, and its base table if the dictionary has that.
fn describe(statement: &Statement, command: &Command, effects: &Effects<'_>) -> (DdlLcr, Option<Arc<Table>>) {
    let text = |bytes: &[u8]| effects.after.charset().decode_lossy(bytes);
    let look_up = |id: &u32| effects.before.describe(*id).or_else(|| effects.after.describe(*id));
    let stated_name = text(&statement.object_name);
    let involved: Vec<_> = statement.table_ids.iter().filter_map(look_up).collect();
    // One that a new table refers to is involved, and is not the statement's object.
    let is_only_one = statement.table_ids.len() == 1 && (stated_name.is_empty() || !command.creates());
    let is_own = |name: &String| statement.object_id.is_none() && (*name == stated_name || is_only_one);
    let own = statement.object_id.as_ref().and_then(look_up);
    let own = own.or_else(|| involved.iter().find(|(_, name, ..)| is_own(name)).cloned());
    let (known_owner, known_name, known_type, table) = own.unwrap_or_default();
    let stated_or = |stated: &[u8], known: String| if stated.is_empty() { known } else { text(stated) };
    let mut ddl = DdlLcr {
        command_type: command.name.clone(),
        object_owner: stated_or(&statement.object_owner, known_owner),
        object_name: stated_or(&statement.object_name, known_name),
        object_type: command.object_type().unwrap_or(known_type).to_owned(),
        ddl_text: statement::redact(text(&statement.text)),
        logon_user: text(&statement.logon_user),
        current_schema: text(&statement.current_schema),
        ..DdlLcr::default()
    };
    let named = || {
        [effects.before, effects.after]
            .into_iter()
            .find_map(|it| it.table_named(&ddl.object_owner, &ddl.object_name))
            .cloned()
    };
    let table = match ddl.object_type.as_str() {
        // The id says which of two tables of one name it is, unless the statement has no id.
        "TABLE" if statement.object_id.is_none() => named().or(table),
        "TABLE" => table.or_else(named),
        // These are on the first table involved. A view or a procedure only uses it.
        "INDEX" | "TRIGGER" | "MATERIALIZED VIEW LOG" => {
            table.or_else(|| involved.into_iter().find_map(|(.., table)| table))
        }
        _ => table,
    };
    (ddl.base_table_owner, ddl.base_table_name) = match &table {
        Some(table) => (table.definition.object_owner.clone(), table.definition.object_name.clone()),
        None if ddl.object_type == "TABLE" => (ddl.object_owner.clone(), ddl.object_name.clone()),
        None => Default::default(),
    };
    (ddl, table)
}
