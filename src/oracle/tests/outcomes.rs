//! Whatever the log, the dictionary's format, the rules and the start, the outcomes add up to what was found.

use std::{fs, path::Path};

use clap::Parser;

use super::capture::assert_outcomes_add_up;
use crate::{
    error::Result,
    fuzzing::harness,
    oracle::{dictionary::Snapshot, mining::Mining},
    pipeline::{Output, Progress, Run, Supervisor, Window},
    proto::{Counters, Dialect, Rule, RuleKind},
    rules::{Rules, simple_rule},
    simulator::{Live, Options},
};

pub struct Auditor;

impl Supervisor for Auditor {
    fn between_batches(&mut self, _: &mut dyn Progress, output: &mut Output) -> Result<()> {
        assert_outcomes_add_up(&output.counters);
        Ok(())
    }
}

/// `late` is how far after the snapshot the capture starts.
fn mine(case: &Path, dictionary: &str, rules: Rules, late: u64) -> Counters {
    let snapshot = Snapshot::parse(&fs::read(case.join(dictionary)).unwrap(), "").unwrap();
    let start_scn = snapshot.facts.scn + late;
    let run = Run { start_scn, ..harness::run(rules, false) };
    let output = (Box::new(harness::Subscriber::default()) as _, Window { start_scn, ..Window::default() });
    let mining = Mining::new(snapshot, vec![case.join("redo")], true).unwrap();
    let counters = mining.run(&run, false, output, &mut Auditor).unwrap().counters;
    assert_outcomes_add_up(&counters);
    counters
}

#[test]
fn outcomes_add_up_and_the_delivered_ones_are_what_the_simulator_committed() {
    let mut seen = Vec::new();
    for seed in 1..=8 {
        let case = tempfile::tempdir().unwrap();
        let flags =
            format!("simulate --workload field --shape ddl,resetlogs --rows 150 --log-size 64KiB --seed {seed}");
        let live = Live::start_unpaced(case.path(), &Options::parse_from(flags.split(' '))).unwrap();
        while !live.is_finished() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let truth = live.stop().unwrap();
        for dictionary in ["dictionary.json", "tailrace-dictionary.txt"] {
            let all = mine(case.path(), dictionary, Rules::everything(), 0);
            let outcomes = all.outcomes.unwrap();
            assert_eq!((outcomes.delivered, outcomes.open), (truth.rows + truth.ddl, 0), "{flags}, {dictionary}");

            let inserts =
                Rule { condition: ":command_type = 'INSERT'".into(), ..simple_rule(RuleKind::Dml, "APP", "") };
            let some = mine(case.path(), dictionary, Rules::compile(&[inserts], Dialect::Oracle).unwrap(), 20 * seed);
            assert_eq!(some.found, all.found, "{flags}, {dictionary}");
            let named = outcomes.named().into_iter().chain(some.outcomes.unwrap().named());
            seen.extend(named.filter(|(_, count)| *count > 0).map(|(name, _)| name));
        }
    }
    for name in ["undone", "filtered", "not_ours", "unknown_object", "no_value_changed", "outside_stream"] {
        assert!(seen.contains(&name), "no seed has a change that is {name}");
    }
}
