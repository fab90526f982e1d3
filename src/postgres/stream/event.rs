//! What the functions in schema `tailrace` write to `tailrace.events`.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, de};

use super::plain::PlainDdl;
use crate::postgres::{
    relation::{Published, Relation},
    script,
};

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Ddl(Ddl),
    /// The same, written more briefly.
    Plain {
        #[serde(deserialize_with = "expand")]
        ddl: Ddl,
    },
    /// The statement whose event comes next is rewriting a relation.
    Rewrite {
        of: u32,
        reasons: u32,
    },
    /// Up to the next such event, `tailrace.row` messages are rows of this relation.
    Rows {
        of: Option<u32>,
    },
    Placed(Placed),
    /// Every transaction that wrote these relations before they were placed has ended.
    Settled {
        capture: String,
        tables: Vec<u32>,
    },
    /// The rules of a capture reach these tables again, after a time in which they did not.
    Returned {
        capture: String,
        tables: BTreeSet<u32>,
    },
    /// One capture, or every one, may be missing changes from here on.
    Fault {
        capture: Option<String>,
        message: String,
    },
}

#[derive(Deserialize)]
pub struct Ddl {
    pub statement: Statement,
    pub objects: Vec<Object>,
    pub dropped: Vec<u32>,
    pub tables: Vec<Described>,
    /// Relations that it changed and that `tables` lacks, because the transaction's snapshot shows them as they were.
    #[serde(default)]
    pub outdated: Vec<u32>,
    /// The relations whose publications it changed, each with its new ones. Format 1 has those in `tables`.
    pub moved: Option<Vec<(u32, Vec<String>)>>,
}

fn expand<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Ddl, D::Error> {
    PlainDdl::deserialize(deserializer)?.expand().ok_or_else(|| de::Error::custom("a key does not fit its table"))
}

/// The service moved a relation into, out of or between a capture's publications.
#[derive(Deserialize)]
pub struct Placed {
    pub capture: String,
    /// The relation should have been published already.
    pub repair: bool,
    /// Transactions may have been writing it, so its rows count only from `Settled` on.
    #[serde(default)]
    pub settling: bool,
    before: Vec<String>,
    pub tables: Vec<Described>,
}

impl Placed {
    /// How the service found the relation published.
    pub fn found(&self) -> Published {
        Published::by(&self.before, &self.capture)
    }
}

/// The bits of `pg_event_trigger_table_rewrite_reason()` that can change values.
pub const FILLS_COLUMN: u32 = 2;
pub const CONVERTS_COLUMN: u32 = 4;

/// Format 1 writes an object, and format 2 an array in the order of these fields.
#[derive(Deserialize)]
pub struct Statement {
    pub tag: String,
    /// All that the client sent. `None` if it is `long` and this transaction has logged it already.
    pub query: Option<String>,
    pub long: bool,
    /// A function ran it whose text the trigger cannot see, so `query` has only the call.
    #[serde(default)]
    pub indirect: bool,
    /// The same for all statements of one query string.
    pub call: String,
    pub user: String,
    pub schema: String,
}

impl Statement {
    pub fn builds_index_concurrently(&self) -> bool {
        self.tag == "CREATE INDEX" && self.query.as_deref().is_some_and(script::builds_index_concurrently)
    }
}

/// Something that a statement names.
#[derive(Deserialize)]
pub struct Object {
    pub id: Option<u32>,
    #[serde(rename = "type")]
    pub kind: String,
    pub owner: Option<String>,
    pub name: Option<String>,
    /// The relation that it is or belongs to.
    pub base: Option<u32>,
    /// The same by schema and name, for an object that was dropped.
    pub table: Option<(String, String)>,
}

/// A relation as a statement left it.
#[derive(Deserialize)]
pub struct Described {
    pub relation: Relation,
    /// Sure to have no rows.
    pub empty: bool,
    /// Updates and deletes, by the server's statistics.
    pub changes_in_transaction: u64,
    pub changes_before: u64,
}
