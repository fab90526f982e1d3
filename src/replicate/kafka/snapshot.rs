//! Marks the first and last rows of a copy and of each of its tables, which takes holding one row back.

use super::{debezium::Snapshot, pieces::Gathering};

#[derive(Default)]
pub struct SnapshotMarks {
    /// The latest row, and its mark unless it turns out to be a last one.
    held: Option<(Gathering, Snapshot)>,
    has_rows: bool,
    /// No table that follows the present one has rows.
    pub is_last_table: bool,
}

impl SnapshotMarks {
    /// Holds `row`, and gives the one before it in its table.
    pub fn advance(&mut self, row: Gathering) -> Option<(Gathering, Snapshot)> {
        let mark = match (self.has_rows, &self.held) {
            (false, _) => Snapshot::First,
            (true, None) => Snapshot::FirstInDataCollection,
            (true, Some(_)) => Snapshot::True,
        };
        self.has_rows = true;
        self.held.replace((row, mark))
    }

    /// Gives a table's last row. `ends_call` is false if another table's definition follows in the same call.
    pub fn end_table(&mut self, ends_call: bool) -> Option<(Gathering, Snapshot)> {
        let mark = if ends_call && self.is_last_table { Snapshot::Last } else { Snapshot::LastInDataCollection };
        self.held.take().map(|(row, _)| (row, mark))
    }
}
