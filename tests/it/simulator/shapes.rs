//! Every shape and setting, alone and in random mixes, with the dictionary in both formats.

use std::env;

use super::{
    Simulated,
    truth::{FORMATS, text},
};

macro_rules! mined_correctly {
    ($($name:ident: $flags:literal,)*) => {$(
        #[test]
        fn $name() {
            let case = Simulated::new(concat!("--rows 300 --log-size 128KiB ", $flags));
            assert!(case.assert_mined(&[]).len() >= 300);
        }
    )*};
}

mined_correctly! {
    orders: "--seed 2",
    one_row_transactions: "--rows-per-transaction 1",
    many_open_transactions: "--open-transactions 200 --rows-per-transaction 2",
    blocks_of_1024_bytes: "--block-size 1024",
    blocks_of_4096_bytes: "--block-size 4096",
    big_endian: "--byte-order big --shape arrays,wide,direct-path,ddl,securefile-lobs,basicfile-lobs",
    release_11: "--release 11.2 --shape arrays,row-dependencies,sessions",
    release_23_with_a_colliding_container: "--release 23 --cdb --shape sessions",
    three_threads: "--threads 3 --shape ddl",
    records_out_of_order: "--shape reordered,wide,savepoints",
    index_noise: "--workload indexes --shape savepoints,wide",
    high_scns: "--shape high-scn",
    wide_rows: "--workload wide --shape interleaved",
    chained_rows: "--shape chained",
    values_in_many_pieces: "--shape split-values",
    migrated_rows: "--shape migrated,chained,wide",
    trailing_nulls: "--shape trailing-nulls",
    locks: "--shape locks,savepoints",
    deep_rollbacks: "--shape deep-rollback,savepoints --rows-per-transaction 100",
    arrays: "--shape arrays,savepoints",
    split_undo: "--shape split-undo,savepoints,interleaved",
    undo_in_three_or_more_blocks: "--shape scattered-undo,wide,arrays",
    clusters: "--shape clustered,migrated",
    partitions: "--shape partitioned",
    row_dependencies: "--shape row-dependencies,arrays,migrated,direct-path",
    compressed_rows: "--shape compressed,savepoints",
    direct_path_loads: "--shape direct-path,partitioned",
    direct_path_loads_of_wide_rows: "--workload wide --shape chained-loads",
    direct_path_loads_of_chained_rows: "--shape chained-loads,chained,split-values,longs,reordered --byte-order big",
    index_organized_tables: "--shape index-organized,savepoints,locks,split-undo,index-noise",
    index_organized_tables_with_minimal_logging: "--shape index-organized,minimal-logging --byte-order big",
    index_organized_tables_with_lobs: "--shape index-organized,securefile-lobs,inline-lobs,savepoints",
    resetlogs: "--shape resetlogs,ddl,savepoints",
    resetlogs_of_three_threads: "--shape resetlogs,reordered --threads 3 --seed 2",
    savepoints_and_failed_statements: "--shape savepoints,wide,migrated",
    key_logging: "--shape key-logging,wide,migrated",
    minimal_logging: "--shape minimal-logging,wide,clustered",
    scalar_types: "--shape scalar-types --release 23",
    lobs_in_the_row: "--shape inline-lobs",
    basicfile_lobs: "--shape basicfile-lobs,savepoints,reordered",
    securefile_lobs: "--shape securefile-lobs,savepoints,reordered",
    lobs_in_migrated_rows: "--shape securefile-lobs,basicfile-lobs,migrated",
    lobs_in_several_pieces: "--shape huge-lob --lob-size 2200KiB",
    json_vectors_and_xml: "--shape documents,savepoints,migrated,reordered --release 23",
    compressed_lobs: "--shape compressed-lobs,savepoints,reordered",
    longs: "--shape longs,savepoints,interleaved,split-undo",
    longs_in_migrated_rows: "--shape longs,migrated,key-logging,basicfile-lobs --character-set JA16SJIS --byte-order big",
    longs_and_compressed_lobs_in_several_pieces: "--shape huge-lob,longs,compressed-lobs --lob-size 1400KiB",
    piecewise_lobs: "--shape piecewise-lobs",
    users_and_transaction_names: "--shape sessions",
    ddl: "--shape ddl --ddl-every 1 --rows-per-transaction 3",
    ddl_among_other_shapes: "--shape ddl,migrated,direct-path,securefile-lobs --ddl-every 1 --rows-per-transaction 3",
    parallel_dml: "--shape parallel-dml,sessions",
    parallel_dml_across_instances: "--shape parallel-dml,interleaved --workload wide --threads 3",
    bare_reversals: "--shape bare-reversals,savepoints,wide",
    compressed_rows_of_one_symbol: "--shape symbol-rows,savepoints,migrated",
    short_records: "--shape short-records,securefile-lobs,savepoints",
    deletes_without_flags: "--shape unflagged-deletes,savepoints,clustered",
    operations_that_change_no_column: "--shape block-upkeep,savepoints",
    in_memory_undo_before_the_snapshot: "--shape in-memory-undo",
    shared_undo: "--shape shared-undo,sessions,savepoints,ddl,direct-path,securefile-lobs",
    oracles_own_tables_in_the_schema: "--shape internal-tables,savepoints",
    objects_that_the_dictionary_lacks: "--shape unknown-objects,savepoints",
    foreign_keys: "--shape ddl,foreign-keys,index-dictionary --ddl-every 1 --rows-per-transaction 3",
    defaults_that_rows_never_stored: "--shape ddl,added-defaults,trailing-nulls --ddl-every 3 --rows-per-transaction 3",
}

#[test]
fn a_table_that_is_flashed_back_is_announced_as_rewritten() {
    let case = Simulated::new("--rows 100 --shape ddl,recycle-bin --ddl-every 1 --rows-per-transaction 3");
    let changes = case.assert_mined(&[]);
    let flashbacks: Vec<_> = changes.iter().filter(|change| change["command"] == "FLASHBACK TABLE").collect();
    assert!(!flashbacks.is_empty());
    for dictionary in FORMATS {
        let lcrs = case.mine_with(dictionary, &[]).json_values();
        for flashback in &flashbacks {
            let own = lcrs.iter().filter(|lcr| lcr["transactionId"] == flashback["xid"]);
            let notices = own.filter_map(|lcr| lcr.get("notice"));
            let found: Vec<_> = notices.map(|notice| (text(&notice["kind"]), &notice["objectName"])).collect();
            assert_eq!(found, [("NOTICE_KIND_TABLE_REWRITTEN", &flashback["table"])], "with {dictionary}");
        }
    }
}

#[test]
fn the_pieces_of_a_loaded_row_are_found_in_a_transaction_that_has_spilled() {
    let case = Simulated::new("--rows 300 --shape chained-loads,chained,wide,reordered --rows-per-transaction 150");
    assert_eq!(case.assert_mined(&["--memory", "64KiB"]).len(), 300);
}

#[test]
fn every_character_set() {
    let names = "UTF8 US7ASCII WE8ISO8859P1 EE8ISO8859P2 WE8MSWIN1252 CL8MSWIN1251 ZHS16GBK ZHS32GB18030 ZHT16BIG5 \
                 ZHT16MSWIN950 JA16SJIS JA16EUC KO16MSWIN949";
    for name in names.split(' ') {
        Simulated::new(&format!("--rows 80 --shape scalar-types,inline-lobs,ddl --character-set {name}"))
            .assert_mined(&[]);
    }
}

#[test]
fn what_cannot_be_captured_stops_mining_after_all_that_came_before() {
    for (fault, table) in SKIPPABLE_FAULTS {
        let case = Simulated::new(&format!("--rows 50 --fault {fault}"));
        assert_eq!(case.assert_mined(&[]).len(), 50);
        case.mine(&[]).failed_with(table);
    }
}

/// Each with the table that it concerns.
const SKIPPABLE_FAULTS: [(&str, &str); 7] = [
    ("nologging", "STAGING"),
    ("encrypted", "SECRETS"),
    ("iot", "LOOKUP"),
    ("binary-xml", "LEGACY"),
    ("compressed-array", "PACKED"),
    ("compressed-load", "PACKED"),
    ("chained-load", "SPANNING"),
];

#[test]
fn what_is_unsupported_can_be_skipped_with_a_notice() {
    for (fault, table) in SKIPPABLE_FAULTS {
        let case = Simulated::new(&format!("--rows 5 --fault {fault}"));
        for dictionary in FORMATS {
            let lcrs = case.mine_with(dictionary, &["--skip-unsupported"]).succeeded().json_values();
            assert!(lcrs.iter().any(|lcr| lcr["notice"]["objectName"] == table), "{fault} with {dictionary}");
            // One more row follows the fault.
            let orders = lcrs.iter().filter(|lcr| lcr["row"]["objectName"] == "ORDERS");
            assert_eq!(orders.count(), 6, "{fault} with {dictionary}");
        }
    }
}

#[test]
fn redo_that_the_dictionary_no_longer_describes_is_never_delivered() {
    for fault in ["encrypted-dictionary", "replaced-container", "resetlogs"] {
        for threads in [1, 2] {
            let case = Simulated::new(&format!("--rows 50 --fault {fault} --threads {threads}"));
            assert_eq!(case.assert_mined(&[]).len(), 50);
        }
    }
}

/// `SIMULATOR_SEEDS=100..200` tries other mixes.
fn assert_mixes_equal_the_truth(workload: &str) {
    let seeds = env::var("SIMULATOR_SEEDS").unwrap_or("1..17".to_owned());
    let (first, end) = seeds.split_once("..").expect("SIMULATOR_SEEDS is FIRST..END");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (log_size, open, parallelism) = (rng.u32(64..400), rng.u32(1..30), rng.u32(1..=8).to_string());
        let more = if seed % 2 == 0 { " --shape resetlogs,index-organized,chained-loads" } else { "" };
        let flags = format!(
            "--workload {workload} --seed {seed} --rows 300 --log-size {log_size}KiB --open-transactions {open}{more}"
        );
        let case = Simulated::new(&flags);
        let positions = FORMATS.map(|dictionary| {
            let outcome = case.mine_with(dictionary, &["--parallelism", &parallelism]);
            if let Err(difference) = case.judge(&outcome) {
                let mined = format!("mined with {dictionary} at parallelism {parallelism}");
                panic!("tailrace simulate {flags}, {mined}: {difference}\n{}", outcome.stderr);
            }
            outcome.json_values().iter().map(|lcr| lcr["position"].clone()).collect::<Vec<_>>()
        });
        assert!(positions[0] == positions[1], "tailrace simulate {flags}: positions depend on the dictionary's format");
    }
}

#[test]
fn random_mixes_equal_the_truth() {
    assert_mixes_equal_the_truth("mixed");
}

#[test]
fn random_mixes_with_ddl_and_the_shapes_of_production_equal_the_truth() {
    assert_mixes_equal_the_truth("field");
}

#[test]
fn output_is_the_same_at_any_parallelism() {
    // Several megabytes each, so that the work is really divided.
    for flags in ["--rows 6000", "--rows 600 --workload mixed --shape ddl,wide,securefile-lobs,savepoints --threads 2"]
    {
        let case = Simulated::new(&format!("{flags} --log-size 2MiB"));
        let alone = case.mine(&["--parallelism", "1"]);
        case.judge(&alone).unwrap();
        for parallelism in ["2", "3", "8"] {
            let shared = case.mine(&["--parallelism", parallelism]).succeeded();
            assert!(shared.stdout == alone.stdout, "{flags} differs at parallelism {parallelism}");
        }
    }
}
