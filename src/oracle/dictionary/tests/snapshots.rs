use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    columns, corpus_file,
    database::{Database, FACTS},
    show,
};
use crate::{
    error::Reason,
    oracle::{
        dictionary::{Facts, Object, Snapshot, sys::Sys},
        value::{Charset, ValueType},
    },
};

const SCRIPT: &str = include_str!("../../../../scripts/oracle/snapshot.sql");
const GRANTS: &str = include_str!("../../../../scripts/oracle/grants.sql");
const REAL_CHECKPOINT: &str = "oracle-23-free/dictionary.json";

fn refusal(file: impl AsRef<[u8]>) -> String {
    let error = Snapshot::parse(file.as_ref(), "").err().unwrap();
    assert_eq!(error.reason(), Reason::InvalidSnapshot);
    error.to_string()
}

/// The columns that the script selects for a table's rows.
fn selected(sys: Sys) -> Vec<String> {
    let name = sys.layout().name;
    let statement = SCRIPT.split_once(&format!("SELECT '{name}|' || ROWIDTOCHAR(ROWID)")).unwrap().1;
    let (list, source) = statement.split_once("|| '|;'").unwrap();
    assert!(source.trim_start().starts_with(&format!("FROM sys.{} AS OF SCN &scn;", name.to_lowercase())));
    let column =
        |expression: &str| expression.trim().trim_end_matches(')').rsplit(['(', '&']).next().unwrap().to_uppercase();
    list.split("|| '|' ||").skip(1).map(column).collect()
}

#[test]
fn the_script_the_grants_and_the_parser_agree() {
    for sys in Sys::ALL {
        let layout = sys.layout();
        assert_eq!(
            selected(sys),
            layout.numbers.iter().map(|number| number.name).chain(layout.bytes).collect::<Vec<_>>()
        );
        let (name, table) = (layout.name, layout.name.to_lowercase());
        assert!(SCRIPT.contains(&format!("'COUNT|{name}|' || COUNT(*) || '|;' FROM sys.{table} AS OF SCN &scn;")));
        assert!(GRANTS.contains(&format!("GRANT SELECT, FLASHBACK ON sys.{table} TO")));
    }
    for view in SCRIPT.split([' ', '\n', ';', ')']).filter(|word| word.starts_with("v$") || word.starts_with("gv$")) {
        assert!(GRANTS.contains(&format!("GRANT SELECT ON sys.{} TO", view.replace('$', "_$"))), "{view}");
    }
    let spooled: BTreeSet<_> = SCRIPT.split("'FACT|").skip(1).map(|rest| rest.split_once('|').unwrap().0).collect();
    assert_eq!(
        spooled,
        FACTS.split(' ').map(|fact| fact.split_once('=').unwrap().0).chain(["SCN", "CONTAINER_UID"]).collect()
    );
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn the_script_selects_only_columns_that_oracle_23_has() {
    let file = corpus_file(REAL_CHECKPOINT);
    let dictionary = Snapshot::parse(&file, "").unwrap().dictionary;
    for sys in Sys::ALL.into_iter().filter(|sys| *sys != Sys::Ind) {
        let id = dictionary.rows.objects_named(0, sys.layout().name).next().unwrap().subject();
        let Object::System(table) = dictionary.object(id) else { panic!("{sys:?} is not followed") };
        for name in selected(sys) {
            let column = table.columns.iter().find(|column| column.name == name).expect(&name);
            assert_eq!(column.value_type == ValueType::Number, sys.layout().bytes != Some(&name), "{name}");
        }
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn a_real_checkpoint_is_read() {
    let file = corpus_file(REAL_CHECKPOINT);
    let Snapshot { facts, dictionary } = Snapshot::parse(&file, "zhs16gbk").unwrap();
    assert_eq!((facts.scn, facts.container_id, facts.dbid), (2266634, 3, None));
    assert_eq!([facts.database_name, facts.source_database], ["FREE", "FREEPDB1"]);
    let objects = [72726, 72727, 21, 25889, 5].map(|id| show(dictionary.object(id)));
    assert_eq!(objects, ["table TEST_CDC", "other", "system COL$", "other", "unknown"]);
    assert_eq!([159, 948].map(|id| show(dictionary.segment(id))), ["LOB of ECOL$", "unknown"]);

    let table = dictionary.user_table(72726).unwrap();
    assert_eq!(columns(table), "ID:1 NAME:2");
    assert_eq!(table.columns[1].value_type, ValueType::Text(Charset::from_name("ZHS16GBK")));
    assert_eq!(table.definition.primary_key, ["ID"]);
    assert_eq!(table.definition.log_groups[0].columns, ["ID", "NAME"]);
    assert_eq!(Vec::from_iter(dictionary.catalog().tables()), std::slice::from_ref(&table.definition));
}

fn checkpoint() -> Value {
    let column = |number: u8, precision: i8| {
        json!({"row-id": format!("AAAAACAAAAAAAAAAA{number}"), "obj": 9, "col": number, "seg-col": number,
            "int-col": number, "name": format!("C\"{number}"), "type": 2, "precision": precision, "scale": -1})
    };
    json!({
        "scn": 5, "resetlogs": 1, "context": "DB", "con-id": 0, "con-name": "", "db-timezone": "+00:00",
        "nls-character-set": "AL32UTF8", "nls-nchar-character-set": "AL16UTF16", "users": ["APP"],
        "supp-log-db-primary": 1,
        "sys-user": [{"row-id": "AAAAAKAAAAAAAAAAAA", "user": 7, "name": "APP", "spare1": [0, 0]}],
        "sys-obj": [{"row-id": "AAAAASAAAAAAAAAAAA", "owner": 7, "obj": 9, "data-obj": 9, "name": "T", "type": 2}],
        "sys-tab": [{"row-id": "AAAAACAAAAAAAAAAAA", "obj": 9, "property": [(1u64 << 63) + 64, u64::MAX]}],
        "sys-col": [column(1, 10), column(2, 126)],
    })
}

#[test]
fn a_checkpoint_claims_nothing_that_it_cannot_know() {
    let dictionary = Snapshot::parse(checkpoint().to_string().as_bytes(), "").unwrap().dictionary;
    let table = dictionary.catalog().table("APP", "T").unwrap();
    let types: Vec<_> =
        table.columns.iter().map(|column| (&*column.type_name, column.precision, column.scale)).collect();
    assert_eq!(types, [("NUMBER", None, None), ("FLOAT", Some(126), None)]);
    assert!(table.unsupported_reason.contains("index-organized"));
    assert!(table.log_groups[0].database_level && !dictionary.may_be_new(10));
}

#[test]
fn a_faulty_checkpoint_is_refused() {
    let text = checkpoint().to_string();
    assert!(refusal(&text[..text.len() - 9]).contains("EOF"));
    assert!(refusal(text.replace("\"seg-col\"", "\"other\"")).contains("SEGCOL#"));
    assert!(refusal(text.replace("AAAAAKAAAAAAAAAAAA", "A")).contains("row-id"));
    assert!(refusal(text.replace("sys-col", "other")).contains("sys-col"));
    assert!(refusal(r#"{"scn": 9, "schema-ref-scn": 5}"#).contains("-chkpt-5.json"));
}

#[test]
fn a_record_that_never_ends_is_refused_in_either_format_and_encoding() {
    let starts: [(&[u8], u8); 6] = [
        (b"", 0),
        (b"SQL> @snapshot\n", b'x'),
        (b"\xFF\xFE", b'x'),
        (br#"{"context": ""#, b'x'),
        (br#"{"other": "#, b'['),
        (br#"{"sys-obj": [{"name": ""#, b'x'),
    ];
    for (start, filler) in starts {
        let file = [start, &vec![filler; 65 << 20]].concat();
        assert!(refusal(file).contains("a line or record of over 32.0 MiB"), "{start:?}");
    }
}

#[test]
fn a_spool_is_read_through_what_tools_do_to_it() {
    let mut db = Database::new();
    db.create(100, 2000, "a|;\"'中", "ORA-1").commit();
    let noisy = format!("SQL> @snapshot\nold   1: SELECT 'END|' || '&scn'\n\n{}\n9 rows selected.\n", db.spool());
    let windows = format!("\u{FEFF}{}", noisy.replace('\n', "   \r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bare_returns = noisy.replace('\n', "\r");
    for file in [noisy.as_bytes(), windows.as_bytes(), &utf16, bare_returns.as_bytes()] {
        let Snapshot { facts, dictionary } = Snapshot::parse(file, "").unwrap();
        assert_eq!(dictionary.catalog().table("APP", "a|;\"'中").unwrap().columns[0].name, "ORA-1");
        let expected = Facts {
            scn: 110,
            database_name: "ORCL".into(),
            dbid: Some(4_000_000_000),
            resetlogs_id: 7,
            container_id: 3,
            container_uid: None,
            source_database: "PDB1".into(),
            threads: Some(vec![1, 2]),
            oldest_open_scn: Some(90),
            archivelog: Some(true),
            force_logging: Some(false),
            minimal_supplemental_logging: Some(true),
            archive_lag_target: Some(900),
            block_checksums: Some(true),
        };
        assert_eq!(facts, expected);
    }
}

#[test]
fn a_snapshot_marks_the_tables_that_have_a_compressed_segment_or_await_one() {
    let mut db = Database::new();
    db.create(100, 2000, "PARTED", "ID").object(100, 2001, 19, "PARTED");
    db.insert(Sys::TabPart, "OBJ#=2001 DATAOBJ#=2001 BO#=2000");
    db.create(100, 3000, "DEFERRED", "ID").insert(Sys::DeferredStg, "OBJ#=3000 FLAGS_STG=4");
    db.create(100, 4000, "PLAIN", "ID").insert(Sys::DeferredStg, "OBJ#=4000 FLAGS_STG=3");
    let spool = db.spool().replace("COUNT|USER$", "COMPRESSED|2001|2048|;\nFACT|CONTAINER_UID|77|;\nCOUNT|USER$");
    let Snapshot { facts, dictionary } = Snapshot::parse(spool.as_bytes(), "").unwrap();
    let names: Vec<_> = dictionary.compressed_tables().map(|table| &table.definition.object_name).collect();
    assert_eq!(names, ["PARTED", "DEFERRED"]);
    assert_eq!(facts.container_uid, Some(77));
}

#[test]
fn a_spool_has_the_same_line_numbers_with_any_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        assert!(refusal(["", "SQL> @snapshot", "", "ORA-00942"].join(end)).contains("line 4 "), "{end:?}");
    }
}

#[test]
fn a_bad_value_is_blamed_on_its_own_line() {
    let spool = Database::new().spool();
    let lines: Vec<_> = spool.lines().collect();
    let numbers = ["SCN", "OLDEST_OPEN_SCN", "DBID", "RESETLOGS_ID", "CONTAINER_ID", "ARCHIVE_LAG_TARGET"];
    let cases = numbers.iter().flat_map(|name| ["12x", "", "-1", "1e30"].map(|value| (*name, value)));
    for (name, value) in cases.chain([("CONTAINER_NAME", "")]) {
        let at = lines.iter().position(|line| line.starts_with(&format!("FACT|{name}|"))).unwrap();
        let said = refusal(spool.replace(lines[at], &format!("FACT|{name}|{value}|;")));
        assert!(said.starts_with(&format!("line {} of the snapshot: the fact {name} ", at + 1)), "{said}");
    }
    // Which of two SCNs that differ is wrong cannot be told.
    let at = lines.iter().position(|line| line.starts_with("FACT|SCN|")).unwrap();
    let said = refusal(spool.replace(lines[at], "FACT|SCN|7|;"));
    assert!([at + 1, lines.len()].iter().all(|line| said.contains(&format!("line {line}"))), "{said}");

    let mut checkpoint = checkpoint();
    checkpoint["scn"] = json!("12x");
    let said = refusal(format!("{checkpoint:#}"));
    assert!(said.contains("at line 2 "), "{said}");
}

#[test]
fn a_snapshot_that_does_not_name_its_database_is_refused() {
    let mut unnamed = checkpoint();
    for name in ["", " "] {
        unnamed["context"] = json!(name);
        assert!(refusal(unnamed.to_string()).contains("\"context\""));
    }
    (unnamed["con-id"], unnamed["con-name"]) = (json!(3), json!("PDB1"));
    assert_eq!(Snapshot::parse(unnamed.to_string().as_bytes(), "").unwrap().facts.source_database, "PDB1");
    assert!(refusal(Database::new().spool().replace("|PDB1|", "||")).contains("CONTAINER_NAME"));
}

#[test]
fn a_spool_that_lacks_anything_is_refused() {
    let mut db = Database::new();
    let spool = db.insert(Sys::Ecol, "TABOBJ#=1000 COLNUM=3 BINARYDEFVAL=C102").spool();
    let lines: Vec<_> = spool.lines().collect();
    let mut kinds = BTreeSet::new();
    for lost in (0..lines.len()).filter(|at| lines[*at].starts_with("FACT") || kinds.insert(&lines[*at][..4])) {
        if !lines[lost].starts_with("THREAD") {
            refusal([&lines[..lost], &lines[lost + 1..]].concat().join("\n"));
        }
    }
    assert!(refusal(&spool[..spool.len() / 2]).contains("cut short"));
    assert!(refusal(spool.replace("COUNT|TS$", "ORA-01555: snapshot too old\nCOUNT|TS$")).contains("ORA-01555"));
    assert!(refusal(spool.replace("SNAPSHOT|1", "SNAPSHOT|2")).contains("version"));
    assert!(refusal(spool.repeat(2)).contains("one snapshot"));
    assert!(refusal("").contains("neither") && refusal([0xFF, 0, 7]).contains("neither"));
}
