//! Leaves out of a run what a subscriber already has. It walks the wire bytes and copies whole LCRs.

use prost::Message;
use rustc_hash::FxHashMap;

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        Position, Scn,
        field::{lcr as field, row},
        wire::{self, Content, Malformed},
    },
    proto::Instantiation,
};

pub const MAX_INSTANTIATIONS: usize = 20_000;
/// So that a subscriber fits a gRPC message.
const MAX_INSTANTIATION_BYTES: usize = 3 << 20;

/// SCNs by owner and then name. An empty name stands for the rest of a schema, an empty owner for all the rest.
#[derive(Clone, Default)]
pub struct Instantiations {
    scns: FxHashMap<Vec<u8>, FxHashMap<Vec<u8>, Scn>>,
    highest: Scn,
}

impl Instantiations {
    pub fn new(entries: &[Instantiation]) -> Result<Self> {
        if entries.len() > MAX_INSTANTIATIONS
            || entries.iter().map(Message::encoded_len).sum::<usize>() > MAX_INSTANTIATION_BYTES
        {
            let cause = format!("a subscriber can have {MAX_INSTANTIATIONS} instantiation SCNs, of 3 MiB in all");
            return Err(Error::new(Class::LimitExceeded, Reason::TooManyInstantiations, cause)
                .remedy("Give one SCN for a whole schema, or divide the tables among several captures"));
        }
        let mut all = Self::default();
        for Instantiation { object_owner: owner, object_name: name, scn } in entries {
            if owner.is_empty() && !name.is_empty() {
                return Err(Error::invalid(format!("the instantiation SCN of {name:?} has no object_owner")));
            }
            if all.scns.entry(owner.clone().into()).or_default().insert(name.clone().into(), *scn).is_some() {
                return Err(Error::invalid(format!("{owner:?}.{name:?} has two instantiation SCNs")));
            }
            all.highest = all.highest.max(*scn);
        }
        Ok(all)
    }

    pub fn overridden_by(&self, other: &Self) -> Self {
        let mut merged = Self { scns: self.scns.clone(), highest: self.highest.max(other.highest) };
        for (owner, tables) in &other.scns {
            merged.scns.entry(owner.clone()).or_default().extend(tables.clone());
        }
        merged
    }

    /// Whether anything can be left out after the transaction that commits at `scn`.
    pub fn cover_any_after(&self, scn: Scn) -> bool {
        self.highest > 0 && scn <= self.highest
    }

    fn scn(&self, owner: &[u8], name: &[u8]) -> Option<Scn> {
        let find = |owner: &[u8], name: &[u8]| self.scns.get(owner)?.get(name).copied();
        find(owner, name).or_else(|| find(owner, b"")).or_else(|| find(b"", b""))
    }

    fn cover(&self, lcr: &LcrHeader<'_>) -> Result<bool> {
        let Some(scn) = lcr.table()?.and_then(|(owner, name)| self.scn(owner, name)) else { return Ok(false) };
        // A prepare at the very SCN of the copy describes that copy. An earlier one may be out of date.
        Ok(if lcr.in_transaction { lcr.commit_scn <= scn } else { lcr.scn < scn })
    }
}

/// Where a stream stands within a transaction, from one run to the next.
#[derive(Default)]
pub struct Filter {
    /// The subscriber has a part of the open transaction, so it needs the commit.
    pub has_part: bool,
}

impl Filter {
    /// Appends the LCRs of `run` that follow `after` and that `instantiations` do not cover.
    pub fn copy(&mut self, run: &[u8], after: &Position, known: &Instantiations, out: &mut Vec<u8>) -> Result<()> {
        for lcr in lcrs(run) {
            let lcr = lcr?;
            let is_new = lcr.position > after.as_bytes();
            let is_wanted = match lcr.body {
                Body::Commit => std::mem::take(&mut self.has_part),
                _ => {
                    let is_wanted = !is_new || !known.cover(&lcr)?;
                    self.has_part |= is_wanted && lcr.in_transaction;
                    is_wanted
                }
            };
            if is_new && is_wanted {
                out.extend_from_slice(lcr.encoded);
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Row(&'a [u8]),
    Ddl(&'a [u8]),
    Commit,
    Notice(&'a [u8]),
    Table(&'a [u8]),
    Unknown,
}

/// The fields of an LCR that decide who gets it.
pub struct LcrHeader<'a> {
    pub position: &'a [u8],
    pub commit_scn: Scn,
    pub body: Body<'a>,
    scn: Scn,
    pub in_transaction: bool,
    /// An encoded `Timestamp`.
    pub commit_time: Option<&'a [u8]>,
    /// As it is in a run.
    pub encoded: &'a [u8],
}

const DDL: u8 = 12;
const NOTICE: u8 = 14;
pub const TABLE: u8 = 15;

pub fn lcrs(run: &[u8]) -> impl Iterator<Item = Result<LcrHeader<'_>, Malformed>> {
    wire::fields(run).map(|lcr| {
        let wire::Field { content: Content::Delimited(content), encoded, .. } = lcr? else { return Err(Malformed) };
        let mut lcr = LcrHeader {
            position: b"",
            commit_scn: 0,
            body: Body::Unknown,
            scn: 0,
            in_transaction: false,
            commit_time: None,
            encoded,
        };
        for part in wire::fields(content) {
            let part = part?;
            match (u8::try_from(part.number).unwrap_or(0), part.content) {
                (field::POSITION, Content::Delimited(position)) => lcr.position = position,
                (field::TRANSACTION_ID, Content::Delimited(id)) => lcr.in_transaction = !id.is_empty(),
                (field::COMMIT_SCN, Content::Varint(scn)) => lcr.commit_scn = scn,
                (field::COMMIT_TIME, Content::Delimited(time)) => lcr.commit_time = Some(time),
                (field::SCN, Content::Varint(scn)) => lcr.scn = scn,
                (field::ROW, Content::Delimited(body)) => lcr.body = Body::Row(body),
                (DDL, Content::Delimited(body)) => lcr.body = Body::Ddl(body),
                (field::COMMIT, _) => lcr.body = Body::Commit,
                (NOTICE, Content::Delimited(body)) => lcr.body = Body::Notice(body),
                (TABLE, Content::Delimited(body)) => lcr.body = Body::Table(body),
                _ => {}
            }
        }
        Ok(lcr)
    })
}

pub type Names<'a> = (&'a [u8], &'a [u8]);

impl<'a> LcrHeader<'a> {
    /// `None` for an LCR that everybody gets.
    pub fn table(&self) -> Result<Option<Names<'a>>, Malformed> {
        let is_table = |(_, name): &Names<'_>| !name.is_empty();
        Ok(match self.body {
            Body::Row(row) => Some(names(row, 2)?),
            Body::Table(table) => Some(names(table, 1)?),
            Body::Notice(notice) => Some(names(notice, 2)?).filter(is_table),
            // DDL about no table has only a schema's SCN or the global one.
            Body::Ddl(ddl) => Some(names(ddl, 8)?).filter(is_table).or(Some(names(ddl, 2)?)),
            Body::Commit | Body::Unknown => None,
        })
    }
}

/// The encoded `Column`s of a row's old and new values.
pub fn columns(row: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    wire::fields(row).filter_map(|part| match part {
        Ok(wire::Field { number, content: Content::Delimited(column), .. }) => {
            [row::OLD_VALUES, row::NEW_VALUES].map(u32::from).contains(&number).then_some(Ok(column))
        }
        Ok(_) => None,
        Err(error) => Some(Err(error)),
    })
}

/// The owner in field `number` and the name in the next.
fn names(message: &[u8], number: u32) -> Result<Names<'_>, Malformed> {
    let mut owner = None;
    let mut name = None;
    for part in wire::fields(message) {
        let part = part?;
        match part.content {
            Content::Delimited(text) if part.number == number => owner = Some(text),
            Content::Delimited(text) if part.number == number + 1 => name = Some(text),
            _ => {}
        }
        if owner.is_some() && name.is_some() {
            break;
        }
    }
    Ok((owner.unwrap_or_default(), name.unwrap_or_default()))
}
