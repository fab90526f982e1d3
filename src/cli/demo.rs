//! `tailrace demo`.

use std::{
    future::pending,
    io::IsTerminal,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use bytesize::ByteSize;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{
    print::{self, counted},
    serve::{self, blocking},
    spec::values::Interval,
};
use crate::{
    capture::{MAX_CAPTURES, Service, Settings},
    client::{Connection, Transaction},
    error::{IoContext, Result},
    grpc::{
        Server,
        access::{Credentials, Reach},
        calls,
    },
    proto::{
        Capture, CommandType, CreateCaptureRequest, DictionarySnapshot, Lcr, OracleSource, RowLcr, Rule, Source,
        SubscribeRequest, dictionary_snapshot::Content, lcr::Kind, source,
    },
    simulator::{self, Live},
};

const CAPTURE: &str = "demo";
const LINE_WIDTH: usize = 118;
const MAX_TRANSACTION_BYTES: usize = 16 << 20;

/// Run a simulated Oracle database, a server and a subscriber, and watch the changes arrive
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace demo --duration 30s")]
pub struct Args {
    /// End after this long [default: at Ctrl-C]
    #[arg(long, value_name = "DURATION")]
    duration: Option<Interval>,
    /// End after this many transactions
    #[arg(long, value_name = "N")]
    transactions: Option<u64>,
    /// Row changes a second
    #[arg(long, value_name = "ROWS_PER_S", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The server's port on loopback; if it is taken, any free one is used
    #[arg(long, default_value_t = 7521)]
    port: u16,
}

pub fn run(args: Args) -> Result<()> {
    let dir = tempfile::Builder::new().prefix("tailrace-demo-").tempdir().doing(|| "create a temporary directory")?;
    serve::block_on(demo(args, dir.path()))?;
    dir.close().doing(|| "remove the demo's files")?;
    print::line("\nThe demo is over, and its files are removed.")
}

async fn demo(args: Args, dir: &Path) -> Result<()> {
    let terminated = serve::termination()?;
    let mut hangup = signal(SignalKind::hangup()).doing(|| "listen for signals")?;
    let options = simulator::Options {
        rows_per_transaction: Some(3),
        open_transactions: 2,
        log_size: ByteSize::mib(1),
        no_truth: true,
        ..Default::default()
    };
    let database = Live::start(&dir.join("oracle"), &options, args.rate)?;
    let (socket, address) = bind(args.port).await?;
    let server = Server::start(socket, None, Credentials::load(Vec::new())?).await?;
    let settings = settings(dir);
    let request = capture_request(&database)?;
    let service = blocking(|| Service::open(settings)).await?;
    server.open(&service).await;

    let capturing = service.clone();
    let show = async {
        blocking(move || calls::create_capture(&capturing, request)).await?;
        print::line(introduction(address))?;
        follow(address, args.transactions).await
    };
    let time_is_up = async {
        match args.duration {
            Some(duration) => tokio::time::sleep(duration.0).await,
            None => pending().await,
        }
    };
    let outcome = tokio::select! {
        outcome = show => outcome,
        () = time_is_up => Ok(()),
        () = terminated => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    serve::shut_down(server, Some(service)).await;
    // The simulator's failure, if it had one, explains any other.
    database.stop().and(outcome)
}

async fn bind(port: u16) -> Result<(TcpListener, SocketAddr)> {
    let socket = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Ok(socket) => socket,
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.doing(|| "listen on loopback")?,
    };
    let address = socket.local_addr().doing(|| "learn the server's port")?;
    Ok((socket, address))
}

fn settings(dir: &Path) -> Settings {
    Settings {
        data_dir: dir.join("data"),
        spill_dir: None,
        memory_bytes: serve::DEFAULT_MEMORY as usize,
        max_captures: MAX_CAPTURES,
        restricted: false,
        access: Arc::new(Reach::default()),
    }
}

fn capture_request(database: &Live) -> Result<CreateCaptureRequest> {
    let oracle = OracleSource {
        archive_dirs: vec![database.archive_dir().display().to_string()],
        online_logs: database.online_logs().iter().map(|log| log.display().to_string()).collect(),
        ..Default::default()
    };
    let dictionary = std::fs::read(database.dictionary()).doing(|| "read the simulator's dictionary")?;
    Ok(CreateCaptureRequest {
        capture: Some(Capture { name: CAPTURE.to_owned(), ..Default::default() }),
        new_source: Some(Source { kind: Some(source::Kind::Oracle(oracle)), ..Default::default() }),
        dictionary: Some(DictionarySnapshot { content: Some(Content::Data(dictionary)) }),
        rules: vec![Rule { object_owner: "APP".to_owned(), object_name: "ORDERS".to_owned(), ..Default::default() }],
        start: true,
    })
}

fn introduction(address: SocketAddr) -> String {
    let mut program = std::env::args().next().unwrap_or_else(|| "tailrace".to_owned());
    if program.contains(|letter: char| !letter.is_alphanumeric() && !"/._-".contains(letter)) {
        program = format!("'{}'", program.replace('\'', r"'\''"));
    }
    format!(
        r#"This demo's redo is simulated: no Oracle database is running. A simulator writes redo logs in Oracle's format,
and the real server reads them as they are written and streams the changes from {address}.

Try these in another terminal:

  grpcurl -plaintext {address} list
  grpcurl -plaintext -d '{{"name":"{CAPTURE}"}}' {address} tailrace.v1.CaptureService/GetCapture
  grpcurl -plaintext -d '{{"capture":"{CAPTURE}","subscriber":"me","create_subscriber":true}}' {address} tailrace.v1.LcrService/Subscribe
  {program} capture show {CAPTURE} --watch --endpoint {address}
  {program} subscribe {CAPTURE} --subscriber you --endpoint {address}

Committed changes follow, as a subscriber gets them. Ctrl-C ends the demo.
"#
    )
}

async fn follow(address: SocketAddr, limit: Option<u64>) -> Result<()> {
    let request = SubscribeRequest {
        capture: CAPTURE.to_owned(),
        subscriber: "terminal".to_owned(),
        create_subscriber: true,
        ..Default::default()
    };
    // This one never acknowledges, so that those who join later still find the stream from its beginning.
    let mut subscription = Connection::new([address.to_string()])?.subscribe(request).await?;
    let coloured = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let mut shown = 0;
    while limit.is_none_or(|limit| shown < limit) {
        let transaction = subscription.next_transaction(MAX_TRANSACTION_BYTES).await?;
        if let Some(text) = describe(&transaction, coloured) {
            print::line(text)?;
            shown += 1;
        }
    }
    Ok(())
}

fn describe(transaction: &Transaction, coloured: bool) -> Option<String> {
    let rows = transaction.lcrs.iter().filter_map(|lcr| match &lcr.kind {
        Some(Kind::Row(row)) => Some((lcr, row)),
        _ => None,
    });
    let rows: Vec<_> = rows.collect();
    let (Lcr { transaction_id, commit_scn, .. }, _) = rows.first()?;
    let heading = format!("Transaction {transaction_id}, {} at SCN {commit_scn}", counted(rows.len(), "change"));
    Some(rows.iter().fold(heading, |text, (_, row)| format!("{text}\n  {}", change(row, coloured))))
}

fn change(row: &RowLcr, coloured: bool) -> String {
    let (verb, colour, values): (_, _, Vec<_>) = match row.command_type() {
        CommandType::Insert => ("INSERT", 32, row.new_values.iter().map(print::column).collect()),
        CommandType::Delete => ("DELETE", 31, row.old_values.iter().map(print::column).collect()),
        _ => ("UPDATE", 33, updated(row)),
    };
    let mut text = print::printable(&format!("{}.{}  {}", row.object_owner, row.object_name, values.join(" ")));
    if let Some((end, _)) = text.char_indices().nth(LINE_WIDTH - "  UPDATE ...".len()) {
        text.replace_range(end.., "...");
    }
    if coloured { format!("\x1b[{colour}m{verb}\x1b[0m {text}") } else { format!("{verb} {text}") }
}

/// The key, which is the table's first column, and what changed.
fn updated(row: &RowLcr) -> Vec<String> {
    let changes = row.old_values.iter().filter_map(|old| {
        let new = row.new_values.iter().find(|new| new.name == old.name && new.value != old.value)?;
        Some(format!("{}->{}", print::column(old), print::value(new)))
    });
    row.old_values.first().map(print::column).into_iter().chain(changes).collect()
}
