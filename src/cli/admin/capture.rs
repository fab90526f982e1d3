//! `tailrace capture`.

use std::{io::IsTerminal, time::Duration};

use prost_types::FieldMask;

use super::{Admin, all_pages, capture_view, dialect_of, reply};
use crate::{
    cli::{
        print,
        spec::{ParameterSpec, SourceSpec, values::Scn},
    },
    error::{Error, Result},
    proto::{
        Capture, CaptureParameters, CreateCaptureRequest, DeleteCaptureRequest, DeleteSourceRequest, Dialect,
        GetCaptureRequest, GetSourceRequest, ListCapturesRequest, ListSubscribersRequest, LoadDictionaryRequest,
        Source, StartCaptureRequest, StopCaptureRequest, UpdateCaptureRequest,
    },
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a capture, on an existing source or together with a new one
    #[command(after_help = "Examples:
  tailrace capture create orders --oracle tailrace@//db:1521/shop --password-secret shop
  tailrace capture create orders --dictionary dictionary.json --archive-dir /u01/arch
  tailrace capture create orders --postgres postgres://tailrace@db/shop --password-secret shop
  tailrace capture create audit --source orders")]
    Create(Box<Create>),
    /// List the captures
    #[command(after_help = "Example:\n  tailrace capture list")]
    List {
        /// Only those of this source
        #[arg(long)]
        source: Option<String>,
    },
    /// Show a capture's status, progress and parameters
    #[command(after_help = "Example:\n  tailrace capture show orders --watch")]
    Show {
        /// The capture
        name: String,
        /// Show it again every second, until interrupted
        #[arg(long)]
        watch: bool,
    },
    /// Change a capture's parameters or start SCN
    #[command(after_help = "Examples:
  tailrace capture alter orders --parallelism 4 --max-queue-bytes 50GiB
  tailrace capture alter orders --reset skipped-tables")]
    Alter(Box<Alter>),
    /// Start a capture, or try an aborted one again
    #[command(after_help = "Example:\n  tailrace capture start orders")]
    Start {
        /// The capture
        name: String,
    },
    /// Stop a capture; its queue can still be read
    #[command(after_help = "Example:\n  tailrace capture stop orders")]
    Stop {
        /// The capture
        name: String,
    },
    /// Drop a capture with its rules, queue and subscribers
    #[command(after_help = "Example:\n  tailrace capture drop orders --with-source")]
    Drop {
        /// The capture
        name: String,
        /// Drop it even if what it set up in the source cannot be removed
        #[arg(long)]
        force: bool,
        /// Succeed if there is no such capture
        #[arg(long, conflicts_with = "with_source")]
        if_exists: bool,
        /// Drop its source too
        #[arg(long)]
        with_source: bool,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// A name for the capture
    name: String,
    /// The source to read, or the name for a new one [default: the capture's name]
    #[arg(long)]
    source: Option<String>,
    /// Capture transactions that commit from this SCN on [default: the present, or without a connection the dictionary's]
    #[arg(long, value_name = "SCN")]
    start_scn: Option<Scn>,
    #[command(flatten)]
    new_source: SourceSpec,
    #[command(flatten)]
    parameters: ParameterSpec,
}

#[derive(clap::Args)]
pub struct Alter {
    /// The capture
    name: String,
    /// Move the start. Moving it back empties the queue, and every subscriber begins again
    #[arg(long, value_name = "SCN")]
    start_scn: Option<Scn>,
    /// Empty the queue and capture again from the start SCN
    #[arg(long)]
    replay: bool,
    /// Put parameters back to their defaults
    #[arg(long, value_name = "PARAMETER,...", value_delimiter = ',')]
    reset: Vec<String>,
    #[command(flatten)]
    parameters: ParameterSpec,
}

pub(super) async fn run(command: Command, mut admin: Admin) -> Result<()> {
    match command {
        Command::Create(args) => create(*args, admin).await,
        Command::Alter(args) => alter(*args, admin).await,
        Command::Show { name, watch } => show(name, watch, admin).await,
        Command::List { source } => {
            let request = ListCapturesRequest { source: source.unwrap_or_default(), ..Default::default() };
            let response = all_pages!(admin.captures, list_captures, request, captures);
            admin.show(&response, capture_view::list(&response.captures))
        }
        Command::Start { name } => {
            let response = reply(admin.captures.start_capture(StartCaptureRequest { name: name.clone() }).await)?;
            print::warnings(&response.warnings);
            admin.show(&response, format!("Started capture {name}."))
        }
        Command::Stop { name } => {
            let response = reply(admin.captures.stop_capture(StopCaptureRequest { name: name.clone() }).await)?;
            admin.show(&response, format!("Stopped capture {name}."))
        }
        Command::Drop { name, force, if_exists, with_source } => {
            let source = if with_source { Some(admin.capture(&name).await?.source) } else { None };
            let request =
                DeleteCaptureRequest { name: name.clone(), force, allow_missing: if_exists, ..Default::default() };
            let response = reply(admin.captures.delete_capture(request).await)?;
            print::warnings(&response.warnings);
            let Some(source) = source else { return admin.show(&response, format!("Dropped capture {name}.")) };
            let request = DeleteSourceRequest { name: source.clone(), ..Default::default() };
            reply(admin.captures.delete_source(request).await)
                .map_err(|error| error.at("the capture is dropped, but not its source"))?;
            admin.show(&response, format!("Dropped capture {name} and source {source}."))
        }
    }
}

async fn create(args: Create, mut admin: Admin) -> Result<()> {
    let (dialect, mut new_source) = match &args.source {
        _ if args.new_source.is_given() => {
            let kind = Some(args.new_source.new_kind()?);
            (dialect_of(kind.as_ref()), Some(Source { kind, ..Default::default() }))
        }
        Some(source) => (admin.source_dialect(source).await?, None),
        None => {
            return Err(Error::invalid("a capture needs a source")
                .remedy("Give --source for an existing one, --oracle, --postgres, or --dictionary and --archive-dir"));
        }
    };
    let mut parameters = CaptureParameters::default();
    args.parameters.apply(dialect, &mut parameters)?;
    let capture = Capture {
        name: args.name.clone(),
        source: args.source.unwrap_or_else(|| args.name.clone()),
        start_scn: args.start_scn.map_or(0, |scn| scn.0),
        parameters: Some(parameters),
        ..Default::default()
    };
    let mut dictionary = admin.upload(args.new_source.dictionary.as_deref()).await?;
    if let Some(wanted) = &new_source
        && is_left_over(&mut admin, &capture.source, wanted).await
    {
        new_source = None;
        if dialect == Dialect::Oracle {
            let request = LoadDictionaryRequest { source: capture.source.clone(), dictionary: dictionary.take() };
            let leftover = |error: Error| error.at(format_args!("source {} exists already", capture.source));
            reply(admin.captures.load_dictionary(request).await).map_err(leftover)?;
        }
    }
    let request = CreateCaptureRequest { capture: Some(capture), new_source, dictionary, ..Default::default() };
    let response = reply(admin.captures.create_capture(request).await)?;
    print::warnings(&response.warnings);
    let Capture { name, source, start_scn, .. } = response.capture.clone().unwrap_or_default();
    let text = format!(
        "Created capture {name} on source {source}, from SCN {start_scn}. Say what it captures, then start it:\n  \
         tailrace rule add {name} --table OWNER.TABLE\n  tailrace capture start {name}"
    );
    admin.show(&response, text)
}

/// Dropping a capture leaves its source, which must not keep the same command from creating the capture again.
async fn is_left_over(admin: &mut Admin, name: &str, wanted: &Source) -> bool {
    let found = reply(admin.captures.get_source(GetSourceRequest { name: name.to_owned() }).await);
    let found = found.ok().and_then(|response| response.source);
    found.is_some_and(|source| source.captures.is_empty() && source.kind == wanted.kind)
}

async fn alter(args: Alter, mut admin: Admin) -> Result<()> {
    let mut capture = admin.capture(&args.name).await?;
    let dialect = admin.source_dialect(&capture.source).await?;
    let reset: Vec<_> = args.reset.iter().map(|name| name.trim().to_ascii_lowercase().replace('-', "_")).collect();
    let mut parameters = without(capture.parameters.take().unwrap_or_default(), &reset)?;
    let mut paths = args.parameters.apply(dialect, &mut parameters)?;
    paths.extend(reset.iter().map(|name| format!("parameters.{name}")));
    // An empty mask would mean every field that is set.
    if args.start_scn.is_some() || paths.is_empty() {
        paths.push("start_scn".to_owned());
    }
    let start_scn = args.start_scn.map_or(capture.start_scn, |scn| scn.0);
    let etag = capture.etag.clone();
    let request = UpdateCaptureRequest {
        capture: Some(Capture {
            name: capture.name,
            start_scn,
            parameters: Some(parameters),
            etag,
            ..Default::default()
        }),
        update_mask: Some(FieldMask { paths }),
        replay: args.replay,
    };
    let response = reply(admin.captures.update_capture(request).await)?;
    print::warnings(&response.warnings);
    let unchanged = !args.replay && response.capture.as_ref().is_some_and(|altered| altered.etag == capture.etag);
    admin.show(&response, format!("Capture {} is {}.", args.name, if unchanged { "unchanged" } else { "altered" }))
}

fn without(parameters: CaptureParameters, names: &[String]) -> Result<CaptureParameters> {
    let mut message = print::reflect(&parameters)?;
    for name in names {
        let descriptor = prost_reflect::ReflectMessage::descriptor(&message);
        let field = descriptor.get_field_by_name(name).ok_or_else(|| {
            let known: Vec<_> = descriptor.fields().map(|field| field.name().replace('_', "-")).collect();
            Error::invalid(format!("there is no parameter {name:?}"))
                .remedy(format!("Name one of {}", known.join(", ")))
        })?;
        message.clear_field(&field);
    }
    message.transcode_to().map_err(|error| Error::internal(format!("cannot reset parameters: {error}")))
}

async fn show(name: String, watch: bool, mut admin: Admin) -> Result<()> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    loop {
        let response = reply(admin.captures.get_capture(GetCaptureRequest { name: name.clone() }).await)?;
        // A capture whose queue is damaged cannot list its subscribers, and has to be shown all the more.
        let request = ListSubscribersRequest { capture: name.clone(), ..Default::default() };
        let subscribers = reply(admin.lcrs.list_subscribers(request).await).unwrap_or_default().subscribers;
        let text = response.capture.as_ref().map(|it| capture_view::details(it, &subscribers)).unwrap_or_default();
        match (watch, admin.json) {
            (false, _) => return admin.show(&response, text),
            (true, true) => print::line(print::to_json(&response)?)?,
            (true, false) if std::io::stdout().is_terminal() => print::line(format_args!("{CLEAR_SCREEN}{text}"))?,
            (true, false) => print::line(format_args!("{text}\n"))?,
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}
