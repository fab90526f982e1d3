//! Fixed scripts for situations in which change capture is known to go wrong.

use std::sync::Arc;

use jiff::civil::date;

use super::{
    Script,
    charset::Charset,
    content::Content,
    database::Database,
    domain::Domain::{self, *},
    options::{Fault, Scenario},
    pace::Pace,
    schema::table,
    table::{Column, Logging, Row, Table},
    transaction::Transaction,
    update::Assignments,
    value::Value,
};
use crate::error::Result;

impl Scenario {
    /// Defines the tables and writes the dictionary.
    pub fn prepare(self, database: &mut Database) -> Result<Script> {
        let main = database.identify(self.table());
        let other = database.identify(self.other_table());
        database.write_snapshot(&[main.clone(), other.clone()])?;
        Ok(Box::new(move |database, pace| Stage { database, pace, main, other }.play(self)))
    }

    fn table(self) -> Table {
        let id = ("ID", Key, 0);
        match self {
            Self::LobStates => Table { securefile: true, ..table("D", &[id, ("N", Number, 1), ("C", Clob, 1)]) },
            Self::CharacterSets => table("CS", &[id, ("V", Text(20), 1), ("N", NationalText(40), 1), ("C", Clob, 1)]),
            Self::UnloggedColumns => {
                Table { logging: Logging::Minimal, ..table("U", &[id, ("A", Number, 0), ("B", Number, 1)]) }
            }
            Self::WideUpdate => {
                let mut wide = table("W", &[id]);
                wide.columns.extend((1..=300).map(|number| Column::new(format!("C{number}"), Text(4000), 1)));
                wide
            }
            Self::Timestamps => table("Z", &[("D", Date, 1), ("TS", Timestamp, 1), ("TZ", ZonedTimestamp, 1)]),
            _ => table("T", &[id, ("V", Text(100), 1)]),
        }
    }

    fn other_table(self) -> Table {
        match self {
            Self::DirectPathAndIot => Table { name: "K".into(), ..Fault::Iot.table() },
            _ => table("OTHER", &[("ID", Number, 1)]),
        }
    }
}

struct Stage<'a> {
    database: &'a mut Database,
    pace: &'a mut Pace,
    main: Arc<Table>,
    other: Arc<Table>,
}

impl Stage<'_> {
    fn play(mut self, scenario: Scenario) -> Result<()> {
        match scenario {
            Scenario::LargeTransaction => self.large_transaction(),
            Scenario::UnrelatedOpenTransaction => self.unrelated_open_transaction(),
            Scenario::UndoneWork => self.undone_work(),
            Scenario::RowPerLog => (1..=3).try_for_each(|id| self.commit_row(id, "a").and_then(|_| self.switch())),
            Scenario::IdleTable => self.idle_table(),
            Scenario::AcrossSwitches => self.across_switches(),
            Scenario::RacOverlap => self.rac_overlap(),
            Scenario::LobStates => self.lob_states(),
            Scenario::CharacterSets => self.character_sets(),
            Scenario::PartitionDdl => self.partition_ddl(),
            Scenario::ChangingColumns => self.changing_columns(),
            Scenario::UnloggedColumns => self.unlogged_columns(),
            Scenario::WideUpdate => self.wide_update(),
            Scenario::DirectPathAndIot => self.direct_path_and_iot(),
            Scenario::Timestamps => self.timestamps(),
        }
    }

    fn text(&self, text: &str) -> Value {
        Value::text(text, self.database.settings.charset)
    }

    fn insert(&mut self, transaction: &mut Transaction, id: u64, text: &str) -> Result<Row> {
        let values = vec![Value::integer(id), self.text(text)];
        let row = self.database.insert(transaction, &self.main, values)?;
        self.pace.after(self.database, 1)?;
        Ok(row)
    }

    /// Does some work in a transaction of its own on one thread.
    fn alone<T>(
        &mut self,
        thread: usize,
        work: impl FnOnce(&mut Database, &mut Transaction, &Table) -> Result<T>,
    ) -> Result<T> {
        let mut transaction = self.database.begin_on(thread);
        let outcome = work(self.database, &mut transaction, &self.main)?;
        self.database.commit(transaction)?;
        self.pace.after(self.database, 1)?;
        Ok(outcome)
    }

    fn commit_values(&mut self, values: Vec<Value>) -> Result<Row> {
        self.alone(0, |database, transaction, table| database.insert(transaction, table, values))
    }

    fn commit_row(&mut self, id: u64, text: &str) -> Result<Row> {
        self.commit_values(vec![Value::integer(id), self.text(text)])
    }

    fn commit_update(&mut self, thread: usize, row: &Row, set: Assignments) -> Result<Row> {
        self.alone(thread, |database, transaction, table| database.update(transaction, table, row, set))
    }

    fn switch(&mut self) -> Result<()> {
        self.database.switch_logs()
    }

    fn large_transaction(&mut self) -> Result<()> {
        let rows = self.database.settings.options.rows.unwrap_or(super::DEFAULT_ROWS);
        let filler = "x".repeat(100);
        for (first, commit) in [(1, true), (rows.saturating_add(1), false)] {
            let mut transaction = self.database.begin();
            let start = (!commit).then(|| transaction.savepoint()).transpose()?;
            for id in first..first.saturating_add(rows) {
                if self.pace.is_stopped() {
                    break;
                }
                self.insert(&mut transaction, id, &filler)?;
            }
            match start {
                Some(start) => self.database.roll_back(transaction, start)?,
                None => self.database.commit(transaction)?,
            }
        }
        Ok(())
    }

    fn unrelated_open_transaction(&mut self) -> Result<()> {
        let mut open = self.database.begin();
        self.database.insert(&mut open, &self.other, vec![Value::integer(1)])?;
        self.commit_row(1, "a")?;
        self.switch()?;
        self.switch()?;
        self.insert(&mut open, 2, "b")?;
        self.database.commit(open)
    }

    fn undone_work(&mut self) -> Result<()> {
        let mut transaction = self.database.begin();
        let kept = self.insert(&mut transaction, 1, "kept")?;
        let statement = transaction.savepoint()?;
        self.insert(&mut transaction, 1, "dup")?;
        self.database.roll_back_to(&mut transaction, statement)?;
        let savepoint = transaction.savepoint()?;
        let gone = self.text("gone");
        self.database.update(&mut transaction, &self.main, &kept, vec![(1, gone)])?;
        self.insert(&mut transaction, 2, "gone")?;
        self.database.roll_back_to(&mut transaction, savepoint)?;
        self.insert(&mut transaction, 3, "kept")?;
        self.database.commit(transaction)
    }

    fn idle_table(&mut self) -> Result<()> {
        self.commit_row(1, "a")?;
        let other = self.other.clone();
        for _ in 0..5 {
            self.alone(0, |database, transaction, _| database.insert(transaction, &other, vec![Value::integer(1)]))?;
            self.switch()?;
        }
        Ok(())
    }

    fn across_switches(&mut self) -> Result<()> {
        let mut transaction = self.database.begin();
        self.insert(&mut transaction, 1, "before")?;
        for _ in 0..4 {
            self.switch()?;
            self.pace.after(self.database, 1)?;
        }
        self.insert(&mut transaction, 2, "after")?;
        self.database.commit(transaction)
    }

    fn rac_overlap(&mut self) -> Result<()> {
        let row = self.commit_row(1, "a")?;
        self.switch()?;
        let row = self.commit_update(1, &row, vec![(1, self.text("b"))])?;
        self.commit_update(0, &row, vec![(1, self.text("c"))]).map(drop)
    }

    fn clob(&self, text: &str) -> Content {
        Content::text(text, self.database.settings.charset.of_clobs())
    }

    fn commit_with_lob(&mut self, mut values: Vec<Value>, content: Content) -> Result<Row> {
        let lobs = vec![(values.len(), content)];
        values.push(Value::NULL);
        self.alone(0, |database, transaction, table| database.insert_with_lobs(transaction, table, values, lobs, true))
    }

    fn lob_states(&mut self) -> Result<()> {
        let content = self.clob(&("a".repeat(4000) + &"b".repeat(4000)));
        let row = self.commit_with_lob(vec![Value::integer(1), Value::integer(0)], content)?;
        let row = self.commit_update(0, &row, vec![(1, Value::integer(1))])?;
        let id = self.database.new_lob_id();
        let empty = self.database.inline_lob(&self.main, &self.main.columns[2], id, self.clob(""));
        let row = self.commit_update(0, &row, vec![(2, empty)])?;
        self.commit_update(0, &row, vec![(2, Value::NULL)]).map(drop)
    }

    fn character_sets(&mut self) -> Result<()> {
        let charset = self.database.settings.charset;
        let chinese = matches!(charset, Charset::Al32Utf8 | Charset::Utf8) || charset.words().contains(&"中文");
        let own = self.text(if chinese { "中文" } else { charset.words()[0] });
        let values = vec![Value::integer(1), own, Value::text("中文", charset.national())];
        self.commit_with_lob(values, self.clob("plain text")).map(drop)
    }

    fn partition_ddl(&mut self) -> Result<()> {
        let partitions = vec![("P1".to_owned(), self.database.new_segment())];
        let created = self.database.identify(Table { partitions, ..table("P", &[("ID", Domain::Number, 1)]) });
        let declaration = "(ID NUMBER) PARTITION BY RANGE (ID) (PARTITION P1 VALUES LESS THAN (100))";
        self.database.create_table(&created, declaration, Vec::new())?;
        self.database.alter_table(&created, &created, "MODIFY PARTITION P1 REBUILD UNUSABLE LOCAL INDEXES")?;
        let mut split = Table::clone(&created);
        split.partitions[0].1.data_object = self.database.new_object();
        split.partitions.insert(0, ("P0".to_owned(), self.database.new_segment()));
        let rest = "SPLIT PARTITION P1 AT (50) INTO (PARTITION P0, PARTITION P1) UPDATE INDEXES";
        self.database.alter_table(&created, &split, rest)?;
        // Leaves only the partition in which 7 belongs.
        split.partitions.truncate(1);
        self.main = Arc::new(split);
        self.commit_values(vec![Value::integer(7)]).map(drop)
    }

    fn changing_columns(&mut self) -> Result<()> {
        let first = self.commit_row(1, "a")?;
        self.main = Arc::new(self.database.add_column(&self.main, Column::new("W", Number, 1), "")?);
        let second = self.commit_values(vec![Value::integer(2), self.text("b"), Value::integer(5)])?;
        self.main = Arc::new(self.database.drop_column(&self.main, 1, &mut [first, second])?);
        self.commit_values(vec![Value::integer(3), Value::integer(6)]).map(drop)
    }

    fn unlogged_columns(&mut self) -> Result<()> {
        let row = self.commit_values([1, 2, 3].map(Value::integer).to_vec())?;
        self.commit_update(0, &row, vec![(2, Value::integer(4))]).map(drop)
    }

    fn wide_update(&mut self) -> Result<()> {
        let mut values = vec![Value::NULL; 301];
        (values[0], values[1], values[300]) = (Value::integer(1), self.text("a"), self.text("z"));
        let row = self.commit_values(values)?;
        let set = [(1, "b"), (2, "c"), (300, "y")].map(|(column, letter)| (column, self.text(&letter.repeat(4000))));
        self.commit_update(0, &row, set.to_vec()).map(drop)
    }

    fn direct_path_and_iot(&mut self) -> Result<()> {
        let rows = (1..=3).map(|id| vec![Value::integer(id), self.text("x")]).collect();
        self.alone(0, |database, transaction, table| database.load(transaction, table, rows))?;
        self.database.commit_fault(Fault::Iot, &self.other)
    }

    fn timestamps(&mut self) -> Result<()> {
        let day = date(2024, 3, 1);
        let midnight = Value::timestamp(day.at(0, 0, 0, 0));
        let noon = Value::timestamp(day.at(12, 0, 0, 123_456_789));
        self.commit_values(vec![midnight, noon, Value::zoned_timestamp(day.at(12, 0, 0, 0), 180, None)]).map(drop)
    }
}
