//! From a request for rules to a new version of them: what really changes, and whether it can work.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use prost::Message;

use crate::{
    capture::{
        names::{not_found, quoted},
        state::{RuleBook, RuleChange, RuleRecord},
    },
    error::{Class, Error, Reason, Result},
    pipeline::Source,
    proto::{Dialect, Rule, TableDefinition, TableName},
    rules::{self, Catalog, MAX_RULES, Rules},
};

/// The most that a reply shows.
pub const MAX_WARNINGS: usize = 100;
const MAX_RULE_NAME_BYTES: usize = 128;
const MAX_TOTAL_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Add,
    /// A rule takes the place of one with its name.
    Replace,
    /// As `Replace`, every other rule goes, and the rules take the order of the request.
    Declare,
}

#[derive(Default)]
pub struct Plan {
    /// Of each rule that was asked for.
    pub names: Vec<String>,
    pub warnings: Vec<String>,
    pub added: Vec<RuleRecord>,
    /// Those that are replaced too.
    pub removed: Vec<Arc<RuleRecord>>,
    pub replaced_count: usize,
    /// Of the replaced, those that only change their place.
    pub moved_count: usize,
}

impl Plan {
    /// `serial` is the capture's latest.
    pub fn adding(
        book: &RuleBook,
        mut serial: u64,
        wanted: Vec<Rule>,
        mode: Mode,
        source: &dyn Source,
    ) -> Result<Self> {
        check_count(wanted.len())?;
        let mut plan = Self::default();
        let content = |rule: &Rule| Rule { name: String::new(), ..rule.clone() }.encode_to_vec();
        // An unnamed rule must not pass for one that this request is about to replace, nor take its name.
        let given: BTreeSet<String> = wanted.iter().map(|rule| rule.name.trim().to_owned()).collect();
        let untouched = book.records().filter(|record| !given.contains(&record.rule.name));
        let mut name_of: HashMap<_, _> =
            untouched.map(|record| (content(&record.rule), record.rule.name.clone())).collect();
        let mut seen: HashMap<String, Vec<u8>> = HashMap::new();
        let dialect = source.database().dialect;
        let mut catalog = None;

        let is_batch = wanted.len() > 1;
        let mut last_order = 0;
        for (index, rule) in wanted.into_iter().enumerate() {
            let place = |error: Error| if is_batch { error.at(format_args!("rules[{index}]")) } else { error };
            let mut rule = checked(rule).map_err(place)?;
            let meaning = content(&rule);
            if rule.name.is_empty() {
                let is_free = |name: &String| book.named(name).is_none() && !given.contains(name);
                rule.name =
                    name_of.get(&meaning).cloned().unwrap_or_else(|| generate_name(&rule, &mut serial, is_free));
            }
            plan.names.push(rule.name.clone());
            name_of.entry(meaning.clone()).or_insert_with(|| rule.name.clone());
            match seen.insert(rule.name.clone(), meaning.clone()) {
                Some(earlier) if earlier == meaning => continue,
                Some(_) => return Err(place(Error::invalid(format!("two rules are named {}", quoted(&rule.name))))),
                None => {}
            }
            let existing = book.named(&rule.name);
            let kept_order =
                existing.map(|existing| existing.order).filter(|order| mode != Mode::Declare || *order > last_order);
            last_order = kept_order.unwrap_or(serial + 1);
            match existing.map(|existing| content(&existing.rule) == meaning) {
                Some(true) if kept_order.is_some() => continue,
                Some(true) => plan.moved_count += 1,
                Some(false) if mode == Mode::Add => return Err(place(name_taken(&rule.name))),
                _ => {
                    // Read only when there is something new, so that repeating a request needs no database.
                    let catalog = match &mut catalog {
                        Some(catalog) => catalog,
                        none => none.insert(CachedCatalog::new(source.catalog(None)?)),
                    };
                    catalog.hides_list = !rule.object_name.is_empty() && plan.warnings.len() > MAX_WARNINGS;
                    plan.warnings.extend(rules::validate(&rule, &*catalog, dialect).map_err(place)?);
                }
            }
            serial += 1;
            plan.added.push(RuleRecord { serial, order: last_order, rule, ..Default::default() });
            plan.removed.extend(existing.cloned());
        }
        plan.replaced_count = plan.removed.len();
        if mode == Mode::Declare {
            plan.removed.extend(book.records().filter(|record| !seen.contains_key(&record.rule.name)).cloned());
        }
        Ok(plan)
    }

    pub fn removing(book: &RuleBook, names: &[String], allow_missing: bool) -> Result<Self> {
        let mut plan = Self::default();
        for name in names.iter().map(|name| name.trim()).collect::<BTreeSet<_>>() {
            match book.named(name) {
                Some(record) => plan.removed.push(Arc::clone(record)),
                None if allow_missing => {}
                None => {
                    let known = book.records().map(|record| &record.rule.name);
                    return Err(not_found(Reason::RuleNotFound, "rule", name, known));
                }
            }
        }
        Ok(plan)
    }

    /// `None` if nothing would change. Warns of what the added rules and the others do to each other.
    pub fn compile(&mut self, book: &RuleBook, dialect: Dialect) -> Result<Option<RuleChange>> {
        if self.added.is_empty() && self.removed.is_empty() {
            return Ok(None);
        }
        let rules = book.with(&self.added, &self.removed);
        check_count(rules.len())?;
        if rules.iter().map(Rule::encoded_len).sum::<usize>() > MAX_TOTAL_BYTES {
            return Err(too_many(format!("a capture's rules can have at most {MAX_TOTAL_BYTES} bytes")));
        }
        let compiled = Arc::new(Rules::compile(&rules, dialect)?);
        let added: HashSet<&str> = self.added.iter().map(|record| record.rule.name.as_str()).collect();
        let shadows = compiled.shadows(|rule| added.contains(rule.name.as_str()));
        // First, so that they are not among those that a long list leaves out.
        self.warnings.splice(..0, shadows.into_iter().map(|finding| finding.message));
        Ok(Some(RuleChange { added: self.added.clone(), removed: self.removed.clone(), compiled }))
    }
}

/// A dictionary as many rules are checked against it. Listing its tables is slow, so that is done once.
struct CachedCatalog {
    catalog: Arc<dyn Catalog>,
    names: OnceLock<Vec<TableName>>,
    /// A table rule needs the list only to suggest a name, which is wasted on a warning that will not be shown.
    hides_list: bool,
}

impl CachedCatalog {
    fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self { catalog, names: OnceLock::new(), hides_list: false }
    }
}

impl Catalog for CachedCatalog {
    fn table(&self, owner: &str, name: &str) -> Option<Arc<TableDefinition>> {
        self.catalog.table(owner, name)
    }

    fn names(&self) -> Vec<TableName> {
        if self.hides_list { Vec::new() } else { self.names.get_or_init(|| self.catalog.names()).clone() }
    }

    fn scope(&self) -> Option<Vec<String>> {
        self.catalog.scope()
    }
}

fn checked(rule: Rule) -> Result<Rule> {
    let name = rule.name.trim().to_owned();
    if name.len() > MAX_RULE_NAME_BYTES || name.contains(char::is_control) {
        return Err(Error::invalid(format!("{} cannot be the name of a rule", quoted(&name)))
            .remedy(format!("Use at most {MAX_RULE_NAME_BYTES} bytes and no control characters")));
    }
    Ok(rules::normalize(Rule { name, ..rule }))
}

/// Such as `employees_12`. The rule is about to be given the serial after `serial`.
fn generate_name(rule: &Rule, serial: &mut u64, is_free: impl Fn(&String) -> bool) -> String {
    let subject = [&rule.object_name, &rule.object_owner].into_iter().find(|name| !name.is_empty());
    let letters = subject.map_or("global", String::as_str).chars().take(20);
    let stem: String = letters.map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    loop {
        let name = format!("{}_{}", stem.to_ascii_lowercase(), *serial + 1);
        if is_free(&name) {
            return name;
        }
        *serial += 1;
    }
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_RULES { Err(too_many(format!("a capture can have at most {MAX_RULES} rules"))) } else { Ok(()) }
}

fn too_many(cause: String) -> Error {
    Error::new(Class::LimitExceeded, Reason::TooManyRules, cause).remedy("Use schema rules in place of table rules")
}

fn name_taken(name: &str) -> Error {
    Error::new(Class::AlreadyExists, Reason::RuleExists, format!("a different rule is named {}", quoted(name)))
        .remedy("Choose another name, or ask to replace it")
}
