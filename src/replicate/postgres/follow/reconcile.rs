//! Compares the source's objects with the destination's and with the record of what apply has made, and changes one
//! object at a time. What only the destination has ever had is left alone.

use std::collections::{HashMap, HashSet};

use super::{
    dependents::Dependents,
    description::Description,
    journal::{Journal, Record},
    savepoint,
    sql::{self, Id, Key, id, key},
    trust,
};
use crate::{
    dialect::schema_objects::{self, SHARED},
    error::{Error, Result},
    proto::{SchemaObject, SchemaObjectKind as Kind},
    replicate::postgres::{database::Database, failure::refused, names::TableName, schema},
};

/// Marks the name of an object that has made way for another.
pub const SPARE: &str = "_tailrace_";

const OIDS: &str = "
    SELECT ARRAY(SELECT to_regclass(name)::oid FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL),
      ARRAY(SELECT to_regtype(name)::oid FROM unnest($2::text[]) name WHERE to_regtype(name) IS NOT NULL)";

/// The texts of the DDL that the stream has shown, by transaction.
pub type Statements = HashMap<String, Vec<String>>;

pub struct Reconciler<'a> {
    pub database: &'a mut Database,
    pub journal: Journal<'a>,
    pub statements: &'a Statements,
    /// In the destination. Empty for the shared objects.
    pub table: TableName,
    pub source: &'a Description,
    pub record: Record,
    pub wanted: HashMap<Id, &'a SchemaObject>,
    pub present: HashMap<Key, SchemaObject>,
    /// The stream has reached the description, so what cannot be made now is listed.
    pub is_final: bool,
    /// It has run DDL, so what was read of the table is out of date.
    pub has_changed: bool,
}

impl<'a> Reconciler<'a> {
    pub async fn new(
        database: &'a mut Database,
        journal: Journal<'a>,
        statements: &'a Statements,
        table: TableName,
        source: &'a Description,
        record: Record,
    ) -> Result<Self> {
        let wanted = source.objects.iter().map(|object| (id(object), object)).collect();
        let present = HashMap::new();
        let mut reconciler = Self {
            database,
            journal,
            statements,
            table,
            source,
            record,
            wanted,
            present,
            is_final: false,
            has_changed: false,
        };
        reconciler.read_destination().await?;
        Ok(reconciler)
    }

    pub fn object_id(&self) -> u64 {
        self.source.definition.object_id
    }

    pub async fn read_destination(&mut self) -> Result<()> {
        let is_shared = self.object_id() == SHARED;
        let names = |kinds: &[Kind]| -> Vec<String> {
            let objects = self.source.objects.iter().chain(self.record.objects.values());
            objects.filter(|object| is_shared && kinds.contains(&object.kind())).map(sql::qualified).collect()
        };
        let relations = if is_shared { names(&[Kind::Sequence]) } else { vec![self.table.sql()] };
        let types = names(&[Kind::Type, Kind::Domain]);
        let found = self.database.query(OIDS, &[&relations, &types]).await?.pop();
        let found = found.ok_or_else(|| Error::internal("a query gave no row"))?;
        let relations: Vec<u32> = found.try_get(0).map_err(refused)?;
        let types: Vec<u32> = found.try_get(1).map_err(refused)?;
        let (tables, sequences) = if is_shared { (Vec::new(), relations) } else { (relations, Vec::new()) };

        let rows = self.database.query(&schema_objects::query(), &[&tables, &types, &sequences]).await?;
        let texts = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<&str>, _>>().map_err(refused)?;
        let mut objects = schema_objects::parse(texts.into_iter())
            .map_err(|error| Error::internal(format!("cannot read the destination's schema: {error}")))?;
        let root = tables.first().map_or(SHARED, |oid| u64::from(*oid));
        let objects = objects.remove(&root).filter(|_| is_shared || root != SHARED).unwrap_or_default();
        // A label's number here is its place.
        let numbered = objects.into_iter().zip(0..).map(|(object, id)| SchemaObject { id, ..object });
        self.present = numbered.map(|object| (key(&object), object)).collect();
        Ok(())
    }

    /// Stores the record.
    pub async fn finish(mut self, is_settled: bool) -> Result<bool> {
        self.record.scn = self.source.overview.begin_scn;
        self.record.is_settled = is_settled;
        let object_id = self.object_id();
        self.journal.write(self.database, object_id, &self.record).await?;
        if self.has_changed {
            self.database.forget_prepared();
        }
        Ok(self.has_changed)
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<&'a SchemaObject> {
        self.source.objects.iter().filter(|object| object.kind() == kind).collect()
    }

    /// The recorded objects of a kind that the source no longer has.
    pub fn gone(&self, kind: Kind) -> Vec<SchemaObject> {
        let recorded = self.record.objects.values().filter(|object| object.kind() == kind);
        let mut gone: Vec<_> = recorded.filter(|object| !self.wanted.contains_key(&id(object))).cloned().collect();
        // The younger may depend on the older.
        gone.sort_by_key(|object| std::cmp::Reverse(object.id));
        gone
    }

    /// Two versions of PostgreSQL can print one expression differently, so the record counts too.
    pub fn is_current(&self, object: &SchemaObject) -> bool {
        let Some(present) = self.present.get(&key(object)) else { return false };
        let is_same = |other: &SchemaObject| (&other.definition, other.unique) == (&object.definition, object.unique);
        let is_unchecked = |it: &SchemaObject| it.definition.ends_with(" NOT VALID");
        let was_made = self.record.objects.get(&id(object)).is_some_and(is_same);
        (is_same(present) || (was_made && is_unchecked(present) == is_unchecked(object)))
            && (&present.parent, &present.owning_column) == (&object.parent, &object.owning_column)
    }

    /// Whether the source had the object, as it is now, by the stream's position.
    pub fn is_due(&self, object: &SchemaObject) -> bool {
        self.is_final || self.statements.contains_key(&object.transaction_id)
    }

    pub fn remember(&mut self, object: &SchemaObject) {
        self.record.objects.insert(id(object), object.clone());
    }

    /// Runs statements that stand or fall together, and gives the reason if they fall.
    pub async fn run(&mut self, statements: &[String]) -> Result<Option<String>> {
        let object_id = self.object_id();
        let outcome = if object_id == SHARED {
            savepoint::run(self.database, statements).await?
        } else {
            let dependents = Dependents { journal: self.journal, table: &self.table, object_id };
            dependents.around(self.database, async |database| savepoint::define_all(database, statements).await).await?
        };
        if outcome.is_ok() && statements.iter().any(|statement| statement.ends_with(" CASCADE")) {
            self.journal.unsettle_referrers(self.database, object_id).await?;
        }
        self.has_changed |= outcome.is_ok();
        Ok(outcome.err().map(|error| error.cause().to_owned()))
    }

    /// Makes an object by the first of the scripts that works. False if none does, or if it must not be made.
    pub async fn make(&mut self, object: &SchemaObject, scripts: &[Vec<String>]) -> Result<bool> {
        let Some(reason) = self.try_make(object, scripts).await? else { return Ok(true) };
        if self.is_final {
            self.list(object, scripts.first().map_or(&[], Vec::as_slice), &reason).await?;
        }
        Ok(false)
    }

    /// As [`Self::make`], but gives the reason for a failure, and lists nothing.
    pub async fn try_make(&mut self, object: &SchemaObject, scripts: &[Vec<String>]) -> Result<Option<String>> {
        if let Some(reason) = trust::refusal(self.database, object).await? {
            return Ok(Some(reason));
        }
        if let Some(reason) = self.create_schema(&object.schema).await? {
            return Ok(Some(reason));
        }
        let mut first_reason = None;
        for script in scripts {
            let Some(reason) = self.run(script).await? else {
                self.remember(object);
                self.present.insert(key(object), object.clone());
                return Ok(None);
            };
            first_reason.get_or_insert(reason);
        }
        Ok(first_reason)
    }

    /// Makes an object that is not current, in place of any of its name.
    pub async fn replace(&mut self, object: &SchemaObject) -> Result<bool> {
        let removal = self.present.get(&key(object)).and_then(|present| sql::remove(&self.table, present));
        let script = removal.into_iter().chain([sql::create(&self.table, object, "")]).collect();
        self.make(object, &[script]).await
    }

    async fn create_schema(&mut self, name: &str) -> Result<Option<String>> {
        if name.is_empty() || name == self.table.schema {
            return Ok(None);
        }
        let created = savepoint::attempt(self.database, async |database| schema::create_schema(database, name).await);
        Ok(created.await?.err().map(|error| error.cause().to_owned()))
    }

    /// Lists the source's own statement if the stream has shown it, and otherwise what apply would have run.
    pub async fn list(&mut self, object: &SchemaObject, script: &[String], reason: &str) -> Result<()> {
        let texts = self.statements.get(&object.transaction_id).map_or(&[][..], Vec::as_slice);
        let names_it = |text: &&String| texts.len() == 1 || (!object.name.is_empty() && text.contains(&object.name));
        let ours = script.join("; ");
        match texts.iter().rfind(names_it) {
            Some(text) => self.journal.list(self.database, text, &format!("{reason} ({ours})")).await,
            // It was listed when it was new.
            None if self.record.objects.get(&id(object)) == Some(object) => Ok(()),
            None => self.journal.list(self.database, &ours, reason).await,
        }
    }

    /// Drops a recorded object from the destination, if it is there, and from the record.
    pub async fn remove(&mut self, recorded: &SchemaObject) -> Result<()> {
        let statement = self.present.get(&key(recorded)).and_then(|present| sql::remove(&self.table, present));
        if let Some(statement) = statement {
            match self.run(std::slice::from_ref(&statement)).await? {
                None => drop(self.present.remove(&key(recorded))),
                Some(reason) if self.is_final => self.journal.list(self.database, &statement, &reason).await?,
                Some(_) => return Ok(()),
            }
        }
        self.record.objects.remove(&id(recorded));
        Ok(())
    }

    /// Gives the recorded objects of these kinds the names that they now have in the source.
    pub async fn follow_renames(&mut self, kinds: &[Kind]) -> Result<()> {
        let is_renamed = |recorded: &&SchemaObject| {
            kinds.contains(&recorded.kind())
                && self
                    .wanted
                    .get(&id(recorded))
                    .is_some_and(|it| (&it.schema, &it.name) != (&recorded.schema, &recorded.name))
        };
        let renamed: Vec<_> = self.record.objects.values().filter(is_renamed).cloned().collect();
        if renamed.is_empty() {
            return Ok(());
        }
        // By way of spare names, since objects may have swapped theirs.
        let mut moving = Vec::new();
        for recorded in renamed {
            if self.present.contains_key(&key(&recorded)) {
                let spare = spare(&recorded);
                moving.push(if self.rename(&recorded, &spare).await? { spare } else { recorded });
            }
        }
        let leaving: HashSet<_> = kinds.iter().flat_map(|kind| self.gone(*kind)).map(|gone| key(&gone)).collect();
        for from in moving {
            let Some(wanted) = self.wanted.get(&id(&from)) else { continue };
            let to = SchemaObject { schema: wanted.schema.clone(), name: wanted.name.clone(), ..from.clone() };
            if leaving.contains(&key(&to)) {
                self.set_aside(&key(&to)).await?;
            }
            if self.create_schema(&to.schema).await?.is_none() {
                self.rename(&from, &to).await?;
            }
        }
        self.read_destination().await
    }

    /// Frees a name that a recorded object has.
    pub async fn set_aside(&mut self, name: &Key) -> Result<bool> {
        let holder = self.record.objects.values().find(|recorded| key(recorded) == *name).cloned();
        match holder {
            Some(holder) => self.rename(&holder, &spare(&holder)).await,
            None => Ok(false),
        }
    }

    async fn rename(&mut self, from: &SchemaObject, to: &SchemaObject) -> Result<bool> {
        if self.run(&sql::rename(&self.table, from, to)).await?.is_some() {
            return Ok(false);
        }
        if matches!(from.kind(), Kind::Type | Kind::Domain | Kind::Partition) {
            let old = Some(sql::as_parent(from));
            let new = Some(sql::as_parent(to));
            let children = self.record.objects.values_mut().filter(|child| child.parent == old);
            children.for_each(|child| child.parent.clone_from(&new));
        }
        self.present.remove(&key(from));
        self.remember(to);
        Ok(true)
    }

    /// Creates or alters a sequence. Its value is for `tailrace cutover` to set.
    pub async fn follow_sequence(&mut self, sequence: &SchemaObject, ownership: &[String]) -> Result<()> {
        let create = sql::create(&self.table, sequence, "");
        let alter = format!("ALTER SEQUENCE {} {}", sql::qualified(sequence), sequence.definition);
        // The value that it has can be outside its new bounds.
        let scripts = [alter.clone(), format!("{alter} RESTART")]
            .map(|alter| [create.clone(), alter].into_iter().chain(ownership.iter().cloned()).collect());
        self.make(sequence, &scripts).await.map(drop)
    }
}

/// The object under a name that nothing else has.
pub fn spare(object: &SchemaObject) -> SchemaObject {
    let stem = object.name.split(SPARE).next().unwrap_or_default();
    let name = format!("{}{SPARE}{:08x}", &stem[..stem.floor_char_boundary(40)], fastrand::u32(..));
    SchemaObject { name, ..object.clone() }
}
