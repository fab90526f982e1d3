//! `tailrace crosscheck`.

use super::{Admin, label, reply};
use crate::{
    cli::print::{self, counted},
    error::{Class, Error, Reason, Result},
    proto::{CommandType, CrosscheckCaptureRequest, CrosscheckCaptureResponse, CrosscheckDifference, TableName},
};

#[derive(clap::Args)]
pub struct Args {
    /// The capture
    capture: String,
    /// The first commit SCN [default: the start of the newest archived log]
    #[arg(long, value_name = "SCN")]
    start_scn: Option<u64>,
    /// The last commit SCN [default: as far as the capture has read]
    #[arg(long, value_name = "SCN")]
    end_scn: Option<u64>,
    /// How many differences to list. All are counted
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    max_differences: u32,
}

pub(super) async fn run(args: Args, mut admin: Admin) -> Result<()> {
    let request = CrosscheckCaptureRequest {
        name: args.capture,
        start_scn: args.start_scn.unwrap_or(0),
        end_scn: args.end_scn.unwrap_or(0),
        max_differences: args.max_differences,
    };
    let response = reply(admin.captures.crosscheck_capture(request).await)?;
    let shown = admin.show(&response, report(&response));
    let failed = |cause: String| Error::new(Class::FailedPrecondition, Reason::CheckFailed, cause);
    if response.difference_count > 0 {
        let cause = format!("Tailrace and LogMiner differ in {}", counted(response.difference_count, "row change"));
        Err(failed(cause).remedy("Please report it with this output, which holds no values"))
    } else if response.transactions == 0 {
        Err(failed("the range has no change to a captured table that could be compared".to_owned())
            .remedy("Give an earlier --start-scn"))
    } else {
        shown
    }
}

fn report(response: &CrosscheckCaptureResponse) -> String {
    let CrosscheckCaptureResponse { start_scn, end_scn, redo_version, transactions, .. } = response;
    let version = env!("CARGO_PKG_VERSION");
    let mut parts = vec![format!(
        "Tailrace {version} against LogMiner, on redo of release {redo_version}, SCNs {start_scn} to {end_scn}"
    )];
    if *transactions > 0 {
        let changes = response.changes.iter().map(|it| {
            [name(it.table.as_ref()), operation(it.command_type()), it.agreed.to_string(), it.different.to_string()]
        });
        parts.push(print::table(["TABLE", "OPERATION", "AGREED", "DIFFERENT"], changes));
        let values = response.values.iter().map(|it| {
            [it.type_name.clone(), it.agreed.to_string(), it.different.to_string(), it.not_compared.to_string()]
        });
        parts.push(print::table(["TYPE", "AGREED", "DIFFERENT", "NOT COMPARED"], values));
    }
    parts.extend(response.differences.iter().map(difference));

    let mut lines: Vec<_> = response.notes.iter().map(|note| format!("note: {}", print::printable(note))).collect();
    let unlisted = response.difference_count.saturating_sub(response.differences.len() as u64);
    if unlisted > 0 {
        lines.push(format!("Not listed: {}.", counted(unlisted, "more difference")));
    }
    let agreed = transactions.saturating_sub(response.different_transactions);
    lines.push(format!("Agreed: {agreed} of {}.", counted(*transactions, "transaction")));
    parts.push(lines.join("\n"));
    parts.join("\n\n")
}

fn difference(difference: &CrosscheckDifference) -> String {
    let CrosscheckDifference { transaction_id, scn, thread, sequence, block, offset, .. } = difference;
    let what = match (difference.in_tailrace, difference.in_logminer) {
        (true, true) => format!("differs in {}", difference.columns.join(", ")),
        (true, false) => "only Tailrace has it".to_owned(),
        (false, _) => "only LogMiner has it".to_owned(),
    };
    let operation = operation(difference.command_type());
    let heading = format!("{operation} of {} in transaction {transaction_id}: {what}", name(difference.table.as_ref()));
    let opcodes = if difference.opcodes.is_empty() { "unknown".to_owned() } else { difference.opcodes.join(" ") };
    format!(
        "{}\n  SCN {scn}, thread {thread}, log {sequence}, block {block}, offset {offset}, opcodes {opcodes}",
        print::printable(&heading)
    )
}

fn name(table: Option<&TableName>) -> String {
    table.map(|table| print::scope(&table.object_owner, &table.object_name)).unwrap_or_default()
}

fn operation(command: CommandType) -> String {
    label(command.as_str_name(), "COMMAND_TYPE_")
}
