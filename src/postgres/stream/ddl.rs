//! DDL LCRs, and what a TRUNCATE becomes.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    batch::{Batch, Key, Step},
    decoder::Decoder,
    event::{Object, Statement},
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
};

const REMEMBERED_SCRIPTS: usize = 16;

impl Decoder<'_> {
    /// Sends one LCR, about the first of the statement's objects that the rules keep. Returns the statement's text.
    pub(super) fn send_ddl(
        &mut self,
        lsn: Scn,
        statement: &Statement,
        objects: &[Object],
        before: &Dictionary,
        batch: &mut Batch,
    ) -> String {
        // A renamed table goes by its old name, which is the one in the text, unless only the new one is captured.
        let versions = |object: &Object| {
            let is_new = object.base.is_some_and(|id| before.get(id).is_none());
            [before, &self.dictionary].into_iter().skip(is_new.into())
        };
        let mut subjects: Vec<_> =
            objects.iter().flat_map(|o| versions(o).map(|version| subject(o, version))).collect();
        let names: Vec<&str> =
            subjects.iter().flat_map(|ddl| [ddl.object_name.as_str(), &ddl.base_table_name]).collect();
        let text = self.statement_text(statement, &names);
        if objects.first().is_some_and(|object| object.id.is_none() && object.kind == "TABLE") {
            subjects = granted_tables(&text).into_iter().map(|table| self.granted(table, &statement.schema)).collect();
        }
        if let Some(name) = altered_schema(&text).filter(|_| statement.tag == "ALTER SCHEMA") {
            let (object_owner, object_type) = (name.clone(), "SCHEMA".to_owned());
            subjects.insert(0, DdlLcr { object_owner, object_name: name, object_type, ..Default::default() });
        }
        let complete = |subject| DdlLcr {
            command_type: statement.tag.clone(),
            ddl_text: text.clone(),
            logon_user: statement.user.clone(),
            current_schema: statement.schema.clone(),
            ..subject
        };
        self.send_first_kept(Key { lsn, subject: 0, step: Step::Ddl }, subjects.into_iter().map(complete), batch);
        text
    }

    fn granted(&self, (owner, name): (Option<String>, String), current_schema: &str) -> DdlLcr {
        let owner = owner.unwrap_or_else(|| current_schema.to_owned());
        match self.dictionary.root_named(&owner, &name) {
            Some(table) => about_table(table),
            None => {
                DdlLcr { object_owner: owner, object_name: name, object_type: "TABLE".to_owned(), ..Default::default() }
            }
        }
    }

    fn statement_text(&mut self, statement: &Statement, names: &[&str]) -> String {
        let logged_earlier = self.transaction.long_script.as_ref().filter(|(call, _)| *call == statement.call);
        let script = match (&statement.query, logged_earlier) {
            (Some(query), _) => Arc::new(Script::new(query.clone())),
            (None, Some((_, script))) => Arc::clone(script),
            (None, None) => return String::new(),
        };
        if statement.long {
            self.transaction.long_script = Some((statement.call.clone(), Arc::clone(&script)));
        }
        let scripts = &mut self.memory.scripts;
        let place = scripts.iter().position(|(call, _)| *call == statement.call);
        let from = place.and_then(|place| scripts.remove(place)).map_or(0, |(_, next)| next);
        let (number, text) = script.find(from, &statement.tag, names);
        if script.has_several() {
            scripts.push_front((statement.call.clone(), number + 1));
            scripts.truncate(REMEMBERED_SCRIPTS);
            self.transaction.has_outcome = true;
        }
        text
    }

    fn send_first_kept(&mut self, key: Key, candidates: impl Iterator<Item = DdlLcr>, batch: &mut Batch) {
        batch.counters.formatted += 1;
        batch.counters.evaluated += 1;
        for ddl in candidates {
            let session = Session { user_name: ddl.logon_user.clone(), ..Session::clone(&self.transaction.session) };
            let sent = match self.rules.keeps_ddl(&ddl, &session) {
                Ok(false) => continue,
                Ok(true) => {
                    self.open(batch);
                    deliver_ddl(key.lsn, ddl, &mut |piece, body| {
                        batch.push_body(key, piece, body);
                        Ok(())
                    })
                }
                Err(error) => Err(error),
            };
            return sent.unwrap_or_else(|error| self.fail(error, batch));
        }
        batch.counters.discarded += 1;
    }

    /// pgoutput lists the partitions that were emptied, and not the table that the statement named.
    pub(super) fn truncate(&mut self, lsn: Scn, relations: &BTreeSet<u32>, batch: &mut Batch) {
        let dictionary = self.dictionary.clone();
        let roots: BTreeSet<u32> = relations.iter().filter_map(|id| Some(dictionary.get(*id)?.root)).collect();
        for root in roots.into_iter().filter_map(|id| dictionary.get(id)) {
            batch.counters.found += 1;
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
            self.send_first_kept(key, std::iter::once(ddl), batch);
            if self.view(&dictionary, root.id).is_some_and(|view| !view.is_hidden) {
                let (kind, message) = match kept.is_empty() {
                    true => (NoticeKind::TableTruncated, "the table was truncated".to_owned()),
                    false => (
                        NoticeKind::TableRewritten,
                        format!("partition {} was truncated. Copy the table again", targets[0]),
                    ),
                };
                self.send_notice(Key { step: Step::Emptied, ..key }, root.id, kind, &message, batch);
            }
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
