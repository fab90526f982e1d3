//! `tailrace dictionary`.

use std::path::PathBuf;

use super::{Admin, Scope, all_pages, reply};
use crate::{
    cli::{print, spec::values::Scn},
    error::Result,
    proto::{
        ColumnDefinition, DictionaryVersion, ListDictionaryVersionsRequest, ListTablesRequest, LoadDictionaryRequest,
        PruneDictionaryRequest, TableDefinition,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the versions of a source's dictionary
    #[command(after_help = "Example:\n  tailrace dictionary versions prod")]
    Versions {
        /// The source
        source: String,
    },
    /// List a source's tables, or with --table describe one
    #[command(after_help = "Example:\n  tailrace dictionary tables prod --table shop.orders --scn 2267707")]
    Tables {
        /// The source
        source: String,
        #[command(flatten)]
        scope: Scope,
        /// As of this SCN [default: the latest version]
        #[arg(long)]
        scn: Option<Scn>,
    },
    /// Add a fresh snapshot to an Oracle source's dictionary, which captures use from its SCN on
    #[command(after_help = "Example:\n  tailrace dictionary load prod dictionary.json")]
    Load {
        /// The source
        source: String,
        /// A snapshot of the same database [default: take one over the source's connection]
        file: Option<PathBuf>,
    },
    /// Forget the old versions that no capture needs
    #[command(after_help = "Example:\n  tailrace dictionary prune prod --scn 2267707")]
    Prune {
        /// The source
        source: String,
        /// Keep what a start at this SCN needs
        #[arg(long)]
        scn: Option<Scn>,
    },
}

pub(super) async fn run(command: Command, mut admin: Admin) -> Result<()> {
    match command {
        Command::Versions { source } => {
            let request = ListDictionaryVersionsRequest { source, ..Default::default() };
            let response = all_pages!(admin.captures, list_dictionary_versions, request, versions);
            let row = |version: &DictionaryVersion| {
                let origin = if version.snapshot { "snapshot" } else { "log" };
                [version.scn.to_string(), origin.to_owned(), version.changed_tables.join(", ")]
            };
            admin.show(&response, print::table(["SCN", "FROM", "CHANGED TABLES"], response.versions.iter().map(row)))
        }
        Command::Tables { source, scope, scn } => {
            let (object_owner, object_name) = scope.names(admin.source_dialect(&source).await?)?;
            let scn = scn.map_or(0, |scn| scn.0);
            let request = ListTablesRequest { source, scn, object_owner, object_name, ..Default::default() };
            let response = all_pages!(admin.captures, list_tables, request, tables);
            match response.tables.as_slice() {
                [table] if scope.table.is_some() => admin.show(&response, details(table)),
                tables => admin.show(&response, list(tables)),
            }
        }
        Command::Load { source, file } => {
            let dictionary = admin.upload(file.as_deref()).await?;
            let response = reply(admin.captures.load_dictionary(LoadDictionaryRequest { source, dictionary }).await)?;
            admin.show(&response, format!("Loaded the dictionary, which is in force from SCN {}.", response.scn))
        }
        Command::Prune { source, scn } => {
            let request = PruneDictionaryRequest { source, scn: scn.map_or(0, |scn| scn.0) };
            let response = reply(admin.captures.prune_dictionary(request).await)?;
            let first = response.source.as_ref().map_or(0, |source| source.first_scn);
            admin.show(&response, format!("The dictionary now begins at SCN {first}."))
        }
    }
}

fn list(tables: &[TableDefinition]) -> String {
    let row = |table: &TableDefinition| {
        let name = print::scope(&table.object_owner, &table.object_name);
        [name, table.columns.len().to_string(), table.primary_key.join(", "), table.unsupported_reason.clone()]
    };
    print::table(["TABLE", "COLUMNS", "PRIMARY KEY", "UNSUPPORTED"], tables.iter().map(row))
}

fn details(table: &TableDefinition) -> String {
    let mut fields = vec![
        ("Table", print::scope(&table.object_owner, &table.object_name)),
        ("Unsupported", table.unsupported_reason.clone()),
        ("Primary key", table.primary_key.join(", ")),
    ];
    fields.extend(table.unique_keys.iter().map(|key| ("Unique key", key.columns.join(", "))));
    fields.extend(table.foreign_keys.iter().map(|key| ("Foreign key", key.columns.join(", "))));
    fields.extend(
        table
            .log_groups
            .iter()
            .map(|group| (if group.always { "Always logged" } else { "Logged together" }, group.columns.join(", "))),
    );
    let row = |column: &ColumnDefinition| {
        [column.name.clone(), type_name(column), print::yes_or_no(!column.not_null), column.unsupported_reason.clone()]
    };
    let columns = print::table(["COLUMN", "TYPE", "NULLABLE", "UNSUPPORTED"], table.columns.iter().map(row));
    format!("{}\n\n{columns}", print::fields(fields))
}

fn type_name(column: &ColumnDefinition) -> String {
    let name = &column.type_name;
    match (column.precision, column.scale, column.length) {
        _ if name.contains('(') => name.clone(),
        (Some(precision), Some(scale), _) if scale != 0 => format!("{name}({precision},{scale})"),
        (Some(size), _, _) | (_, _, Some(size)) => format!("{name}({size})"),
        _ => name.clone(),
    }
}
