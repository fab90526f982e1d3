//! What happens to the rows of each relation.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::tables::Tables;
use crate::{
    error::Result,
    pgclient::message::malformed,
    postgres::{
        dictionary::Dictionary,
        relation::Relation,
        row::{Layout, Shape},
    },
};

#[derive(Clone)]
pub enum Route {
    Dropped,
    /// Left out, with a notice, as a parameter of the capture allows.
    Skipped {
        table: u32,
        parameter: &'static str,
    },
    Kept(Arc<Layout>),
}

#[derive(Default)]
pub struct Routes {
    /// As pgoutput has described the relations.
    shapes: FxHashMap<u32, Shape>,
    known: FxHashMap<u32, Route>,
    /// The version of the tables that `known` holds for.
    version: u64,
}

impl Routes {
    pub fn set_shape(&mut self, relation: u32, shape: Shape) {
        self.shapes.insert(relation, shape);
        self.known.remove(&relation);
    }

    /// pgoutput has not described a table that it has sent no row of.
    pub fn assume_shape(&mut self, relation: &Relation) {
        self.shapes.entry(relation.id).or_insert_with(|| Shape::of(relation));
    }

    #[inline]
    pub fn known(&mut self, relation: u32, tables: &Tables<'_>) -> Option<Route> {
        if self.version != tables.version() {
            self.version = tables.version();
            self.known.clear();
        }
        self.known.get(&relation).cloned()
    }

    pub fn remember(&mut self, relation: u32, route: Route) {
        self.known.insert(relation, route);
    }

    /// `None` if `dictionary` does not describe the rows that the server is sending.
    pub fn find(&self, relation: u32, dictionary: &Dictionary, tables: &Tables<'_>) -> Result<Option<Route>> {
        let shape =
            self.shapes.get(&relation).ok_or_else(|| malformed("a row of a table that it has not described"))?;
        let Some((leaf, root)) = dictionary.get(relation).zip(dictionary.root_of(relation)) else { return Ok(None) };
        let definition = dictionary.definition(root);
        let plan = tables.rules().plan(&definition);
        Ok(if !plan.captures() {
            Some(Route::Dropped)
        } else if tables.run.tolerance.skips_table(&root.owner, &root.name) {
            Some(Route::Skipped { table: root.id, parameter: "skipped_tables" })
        } else {
            Layout::new((root, leaf), shape, definition, plan).map(|layout| Route::Kept(Arc::new(layout)))
        })
    }
}
