//! The part of a table's SYS rows that a copy compares with the database's own.

use std::collections::BTreeSet;

use super::{
    Dictionary,
    row::Row,
    sys::{Sys, cdef, col, obj},
};

/// Values of CDEF$.TYPE#.
const PRIMARY_KEY: u8 = 2;
const UNIQUE_KEY: u8 = 3;
/// A constraint's name is in CON$, which is not followed.
const NO_NAME: &str = "\0";

/// For the table, each column and each key: a name, and some numbers.
pub type Outline = BTreeSet<(String, Vec<Option<i64>>)>;

impl Dictionary {
    pub fn outline(&self, table: u32) -> Outline {
        let entry = |name: &str, row: &Row, places: &[usize]| {
            (name.to_owned(), places.iter().map(|place| row.get(*place)).collect())
        };
        let column_places = [col::INTCOL, col::TYPE, col::LENGTH, col::PRECISION, col::SCALE, col::NOT_NULL];
        let is_key = |row: &Row| matches!(row.get(cdef::TYPE), Some(PRIMARY_KEY | UNIQUE_KEY));

        let mut outline = Outline::new();
        outline.extend(self.rows.one(Sys::Obj, table).map(|row| entry(row.name(), &row, &[obj::OWNER])));
        outline.extend(self.rows.of(Sys::Col, table).map(|row| entry(row.name(), &row, &column_places)));
        let keys = self.rows.of(Sys::Cdef, table).filter(is_key);
        outline.extend(keys.map(|row| entry(NO_NAME, &row, &[cdef::CON, cdef::TYPE])));
        outline
    }

    pub fn is_charset_overridden(&self) -> bool {
        self.settings.charset_override.is_some()
    }
}
