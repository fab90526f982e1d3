//! The tables that workloads and shapes use.

use std::sync::Arc;

use super::{
    database::Database,
    domain::Domain::{self, *},
    options::{Release, Shape, Workload},
    table::{Column, Logging, Table},
};

const PRODUCTS: &[&str] = &[
    "Desk lamp",
    "Oak bookshelf",
    "Espresso machine",
    "Wool blanket",
    "Road bicycle",
    "Cast-iron pan",
    "Rain jacket",
    "Office chair",
    "Headphones",
    "Garden hose",
    "Teapot",
    "Backpack",
];
const STATUSES: &[&str] = &["NEW", "PAID", "PACKED", "SHIPPED", "DELIVERED", "RETURNED"];

/// Each column is its name, its domain and how often it is NULL.
pub fn table(name: &str, columns: &[(&str, Domain, u8)]) -> Table {
    Table::new(name, columns.iter().map(|&(name, domain, nulls)| Column::new(name, domain, nulls)).collect())
}

fn orders() -> Table {
    table(
        "ORDERS",
        &[
            ("ORDER_ID", Key, 0),
            ("CUSTOMER", Person, 0),
            ("PRODUCT", OneOf(PRODUCTS), 0),
            ("QUANTITY", Count(12), 0),
            ("AMOUNT", Money, 0),
            ("STATUS", OneOf(STATUSES), 0),
            ("ORDERED_ON", Today, 0),
            ("UPDATED_AT", Now, 0),
            ("TOKEN", Raw(16), 0),
            ("NOTE", Text(80), 30),
        ],
    )
}

pub fn people(name: &str) -> Table {
    table(name, &[("ID", Key, 0), ("NAME", Person, 10), ("SCORE", Count(1000), 40), ("REMARK", Text(300), 50)])
}

pub fn documents(name: &str, securefile: bool) -> Table {
    let columns =
        [("ID", Key, 0), ("TITLE", Text(60), 10), ("BODY", Clob, 20), ("SCAN", Blob, 50), ("SUMMARY", Nclob, 70)];
    Table { securefile, ..table(name, &columns) }
}

/// JSON and VECTOR are always SecureFiles.
fn typed_documents() -> Table {
    let columns =
        [("ID", Key, 0), ("TITLE", Text(60), 10), ("DOC", Json, 20), ("EMBEDDING", Vector, 30), ("FEED", Xml, 50)];
    Table { securefile: true, ..table("CATALOG", &columns) }
}

pub fn compressed_documents(name: &str) -> Table {
    let mut table = Table { compressed_lobs: true, ..documents(name, true) };
    table.columns.push(Column::new("DOC", Json, 50));
    table
}

/// A LONG is stored last, but for the columns that were added after it.
pub fn longs(prefix: &str) -> [Table; 2] {
    let text = [("ID", Key, 0), ("NAME", Person, 10), ("BODY", Long, 15), ("SCORE", Count(1000), 50)];
    let raw = [("ID", Key, 0), ("THUMBNAIL", Blob, 70), ("NAME", Person, 10), ("IMAGE", LongRaw, 15)];
    [table(&format!("{prefix}LETTERS"), &text), table(&format!("{prefix}IMAGES"), &raw)]
}

fn wide() -> Table {
    let domains = [Count(100_000), OneOf(STATUSES), Money, Today, Text(16)];
    let rest = (2..=300).map(|number| Column::new(format!("C{number}"), domains[number % domains.len()], 25));
    Table::new("WIDE", [Column::new("ID", Key, 0)].into_iter().chain(rest).collect())
}

fn long_rows(name: &str) -> Table {
    let text = |name| (name, Text(4000), 10);
    table(name, &[("ID", Key, 0), text("A"), ("N", Money, 20), text("B"), ("R", Raw(2000), 20), text("C"), text("D")])
}

const ERP_MODULES: u8 = 10;

/// Each name ends with the module's number, as in `LEDGER_01`.
fn erp_module(number: u8) -> [Table; 5] {
    let kinds = [
        ("ORDERS", orders()),
        ("INVOICES", orders()),
        ("SHIPMENTS", orders()),
        ("LEDGER", wide()),
        ("CONTRACTS", long_rows("")),
    ];
    kinds.map(|(name, kind)| Table::new(format!("{name}_{number:02}"), kind.columns))
}

fn scalar_types(release: Release) -> Table {
    let domains = [
        Number,
        Text(200),
        NationalText(200),
        Char(30),
        NationalChar(40),
        Raw(300),
        Date,
        Timestamp,
        ZonedTimestamp,
        LocalTimestamp,
        YearInterval,
        DayInterval,
        Float,
        Double,
        Rowid,
        Urowid,
    ];
    let domains = domains.into_iter().chain((release == Release::V23).then_some(Boolean));
    let rest = domains.zip(1..).map(|(domain, number)| Column::new(format!("V{number}"), domain, 15));
    Table::new("SCALARS", [Column::new("ID", Key, 0)].into_iter().chain(rest).collect())
}

impl Database {
    /// The tables that the workload changes at random.
    pub fn workload_tables(&mut self) -> Vec<Arc<Table>> {
        let mut tables = Vec::new();
        let workload = self.settings.options.workload;
        if workload == Workload::Erp {
            for table in (1..=ERP_MODULES).flat_map(erp_module) {
                tables.push(Table { indexes: (0..4).map(|_| self.new_object()).collect(), ..table });
            }
        } else if !matches!(workload, Workload::Wide | Workload::Lobs) {
            let extra_indexes =
                if workload == Workload::Indexes { 4 } else { usize::from(self.has(Shape::IndexNoise)) };
            tables.push(Table { indexes: (0..extra_indexes).map(|_| self.new_object()).collect(), ..orders() });
        }
        for shape in self.settings.shapes.clone() {
            match shape {
                Shape::Wide => tables.push(wide()),
                Shape::Chained => tables.push(long_rows("CHAINED")),
                Shape::SplitValues => tables.push(Table { piece_room: Some(700), ..long_rows("FRAGMENTED") }),
                Shape::TrailingNulls => tables.push(people("SPARSE")),
                Shape::Clustered => tables.extend(self.cluster()),
                Shape::Partitioned => tables.push(self.partitioned(people("SALES"))),
                Shape::Compressed => tables.push(Table { compressed: true, ..people("HISTORY") }),
                Shape::SymbolRows => tables.push(Table { compressed: true, symbol_rows: true, ..people("SYMBOLS") }),
                Shape::ScalarTypes => tables.push(scalar_types(self.layout.release)),
                Shape::Documents => tables.push(typed_documents()),
                Shape::Longs => tables.extend(longs("")),
                Shape::CompressedLobs => tables.push(compressed_documents("ARCHIVE")),
                Shape::IndexOrganized => tables.extend(self.index_organized()),
                _ => {}
            }
        }
        for (shape, name) in [(Shape::BasicfileLobs, "BASIC_DOCUMENTS"), (Shape::SecurefileLobs, "SECURE_DOCUMENTS")] {
            if self.has(shape) || self.has(Shape::InlineLobs) {
                tables.push(documents(name, shape == Shape::SecurefileLobs));
            }
        }
        if tables.is_empty() {
            tables.push(orders());
        }
        tables.into_iter().map(|table| self.with_traits(table)).collect()
    }

    pub fn partitioned(&mut self, table: Table) -> Table {
        Table { partitions: (1..=3).map(|number| (format!("P{number}"), self.new_segment())).collect(), ..table }
    }

    /// One with a key of two columns, one that is all key, and with LOB shapes one that has LOBs.
    fn index_organized(&self) -> Vec<Table> {
        let mut rates = Table { has_second_key_column: true, ..people("RATES") };
        rates.columns.insert(1, Column::new("PRODUCT", OneOf(PRODUCTS), 0));
        let links = Table { has_second_key_column: true, ..table("LINKS", &[("ID", Key, 0), ("TO_ID", Count(99), 0)]) };
        let notes = self.has(Shape::SecurefileLobs).then(|| documents("NOTES", true));
        [rates, links].into_iter().chain(notes).map(|table| Table { index_organized: true, ..table }).collect()
    }

    fn cluster(&mut self) -> [Table; 2] {
        let segment = self.new_segment();
        [("STAFF", 1), ("PROJECTS", 2)].map(|(name, number)| {
            let mut table = Table { segment, cluster_number: Some(number), ..people(name) };
            table.columns.insert(0, Column::new("DEPARTMENT", Count(50), 0));
            table
        })
    }

    /// Applies the shapes that any table can have: to all tables, or in a mix to some.
    pub fn with_traits(&mut self, mut table: Table) -> Arc<Table> {
        let share = if self.settings.options.workload.is_mix() { 40 } else { 100 };
        table.row_dependencies = self.sometimes(Shape::RowDependencies, share) && !table.index_organized;
        // Only all-column logging makes a compressed row readable.
        if !table.compressed {
            if self.sometimes(Shape::KeyLogging, if self.has(Shape::MinimalLogging) { 40 } else { share }) {
                table.logging = Logging::Key;
            } else if self.sometimes(Shape::MinimalLogging, share) {
                table.logging = Logging::Minimal;
            }
        }
        self.identify(table)
    }
}
