//! The order of rules, and warnings about one that another keeps from having its effect.

use super::rig::*;

fn named(name: &str, rule: Rule) -> Rule {
    Rule { name: name.into(), ..rule }
}

fn deleting(column: &str, rule: Rule) -> Rule {
    let action = transformation::Action::DeleteColumn(DeleteColumn { column: column.into(), ..Default::default() });
    Rule { transformations: vec![Transformation { step: 0, action: Some(action) }], ..rule }
}

#[test]
fn a_transformation_or_subset_that_another_rule_defeats_is_warned_about() {
    let rig = Rig::new(ORDERS);
    let (table, schema) = (|| table_rule("ORDERS"), schema_rule);
    let (subset, conditional) =
        (|| Rule { subset: "quantity > 6".into(), ..table() }, Rule { condition: "quantity > 6".into(), ..table() });
    let (lost, unfiltered) = ("TRANSFORMATION_WITHOUT_EFFECT", "SUBSET_WITHOUT_EFFECT");
    let cases = [
        (table(), deleting("NOTE", table()), Some((lost, "older"))),
        (schema(), deleting("NOTE", schema()), Some((lost, "older"))),
        (table(), deleting("NOTE", schema()), Some((lost, "older"))),
        (deleting("NOTE", schema()), table(), Some((lost, "newer"))),
        (table(), subset(), Some((unfiltered, "older"))),
        (subset(), schema(), Some((unfiltered, "newer"))),
        (schema(), deleting("NOTE", table()), None),
        (deleting("NOTE", table()), table(), None),
        (deleting("NOTE", table()), deleting("NOTE", schema()), None),
        (conditional, deleting("NOTE", table()), None),
        (Rule { kind: RuleKind::Ddl.into(), ..table() }, deleting("NOTE", table()), None),
    ];
    for (index, (older, newer, expected)) in cases.into_iter().enumerate() {
        let name = format!("c{index}");
        rig.create(&name, &[named("older", older)]);
        let mut warnings = rig.add_rules(&name, &[named("newer", newer)]).unwrap().warnings;
        warnings.retain(|warning| warning.contains("tailrace rule remove"));
        let mut findings = call!(rig, check_capture, CheckCaptureRequest { name: &name }).unwrap().findings;
        findings.retain(|finding| finding.reason.ends_with("WITHOUT_EFFECT"));
        assert!(findings.iter().map(|finding| &finding.message).eq(&warnings), "{index}: {findings:?} {warnings:?}");
        assert_eq!(findings.len(), usize::from(expected.is_some()), "{index}");
        if let Some((reason, decider)) = expected {
            assert!(
                findings[0].reason == reason && warnings[0].contains(&format!("because rule {decider} ")),
                "{index}"
            );
        }
    }
}

#[test]
fn declared_rules_take_the_order_of_the_request_and_only_a_changed_table_needs_a_prepare() {
    use PreparationState::{Needed, Ready};
    let mut rig = Rig::new(&["--scenario", "row-per-log"]);
    let (plain, hiding) = (named("plain", table_rule("T")), named("hiding", deleting("V", table_rule("T"))));
    let other = named("other", table_rule("OTHER"));
    rig.create("c", &[other.clone(), plain.clone(), hiding.clone()]);
    let request = [hiding, plain, other];
    let reply = call!(
        rig,
        add_rules,
        AddRulesRequest { capture: "c", rules: request, remove_others: true, skip_prepare: true }
    )
    .unwrap();
    assert_eq!((reply.added_count, reply.removed_count), (0, 0));
    assert_eq!(reply.preparations.iter().map(Preparation::state).collect::<Vec<_>>(), [Ready, Needed]);
    rig.server.restart();
    assert!(rig.rules("c").iter().map(|rule| &rule.name).eq(["hiding", "plain", "other"]));
    rig.feed_all();
    rig.start("c");
    let lcrs = rig.finish("c");
    assert_eq!(changes(&lcrs), rig.truth());
    assert!(rows(&lcrs).all(|(_, row)| !names(&row.new_values).contains(&"V")));
}

#[test]
fn a_rule_has_one_limit_on_its_size() {
    let rig = Rig::new(ORDERS);
    rig.create("c", &[]);
    for count in [900, 3000] {
        let steps = (0..count).flat_map(|number| deleting(&format!("{number:0120}"), schema_rule()).transformations);
        let rule = Rule { transformations: steps.collect(), ..schema_rule() };
        let (_, message) = refused(rig.add_rules("c", &[rule]), Code::InvalidArgument);
        assert!(message.contains(&(96 << 10).to_string()), "{message}");
    }
}
