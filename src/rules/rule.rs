//! One rule, parsed and checked as far as that needs no dictionary.

use prost::Message;

use super::{
    condition::{self, Condition, Operand, Scope, Value, Variable},
    names,
    reshape::{self, Step},
};
use crate::{
    dialect::{Support, Unsupported},
    error::{Class, Error, Reason, Result},
    proto::{Dialect, Rule, RuleKind, RuleLevel},
};

const MAX_RULE_BYTES: usize = 96 << 10;

/// A positive rule without conditions: on a table, on a schema if `name` is empty, or global if `owner` is too.
pub fn simple_rule(kind: RuleKind, owner: &str, name: &str) -> Rule {
    let level = if owner.is_empty() && name.is_empty() { RuleLevel::Global } else { RuleLevel::Unspecified };
    let object_owner = owner.to_owned();
    let object_name = name.to_owned();
    normalize(Rule { level: level.into(), kind: kind.into(), object_owner, object_name, ..Default::default() })
}

/// Fills in the level and the kind, and trims the conditions, so that rules that mean the same compare equal.
pub fn normalize(mut rule: Rule) -> Rule {
    if rule.level == 0 && !rule.object_owner.is_empty() {
        rule.set_level(if rule.object_name.is_empty() { RuleLevel::Schema } else { RuleLevel::Table });
    }
    if rule.kind == 0 {
        rule.set_kind(RuleKind::Dml);
    }
    // Only the end, so that the places in errors stay those of the text as given.
    rule.condition.truncate(rule.condition.trim_end().len());
    rule.subset.truncate(rule.subset.trim_end().len());
    rule
}

/// How messages refer to a rule.
pub fn label(rule: &Rule) -> String {
    let short = |name: &str| name[..name.floor_char_boundary(128)].escape_debug().to_string();
    match (&*rule.name, &*rule.object_owner, &*rule.object_name) {
        ("", "", _) => "the global rule".to_owned(),
        ("", owner, "") => format!("the rule on {}", short(owner)),
        ("", owner, name) => format!("the rule on {}.{}", short(owner), short(name)),
        (name, ..) => format!("rule {}", short(name)),
    }
}

pub struct CompiledRule {
    pub source: Rule,
    pub condition: Option<Condition>,
    pub subset: Option<Condition>,
    /// The transformations, in the order in which they run.
    pub steps: Vec<Step>,
    /// It does not match a change that carries a tag.
    pub untagged_only: bool,
}

impl CompiledRule {
    /// For a rule that is known to be sound and has nothing to parse.
    pub fn plain(source: Rule) -> Self {
        Self { source, condition: None, subset: None, steps: Vec::new(), untagged_only: false }
    }

    pub fn new(rule: &Rule, dialect: Dialect) -> Result<Self> {
        let source = normalize(rule.clone());
        check_shape(&source, dialect)?;
        let scope = Scope { dialect, kind: source.kind(), table: None };
        let condition = parse(&source.condition, scope, support_in_condition).map_err(|error| error.at("condition"))?;
        let subset = parse_subset(&source.subset, dialect)?;
        if source.encoded_len() > MAX_RULE_BYTES {
            return Err(Error::invalid(format!("the rule is larger than the limit of {MAX_RULE_BYTES} bytes")));
        }
        let steps = reshape::steps(&source)?;
        // A negative rule that ignored tagged changes would let them through to the positive rules.
        let sees_tagged = source.include_tagged
            || source.negative
            || condition.as_ref().is_some_and(|condition| condition.names(Variable::Tag));
        let untagged_only = dialect.spec().tags.is_ok() && !sees_tagged;
        Ok(Self { source, condition, subset, steps, untagged_only })
    }

    pub fn needs_session(&self) -> bool {
        self.untagged_only || self.condition.as_ref().is_some_and(Condition::needs_session)
    }
}

fn check_shape(rule: &Rule, dialect: Dialect) -> Result<()> {
    let refuse = |cause: &str, remedy: &str| Err(Error::invalid(cause).remedy(remedy));
    let given = [("name", &rule.name), ("object_owner", &rule.object_owner), ("object_name", &rule.object_name)];
    for (what, name) in given.into_iter().filter(|(_, name)| !name.is_empty()) {
        names::require_name(what, name)?;
    }
    let level = rule.level();
    let is_positive_dml = rule.kind() == RuleKind::Dml && !rule.negative;
    match (level, rule.object_owner.is_empty(), rule.object_name.is_empty()) {
        (RuleLevel::Table, false, false) | (RuleLevel::Schema, false, true) | (RuleLevel::Global, true, true) => {}
        _ => {
            return refuse(
                "the rule's level does not fit its names",
                "Give object_owner and object_name for a table, object_owner alone for a schema, or neither and \
                 the level RULE_LEVEL_GLOBAL",
            );
        }
    }
    if rule.kind() == RuleKind::Unspecified {
        return refuse("the rule's kind is not known", "Give RULE_KIND_DML or RULE_KIND_DDL");
    }
    if !rule.negative && (dialect.spec().is_system_schema)(&rule.object_owner) {
        let cause = format!("changes in the schema {} are never captured", rule.object_owner);
        return Err(
            Error::new(Class::InvalidArgument, Reason::SystemSchema, cause).remedy("Move the table to another schema")
        );
    }
    if !(rule.subset.is_empty() || is_positive_dml && level == RuleLevel::Table) {
        return refuse("only a positive DML rule on one table can have a subset", "Use a condition instead");
    }
    if !(rule.transformations.is_empty() || is_positive_dml) {
        return refuse("only a positive DML rule can have transformations", "Put them on the rule that keeps the rows");
    }
    Ok(())
}

pub fn parse_subset(text: &str, dialect: Dialect) -> Result<Option<Condition>> {
    let support = |operand: &Operand, _: Scope<'_>| match operand.value {
        Value::Column(_, None) => Ok(()),
        _ => unsupported("a subset can name only plain columns", "Put this part in the rule's condition"),
    };
    parse(text, Scope { dialect, kind: RuleKind::Dml, table: None }, support).map_err(|error| error.at("subset"))
}

fn unsupported(cause: &'static str, remedy: &'static str) -> Support {
    Err(Unsupported { cause, remedy })
}

fn parse(text: &str, scope: Scope<'_>, support: fn(&Operand, Scope<'_>) -> Support) -> Result<Option<Condition>> {
    let Some(parsed) = Condition::parse(text, scope.dialect)? else { return Ok(None) };
    for operand in &parsed.references {
        support(operand, scope).map_err(|why| condition::invalid(operand.at, why.cause).remedy(why.remedy))?;
    }
    match parsed.bind(scope).faults().into_iter().find(|fault| fault.reason() != Reason::UnknownColumn) {
        Some(fault) => Err(fault.clone()),
        None => Ok(Some(parsed)),
    }
}

fn support_in_condition(operand: &Operand, scope: Scope<'_>) -> Support {
    let is_ddl = scope.kind == RuleKind::Ddl;
    let spec = scope.dialect.spec();
    match operand.value {
        Value::Column(..) if is_ddl => {
            unsupported("a DDL rule has no columns to test", "Start a variable with a colon, as in :command_type")
        }
        Value::Variable(Variable::ObjectType) if !is_ddl => {
            unsupported("only DDL has an :object_type", "Use a DDL rule")
        }
        Value::Variable(Variable::Tag) => spec.tags,
        Value::Variable(Variable::TransactionName) => spec.transaction_names,
        Value::Variable(Variable::UserName) if !is_ddl => spec.row_users,
        _ => Ok(()),
    }
}
