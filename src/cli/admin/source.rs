//! `tailrace source`.

use prost_types::FieldMask;

use super::{Admin, all_pages, dialect_of, reply};
use crate::{
    cli::{print, spec::SourceSpec},
    error::{Error, Result},
    proto::{
        CreateSourceRequest, DeleteSourceRequest, Dialect, GetSourceRequest, ListSourcesRequest, Source,
        UpdateSourceRequest, source::Kind,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a database, for several captures to share
    #[command(
        after_help = "Example:\n  tailrace source create prod --dictionary dictionary.json --archive-dir /u01/arch"
    )]
    Create {
        /// A name for the source
        name: String,
        #[command(flatten)]
        settings: SourceSpec,
    },
    /// List the sources
    #[command(after_help = "Example:\n  tailrace source list")]
    List,
    /// Show a source's settings and identity
    #[command(after_help = "Example:\n  tailrace source show prod")]
    Show {
        /// The source
        name: String,
    },
    /// Replace the settings that are given, and restart the source's running captures with them
    #[command(
        after_help = "Example:\n  tailrace source alter prod --archive-dir /u01/arch --archive-dir /u02/restored"
    )]
    #[command(mut_arg("dictionary", |arg| arg.hide(true)))]
    Alter {
        /// The source
        name: String,
        /// Stop reading the online logs that were named
        #[arg(long, conflicts_with = "online_log")]
        no_online_logs: bool,
        /// With a connection: forget the named directories and online logs, and read the logs that the database lists
        #[arg(long, conflicts_with_all = ["archive_dir", "online_log"])]
        find_logs: bool,
        #[command(flatten)]
        settings: SourceSpec,
    },
    /// Drop a source that has no capture, with its dictionary
    #[command(after_help = "Example:\n  tailrace source drop prod")]
    Drop {
        /// The source
        name: String,
        /// Succeed if there is no such source
        #[arg(long)]
        if_exists: bool,
    },
}

pub(super) async fn run(command: Command, mut admin: Admin) -> Result<()> {
    match command {
        Command::Create { name, settings } => {
            let source = Some(Source { name: name.clone(), kind: Some(settings.new_kind()?), ..Default::default() });
            let dictionary = admin.upload(settings.dictionary.as_deref()).await?;
            let response = reply(admin.captures.create_source(CreateSourceRequest { source, dictionary }).await)?;
            admin.show(&response, format!("Created source {name}."))
        }
        Command::List => {
            let response = all_pages!(admin.captures, list_sources, ListSourcesRequest::default(), sources);
            let row = |source: &Source| {
                [source.name.clone(), kind(source), source.database_name.clone(), source.captures.join(", ")]
            };
            admin.show(
                &response,
                print::table(["NAME", "KIND", "DATABASE", "CAPTURES"], response.sources.iter().map(row)),
            )
        }
        Command::Show { name } => {
            let response = reply(admin.captures.get_source(GetSourceRequest { name }).await)?;
            admin.show(&response, response.source.as_ref().map(details).unwrap_or_default())
        }
        Command::Alter { name, no_online_logs, find_logs, settings } => {
            if settings.dictionary.is_some() {
                return Err(Error::invalid("a dictionary is not a setting").remedy("Use `tailrace dictionary load`"));
            }
            let dialect = match settings.dialect() {
                Some(dialect) => dialect,
                None if settings.is_given() => admin.source_dialect(&name).await?,
                None => Dialect::Oracle,
            };
            let mut paths = settings.given_paths(dialect);
            paths.extend((no_online_logs || find_logs).then(|| "oracle.online_logs".to_owned()));
            paths.extend(find_logs.then(|| "oracle.archive_dirs".to_owned()));
            if paths.is_empty() {
                return Err(Error::invalid("no setting was given").remedy("See `tailrace source alter --help`"));
            }
            let source = Some(Source { name: name.clone(), kind: Some(settings.kind(dialect)?), ..Default::default() });
            let request = UpdateSourceRequest { source, update_mask: Some(FieldMask { paths }) };
            let response = reply(admin.captures.update_source(request).await)?;
            admin.show(&response, format!("Source {name} is altered."))
        }
        Command::Drop { name, if_exists } => {
            let request = DeleteSourceRequest { name: name.clone(), allow_missing: if_exists, ..Default::default() };
            let response = reply(admin.captures.delete_source(request).await)?;
            admin.show(&response, format!("Dropped source {name}."))
        }
    }
}

fn kind(source: &Source) -> String {
    dialect_of(source.kind.as_ref()).spec().name.to_owned()
}

fn details(source: &Source) -> String {
    let mut fields = vec![
        ("Source", source.name.clone()),
        ("Kind", kind(source)),
        ("Problem", source.problem.clone()),
        ("Database", source.database_name.clone()),
        ("Database id", source.database_id.clone()),
        ("First SCN", print::scn(source.first_scn)),
        ("Captures", source.captures.join(", ")),
        ("Created", print::time(source.create_time)),
    ];
    match source.kind.clone() {
        Some(Kind::Oracle(oracle)) => {
            fields.extend([
                ("Address", oracle.url),
                ("Password secret", oracle.password_secret),
                ("ASM address", oracle.asm_url),
                ("ASM password secret", oracle.asm_password_secret),
            ]);
            let mappings = oracle.path_map.iter();
            fields.extend(mappings.map(|map| ("Path map", format!("{}={}", map.database_path, map.server_path))));
            fields.extend(oracle.archives_only.then(|| ("Online logs", "not read".to_owned())));
            fields.extend((oracle.log_readers > 0).then(|| ("Log readers", oracle.log_readers.to_string())));
            fields.extend(oracle.archive_dirs.into_iter().map(|dir| ("Archive directory", dir)));
            fields.extend(oracle.online_logs.into_iter().map(|log| ("Online log", log)));
            fields.push(("Threads", oracle.threads.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")));
            fields.extend([
                ("Character set", oracle.character_set),
                ("Checksums", print::yes_or_no(!oracle.no_checksums)),
            ]);
        }
        Some(Kind::Postgres(postgres)) => {
            fields.extend([("URL", postgres.url), ("Password secret", postgres.password_secret)])
        }
        None => {}
    }
    print::fields(fields)
}
