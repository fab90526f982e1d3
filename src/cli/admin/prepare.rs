//! `tailrace prepare`.

use std::time::{Duration, Instant};

use super::{Admin, Scope, all_pages, label, reply};
use crate::{
    cli::{print, spec::values::Interval},
    error::{Class, Error, Reason, Result},
    proto::{ListPreparationsRequest, Preparation, PreparationState, PrepareInstantiationRequest},
};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The capture
    capture: String,
    #[command(flatten)]
    scope: Scope,
    /// Prepare nothing, and show how far each captured table is prepared
    #[arg(long)]
    list: bool,
    /// Wait this long for older transactions to end, then show each table; fail if one is still pending
    #[arg(long, value_name = "DURATION")]
    wait: Option<Interval>,
}

pub(super) async fn run(args: Args, mut admin: Admin) -> Result<()> {
    let (object_owner, object_name) = args.scope.names(admin.capture_dialect(&args.capture).await?)?;
    let request = ListPreparationsRequest { capture: args.capture, object_owner, object_name, ..Default::default() };
    if !args.list {
        let ListPreparationsRequest { capture, object_owner, object_name, .. } = request.clone();
        let prepare = PrepareInstantiationRequest { capture, object_owner, object_name };
        let response = reply(admin.captures.prepare_instantiation(prepare).await)?;
        print::warnings(&response.warnings);
        let preparation = response.preparation.clone().unwrap_or_default();
        if args.wait.is_none() || !is_pending(&preparation) {
            return admin.show(&response, outcome(&preparation));
        }
    }
    let start = Instant::now();
    loop {
        let response = all_pages!(admin.captures, list_preparations, request.clone(), preparations);
        let pending = response.preparations.iter().find(|table| is_pending(table)).zip(args.wait);
        match pending {
            None => return admin.show(&response, list(&response.preparations)),
            Some((table, wait)) if start.elapsed() >= wait.0 => {
                return Err(Error::new(Class::Unavailable, Reason::PreparePending, outcome(table)));
            }
            Some(_) => tokio::time::sleep(POLL).await,
        }
    }
}

fn is_pending(preparation: &Preparation) -> bool {
    preparation.state() == PreparationState::Pending
}

fn outcome(preparation: &Preparation) -> String {
    let scope = print::printable(&print::scope(&preparation.object_owner, &preparation.object_name));
    if is_pending(preparation) {
        let waiting_for = print::printable(&preparation.waiting_for);
        return format!("The prepare of {scope} is pending: {waiting_for}. Follow it with --list or --wait.");
    }
    let ready = format!("Prepared {scope}: copy it as of SCN {} or later.", preparation.prepared_scn);
    match preparation.data_pump_command.as_str() {
        "" => ready,
        command => format!("{ready}\n  {}", print::printable(command)),
    }
}

fn list(preparations: &[Preparation]) -> String {
    let row = |table: &Preparation| {
        [
            print::scope(&table.object_owner, &table.object_name),
            label(table.state().as_str_name(), "PREPARATION_STATE_"),
            print::scn(table.prepared_scn),
            if is_pending(table) { table.waiting_for.clone() } else { table.data_pump_command.clone() },
        ]
    };
    print::table(["TABLE", "STATE", "SCN", "NEXT"], preparations.iter().map(row))
}
