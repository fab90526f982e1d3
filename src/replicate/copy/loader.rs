//! What a copy asks of a destination, and how the LCRs of one call reach it.

use super::progress::{Meter, Tally};
use crate::{
    client::{self, CopyFrame, TableCopy},
    error::Result,
    proto::{BinaryCopy, CommandType, CopyCompletion, CopyPlan, Lcr, PlannedTable, lcr::Kind},
    replicate::{StreamName, destination::Destination, failure::broken_stream, row::EncodedRow, stream_name},
};

/// The part of a [`Destination`] that takes copies. The defaults are for one that loads one whole table at a time.
pub trait Loader: Sized {
    /// Makes the tables of the first copy await it. False if it must instead take them all in one transaction.
    async fn await_first_copy(&mut self, plan: &CopyPlan) -> Result<bool>;

    /// Called once the source has given its snapshot, before any table.
    async fn begin_copy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Another connection, with the committed state, that loads tables beside this one. It stores no position.
    async fn open_worker(&mut self) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Takes over what its workers have committed.
    async fn rejoin(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the ranges of a table may be committed one by one.
    async fn can_split(&mut self, _: &PlannedTable) -> Result<bool> {
        Ok(false)
    }

    /// What to ask the source for, if it can load a table's rows with [`Self::load_binary`].
    async fn binary_copy(&mut self, _: &PlannedTable) -> Result<Option<BinaryCopy>> {
        Ok(None)
    }

    /// Says what the next LCRs are.
    fn expect(&mut self, _: Portion) {}

    /// Whether it needs [`Self::expect_last_rows`], which takes a look at the tables beforehand.
    fn marks_last_row(&self) -> bool {
        false
    }

    /// Says that the copy has no rows after those of the next call.
    fn expect_last_rows(&mut self) {}

    /// Writes the next LCR of a copy.
    async fn load(&mut self, lcr: Lcr) -> Result<()>;

    async fn load_row(&mut self, row: &EncodedRow<'_>) -> Result<()> {
        let (lcr, row) = row.decode()?;
        self.load(Lcr { kind: Some(Kind::Row(row)), ..lcr }).await
    }

    async fn load_binary(&mut self, _: Vec<u8>) -> Result<()> {
        Err(broken_stream("a copy has binary rows that were not asked for"))
    }

    /// Commits the rows of a range. The table still awaits its copy.
    async fn end_range(&mut self) -> Result<()> {
        Ok(())
    }

    /// Records that the tables which it was last given rows of are whole.
    async fn end_copy(&mut self, completion: &CopyCompletion) -> Result<()>;
}

/// What one call for a copy brings.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Portion {
    /// Any number of tables, for one transaction.
    #[default]
    Tables,
    /// One table, of about this many bytes.
    Table(u64),
    /// Its definition is committed, as that of a table which awaits a copy, before a later range begins.
    FirstRange,
    LaterRange,
}

pub fn planned_name(table: &PlannedTable) -> StreamName {
    (table.object_owner.clone(), table.object_name.clone())
}

/// The LCRs of one call.
pub struct Arrivals {
    copy: TableCopy,
    run: bytes::Bytes,
}

impl Arrivals {
    /// Waits until the source has locked what it is going to read, or has refused.
    pub async fn begin(mut copy: TableCopy) -> Result<Self, client::Error> {
        let run = match copy.next_frame().await? {
            CopyFrame::Lcrs(run) => run,
            CopyFrame::Complete(_) => bytes::Bytes::new(),
        };
        Ok(Self { copy, run })
    }

    /// Reads no further than the first row.
    pub async fn has_rows(mut self) -> Result<bool> {
        loop {
            while !self.run.is_empty() {
                if EncodedRow::read(&client::split_lcr(&mut self.run)?)?.is_some() {
                    return Ok(true);
                }
            }
            match self.copy.next_frame().await? {
                CopyFrame::Lcrs(run) => self.run = run,
                CopyFrame::Complete(_) => return Ok(false),
            }
        }
    }

    /// Loads the first LCR, which is a table's definition.
    pub async fn load_definition(&mut self, destination: &mut impl Destination) -> Result<()> {
        destination.load(client::decode_lcr(&client::split_lcr(&mut self.run)?)?).await
    }

    /// Loads the rest of a table or a range.
    pub async fn load_rows(mut self, destination: &mut impl Destination, tally: &Tally<'_>) -> Result<CopyCompletion> {
        loop {
            if let Some(completion) = self.load_up_to_definition(destination, tally).await? {
                return Ok(completion);
            }
            // The rules give another table the same name.
            self.load_definition(destination).await?;
        }
    }

    /// Loads a copy that has no plan, and leaves the destination's transaction open.
    pub async fn load_tables(mut self, destination: &mut impl Destination, meter: &Meter) -> Result<CopyCompletion> {
        destination.expect(Portion::Tables);
        destination.begin_copy().await?;
        destination.expect_last_rows();
        let mut end = self.load_up_to_definition(destination, &meter.tally(0)).await?;
        loop {
            if let Some(completion) = end {
                return destination.end_copy(&completion).await.map(|()| completion);
            }
            let lcr = client::decode_lcr(&client::split_lcr(&mut self.run)?)?;
            let name = if let Some(Kind::Table(table)) = &lcr.kind { stream_name(table) } else { Default::default() };
            destination.load(lcr).await?;
            let tally = meter.tally(0);
            end = self.load_up_to_definition(destination, &tally).await?;
            tally.finish(&destination.label(&name));
        }
    }

    /// `None` if a definition is next.
    async fn load_up_to_definition(
        &mut self,
        destination: &mut impl Destination,
        tally: &Tally<'_>,
    ) -> Result<Option<CopyCompletion>> {
        loop {
            let mut row_count = 0;
            let mut rest = &self.run[..];
            while !rest.is_empty() {
                let (lcr, after) = client::first_lcr(rest)?;
                if let Some(row) = EncodedRow::read(lcr)? {
                    row_count += u64::from(row.command == CommandType::Insert);
                    destination.load_row(&row).await?;
                } else {
                    match client::decode_lcr(lcr)? {
                        Lcr { kind: Some(Kind::Table(_)), .. } => break,
                        other => destination.load(other).await?,
                    }
                }
                rest = after;
            }
            tally.add(row_count);
            self.run = self.run.slice_ref(rest);
            if !self.run.is_empty() {
                return Ok(None);
            }
            if let Some(rows) = self.copy.binary_rows().await? {
                destination.load_binary(rows.data).await?;
                tally.add(rows.row_count);
            } else {
                match self.copy.next_frame().await? {
                    CopyFrame::Lcrs(run) => self.run = run,
                    CopyFrame::Complete(completion) => return Ok(Some(completion)),
                }
            }
            // Other jobs share this thread, and a busy source always has a response ready.
            tokio::task::yield_now().await;
        }
    }
}
