//! `tailrace check`.

use super::{Admin, label, reply};
use crate::{
    cli::{print, spec::names},
    error::{Class, Error, Reason, Result},
    proto::{ApplySide, ApplyTable, CheckCaptureRequest, ConflictColumns, Dialect, Finding, Severity},
};

const HEADING: &str = "The apply side (the flags for a table are repeatable)";
const COLUMNS: &str = "OWNER.TABLE=COLUMN,...";
const CONDITION: &str = "OWNER.TABLE=CONDITION";

#[derive(clap::Args)]
pub struct Args {
    /// The capture
    capture: String,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Changes are applied in parallel, or by several processes
    #[arg(long, help_heading = HEADING)]
    parallel: bool,
    /// The tables will be moved by export and import, and captured there too
    #[arg(long, help_heading = HEADING)]
    export_import: bool,
    /// Columns that identify a row in place of the primary key
    #[arg(long, value_name = COLUMNS, help_heading = HEADING)]
    substitute_key: Vec<String>,
    /// Columns that a DML or error handler needs
    #[arg(long, value_name = COLUMNS, help_heading = HEADING)]
    handler_columns: Vec<String>,
    /// Columns that the apply side's rules and transformations use
    #[arg(long, value_name = COLUMNS, help_heading = HEADING)]
    rule_columns: Vec<String>,
    /// The columns of one conflict-resolution method
    #[arg(long, value_name = COLUMNS, help_heading = HEADING)]
    conflict_columns: Vec<String>,
    /// A row subset that the apply side takes
    #[arg(long, value_name = CONDITION, help_heading = HEADING)]
    subset: Vec<String>,
    /// The columns of a subset's destination table [default: all that are captured]
    #[arg(long, value_name = COLUMNS, help_heading = HEADING)]
    destination_columns: Vec<String>,
}

pub(super) async fn run(args: Args, mut admin: Admin) -> Result<()> {
    let apply_side = Some(args.apply_side(admin.capture_dialect(&args.capture).await?)?);
    let request = CheckCaptureRequest { name: args.capture.clone(), apply_side };
    let response = reply(admin.captures.check_capture(request).await)?;
    let count = |severity| response.findings.iter().filter(|finding| finding.severity() == severity).count();
    let errors = count(Severity::Error);
    let warnings = count(Severity::Warning);
    let tally = format!("{} and {}", print::counted(errors, "error"), print::counted(warnings, "warning"));
    let passed = response.passed && !(args.strict && warnings > 0);

    let mut lines: Vec<_> = response.findings.iter().map(finding).collect();
    lines.extend(passed.then(|| format!("Capture {} passed the check, with {tally}.", args.capture)));
    let shown = admin.show(&response, lines.join("\n"));
    // The verdict decides the exit status, even when nobody reads the output to its end.
    if passed {
        shown
    } else {
        Err(Error::new(Class::FailedPrecondition, Reason::CheckFailed, format!("the check found {tally}")))
    }
}

impl Args {
    fn apply_side(&self, dialect: Dialect) -> Result<ApplySide> {
        type Keep = fn(&mut ApplyTable, Vec<String>);
        let lists: [(&[String], Keep); 5] = [
            (&self.substitute_key, |table, columns| table.substitute_key.extend(columns)),
            (&self.handler_columns, |table, columns| table.handler_columns.extend(columns)),
            (&self.rule_columns, |table, columns| table.rule_columns.extend(columns)),
            (&self.destination_columns, |table, columns| table.destination_columns.extend(columns)),
            (&self.conflict_columns, |table, columns| table.conflict_columns.push(ConflictColumns { columns })),
        ];
        let mut tables = std::collections::BTreeMap::<_, ApplyTable>::new();
        for (texts, keep) in lists {
            for text in texts {
                let (table, columns) = names::pair(text, COLUMNS)?;
                keep(tables.entry(names::table(dialect, table)?).or_default(), names::list(dialect, columns)?);
            }
        }
        for text in &self.subset {
            let (table, condition) = names::pair(text, CONDITION)?;
            let subset = &mut tables.entry(names::table(dialect, table)?).or_default().subset;
            *subset = if subset.is_empty() { condition.to_owned() } else { format!("({subset}) OR ({condition})") };
        }
        let named = |((object_owner, object_name), table)| ApplyTable { object_owner, object_name, ..table };
        Ok(ApplySide {
            parallel: self.parallel,
            export_import: self.export_import,
            tables: tables.into_iter().map(named).collect(),
        })
    }
}

fn finding(finding: &Finding) -> String {
    let severity = label(finding.severity().as_str_name(), "SEVERITY_");
    let heading = format!("{severity:7}  {} [{}]", finding.message, finding.reason);
    let sql = finding.sql.lines().map(|line| format!("         {line}"));
    std::iter::once(heading).chain(sql).map(|line| print::printable(&line)).collect::<Vec<_>>().join("\n")
}
