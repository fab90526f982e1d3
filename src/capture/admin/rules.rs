//! Storing a new version of a capture's rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::instantiation::{lowest_prepared_scn, request_preparation};
use crate::{
    capture::{
        guard::Admin,
        handle::{Capture, Edit},
        state::{RuleBook, RuleChange, Scope, parameters},
    },
    error::Result,
    lcr::Scn,
    proto::Rule,
};

pub struct Changed {
    /// The source's.
    pub warnings: Vec<String>,
    /// The version holds above this SCN.
    pub above_scn: Scn,
}

/// Lets the source admit a new version of the rules, and stores it. With `prepare`, prepares the tables it affects.
pub fn change(capture: &Admin<'_, Capture>, change: &RuleChange, prepare: bool) -> Result<Changed> {
    let before = capture.durable();
    let tolerance = parameters::tolerance(&before.record.parameters);
    let admit = |rules| capture.source.admit_rules(&capture.id, rules, &tolerance);
    let warnings = admit(&change.compiled)?;
    let floor = prepare.then(|| lowest_prepared_scn(capture)).transpose();
    let stored = floor.and_then(|floor| publish(capture, change, floor));
    if stored.is_err()
        && let Err(error) = admit(before.rules.compiled())
    {
        tracing::warn!(capture = capture.name, "the source could not be set back to the old rules: {error}");
    }
    Ok(Changed { warnings, above_scn: stored? })
}

/// With `floor`, prepares what the change covers, at that SCN or later. Without, records that this is needed.
fn publish(capture: &Capture, change: &RuleChange, floor: Option<Scn>) -> Result<Scn> {
    let mut edit = capture.edit();
    let history = edit.history.clone();
    let settled_scn = capture.settled_scn(&edit)?;
    let mut store = |above_scn| {
        stage(&mut edit, change, above_scn, floor)?;
        edit.commit()
    };
    match history {
        Some(history) => history.publish(Arc::clone(&change.compiled), store),
        None => store(settled_scn).map(|()| settled_scn),
    }
}

fn stage(edit: &mut Edit<'_>, change: &RuleChange, above_scn: Scn, floor: Option<Scn>) -> Result<()> {
    let added: BTreeSet<Scope> = change.added.iter().map(|record| Scope::of(&record.rule)).collect();
    let mut scopes: BTreeSet<Scope> =
        change.removed.iter().map(|record| Scope::of(&record.rule)).chain(added.clone()).collect();
    let before = rules_of(&edit.rules, &scopes);
    edit.next.rules.apply(change, above_scn, &mut edit.batch)?;
    // Order matters only within a scope, so one whose rules have merely moved together stays prepared.
    let after = rules_of(&edit.rules, &scopes);
    scopes.retain(|scope| before.get(scope) != after.get(scope));
    let record = &mut edit.record;
    record.serial = change.added.iter().fold(record.serial, |serial, added| serial.max(added.serial));
    record.rules_above_scn = above_scn;
    record.revision += 1;

    // A scope sorts right before those inside it.
    let mut widest: Option<&Scope> = None;
    for scope in &scopes {
        if widest.is_some_and(|widest| widest.covers(&scope.owner, &scope.name)) {
            continue;
        }
        widest = Some(scope);
        if scope.name.is_empty() || added.contains(scope) || change.compiled.captures(&scope.owner, &scope.name) {
            request_preparation(edit, scope, above_scn, floor);
        } else {
            edit.next.preparations.remove(scope, &mut edit.batch);
        }
    }
    Ok(())
}

fn rules_of(book: &RuleBook, scopes: &BTreeSet<Scope>) -> BTreeMap<Scope, Vec<Rule>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for record in book.records() {
        let scope = Scope::of(&record.rule);
        if scopes.contains(&scope) {
            found.entry(scope).or_default().push(record.rule.clone());
        }
    }
    found
}
