//! The rules of one table, and their decision on a row change.

use std::sync::Arc;

use super::{
    condition::{Facts, Obstacle, Outcomes, Scope, Test},
    logging,
    reshape::{self, Step},
    row::{Image, Row},
    rule::{self, CompiledRule},
    treatment::{Migration, Rewrite, Treatment},
};
use crate::{
    dialect::quote,
    error::{Class, Error, Reason, Result},
    lcr::{self, Operation, Session, field::column},
    proto::{Dialect, NoticeKind, Rule, SchemaObject, TableDefinition, lcr::Kind},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    True,
    False,
    Maybe,
}

/// A rule with the columns of one table.
pub(super) struct BoundRule {
    pub compiled: Arc<CompiledRule>,
    pub condition: Option<Test>,
    pub subset: Option<Test>,
    /// Set if the rule can change a row.
    pub rewrite: Option<Result<Rewrite>>,
}

impl BoundRule {
    pub fn new(rule: &Arc<CompiledRule>, dialect: Dialect, table: Option<&TableDefinition>) -> Self {
        let scope = Scope { dialect, kind: rule.source.kind(), table };
        let rewrites = rule.subset.is_some() || !rule.steps.is_empty();
        Self {
            compiled: Arc::clone(rule),
            condition: rule.condition.as_ref().map(|condition| condition.bind(scope)),
            subset: rule.subset.as_ref().map(|subset| subset.bind(scope)),
            rewrite: table.filter(|_| rewrites).map(|table| Rewrite::new(&rule.steps, table)),
        }
    }

    pub fn source(&self) -> &Rule {
        &self.compiled.source
    }

    pub fn label(&self) -> String {
        rule::label(self.source())
    }

    /// Whether the rule matches a change, with its subset tested on `image`.
    pub fn evaluate(&self, facts: &Facts<'_>, image: Image) -> Outcomes {
        let mut outcomes = match facts.session {
            _ if !self.compiled.untagged_only => Outcomes::TRUE,
            Some(session) => Outcomes::of(session.tag.is_empty()),
            None => Outcomes::UNKNOWN,
        };
        if let Some(condition) = &self.condition {
            outcomes = outcomes.and(condition.evaluate(facts));
        }
        match &self.subset {
            Some(subset) if outcomes.may_be_true => outcomes.and(subset.evaluate(&Facts { image, ..*facts })),
            _ => outcomes,
        }
    }

    /// The unlogged columns and broken tests that keep the rule from being decided.
    pub fn obstacles(&self, facts: &Facts<'_>) -> Vec<Obstacle<'_>> {
        let mut found = Vec::new();
        if !images(facts).iter().any(|image| self.evaluate(facts, *image).is_undecided()) {
            return found;
        }
        self.condition.iter().for_each(|condition| condition.obstacles(facts, &mut found));
        for &image in images(facts) {
            self.subset.iter().for_each(|subset| subset.obstacles(&Facts { image, ..*facts }, &mut found));
        }
        found
    }
}

/// The images of a change on which a subset is tested.
fn images(facts: &Facts<'_>) -> &'static [Image] {
    match facts.operation {
        Some(Operation::Update) => &[Image::Old, Image::New],
        Some(Operation::Delete) => &[Image::Old],
        _ => &[Image::New],
    }
}

pub(super) enum Decision<'a> {
    /// By a negative rule, or for want of a positive one.
    Discard(Option<&'a BoundRule>),
    /// Holds what the change becomes, if that is another operation.
    Keep(&'a BoundRule, Option<Operation>),
    /// The facts do not say whether this rule matches, and that matters.
    Undecided(&'a BoundRule),
    /// An update moves a row between two rules that transform it differently.
    Torn(&'a BoundRule, &'a BoundRule),
}

/// `rules` are in their order of precedence.
pub(super) fn decide<'a>(rules: &'a [BoundRule], facts: &Facts<'_>) -> Decision<'a> {
    let mut undecided = None;
    for rule in rules.iter().filter(|rule| rule.source().negative) {
        match rule.evaluate(facts, facts.image) {
            Outcomes::TRUE => return Decision::Discard(Some(rule)),
            outcomes if outcomes.may_be_true => undecided = undecided.or(Some(rule)),
            _ => {}
        }
    }
    // Both images are matched against all rules, so that several subsets of a table act as their union.
    let after = first_match(rules, facts, facts.image);
    let can_migrate = facts.operation == Some(Operation::Update) && rules.iter().any(|rule| rule.subset.is_some());
    let before = if can_migrate { first_match(rules, facts, Image::Old) } else { after };
    match (before, after, undecided) {
        (Ok(None), Ok(None), _) => Decision::Discard(None),
        (_, _, Some(rule)) | (Err(rule), ..) | (_, Err(rule), _) => Decision::Undecided(rule),
        (Ok(Some(from)), Ok(Some(to)), _) if !transform_alike(from, to) => Decision::Torn(from, to),
        (Ok(Some(_)), Ok(Some(rule)), _) => Decision::Keep(rule, None),
        (Ok(None), Ok(Some(rule)), _) => Decision::Keep(rule, Some(Operation::Insert)),
        (Ok(Some(rule)), Ok(None), _) => Decision::Keep(rule, Some(Operation::Delete)),
    }
}

fn transform_alike(one: &BoundRule, other: &BoundRule) -> bool {
    std::ptr::eq(one, other) || one.compiled.steps == other.compiled.steps
}

/// The first positive rule that matches, or as the error one that cannot be decided. Such a rule does not matter if
/// a later one is sure to do the same with the row.
fn first_match<'a>(
    rules: &'a [BoundRule],
    facts: &Facts<'_>,
    image: Image,
) -> Result<Option<&'a BoundRule>, &'a BoundRule> {
    let mut undecided = None;
    for rule in rules.iter().filter(|rule| !rule.source().negative) {
        match (rule.evaluate(facts, image), undecided) {
            (outcomes, _) if !outcomes.may_be_true => {}
            (_, Some(earlier)) if !transform_alike(earlier, rule) => break,
            (Outcomes::TRUE, _) => return Ok(Some(rule)),
            _ => undecided = undecided.or(Some(rule)),
        }
    }
    undecided.map_or(Ok(None), Err)
}

pub struct TablePlan {
    dialect: Dialect,
    owner: String,
    name: String,
    /// Those that can match, in their order of precedence.
    pub(super) rules: Vec<BoundRule>,
    /// The prefilter's verdict on each operation while the session is unknown.
    verdicts: [Truth; 3],
    needs_session: bool,
}

impl TablePlan {
    pub(super) fn new(dialect: Dialect, owner: &str, name: &str, mut rules: Vec<BoundRule>) -> Self {
        let facts = Operation::ALL.map(|operation| Facts::of_row_change(owner, name, operation, None));
        rules.retain(|rule| facts.iter().any(|facts| rule.evaluate(facts, facts.image).may_be_true));
        let verdicts = facts.map(|facts| verdict(&rules, &facts));
        let needs_session = verdicts.contains(&Truth::Maybe) && rules.iter().any(|rule| rule.compiled.needs_session());
        Self { dialect, owner: owner.to_owned(), name: name.to_owned(), rules, verdicts, needs_session }
    }

    /// Whether any row change to the table can be kept.
    pub fn captures(&self) -> bool {
        self.verdicts != [Truth::False; 3]
    }

    /// `True`: keep it exactly as it is. `False`: drop it. `Maybe`: format it and ask [`Self::evaluate`], also when it
    /// is sure to be kept but has to be transformed. Without a `session`, a test on the session gives `Maybe`.
    #[inline]
    pub fn prefilter(&self, operation: Operation, session: Option<&Session>) -> Truth {
        match self.verdicts[operation as usize - 1] {
            Truth::Maybe if self.needs_session && session.is_some() => {
                verdict(&self.rules, &self.facts(operation, session))
            }
            known => known,
        }
    }

    /// Whether the verdict can depend on the session.
    pub fn needs_session(&self) -> bool {
        self.needs_session
    }

    pub(super) fn facts<'a>(&'a self, operation: Operation, session: Option<&'a Session>) -> Facts<'a> {
        Facts::of_row_change(&self.owner, &self.name, operation, session)
    }

    /// Evaluates the rules in full on an encoded `RowLcr`. `None` discards it. A piecewise LOB operation counts as
    /// an update.
    pub fn evaluate(&self, row: &[u8], session: &Session) -> Result<Option<Treatment<'_>>> {
        let row = Row::parse(row)?;
        let facts = Facts { row: Some(&row), ..self.facts(row.operation, Some(session)) };
        let (rule, becomes) = match decide(&self.rules, &facts) {
            Decision::Discard(_) => return Ok(None),
            Decision::Keep(rule, becomes) => (rule, becomes),
            Decision::Undecided(rule) => return Err(self.undecided(rule, &facts, &row)),
            Decision::Torn(from, to) => return Err(self.torn(from, to)),
        };
        let rewrite = match &rule.rewrite {
            _ if becomes.is_none() && rule.compiled.steps.is_empty() => None,
            Some(Ok(rewrite)) => Some(rewrite),
            Some(Err(fault)) => return Err(no_longer_fits(rule, fault)),
            None => return Err(Error::internal("a row migrates under a rule without a subset")),
        };
        let migration = match (becomes, rewrite) {
            (Some(Operation::Insert), Some(rewrite)) => Some(self.migrate_in(rule, rewrite, &row)?),
            (Some(_), _) => Some(Migration::Delete),
            (None, _) => None,
        };
        Ok(Some(Treatment { rewrite, migration }))
    }

    fn migrate_in(&self, rule: &BoundRule, rewrite: &Rewrite, row: &Row<'_>) -> Result<Migration> {
        let columns = rewrite.after_update(row)?.into_iter().zip(&rewrite.whole_row);
        let sources = columns.map(|(found, name)| match found {
            Some((image, found)) if found.value.number != u32::from(column::UNAVAILABLE) => Ok(image),
            _ => {
                let cause = format!(
                    "an update moves a row of {}.{} into the subset of {}, but {} was not logged, so the insert \
                     would not be a whole row",
                    self.owner,
                    self.name,
                    rule.label(),
                    quote(name),
                );
                Err(self.not_logged(cause, self.dialect.spec().logging.log_all))
            }
        });
        sources.collect::<Result<_>>().map(Migration::Insert)
    }

    #[cold]
    fn undecided(&self, rule: &BoundRule, facts: &Facts<'_>, row: &Row<'_>) -> Error {
        let (name, image) = match rule.obstacles(facts).first() {
            Some(Obstacle::Column(name, image)) => (*name, *image),
            Some(Obstacle::Broken(fault)) => return no_longer_fits(rule, fault),
            None => return Error::internal(format!("{} meets a value that is not of its column's type", rule.label())),
        };
        let tests = format!("{} tests {} of {}.{}", rule.label(), quote(name), self.owner, self.name);
        let state = match row.value(name, image).and_then(|value| u8::try_from(value.number).ok()) {
            None if row.lob_column == Some(name.as_bytes()) => "is changed piece by piece",
            None => {
                let clause = (self.dialect.spec().logging.log_columns)(&self.name, &[name], true);
                return self.not_logged(format!("{tests}, which a change did not log"), &clause);
            }
            Some(column::CHUNKED) => "is too large to travel in its row",
            Some(column::UNAVAILABLE) => "is not in the log",
            Some(_) => "cannot be decoded",
        };
        Error::new(Class::FailedPrecondition, Reason::ValueNotTestable, format!("{tests}, whose value {state}"))
            .remedy("Replace the rule with one that tests other columns, and skip this transaction")
    }

    fn not_logged(&self, cause: String, clause: &str) -> Error {
        let sql = logging::alter_table(&self.owner, &self.name, clause);
        Error::new(Class::FailedPrecondition, Reason::ColumnNotLogged, cause).remedy(format!(
            "Run `{sql}` for later changes. What is already in the log stays as it is: skip this transaction, and \
             copy {}.{} again",
            self.owner, self.name,
        ))
    }

    #[cold]
    fn torn(&self, from: &BoundRule, to: &BoundRule) -> Error {
        let cause = format!(
            "an update moves a row of {}.{} from {} to {}, which transforms it differently",
            self.owner,
            self.name,
            from.label(),
            to.label(),
        );
        Error::new(Class::FailedPrecondition, Reason::SubsetsConflict, cause)
            .remedy("Give the two rules the same transformations, or each a capture of its own")
    }

    /// The transformations of the first positive rule, which stand for the table's.
    fn steps(&self) -> &[Step] {
        self.rules.iter().find(|rule| !rule.source().negative).map_or(&[], |rule| &rule.compiled.steps)
    }

    /// The table as subscribers see it, after transformations.
    pub fn definition(&self, table: &TableDefinition) -> TableDefinition {
        match self.steps() {
            [] => table.clone(),
            steps => reshape::definition(steps, table),
        }
    }

    /// The table's schema objects, after transformations.
    pub fn schema_objects(&self, table: &TableDefinition, objects: Vec<SchemaObject>) -> Vec<SchemaObject> {
        match self.steps() {
            [] => objects,
            steps => super::schema::objects(steps, table, objects),
        }
    }

    /// The owner and the name that subscribers know the table by.
    pub fn stream_name(&self) -> (&str, &str) {
        reshape::table_name(self.steps(), &self.owner, &self.name)
    }

    /// A notice about the table, under the name that subscribers know it by.
    pub fn notice(&self, kind: NoticeKind, message: &str) -> Kind {
        let (owner, name) = self.stream_name();
        lcr::notice(kind, owner, name, message)
    }

    /// The notice that subscribers know the table by `new_name` from here on.
    pub fn rename_notice(&self, new_name: (&str, &str), message: &str) -> Kind {
        let mut kind = self.notice(NoticeKind::TableRenamed, message);
        if let Kind::Notice(notice) = &mut kind {
            new_name.0.clone_into(&mut notice.new_object_owner);
            new_name.1.clone_into(&mut notice.new_object_name);
        }
        kind
    }
}

fn verdict(rules: &[BoundRule], facts: &Facts<'_>) -> Truth {
    match decide(rules, facts) {
        Decision::Discard(_) => Truth::False,
        Decision::Keep(rule, None) if rule.compiled.steps.is_empty() => Truth::True,
        _ => Truth::Maybe,
    }
}

#[cold]
fn no_longer_fits(rule: &BoundRule, fault: &Error) -> Error {
    let cause = format!("{} does not fit the table as it is now: {}", rule.label(), fault.cause());
    Error::new(Class::FailedPrecondition, Reason::RuleDoesNotFit, cause)
        .remedy("Replace the rule. A transaction that the old rule still applies to has to be skipped")
}
