//! `tailrace schema`.

use super::{connect::ClientArgs, print, subscribe::until_signalled};
use crate::{
    error::{Error, Result},
    proto::DescribeTablesRequest,
    replicate::postgres::schema_script,
};

/// Print the PostgreSQL DDL with which apply would create a capture's tables
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace schema orders > orders.sql")]
#[command(mut_arg("json", |arg| arg.help("Print the statements as a JSON array")))]
pub struct Args {
    /// The capture
    capture: String,
    /// The subscriber to ask as, which need not exist
    #[arg(long, value_name = "WHO", default_value = "apply")]
    subscriber: String,

    #[command(flatten)]
    client: ClientArgs,
}

pub fn run(args: Args) -> Result<()> {
    let connection = args.client.connection()?;
    let request = DescribeTablesRequest { capture: args.capture, subscriber: args.subscriber, object_ids: Vec::new() };
    until_signalled(async |stop| {
        let described = stop.run_until_cancelled(connection.describe_tables(request.clone())).await;
        let (overview, tables) = described.ok_or_else(Error::stopped)??;
        if !overview.locked_object_ids.is_empty() {
            return Err(Error::invalid("DDL has some of the tables locked").remedy("Try again when it has ended"));
        } else if tables.is_empty() {
            return Err(Error::invalid("the capture's rules reach no table").remedy("Add one with `tailrace rule add`"));
        }
        let script = schema_script(&overview, &tables);
        match args.client.json {
            true => print::line(serde_json::Value::from_iter(script.iter().map(|statement| statement.trim_start()))),
            false => print::line(script.join("\n").trim_start()),
        }
    })
}
