//! `tailrace apply`: PostgreSQL as a destination.

mod applier;
mod conflicts;
mod copy;
mod database;
mod definitions;
mod failure;
mod follow;
mod names;
mod namesakes;
mod net;
mod renames;
mod rows;
mod schema;

mod state;
mod statement;
mod target;
mod truncations;
mod types;
mod value;
mod vector;
pub mod verify;
mod watch;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use self::applier::Applier;
pub use self::follow::{CopyDescriptions, print::script as schema_script};
pub use self::{conflicts::OnConflict, value::Substitutes};
use crate::{error::Result, replicate};

pub struct Options {
    pub stream: replicate::Options,
    pub url: String,
    pub password: Option<String>,
    pub substitutes: Substitutes,
    pub follow_schema: bool,
    pub copy_descriptions: CopyDescriptions,
    /// Set once a table has turned out not to take the binary rows that were asked for.
    pub avoids_binary_copy: Cell<bool>,
    pub on_conflict: OnConflict,
    /// How long the destination may be silent before its connection is given up.
    pub silence_limit: Duration,
}

pub async fn run(options: &Options, stop: &CancellationToken) -> Result<()> {
    let suspect = Rc::<RefCell<String>>::default();
    replicate::run(&options.stream, async |opening| Applier::open(options, opening, suspect.clone()).await, stop).await
}
