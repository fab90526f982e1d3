//! The commands that administer a running server. With `--json`, each prints the response of its call.

mod capture;
mod capture_view;
mod check;
mod crosscheck;
mod dictionary;
mod prepare;
mod rule;
mod server;
mod source;
mod subscriber;
mod subscriber_view;
mod upload;

use std::path::Path;

use prost::Message;
use tonic::{Response, Status};

use super::{
    connect::{ClientArgs, block_on},
    print,
    spec::names,
};
use crate::{
    client::{self, Channel},
    error::Result,
    proto::{
        Capture, Dialect, DictionarySnapshot, GetCaptureRequest, GetSourceRequest,
        capture_service_client::CaptureServiceClient, lcr_service_client::LcrServiceClient, source::Kind,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, inspect, start, stop and drop captures
    #[command(after_help = "Example:\n  tailrace capture show orders")]
    Capture(Group<capture::Command>),
    /// Say which changes a capture keeps
    #[command(after_help = "Example:\n  tailrace rule add orders --table shop.orders")]
    Rule(Group<rule::Command>),
    /// Manage the databases that captures read
    #[command(after_help = "Example:\n  tailrace source list")]
    Source(Group<source::Command>),
    /// Read and replace a source's dictionary
    #[command(after_help = "Example:\n  tailrace dictionary tables prod --schema shop")]
    Dictionary(Group<dictionary::Command>),
    /// Manage a capture's durable subscribers
    #[command(after_help = "Example:\n  tailrace subscriber list orders")]
    Subscriber(Group<subscriber::Command>),
    /// Find the SCN as of which tables may be copied to a destination
    #[command(after_help = "Example:\n  tailrace prepare orders --schema shop --wait 1m")]
    Prepare(Single<prepare::Args>),
    /// Say what the source lacks, each with the SQL that fixes it
    #[command(after_help = "Example:\n  tailrace check orders --parallel --substitute-key shop.orders=order_no")]
    Check(Single<check::Args>),
    /// Compare what Tailrace reads from Oracle's redo with what LogMiner reads there
    #[command(after_help = "Example:\n  tailrace crosscheck orders --start-scn 2400000")]
    Crosscheck(Single<crosscheck::Args>),
    /// Show the server, or switch its restricted mode
    #[command(after_help = "Example:\n  tailrace server show")]
    Server(Group<server::Command>),
}

#[derive(clap::Args)]
pub struct Group<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct Single<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn run(command: Command) -> Result<()> {
    block_on(async {
        match command {
            Command::Capture(group) => capture::run(group.command, Admin::connect(&group.client).await?).await,
            Command::Rule(group) => rule::run(group.command, Admin::connect(&group.client).await?).await,
            Command::Source(group) => source::run(group.command, Admin::connect(&group.client).await?).await,
            Command::Dictionary(group) => dictionary::run(group.command, Admin::connect(&group.client).await?).await,
            Command::Subscriber(group) => subscriber::run(group.command, Admin::connect(&group.client).await?).await,
            Command::Prepare(single) => prepare::run(single.args, Admin::connect(&single.client).await?).await,
            Command::Check(single) => check::run(single.args, Admin::connect(&single.client).await?).await,
            Command::Crosscheck(single) => crosscheck::run(single.args, Admin::connect(&single.client).await?).await,
            Command::Server(group) => server::run(group.command, Admin::connect(&group.client).await?).await,
        }
    })
}

/// Calls a `List…` method for every page, and gives one response that holds them all.
macro_rules! all_pages {
    ($client:expr, $method:ident, $request:expr, $items:ident) => {{
        let mut request = $request;
        let mut all = $crate::cli::admin::reply($client.$method(request.clone()).await)?;
        while !all.next_page_token.is_empty() {
            request.page_token = std::mem::take(&mut all.next_page_token);
            let mut page = $crate::cli::admin::reply($client.$method(request.clone()).await)?;
            all.$items.append(&mut page.$items);
            all.next_page_token = page.next_page_token;
        }
        all
    }};
}
pub(super) use all_pages;

pub fn reply<T>(result: Result<Response<T>, Status>) -> Result<T> {
    result.map(Response::into_inner).map_err(|status| client::Error::from(status).into())
}

pub fn dialect_of(kind: Option<&Kind>) -> Dialect {
    if matches!(kind, Some(Kind::Postgres(_))) { Dialect::Postgresql } else { Dialect::Oracle }
}

struct Admin {
    captures: CaptureServiceClient<Channel>,
    lcrs: LcrServiceClient<Channel>,
    json: bool,
}

impl Admin {
    async fn connect(args: &ClientArgs) -> Result<Self> {
        let channel = args.connection()?.connect().await?;
        Ok(Self {
            captures: CaptureServiceClient::new(channel.clone()),
            lcrs: LcrServiceClient::new(channel),
            json: args.json,
        })
    }

    fn show<M: Message>(&self, response: &M, text: impl std::fmt::Display) -> Result<()> {
        if self.json { print::line(format_args!("{:#}", print::to_json(response)?)) } else { print::line(text) }
    }

    async fn capture(&mut self, name: &str) -> Result<Capture> {
        let request = GetCaptureRequest { name: name.to_owned() };
        Ok(reply(self.captures.get_capture(request).await)?.capture.unwrap_or_default())
    }

    async fn source_dialect(&mut self, source: &str) -> Result<Dialect> {
        let response = reply(self.captures.get_source(GetSourceRequest { name: source.to_owned() }).await)?;
        Ok(dialect_of(response.source.unwrap_or_default().kind.as_ref()))
    }

    async fn capture_dialect(&mut self, capture: &str) -> Result<Dialect> {
        let source = self.capture(capture).await?.source;
        self.source_dialect(&source).await
    }

    async fn upload(&mut self, dictionary: Option<&Path>) -> Result<Option<DictionarySnapshot>> {
        let Some(path) = dictionary else { return Ok(None) };
        upload::upload(&mut self.captures, path).await.map(Some)
    }
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Scope {
    /// Only this table
    #[arg(long, value_name = "OWNER.TABLE")]
    table: Option<String>,
    /// Only this schema
    #[arg(long, value_name = "OWNER")]
    schema: Option<String>,
    /// Everything, which is the default
    #[arg(long)]
    global: bool,
}

impl Scope {
    /// An owner and a table, either of which is empty to mean all.
    fn names(&self, dialect: Dialect) -> Result<(String, String)> {
        match (&self.table, &self.schema) {
            (Some(table), _) => names::table(dialect, table),
            (_, Some(schema)) => Ok((names::one(dialect, schema)?, String::new())),
            _ => Ok(Default::default()),
        }
    }
}

/// An enum value's name without its prefix, as in `ENABLED`.
fn label(name: &str, prefix: &str) -> String {
    name.strip_prefix(prefix).unwrap_or(name).replace('_', " ")
}
