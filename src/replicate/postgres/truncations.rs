//! The source's TRUNCATE, which comes as one notice for each table.

use std::rc::Rc;

use super::{database::Database, schema, target::Target};
use crate::error::Result;

/// The tables that foreign keys refer to. Where those are checked, no order of the tables need satisfy them, so they
/// are emptied by one statement after the last notice.
#[derive(Default)]
pub struct Truncations(Vec<Rc<Target>>);

impl Truncations {
    pub async fn add(&mut self, database: &mut Database, target: Rc<Target>) -> Result<()> {
        if !target.is_referenced {
            return schema::truncate(database, &target).await;
        }
        self.0.push(target);
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        !self.0.is_empty()
    }

    pub async fn finish(&mut self, database: &mut Database) -> Result<()> {
        let Some(last) = self.0.pop() else { return Ok(()) };
        let delete = |(number, target): (usize, Rc<Target>)| format!("t{number} AS (DELETE FROM {})", target.only);
        let others: Vec<_> = self.0.drain(..).enumerate().map(delete).collect();
        let with = if others.is_empty() { String::new() } else { format!("WITH {} ", others.join(", ")) };
        let deleted = database.define(&format!("{with}DELETE FROM {}", last.only)).await;
        deleted.map_err(|error| error.at(format!("TRUNCATE of {}", last.name)))
    }
}
