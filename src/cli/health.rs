//! `tailrace health`.

use std::time::Duration;

use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{
    admin::reply,
    connect::{ClientArgs, block_on},
    print,
    spec::values::Interval,
};
use crate::error::{Class, Error, Reason, Result};

/// Succeed if the server is serving; for container health checks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace health --endpoint https://localhost:7521 --ca-cert ca.pem")]
pub struct Args {
    /// Succeed for a server that answers without serving, as a standby does
    #[arg(long)]
    live: bool,
    /// Fail if there is no answer in this time
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    timeout: Interval,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn run(args: Args) -> Result<()> {
    let status = block_on(ask(&args.client, args.timeout.0))?;
    let name = status.as_str_name();
    let shown = if args.client.json { print::line(serde_json::json!({ "status": name })) } else { print::line(name) };
    if status == ServingStatus::Serving || args.live {
        return shown;
    }
    Err(Error::new(Class::Unavailable, Reason::NotServing, "the server is standing by, starting or stopping"))
}

async fn ask(client: &ClientArgs, timeout: Duration) -> Result<ServingStatus> {
    let answer = async {
        let mut health = HealthClient::new(client.connection()?.connect().await?);
        Ok(reply(health.check(HealthCheckRequest::default()).await)?.status())
    };
    let late = || Error::new(Class::Unavailable, Reason::ServerUnreachable, format!("no answer in {timeout:?}"));
    tokio::time::timeout(timeout, answer).await.map_err(|_| late())?
}
