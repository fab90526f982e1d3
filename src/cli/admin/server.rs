//! `tailrace server`.

use super::{Admin, reply};
use crate::{
    cli::print,
    error::Result,
    proto::{GetServerInfoRequest, ServerInfo, SetRestrictedModeRequest},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the server's version, mode and limits
    #[command(after_help = "Example:\n  tailrace server show --endpoint https://cdc.example.com")]
    Show,
    /// Let no capture start; those that are running go on
    #[command(after_help = "Example:\n  tailrace server restrict")]
    Restrict,
    /// Lift restricted mode, which starts the enabled captures
    #[command(after_help = "Example:\n  tailrace server unrestrict")]
    Unrestrict,
}

pub(super) async fn run(command: Command, mut admin: Admin) -> Result<()> {
    if let Command::Show = command {
        let response = reply(admin.captures.get_server_info(GetServerInfoRequest {}).await)?;
        return admin.show(&response, details(response.server.clone().unwrap_or_default()));
    }
    let restricted = matches!(command, Command::Restrict);
    let response = reply(admin.captures.set_restricted_mode(SetRestrictedModeRequest { restricted }).await)?;
    admin.show(&response, format!("Restricted mode is {}.", if restricted { "on" } else { "off" }))
}

fn details(server: ServerInfo) -> String {
    print::fields([
        ("Version", server.version),
        ("Started", print::time(server.start_time)),
        ("Restricted", print::yes_or_no(server.restricted)),
        ("Captures", format!("{} of {}", server.capture_count, server.max_captures)),
        ("Memory", print::size(server.memory_bytes)),
        ("Data directory", server.data_dir),
        ("Spill directory", server.spill_dir),
    ])
}
