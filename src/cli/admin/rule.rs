//! `tailrace rule`.

use super::{Admin, all_pages, label, reply};
use crate::{
    cli::{
        print::{self, counted},
        spec::{RuleSpec, names},
    },
    error::Result,
    proto::{
        AddRulesRequest, ChangeKind, ExplainRulesRequest, Explanation, ListRulesRequest, RemoveRulesRequest, Rule,
        transformation::Action,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add rules to a capture, and prepare what they cover
    #[command(after_help = r#"Examples:
  tailrace rule add orders --schema shop --ddl
  tailrace rule add orders --table shop.orders --subset "region = 'EU'" --delete-column card_no
  tailrace rule add orders --global --negative --condition ":user_name = 'APPLY'""#)]
    Add(Box<Add>),
    /// List a capture's rules
    #[command(after_help = "Example:\n  tailrace rule list orders")]
    List {
        /// The capture
        capture: String,
    },
    /// Remove rules from a capture
    #[command(after_help = "Example:\n  tailrace rule remove orders eu-orders")]
    Remove {
        /// The capture
        capture: String,
        /// The rules, by the names that `rule list` shows
        #[arg(required = true)]
        rules: Vec<String>,
        /// Skip names that no rule has
        #[arg(long)]
        if_exists: bool,
        /// Leave preparing to `tailrace prepare`
        #[arg(long)]
        skip_prepare: bool,
    },
    /// Say which rule decides the changes to a table, and why
    #[command(after_help = "Example:\n  tailrace rule explain orders --table shop.orders --change update")]
    Explain {
        /// The capture
        capture: String,
        /// The table, which need not exist
        #[arg(long, value_name = "OWNER.TABLE")]
        table: String,
        /// Only this kind of change
        #[arg(long, value_parser = ["insert", "update", "delete", "ddl"], ignore_case = true)]
        change: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// The capture
    capture: String,
    #[command(flatten)]
    rule: RuleSpec,
    /// Create the capture on this source if it does not exist
    #[arg(long)]
    source: Option<String>,
    /// Replace a rule of the same name
    #[arg(long, requires = "name")]
    replace: bool,
    /// Leave preparing to `tailrace prepare`
    #[arg(long)]
    skip_prepare: bool,
    /// Check the rules and give the warnings, but change nothing
    #[arg(long)]
    validate_only: bool,
}

pub(super) async fn run(command: Command, mut admin: Admin) -> Result<()> {
    match command {
        Command::Add(args) => add(*args, admin).await,
        Command::List { capture } => {
            let response =
                all_pages!(admin.captures, list_rules, ListRulesRequest { capture, ..Default::default() }, rules);
            admin.show(
                &response,
                print::table(["NAME", "ACTION", "KIND", "SCOPE", "DETAILS"], response.rules.iter().map(row)),
            )
        }
        Command::Remove { capture, rules, if_exists, skip_prepare } => {
            let request = RemoveRulesRequest {
                capture,
                names: rules,
                allow_missing: if_exists,
                skip_prepare,
                ..Default::default()
            };
            let response = reply(admin.captures.remove_rules(request).await)?;
            print::warnings(&response.warnings);
            admin.show(&response, format!("Removed {}.", counted(response.removed_count, "rule")))
        }
        Command::Explain { capture, table, change } => {
            let (object_owner, object_name) = names::table(admin.capture_dialect(&capture).await?, &table)?;
            let change =
                change.and_then(|name| ChangeKind::from_str_name(&format!("CHANGE_KIND_{}", name.to_uppercase())));
            let request =
                ExplainRulesRequest { capture, object_owner, object_name, change: change.unwrap_or_default().into() };
            let response = reply(admin.captures.explain_rules(request).await)?;
            admin.show(&response, response.explanations.iter().map(explanation).collect::<Vec<_>>().join("\n"))
        }
    }
}

async fn add(args: Add, mut admin: Admin) -> Result<()> {
    let dialect = match &args.source {
        Some(source) => admin.source_dialect(source).await?,
        None => admin.capture_dialect(&args.capture).await?,
    };
    let request = AddRulesRequest {
        rules: args.rule.rules(dialect)?,
        capture: args.capture,
        source: args.source.unwrap_or_default(),
        skip_prepare: args.skip_prepare,
        replace: args.replace,
        validate_only: args.validate_only,
        ..Default::default()
    };
    let response = reply(admin.captures.add_rules(request).await)?;
    print::warnings(&response.warnings);
    let added = counted(response.added_count, "rule");
    let names = print::printable(&response.names.join(", "));
    let text = match (args.validate_only, response.added_count, response.above_scn) {
        (true, ..) => format!("Would add {added}: {names}."),
        (_, 0, _) => format!("Nothing changed: the capture already has {names}."),
        (_, _, 0) => format!("Added {added}: {names}."),
        (_, _, scn) => format!("Added {added}, in force above SCN {scn}: {names}."),
    };
    admin.show(&response, text)
}

fn row(rule: &Rule) -> [String; 5] {
    let conditions = [("if", &rule.condition), ("subset", &rule.subset)];
    let conditions =
        conditions.iter().filter(|(_, text)| !text.is_empty()).map(|(word, text)| format!("{word} {text}"));
    let tagged = rule.include_tagged.then(|| "tagged changes too".to_owned());
    let actions = rule.transformations.iter().filter_map(|transformation| transformation.action.as_ref()).map(action);
    [
        rule.name.clone(),
        if rule.negative { "discard" } else { "capture" }.to_owned(),
        label(rule.kind().as_str_name(), "RULE_KIND_"),
        print::scope(&rule.object_owner, &rule.object_name),
        conditions.chain(tagged).chain(actions).collect::<Vec<_>>().join("; "),
    ]
}

fn action(action: &Action) -> String {
    match action {
        Action::KeepColumns(keep) => format!("keep {}", keep.columns.join(", ")),
        Action::DeleteColumn(delete) => format!("delete {}", delete.column),
        Action::RenameColumn(rename) => format!("rename {} to {}", rename.column, rename.new_name),
        Action::AddColumn(add) => format!("add {}", add.column.as_ref().map(print::column).unwrap_or_default()),
        Action::RenameTable(rename) if rename.new_owner.is_empty() => format!("rename table to {}", rename.new_name),
        Action::RenameTable(rename) => format!("rename table to {}.{}", rename.new_owner, rename.new_name),
        Action::RenameSchema(rename) => {
            format!("move {} to {}", print::scope(&rename.object_owner, ""), rename.new_owner)
        }
    }
}

fn explanation(explanation: &Explanation) -> String {
    let change = label(explanation.change().as_str_name(), "CHANGE_KIND_");
    let verdict = label(explanation.verdict().as_str_name(), "VERDICT_").to_lowercase();
    let steps =
        explanation.steps.iter().filter(|step| **step != explanation.message).map(|step| format!("        - {step}"));
    let lines = std::iter::once(format!("{change:6}  {verdict}: {}", explanation.message)).chain(steps);
    lines.map(|line| print::printable(&line)).collect::<Vec<_>>().join("\n")
}
