//! Transformations and subsets that have no effect, because another rule takes every row.

use super::{
    Rules,
    rule::{CompiledRule, label},
};
use crate::{
    error::Reason,
    proto::{Finding, Rule, RuleKind, Severity},
};

impl Rules {
    /// Those in which either rule is `of_interest`. Goes by names, so it holds for tables that do not exist yet.
    pub fn shadows(&self, of_interest: impl Fn(&Rule) -> bool) -> Vec<Finding> {
        let marked: Vec<bool> = self.rules.iter().map(|rule| of_interest(&rule.source)).collect();
        let mut search = Search { rules: self, marked, found: Vec::new() };
        let global = search.scope(&self.global, &Wider::default());
        for schema in self.schemas.values() {
            let whole = search.scope(&schema.whole, &global);
            for places in schema.tables.values() {
                search.within(places, &whole);
            }
        }
        search.found.sort_by_key(|(places, _)| *places);
        search.found.into_iter().map(|(_, finding)| finding).collect()
    }
}

/// What the scopes around a table or a schema hold, as places in the order of precedence.
#[derive(Default)]
struct Wider {
    /// The first rule that takes every row.
    taker: Option<usize>,
    /// The rules with transformations, up to that one.
    transforming: Vec<usize>,
}

struct Search<'a> {
    rules: &'a Rules,
    marked: Vec<bool>,
    found: Vec<((usize, usize), Finding)>,
}

impl<'a> Search<'a> {
    fn rule(&self, place: usize) -> &'a CompiledRule {
        &self.rules.rules[place]
    }

    /// Searches a scope, and returns what those inside it have around them.
    fn scope(&mut self, places: &[usize], wider: &Wider) -> Wider {
        let taker = self.within(places, wider);
        let reached = places.iter().filter(|place| taker.is_none_or(|taker| **place <= taker));
        let own = reached.filter(|place| !self.rule(**place).steps.is_empty());
        let transforming = own.chain(wider.transforming.iter().filter(|_| taker.is_none())).copied().collect();
        Wider { taker: taker.or(wider.taker), transforming }
    }

    /// Searches the rules of one scope, and returns the first of them that takes every row.
    fn within(&mut self, places: &[usize], wider: &Wider) -> Option<usize> {
        let own_taker = places.iter().copied().find(|place| takes_every_row(self.rule(*place)));
        let taker = own_taker.or(wider.taker)?;
        for &place in places {
            if self.rule(place).subset.is_some() && (self.marked[place] || self.marked[taker]) {
                self.report_subset(place, taker);
            }
            if own_taker.is_some_and(|taker| place > taker) && self.loses_steps(place, taker) {
                self.report_transformations(place, taker);
            }
        }
        // One is enough to name the rule in the way, and keeps the findings as few as the rules.
        let taker = own_taker?;
        if let Some(place) = wider.transforming.iter().find(|place| self.loses_steps(**place, taker)) {
            self.report_transformations(*place, taker);
        }
        own_taker
    }

    fn loses_steps(&self, place: usize, taker: usize) -> bool {
        (self.marked[place] || self.marked[taker])
            && self.rule(place).steps.iter().any(|step| !self.rule(taker).steps.contains(step))
    }

    fn report_subset(&mut self, place: usize, taker: usize) {
        let subset = &self.rule(place).source;
        let other = label(&self.rule(taker).source);
        let message = format!(
            "the subset of {} filters nothing, because {other} captures all of {}. Remove {other} {HOW}",
            label(subset),
            subject(subset),
        );
        self.found.push(((place, taker), warning(Reason::SubsetWithoutEffect, subset, message)));
    }

    fn report_transformations(&mut self, place: usize, taker: usize) {
        let decider = &self.rule(taker).source;
        let other = label(&self.rule(taker).source);
        let message = format!(
            "the transformations of {} do not run on {}, because {other} comes first and decides. Give {other} the \
             same transformations, or remove it {HOW}",
            label(&self.rule(place).source),
            subject(decider),
        );
        self.found.push(((place, taker), warning(Reason::TransformationWithoutEffect, decider, message)));
    }
}

const HOW: &str = "with `tailrace rule remove`, or from the config file if that declares it";

fn takes_every_row(rule: &CompiledRule) -> bool {
    rule.source.kind() == RuleKind::Dml && !rule.source.negative && rule.condition.is_none() && rule.subset.is_none()
}

fn subject(rule: &Rule) -> String {
    match (rule.object_owner.as_str(), rule.object_name.as_str()) {
        ("", _) => "any table".to_owned(),
        (owner, "") => format!("the schema {owner}"),
        (owner, name) => format!("{owner}.{name}"),
    }
}

fn warning(reason: Reason, about: &Rule, message: String) -> Finding {
    let object_owner = about.object_owner.clone();
    let object_name = about.object_name.clone();
    let severity = Severity::Warning.into();
    let reason = reason.to_string();
    Finding { severity, reason, message, object_owner, object_name, ..Default::default() }
}
