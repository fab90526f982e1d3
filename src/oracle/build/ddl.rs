//! What a transaction's DDL gives: DDL LCRs, notices of rows that came or went unlogged, and new table definitions.

use std::sync::Arc;

use super::stage::Stage;
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{self, Scn},
    oracle::{
        dictionary::{Dictionary, Object, Table, TableChange},
        redo::{ddl::Statement, key},
        statement::{self, Command},
    },
    pipeline::deliver_ddl,
    proto::{DdlLcr, NoticeKind, lcr::Kind},
};

/// Ranks of `key::before_rows`: statements from 0, then tables.
const FIRST_TABLE_RANK: u16 = 0x4000;

pub fn stage_ddl(
    stage: &mut Stage<'_>,
    statements: &[(Scn, Statement)],
    changes: &[TableChange],
    (before, after): (&Dictionary, &Dictionary),
    commit_scn: Scn,
) -> Result<()> {
    // Tables that a statement names, with what it did to their rows. The dictionary may not show it.
    let mut named: Vec<(Arc<Table>, NoticeKind)> = Vec::new();
    for (rank, (scn, statement)) in (0..FIRST_TABLE_RANK).zip(statements) {
        let Some(command) = Command::of(statement.command) else { continue };
        let (ddl, table) = describe(statement, &command, before, after);
        if let Some(format) = table.as_ref().filter(|_| changes.is_empty()).and_then(|table| stage.format(table))
            && command.moves_columns(&ddl.ddl_text)
            && !after.follows_ddl()
        {
            let cause = format!(
                "the columns of {} changed, and the snapshot does not describe the SYS tables that say how",
                format.name()
            );
            return Err(Error::new(Class::FailedPrecondition, Reason::StaleDictionary, cause)
                .remedy("Load a fresh dictionary snapshot and move the start SCN to it"));
        }
        if let Some(effect) = table.zip(command.effect(&ddl.ddl_text)) {
            named.push(effect);
        }
        stage.counters.found += 1;
        let is_ignored = !ddl.object_owner.is_empty() && after.ignores_schema(&ddl.object_owner);
        if !is_ignored && stage.rules.keeps_ddl(&ddl, stage.session)? {
            let key = key::before_rows(rank);
            deliver_ddl(*scn, ddl, &mut |piece, body| stage.add(&key, piece, body))?;
        }
    }
    let scn = statements.first().map_or(commit_scn, |(scn, _)| *scn);
    let is_cluster_truncate = statements.iter().any(|(_, statement)| statement.command == statement::TRUNCATE_CLUSTER);
    let mut ranks = FIRST_TABLE_RANK..0x8000;
    let mut next_key = || key::before_rows(ranks.next().unwrap_or(0x7FFF));
    for change in changes {
        let keys = [next_key(), next_key()];
        let [old, new] =
            [&change.before, &change.after].map(|table| table.as_ref().and_then(|table| stage.format(table)));
        let is_its = |(table, _): &mut (Arc<Table>, NoticeKind)| {
            change.before.as_ref().is_some_and(|own| own.object_id == table.object_id)
        };
        let stated = named.extract_if(.., is_its).last().map(|(_, kind)| kind);
        let is_renamed = change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(a, b)| a.name() != b.name());
        let effect = match (&change.before, &change.after) {
            (Some(_), None) => Some(NoticeKind::TableDropped),
            (None, _) => None,
            // It comes into the rules with rows that no subscriber has.
            _ if is_renamed && old.is_none() => Some(NoticeKind::TableRewritten),
            _ if change.segments_swapped => Some(NoticeKind::TableRewritten),
            _ if is_renamed => Some(NoticeKind::TableRenamed),
            _ if is_cluster_truncate && change.segments_replaced => Some(NoticeKind::TableTruncated),
            _ => stated,
        };
        if let Some((format, kind)) = old.as_ref().or(new.as_ref()).zip(effect) {
            let now = change.after.as_deref().map(Table::name).unwrap_or_default();
            stage.add_notice(&(scn, keys[0]), format, kind, &message(kind, &format.name(), &now))?;
        }
        if let Some(format) =
            new.filter(|new| old.as_ref().is_none_or(|old| old.table.definition != new.table.definition))
        {
            stage.add(&keys[1], 0, &lcr::body(scn, Kind::Table(format.plan.definition(&format.table.definition))))?;
        }
    }
    for (table, kind) in named {
        let key = next_key();
        if let Some(format) = stage.format(&table) {
            stage.add_notice(&(scn, key), &format, kind, &message(kind, &format.name(), ""))?;
        }
    }
    Ok(())
}

fn message(kind: NoticeKind, name: &str, new_name: &str) -> String {
    match kind {
        NoticeKind::TableTruncated => format!("{name} was truncated"),
        NoticeKind::TableDropped => format!("{name} was dropped"),
        NoticeKind::TableRenamed => format!("{name} was renamed to {new_name}"),
        _ => format!(
            "rows of {name} came or went without row changes, by partition maintenance, a filtered move, a rename or a redefinition: copy it again"
        ),
    }
}

fn describe(
    statement: &Statement,
    command: &Command,
    before: &Dictionary,
    after: &Dictionary,
) -> (DdlLcr, Option<Arc<Table>>) {
    let text = |bytes: &[u8]| after.charset().decode_lossy(bytes);
    let known = before.describe(statement.object_id).or_else(|| after.describe(statement.object_id));
    let (known_owner, known_name, known_type, table) = known.unwrap_or_default();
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
    let by_name = || match before.object(before.catalog().table(&ddl.object_owner, &ddl.object_name)?.object_id as u32)
    {
        Object::Table(table) if ddl.object_type == "TABLE" => Some(Arc::clone(table)),
        _ => None,
    };
    let table = table.or_else(by_name);
    (ddl.base_table_owner, ddl.base_table_name) = match &table {
        Some(table) => (table.definition.object_owner.clone(), table.definition.object_name.clone()),
        None if ddl.object_type == "TABLE" => (ddl.object_owner.clone(), ddl.object_name.clone()),
        None => Default::default(),
    };
    (ddl, table)
}
