//! Changes in Debezium's JSON envelope. Each message has a schema of its own, which lists only what the message holds.

mod field;
mod json;
mod ledger;
mod overlaps;
mod v3;
mod value;
mod waiting;

use std::{borrow::Cow, collections::HashMap};

use serde_json::Value as Json;

use self::{
    field::{Field, FieldType},
    json::{Event, Struct},
    overlaps::{Holder, Move, Step},
};
pub use self::{
    overlaps::Overlaps,
    v3::{Order, Snapshot},
};
use super::{
    Format, Options,
    key::{self, Key},
    producer::Message,
};
use crate::{
    error::{Reason, Result},
    proto::{Column, ColumnDefinition, CommandType, Dialect, Lcr, RowLcr, TableDefinition, Unavailable, column::Value},
    replicate::failure::stop,
};

const NEW_KEY_HEADER: &str = "__debezium.newkey";
const OLD_KEY_HEADER: &str = "__debezium.oldkey";

/// Writes one table's messages.
pub struct Envelope<'a> {
    options: &'a Options,
    fields: Vec<Field>,
    places: HashMap<String, usize>,
    key: Vec<usize>,
    is_deferrable: bool,
    /// The columns that tell rows with one key apart, where there is no ROWID.
    identity: Vec<usize>,
    /// Rows that differ can have the same values in those columns.
    is_vague: bool,
    dialect: Dialect,
    table: (String, String),
    /// What the schemas' names start with.
    name: String,
    /// The schema of an image that is null.
    all_fields: Vec<Cow<'static, Json>>,
}

/// What a new definition within a transaction means for the rows that wait for their keys to be unique.
pub enum Redefinition {
    /// Later changes still show which of them they are about.
    KeepsRows,
    /// PostgreSQL allows it only while no check of a key is pending.
    ProvesUnique,
    /// Neither, as with a rename of a key column, or a column that goes with its type.
    LosesTrack,
}

/// A row's values by the place of their column.
type Image<'v> = Vec<Option<&'v Value>>;

/// What becomes of a column that an image lacks.
#[derive(Clone, Copy, PartialEq)]
enum Absent {
    /// The image is a `before`.
    Old,
    Omitted,
    /// The reader has the value from an earlier message of the key.
    Unchanged,
    /// No earlier message of the key has it.
    Needed,
}

impl<'a> Envelope<'a> {
    pub fn new(options: &'a Options, table: &TableDefinition) -> Result<Self> {
        let Key { columns: key, is_deferrable } = key::of(table);
        let field =
            |column: &ColumnDefinition| Field::new(options.format, table.dialect(), column, key.contains(&column.name));
        let fields: Vec<_> = table.columns.iter().map(field).collect();
        let places: HashMap<_, _> =
            fields.iter().enumerate().map(|(place, field)| (field.name.clone(), place)).collect();
        let key = key.iter().map(|name| places.get(name).copied().ok_or_else(|| key::missing(name)));
        let captured = fields.iter().filter(|field| field.is_captured).map(|field| Cow::Owned(field.schema.clone()));
        let names = (table.object_owner.clone(), table.object_name.clone());
        let identity = key::replica_identity(table);
        let is_hidden = |field: &Field| field.is_captured && field.id != 0 && !identity.contains(&field.name);
        let is_vague = !table.dialect().spec().row_ids
            && fields.iter().any(is_hidden)
            && key::carried(table).all(|key| key.is_deferrable);
        Ok(Self {
            options,
            key: key.collect::<Result<_>>()?,
            is_deferrable,
            identity: identity.iter().filter_map(|name| places.get(name).copied()).collect(),
            is_vague,
            dialect: table.dialect(),
            name: options.prefix.table(&names),
            table: names,
            all_fields: captured.collect(),
            fields,
            places,
        })
    }

    pub fn redefinition(&self, new: &Self) -> Redefinition {
        let columns = |of: &Self, places: &[usize]| -> Vec<_> {
            places.iter().map(|place| (of.fields[*place].id, of.fields[*place].kind)).collect()
        };
        let keeps_key_names = self
            .key
            .iter()
            .map(|place| &self.fields[*place])
            .all(|old| new.fields.iter().any(|field| field.id == old.id && field.name == old.name));
        let identity = columns(self, &self.identity);
        let new_identity = columns(new, &new.identity);
        let keeps_identity = identity.iter().all(|(id, _)| new_identity.iter().any(|(kept, _)| kept == id));
        if !keeps_key_names || !keeps_identity {
            Redefinition::LosesTrack
        } else if new.is_deferrable && identity == new_identity && columns(self, &self.key) == columns(new, &new.key) {
            Redefinition::KeepsRows
        } else {
            Redefinition::ProvesUnique
        }
    }

    pub fn truncate(&self, lcr: &Lcr, order: &mut Order) -> Result<Message> {
        let event = v3::Event { op: "t", before: None, after: None, lcr, row_id: "" };
        Ok(Message { value: Some(self.wrap(event, order)?), ..Default::default() })
    }

    /// `row` has no chunked value.
    pub fn change(&self, lcr: &Lcr, row: &RowLcr, order: &mut Order) -> Result<Vec<Step>> {
        let old = self.image(&row.old_values)?;
        let mut new = self.image(&row.new_values)?;
        let mut message =
            |key, op, before: Option<&Image<'_>>, after: Option<(&Image<'_>, Absent)>| -> Result<Message> {
                let before = before.filter(|image| op == "d" || self.shows_before_update(image));
                let before = before.map(|image| self.row(image, Absent::Old)).transpose()?;
                let after = after.map(|(image, absent)| self.row(image, absent)).transpose()?;
                let event = v3::Event { op, before, after, lcr, row_id: &row.row_id };
                Ok(Message { key, value: Some(self.wrap(event, order)?), header: None })
            };
        let holder = |image: &Image<'_>| self.holder(lcr, row, image);
        let arrive = |message, new: &Image<'_>| {
            holder(new).map(|it| Step { message, movement: Move::Arrives(it), is_vague: false })
        };
        let leave =
            |message| holder(&old).map(|it| Step { message, movement: Move::Leaves(it), is_vague: self.is_vague });
        let stay = |message, old: &Image<'_>, new: &Image<'_>| -> Result<Step> {
            // A whole row is right whichever row's messages it follows.
            let is_vague =
                self.is_vague && self.fields.iter().zip(new).any(|(field, value)| field.is_captured && value.is_none());
            Ok(Step { message, movement: Move::Stays { before: holder(old)?, after: holder(new)? }, is_vague })
        };
        let unchanged = if self.options.omit_unlogged { Absent::Omitted } else { Absent::Unchanged };
        Ok(match row.command_type() {
            CommandType::Insert => {
                let key = self.key(&new)?;
                let op = if lcr.initial_copy { "r" } else { "c" };
                vec![arrive(message(key, op, None, Some((&new, Absent::Needed)))?, &new)?]
            }
            CommandType::Delete => vec![leave(message(self.key(&old)?, "d", Some(&old), None)?)?],
            CommandType::Update => {
                // An old value that the log lacks is only absent, where a new one is lost.
                let kept = |old: &Option<&Value>| !matches!(old, Some(Value::Unavailable(_)));
                new.iter_mut().zip(&old).filter(|(_, old)| kept(old)).for_each(|(new, old)| *new = new.or(*old));
                let old_key = self.key(&old)?;
                let new_key = self.key(&new)?;
                if old_key == new_key {
                    return Ok(vec![stay(message(new_key, "u", Some(&old), Some((&new, unchanged)))?, &old, &new)?]);
                }
                let mut delete = message(old_key, "d", Some(&old), None)?;
                let mut create = message(new_key, "c", None, Some((&new, Absent::Needed)))?;
                delete.header = Some((NEW_KEY_HEADER, self.key_header(&new)?));
                create.header = Some((OLD_KEY_HEADER, self.key_header(&old)?));
                vec![leave(delete)?, arrive(create, &new)?]
            }
            CommandType::LobWrite if !row.last_chunk && self.options.unavailable_as_placeholder => Vec::new(),
            _ => {
                let lost = Value::Unavailable(Unavailable { message: "it was changed in part".into() });
                new[self.place(&row.lob_column)?] = Some(&lost);
                vec![stay(message(self.key(&new)?, "u", Some(&new), Some((&new, unchanged)))?, &new, &new)?]
            }
        })
    }

    fn is_version_3(&self) -> bool {
        self.options.format == Format::Debezium3
    }

    /// A reader of Debezium's takes an update's `before` for the whole old row, and retracts it.
    fn shows_before_update(&self, old: &Image<'_>) -> bool {
        let is_loggable = |field: &Field| field.is_captured && !field.is_lob && field.id != 0;
        let is_lacking = |value: &Option<&Value>| matches!(value, None | Some(Value::Unavailable(_)));
        !self.is_version_3()
            || !self.fields.iter().zip(old).any(|(field, value)| is_loggable(field) && is_lacking(value))
    }

    /// `None` if there is no value. Only `--format debezium` lets a value change its field's type.
    fn encode(&self, field: &Field, value: Option<&Value>, may_be_null: bool) -> Result<Option<(FieldType, Json)>> {
        match value.and_then(|value| field.kind.encode(value)) {
            Some((kind, _)) if kind != field.kind && self.is_version_3() => {
                if may_be_null {
                    return Ok(Some((field.kind, Json::Null)));
                }
                let cause = format!(
                    "Debezium's type for {:?} cannot hold its value, such as a numeric NaN or an array of arrays",
                    field.name
                );
                Err(stop(Reason::ValueUnusable, cause)
                    .remedy("Unless the column is in the key, publish null with --unrepresentable-as-null"))
            }
            encoded => Ok(encoded),
        }
    }

    fn holder(&self, lcr: &Lcr, row: &RowLcr, image: &Image<'_>) -> Result<Holder> {
        let spec = self.dialect.spec();
        Ok(match self.is_deferrable {
            _ if lcr.initial_copy => Holder::Sole,
            false if spec.tables.checks_keys_at_statement_end => Holder::UntilStatementEnds(row.row_id.clone()),
            false => Holder::Sole,
            true if spec.row_ids => Holder::UntilCommit(row.row_id.clone()),
            true => {
                // Without names, which can change meanwhile. Of rows that are alike, it does not matter which is meant.
                let mut values = Vec::new();
                for (field, value) in self.identity.iter().map(|place| (&self.fields[*place], image[*place])) {
                    let encoded = value.and_then(|value| field.kind.encode(value));
                    values.push(encoded.ok_or_else(|| key::missing(&field.name))?.1);
                }
                Holder::UntilCommit(Json::Array(values).to_string())
            }
        })
    }

    fn place(&self, column: &str) -> Result<usize> {
        self.places.get(column).copied().ok_or_else(|| {
            stop(Reason::DefinitionDiffers, format!("the table's definition has no column {column:?}"))
                .remedy("Give all of a table's rules the same transformations")
        })
    }

    fn image<'v>(&self, columns: &'v [Column]) -> Result<Image<'v>> {
        let mut image = vec![None; self.fields.len()];
        for column in columns {
            image[self.place(&column.name)?] = column.value.as_ref();
        }
        Ok(image)
    }

    fn key_struct(&self, image: &Image<'_>) -> Result<Struct<'_>> {
        let mut key = Struct::default();
        for (field, value) in self.key.iter().map(|place| (&self.fields[*place], image[*place])) {
            let encoded = self.encode(field, value.filter(|value| key::is_usable(value)), false)?;
            key.add(field, encoded.ok_or_else(|| key::missing(&field.name))?);
        }
        Ok(key)
    }

    /// Without a schema, as Kafka Connect's default converter for headers writes it. A sink fails at one that has it.
    fn key_header(&self, image: &Image<'_>) -> Result<Vec<u8>> {
        json::to_bytes(&self.key_struct(image)?.payload)
    }

    fn key(&self, image: &Image<'_>) -> Result<Option<Vec<u8>>> {
        if self.key.is_empty() { Ok(None) } else { json::key(&self.name, &self.key_struct(image)?).map(Some) }
    }

    fn row(&self, image: &Image<'_>, absent: Absent) -> Result<Struct<'_>> {
        let Options { omit_unlogged, unavailable_as_placeholder: is_allowed, .. } = *self.options;
        // After a change of key, the tombstone has removed the value that the placeholder would stand for.
        let is_lost = absent == Absent::Needed && (omit_unlogged || self.is_version_3());
        let mut row = Struct::default();
        for (field, value) in self.fields.iter().zip(image) {
            if let Some(encoded) = self.encode(field, *value, self.options.unrepresentable_as_null)? {
                row.add(field, encoded);
                continue;
            }
            let name = &field.name;
            match (value, absent, field.kind.placeholder()) {
                _ if !field.is_captured => {}
                (_, Absent::Old, _) if self.is_version_3() => row.add(field, (field.kind, field.filler())),
                (_, Absent::Old, _) => {}
                (None, Absent::Omitted, _) | (None, Absent::Unchanged, None) => {}
                (None, _, Some(placeholder)) if !is_lost || is_allowed => row.add(field, (field.kind, placeholder)),
                (Some(_), _, Some(placeholder)) if is_allowed => row.add(field, (field.kind, placeholder)),
                (None, _, placeholder) => {
                    let cause = format!("a row with a new key needs every column, and the log lacks {name:?}");
                    let remedy =
                        "Log all of the table's columns (in PostgreSQL, REPLICA IDENTITY FULL) for later changes";
                    let other = placeholder.map_or("", |_| "; or give --unavailable-as-placeholder");
                    return Err(stop(Reason::RowIncomplete, cause).remedy(format!("{remedy}{other}")));
                }
                // To a reader the placeholder means that the value has not changed.
                (Some(value), ..) => {
                    let reason =
                        if let Value::Unavailable(lost) = value { lost.message.as_str() } else { "unfinished" };
                    return Err(stop(
                        Reason::ValueUnavailable,
                        format!("the log lacks the new value of {name:?} ({reason})"),
                    )
                    .remedy("Publish Debezium's placeholder for such values with --unavailable-as-placeholder"));
                }
            }
        }
        Ok(row)
    }

    fn wrap(&self, event: v3::Event<'_>, order: &mut Order) -> Result<Vec<u8>> {
        let prefix = &self.options.prefix.to_string();
        if self.is_version_3() {
            let table = v3::Table {
                prefix,
                dialect: self.dialect,
                name: &self.table,
                schema_name: &self.name,
                all_fields: &self.all_fields,
            };
            return v3::envelope(&table, &event, order);
        }
        let v3::Event { op, before, after, lcr, row_id } = event;
        let source = [
            env!("CARGO_PKG_VERSION"),
            &self.dialect.spec().name.to_ascii_lowercase(),
            prefix,
            if lcr.initial_copy { "true" } else { "false" },
            &lcr.source_database,
            &self.table.0,
            &self.table.1,
            &lcr.transaction_id,
            &lcr.scn.to_string(),
            &lcr.commit_scn.to_string(),
            &lcr.position,
            row_id,
            &lcr.user_name,
        ];
        let commit_ms =
            lcr.commit_time.map(|time| time.seconds.saturating_mul(1000) + i64::from(time.nanos / 1_000_000));
        json::envelope(&self.name, &self.all_fields, &Event { op, before, after, source, commit_ms })
    }
}
