//! Putting transactions, chunked values and long DDL text together again.

use prost::Message;

use super::{Error, ErrorKind};
use crate::{
    lcr::{
        self,
        chunks::{append, chunked_values, is_chunk},
    },
    proto::{Lcr, lcr::Kind},
};

/// A unit of the stream: a whole transaction, or what stands between two.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transaction {
    /// A transaction's LCRs, its commit last; or one notice or table definition of the service's own; or nothing,
    /// if the stream has moved past commits that are not for this subscriber. No value is `chunked`.
    pub lcrs: Vec<Lcr>,
    /// What to acknowledge, and to resume after, once the LCRs are dealt with.
    pub position: String,
}

#[derive(Default)]
pub(super) struct Assembler {
    /// The end of the latest whole unit.
    position: String,
    lcrs: Vec<Lcr>,
    bytes: usize,
    /// How many chunked values of the last LCR lack their last piece.
    unfinished: usize,
    /// How much of the present value has arrived, in the unit of `lob_offset`.
    received: u64,
}

impl Assembler {
    pub(super) fn after(position: &str) -> Self {
        Self { position: position.to_owned(), ..Self::default() }
    }

    pub(super) fn advance(&mut self, position: String) -> Option<Transaction> {
        (self.lcrs.is_empty() && position > self.position).then(|| self.finish(position))
    }

    pub(super) fn add(&mut self, lcr: Lcr, max_bytes: usize) -> Result<Option<Transaction>, Error> {
        self.bytes = self.bytes.saturating_add(lcr.encoded_len());
        if self.bytes > max_bytes {
            let message = format!(
                "transaction {} is larger than {max_bytes} bytes. Raise the limit, or read it with Subscription::next.",
                lcr.transaction_id
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if self.lcrs.first().is_some_and(|first| first.transaction_id != lcr.transaction_id) {
            return Err(Error::broken(format_args!("the transaction before position {} has no commit", lcr.position)));
        }
        let closes = lcr::closes(&lcr);
        let position = lcr.position.clone();
        if self.join(lcr).is_none() {
            return Err(Error::broken(format_args!("a piece is missing before position {position}")));
        }
        Ok(closes.then(|| self.finish(position)))
    }

    fn finish(&mut self, position: String) -> Transaction {
        Transaction { lcrs: std::mem::replace(self, Self::after(&position)).lcrs, position }
    }

    /// Adds an LCR to the one that it continues, or else to the list. `None` if it is out of place.
    fn join(&mut self, mut lcr: Lcr) -> Option<()> {
        match (self.lcrs.last_mut().and_then(|last| last.kind.as_mut()), &mut lcr.kind) {
            (Some(Kind::Row(row)), Some(Kind::Row(piece))) if self.unfinished > 0 && is_chunk(piece) => {
                (piece.lob_offset == self.received + 1).then_some(())?;
                self.received += append(row, piece)?;
                if piece.last_chunk {
                    (self.unfinished, self.received) = (self.unfinished - 1, 0);
                }
            }
            (Some(Kind::Ddl(ddl)), Some(Kind::Ddl(rest))) if ddl.continued => {
                ddl.ddl_text.push_str(&rest.ddl_text);
                ddl.continued = rest.continued;
            }
            (Some(Kind::Ddl(ddl)), _) if ddl.continued => return None,
            (_, Some(Kind::Row(piece))) if is_chunk(piece) => return None,
            _ if self.unfinished > 0 => return None,
            (_, kind) => {
                if let Some(Kind::Row(row)) = kind {
                    self.unfinished = chunked_values(row);
                }
                self.lcrs.push(lcr);
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Chunked, Column, CommandType, Commit, DdlLcr, RowLcr, column::Value};

    fn row(value: Value) -> RowLcr {
        let new_values = vec![Column { name: "C".into(), value: Some(value) }];
        RowLcr { command_type: CommandType::Insert.into(), new_values, ..Default::default() }
    }

    fn chunked() -> Kind {
        Kind::Row(row(Value::Chunked(Chunked {})))
    }

    fn piece(text: &str, lob_offset: u64, last_chunk: bool) -> Kind {
        let command_type = CommandType::LobWrite.into();
        let lob_column = "C".into();
        Kind::Row(RowLcr { command_type, lob_column, lob_offset, last_chunk, ..row(Value::Text(text.into())) })
    }

    fn ddl(text: &str, continued: bool) -> Kind {
        Kind::Ddl(DdlLcr { ddl_text: text.into(), continued, ..Default::default() })
    }

    fn assemble(kinds: Vec<Kind>, max_bytes: usize) -> Result<Vec<Kind>, ErrorKind> {
        let mut assembler = Assembler::default();
        let mut whole = None;
        for kind in kinds.into_iter().chain([Kind::Commit(Commit {})]) {
            assert!(whole.is_none());
            let lcr = Lcr { transaction_id: "1".into(), kind: Some(kind), ..Default::default() };
            whole = assembler.add(lcr, max_bytes).map_err(|error| error.kind())?;
        }
        Ok(whole.unwrap().lcrs.into_iter().filter_map(|lcr| lcr.kind).collect())
    }

    #[test]
    fn pieces_and_continued_text_are_joined() {
        let parts = vec![chunked(), piece("né", 1, false), piece("e", 3, true), ddl("DROP ", true), ddl("X", false)];
        let whole = [Kind::Row(row(Value::Text("née".into()))), ddl("DROP X", false), Kind::Commit(Commit {})];
        assert_eq!(assemble(parts.clone(), 1000).unwrap(), whole);
        assert_eq!(assemble(parts, 50), Err(ErrorKind::TooLarge));
    }

    #[test]
    fn a_value_that_lacks_a_piece_is_never_delivered() {
        for parts in [
            vec![chunked()],
            vec![chunked(), piece("a", 1, false)],
            vec![chunked(), piece("a", 1, false), piece("c", 3, true)],
            vec![piece("a", 1, true)],
            vec![ddl("DROP ", true)],
        ] {
            assert_eq!(assemble(parts, 1000), Err(ErrorKind::BrokenStream));
        }
    }
}
