//! DDL LCRs, and what a TRUNCATE becomes.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use super::{
    batch::{Item, Key, Step},
    event::{Ddl, Object, Statement},
    tables::Tables,
    transaction::Transaction,
};
use crate::{
    lcr::{Scn, Session},
    pipeline::deliver_ddl,
    postgres::{
        dictionary::Dictionary,
        relation::Relation,
        script::{Script, altered_schema, granted_tables},
    },
    proto::{DdlLcr, NoticeKind},
    rules::Rules,
};

const REMEMBERED_SCRIPTS: usize = 16;

/// Finds each statement in the text that its client sent.
pub struct Statements {
    /// The latest query strings with several statements, by their calls, each with the number of its next statement.
    pub scripts: VecDeque<(String, usize)>,
    /// One that the triggers log only once in a transaction, with its call.
    long_script: Option<(String, Arc<Script>)>,
}

impl Statements {
    pub fn new(scripts: VecDeque<(String, usize)>) -> Self {
        Self { scripts, long_script: None }
    }

    pub fn begin_transaction(&mut self) {
        self.long_script = None;
    }

    /// Sends one LCR, about the first of the statement's objects that the rules keep. Returns the statement's text.
    pub fn send(
        &mut self,
        lsn: Scn,
        ddl: &Ddl,
        before: &Dictionary,
        tables: &Tables<'_>,
        out: &mut Transaction,
    ) -> String {
        let statement = &ddl.statement;
        let mut subjects = Vec::new();
        for object in &ddl.objects {
            // A renamed table goes by its old name, which is the one in the text, unless only the new one is captured.
            if object.base.is_none_or(|id| before.get(id).is_some()) {
                subjects.push(subject(object, before));
            }
            subjects.push(subject(object, tables.dictionary()));
        }
        let names: Vec<&str> =
            subjects.iter().flat_map(|ddl| [ddl.object_name.as_str(), &ddl.base_table_name]).collect();
        let text = self.text_of(statement, &names);
        if ddl.objects.first().is_some_and(|object| object.id.is_none() && object.kind == "TABLE") {
            let about = |(owner, name): (Option<String>, String)| {
                about_named_table(owner.unwrap_or_else(|| statement.schema.clone()), name, tables.dictionary())
            };
            subjects = granted_tables(&text).into_iter().map(about).collect();
        }
        if statement.tag == "ALTER SCHEMA"
            && let Some(name) = altered_schema(&text)
        {
            let object_type = "SCHEMA".to_owned();
            subjects
                .insert(0, DdlLcr { object_owner: name.clone(), object_name: name, object_type, ..Default::default() });
        }
        let complete = |subject| DdlLcr {
            command_type: statement.tag.clone(),
            ddl_text: text.clone(),
            logon_user: statement.user.clone(),
            current_schema: statement.schema.clone(),
            ..subject
        };
        let key = Key { lsn, subject: 0, step: Step::Ddl };
        send_first_kept(key, subjects.into_iter().map(complete), tables.rules(), out);
        text
    }

    fn text_of(&mut self, statement: &Statement, names: &[&str]) -> String {
        let script = match (&statement.query, &self.long_script) {
            (Some(query), _) => Arc::new(Script::new(query.clone())),
            (None, Some((call, script))) if *call == statement.call => Arc::clone(script),
            (None, _) => return String::new(),
        };
        if statement.long {
            self.long_script = Some((statement.call.clone(), Arc::clone(&script)));
        }
        let place = self.scripts.iter().position(|(call, _)| *call == statement.call);
        let from = place.and_then(|place| self.scripts.remove(place)).map_or(0, |(_, next)| next);
        let (number, text) = script.find(from, &statement.tag, names);
        if script.has_several() {
            self.scripts.push_front((statement.call.clone(), number + 1));
            self.scripts.truncate(REMEMBERED_SCRIPTS);
        }
        text
    }
}

fn send_first_kept(key: Key, candidates: impl Iterator<Item = DdlLcr>, rules: &Rules, out: &mut Transaction) {
    out.batch.counters.formatted += 1;
    out.batch.counters.evaluated += 1;
    for ddl in candidates {
        let session = Session { user_name: ddl.logon_user.clone(), ..out.session().clone() };
        let sent = match rules.keeps_ddl(&ddl, &session) {
            Ok(false) => continue,
            Ok(true) => deliver_ddl(key.lsn, ddl, &mut |piece, body| {
                out.push_body(key, piece, body);
                Ok(())
            }),
            Err(error) => Err(error),
        };
        return sent.unwrap_or_else(|error| out.push(Item::Fault(error)));
    }
    out.batch.counters.discarded += 1;
}

/// pgoutput lists the partitions that were emptied, and not the table that the statement named.
pub fn send_truncate(lsn: Scn, relations: &BTreeSet<u32>, tables: &Tables<'_>, out: &mut Transaction) {
    let dictionary = tables.dictionary();
    let roots: BTreeSet<u32> = relations.iter().filter_map(|id| Some(dictionary.get(*id)?.root)).collect();
    for root in roots.into_iter().filter_map(|id| dictionary.get(id)) {
        out.batch.counters.found += 1;
        let (emptied, kept): (Vec<_>, Vec<_>) =
            dictionary.leaves(root.id).partition(|leaf| relations.contains(&leaf.id));
        // A publication that has been altered to publish through the root names no partition.
        let targets = if kept.is_empty() || emptied.is_empty() { vec![root] } else { emptied };
        let only = if targets[0].partitioned { "" } else { "ONLY " };
        let list: Vec<_> = targets.iter().map(|table| format!("{only}{}", table.quoted())).collect();
        let ddl = DdlLcr {
            command_type: "TRUNCATE TABLE".to_owned(),
            object_owner: targets[0].owner.clone(),
            object_name: targets[0].name.clone(),
            ddl_text: format!("TRUNCATE TABLE {}", list.join(", ")),
            ..about_table(root)
        };
        let key = Key { lsn, subject: root.id, step: Step::Ddl };
        send_first_kept(key, std::iter::once(ddl), tables.rules(), out);
        if let Some(table) = tables.captured_root(root.id, out.session())
            && !table.is_hidden
        {
            let notice = if kept.is_empty() {
                table.plan.notice(NoticeKind::TableTruncated, "the table was truncated")
            } else {
                let message = format!("partition {} was truncated. Copy the table again", targets[0]);
                table.plan.notice(NoticeKind::TableRewritten, &message)
            };
            out.send(key.at(Step::Emptied), notice);
        }
    }
}

fn about_named_table(owner: String, name: String, dictionary: &Dictionary) -> DdlLcr {
    match dictionary.root_named(&owner, &name) {
        Some(table) => about_table(table),
        None => {
            DdlLcr { object_owner: owner, object_name: name, object_type: "TABLE".to_owned(), ..Default::default() }
        }
    }
}

fn about_table(table: &Relation) -> DdlLcr {
    DdlLcr {
        object_owner: table.owner.clone(),
        object_name: table.name.clone(),
        object_type: "TABLE".to_owned(),
        base_table_owner: table.owner.clone(),
        base_table_name: table.name.clone(),
        ..Default::default()
    }
}

/// The fields of a DDL LCR that say what it is about, by one version of the dictionary.
fn subject(object: &Object, dictionary: &Dictionary) -> DdlLcr {
    let is_table = matches!(object.kind.as_str(), "table" | "foreign table" | "table column");
    let relation = match (object.base, &object.table) {
        (Some(base), _) => dictionary.get(base),
        (None, Some((owner, name))) => dictionary.relations().find(|r| r.owner == *owner && r.name == *name),
        (None, None) if is_table => object.id.and_then(|id| dictionary.get(id)),
        (None, None) if object.kind == "index" => {
            dictionary.relations().find(|r| object.id.is_some_and(|id| r.indexes.contains(&id)))
        }
        (None, None) => None,
    };
    let root = relation.and_then(|relation| dictionary.get(relation.root));
    let (object_owner, object_name) = match relation.filter(|_| is_table) {
        Some(table) => (table.owner.clone(), table.name.clone()),
        None => {
            let owner = object.owner.as_ref().or(relation.map(|relation| &relation.owner));
            (owner.cloned().unwrap_or_default(), object.name.clone().unwrap_or_default())
        }
    };
    DdlLcr {
        object_owner,
        object_name,
        object_type: if object.kind == "table column" { "TABLE".to_owned() } else { object.kind.to_uppercase() },
        base_table_owner: root.map(|root| root.owner.clone()).unwrap_or_default(),
        base_table_name: root.map(|root| root.name.clone()).unwrap_or_default(),
        ..Default::default()
    }
}
