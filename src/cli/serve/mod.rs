//! `tailrace serve`.

mod config_file;
mod declared;
mod lock;
pub(super) mod logging;
mod options;
mod plan;
mod signals;

use std::{
    future::pending,
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tokio::{net::TcpListener, time::sleep};

use self::{
    lock::{Lock, Ownership},
    options::Options,
    plan::Plan,
};
pub use self::{plan::DEFAULT_MEMORY, signals::termination};
use super::print;
use crate::{
    capture::Service,
    error::{Class, Error, IoContext, Reason, Result},
    grpc::{Server, monitoring},
};

/// A server that was killed a moment ago may still hold its lock and its port.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);
/// Together these end the server within five seconds. What they cut short is recovered as after a crash.
const CAPTURES_PATIENCE: Duration = Duration::from_millis(3500);
const CALLS_PATIENCE: Duration = Duration::from_millis(750);

/// Run the server
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailrace serve --data /var/lib/tailrace
  tailrace serve --config /etc/tailrace.toml --standby")]
pub struct Args {
    /// A TOML file with these settings, credentials, secrets, sources and captures; flags and variables override it
    #[arg(long, env = "TAILRACE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the files that hold keys, then end without touching the data directory
    #[arg(long)]
    validate_only: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<()> {
    let file = args.config.as_deref().map(config_file::read).transpose()?;
    let options = args.options.or(file.unwrap_or_default());
    logging::start(options.log_format.unwrap_or_default(), options.log_level.unwrap_or_default());
    let plan = Plan::new(options)?;
    if args.validate_only {
        return print::line("The settings are valid.");
    }
    // Every file holds captured data, those that libraries create included.
    umask(rustix::fs::Mode::from_raw_mode(0o077));
    // Each subscriber takes a socket and a segment file, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files });
    block_on(serve(plan))
}

/// Does not wait for blocking work that is still under way at the end.
pub fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().doing(|| "start the runtime")?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}

async fn serve(plan: Plan) -> Result<()> {
    let terminated = termination()?;
    let lock = Lock::of(&plan.settings.data_dir)?;
    let ownership = if plan.standby { lock.try_take()? } else { Some(take_or_refuse(&lock, &plan).await?) };
    let (socket, address) = bind(plan.listen).await?;
    let scheme = if plan.tls.is_some() { "https" } else { "http" };
    let server = Server::start(socket, plan.tls, plan.credentials).await?;
    let mut banner = format!("listening on {scheme}://{address}");
    if let Some(metrics_listen) = plan.metrics_listen {
        let (socket, address) = bind(metrics_listen).await?;
        tokio::spawn(monitoring::serve(socket, server.local()));
        banner = format!("metrics on http://{address}/metrics\n{banner}");
    }
    let advertised = plan.advertise.unwrap_or_else(|| match address.ip().is_unspecified() {
        true => format!("{scheme}://{}:{}", lock::host_name(), address.port()),
        false => format!("{scheme}://{address}"),
    });

    let mut opened = None;
    let life = async {
        let is_standby = ownership.is_none();
        let ownership = match ownership {
            Some(ownership) => ownership,
            None => stand_by(&lock, &server, &banner).await?,
        };
        ownership.sign(&advertised);
        let service = opened.insert(blocking(|| Service::open(plan.settings)).await?).clone();
        server.open(&service).await;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), %address, "serving");
        blocking(|| plan.declared.apply(service)).await?;
        if !is_standby {
            announce(&banner);
        }
        pending().await
    };
    let outcome = tokio::select! {
        outcome = life => outcome,
        () = terminated => Ok(()),
    };
    shut_down(server, opened).await;
    outcome
}

/// Scripts wait for this line, and learn the port from it. That nobody reads it is no reason to stop.
fn announce(banner: &str) {
    let _ = print::line(banner);
}

async fn take_or_refuse(lock: &Lock, plan: &Plan) -> Result<Ownership> {
    let start = Instant::now();
    loop {
        if let Some(ownership) = lock.try_take()? {
            return Ok(ownership);
        }
        if start.elapsed() > PREDECESSOR_PATIENCE {
            let cause = format!("the data directory {} is owned by {}", plan.settings.data_dir.display(), lock.owner());
            return Err(Error::new(Class::Conflict, Reason::DataDirectoryInUse, cause)
                .remedy("Stop that server, use another directory, or give --standby to take over when it ends"));
        }
        sleep(POLL).await;
    }
}

async fn stand_by(lock: &Lock, server: &Server, banner: &str) -> Result<Ownership> {
    let mut known_owner = None;
    loop {
        let owner = lock.owner();
        if known_owner.as_ref() != Some(&owner) {
            tracing::info!(owner, "standing by");
            let cause = format!("this server is a standby, and the owner is {owner}");
            server.close(Error::new(Class::Unavailable, Reason::Standby, cause).remedy("Call the owner")).await;
            if known_owner.replace(owner).is_none() {
                announce(banner);
            }
        }
        sleep(POLL).await;
        if let Some(ownership) = lock.try_take()? {
            tracing::info!(from = known_owner, "taking over");
            server.close(Server::starting()).await;
            return Ok(ownership);
        }
    }
}

async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let start = Instant::now();
    loop {
        match TcpListener::bind(address).await.and_then(|socket| Ok((socket.local_addr()?, socket))) {
            Ok((address, socket)) => return Ok((socket, address)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && start.elapsed() < PREDECESSOR_PATIENCE => {
                sleep(POLL).await;
            }
            Err(error) => {
                return Err(
                    Error::io(format_args!("listen on {address}"), &error).remedy("Choose another address or port")
                );
            }
        }
    }
}

pub async fn shut_down(server: Server, service: Option<Arc<Service>>) {
    tracing::info!("stopping");
    server.close(Error::new(Class::Unavailable, Reason::ShuttingDown, "the server is shutting down")).await;
    if let Some(service) = service {
        let stopped = tokio::task::spawn_blocking(move || service.shut_down());
        if tokio::time::timeout(CAPTURES_PATIENCE, stopped).await.is_err() {
            tracing::warn!("a capture did not stop in time, and will go on from its last checkpoint");
        }
    }
    server.stop(CALLS_PATIENCE).await;
    tracing::info!("stopped");
}
