use super::{columns, database::Database, show};
use crate::{
    oracle::{
        dictionary::{AddedDefault, sys::Sys::*},
        value::{Charset, Document, ValueType},
    },
    proto::{Column, column::Value},
};

#[test]
fn only_columns_that_hold_user_data_are_carried() {
    let mut db = Database::new();
    db.update(Col, "OBJ#=1000 NAME=V", "COL#=0 PROPERTY=17179869216");
    db.column(1000, 4, "VIRTUAL", "SEGCOL#=0 PROPERTY=65544");
    db.column(1000, 5, "SYS_NC00005$", "COL#=0 SEGCOL#=0 PROPERTY=65832");
    db.column(1000, 6, "DOC", "SEGCOL#=0 TYPE#=58").column(
        1000,
        7,
        "SYS_NC00007$",
        "COL#=6 SEGCOL#=4 TYPE#=113 PROPERTY=424",
    );
    db.commit();
    let table = db.table(1000);
    assert_eq!(columns(&table), "ID:1 W:3 DOC:6 V:2");
    let stored: Vec<_> = table.columns.iter().map(|column| (column.name.as_str(), column.place)).collect();
    assert_eq!(stored, [("ID", Some(0)), ("V", Some(3)), ("W", Some(1)), ("DOC", Some(2))]);
    assert_eq!(table.columns[3].value_type, ValueType::Unsupported);
    assert_eq!(table.definition.unsupported_reason, "");
}

#[test]
fn xmltype_is_captured_only_where_one_plain_clob_holds_it() {
    for (parts, reason) in [
        (&["TYPE#=112 PROPERTY=424"][..], ""),
        (&["TYPE#=113 PROPERTY=424"], "binary XML"),
        (&["TYPE#=112 PROPERTY=67109288"], "encrypted"),
        (&["TYPE#=112 PROPERTY=424", "TYPE#=1 PROPERTY=424"], "opaque type"),
    ] {
        let mut db = Database::new();
        db.column(1000, 4, "DOC", "SEGCOL#=0 TYPE#=58");
        for (number, part) in (5..).zip(parts) {
            db.column(1000, number, &format!("SYS_NC0000{number}$"), &format!("COL#=4 SEGCOL#={} {part}", number - 1));
        }
        db.commit();
        let table = db.table(1000);
        let found = &table.definition.columns[3].unsupported_reason;
        assert!(found.contains(reason) && found.is_empty() == reason.is_empty(), "{found}");
        assert_eq!(matches!(table.columns[3].value_type, ValueType::Xml(_)), reason.is_empty());
        assert_eq!((table.columns[3].name.as_str(), table.columns[3].place), ("DOC", Some(3)));
    }
}

#[test]
fn types_have_their_names_sizes_and_limits() {
    let utf8 = Charset::from_name("AL32UTF8");
    let cases = [
        ("TYPE#=2 LENGTH=22 PRECISION#=9 SCALE=2", "NUMBER None Some(9) Some(2)", ValueType::Number),
        ("TYPE#=2 PRECISION#=126", "FLOAT None Some(126) None", ValueType::Number),
        ("TYPE#=1 LENGTH=40 SPARE3=10 PROPERTY=8388608", "VARCHAR2 Some(10) None None", ValueType::Text(utf8)),
        ("TYPE#=96 LENGTH=8 CHARSETFORM=2", "NCHAR Some(4) None None", ValueType::Text(Charset::UTF16)),
        ("TYPE#=1 LENGTH=9000 PROPERTY=128", "VARCHAR2 Some(9000) None None", ValueType::Lob(Some(utf8))),
        ("TYPE#=23 LENGTH=9000 PROPERTY=128", "RAW Some(9000) None None", ValueType::Lob(None)),
        ("TYPE#=180 LENGTH=11 SCALE=9", "TIMESTAMP None None Some(9)", ValueType::Timestamp),
        ("TYPE#=2 PROPERTY=67108864", "NUMBER None None None", ValueType::Unsupported),
        ("TYPE#=8", "LONG None None None", ValueType::Long(Some(utf8))),
        ("TYPE#=24", "LONG RAW None None None", ValueType::Long(None)),
        ("TYPE#=127 PROPERTY=128", "VECTOR None None None", ValueType::Document(Document::Vector)),
        ("TYPE#=119 PROPERTY=67108992", "JSON None None None", ValueType::Unsupported),
        ("TYPE#=58", "XMLTYPE None None None", ValueType::Unsupported),
        ("TYPE#=119 PROPERTY=128", "JSON None None None", ValueType::Document(Document::Json)),
        ("TYPE#=999", "UNDEFINED None None None", ValueType::Unsupported),
    ];
    let mut db = Database::new();
    for (number, case) in (4..).zip(&cases) {
        db.column(1000, number, &format!("C{number}"), case.0);
    }
    db.commit();
    let table = db.table(1000);
    for (index, (_, expected, value_type)) in (3..).zip(cases) {
        let column = &table.definition.columns[index];
        assert_eq!(
            format!("{} {:?} {:?} {:?}", column.type_name, column.length, column.precision, column.scale),
            expected
        );
        assert_eq!(column.unsupported_reason.is_empty(), value_type != ValueType::Unsupported);
        assert_eq!(table.columns[index].value_type, value_type);
    }
}

#[test]
fn added_defaults_have_their_value_and_guard() {
    let mut db = Database::new();
    let long = "41".repeat(2500);
    db.column(1000, 4, "N", "NULL$=1 PROPERTY=1073741824").insert(Ecol, "TABOBJ#=1000 COLNUM=4");
    db.update(Ecol, "COLNUM=4", "BINARYDEFVAL=C108");
    db.column(1000, 5, "SYS_NC00005$", "COL#=0 TYPE#=23 PROPERTY=549755814176");
    db.column(1000, 6, "S", "TYPE#=1 PROPERTY=1073741824");
    db.insert(Ecol, &format!("TABOBJ#=1000 COLNUM=6 GUARD_ID=0 BINARYDEFVAL={long}"));
    db.column(1000, 7, "PLAIN", "").insert(Ecol, "TABOBJ#=1000 COLNUM=7 GUARD_ID=1");
    db.column(1000, 8, "LOST", "PROPERTY=1073741824").commit();

    let table = db.table(1000);
    let default =
        |stored: Option<&str>, guard| Some(AddedDefault { stored: stored.map(|it| hex::decode(it).unwrap()), guard });
    let expected = [default(Some("C108"), None), None, default(Some(&long), Some((5, 0))), None, default(None, None)];
    assert!(table.columns[3..].iter().map(|column| &column.added_default).eq(&expected));
    // Without a guard bit, a NULL in a nullable column could be the row's own.
    db.update(Col, "OBJ#=1000 NAME=N", "NULL$=0").commit();
    assert_eq!(db.table(1000).columns[3].added_default, default(None, None));
    db.update(Col, "OBJ#=1000 NAME=N", "PROPERTY=0").commit();
    assert_eq!(db.table(1000).columns[3].added_default, None);

    let default = table.definition.columns[3].added_default.clone().unwrap();
    assert_eq!(default, Column { name: "N".into(), value: Some(Value::Number("7".into())) });
}

#[test]
fn keys_keep_their_order_and_imply_log_groups() {
    let mut db = Database::new();
    let mut constrain = |id: u32, more: &str, members: &[u8]| {
        db.insert(Cdef, &format!("OBJ#=1000 CON#={id} {more}"));
        for (position, column) in (1..).zip(members) {
            db.insert(Ccol, &format!("OBJ#=1000 CON#={id} INTCOL#={column} POS#={position}"));
        }
    };
    constrain(1, "TYPE#=2 ENABLED=5 DEFER=5", &[3, 1]);
    constrain(2, "TYPE#=3 ENABLED=6 DEFER=4", &[2]);
    constrain(3, "TYPE#=3", &[3]);
    constrain(4, "TYPE#=4 ENABLED=1", &[2, 3]);
    constrain(5, "TYPE#=12 DEFER=64", &[1, 2]);
    constrain(6, "TYPE#=14", &[]);
    constrain(7, "TYPE#=16", &[]);
    db.update(Ccol, "CON#=5 INTCOL#=1", "SPARE1=1").commit();
    assert_eq!(db.update(User, "NAME=APP", "SPARE1=8").commit(), "T>T");

    let table = db.table(1000).definition.clone();
    assert_eq!(table.primary_key, ["W", "ID"]);
    assert!(table.primary_key_deferrable && !table.unique_keys[0].deferrable);
    assert_eq!((table.unique_keys.len(), table.foreign_keys.len()), (1, 1));
    let groups = table.log_groups.iter().map(|group| (group.columns.join(","), group.always, group.database_level));
    let expected = [("V", true, false), ("W,ID", true, false), ("V,W", false, false), ("ID,V,W", true, true)];
    assert_eq!(groups.collect::<Vec<_>>(), expected.map(|(columns, always, wide)| (columns.to_owned(), always, wide)));
}

#[test]
fn tables_are_captured_refused_or_passed_over() {
    let mut db = Database::new();
    db.insert(User, "USER#=6 NAME=XDB").insert(User, "USER#=7 NAME=MADE_BY_SCRIPT SPARE1=256");
    db.create(5, 2000, "A", "A").create(6, 2001, "B", "A").create(0, 2002, "C", "A").create(7, 2003, "D", "A");
    for (id, property) in [(2004, 1u64 << 22), (2005, 1 << 31), (2006, 1), (2007, 1 << 13)] {
        db.create(100, id, &format!("T{id}"), "A").update(Tab, &format!("OBJ#={id}"), &format!("PROPERTY={property}"));
    }
    db.create(100, 2008, "GAP", "A").column(2008, 3, "C", "");
    db.insert(Obj, "OBJ#=2009 OWNER#=100 TYPE#=2 NAME=REMOTE");
    assert_eq!(db.commit(), ">D, >T2006, >T2007, >GAP");
    assert_eq!([2000, 2001, 2002, 2004, 2005, 2009].map(|id| db.show(id)), ["other"; 6]);
    assert_eq!(
        [2003, 2006, 2007, 2008].map(|id| db.table(id).definition.unsupported_reason.is_empty()),
        [true, false, false, false]
    );
}

#[test]
fn a_cluster_leads_to_one_of_its_tables() {
    let mut db = Database::new();
    db.object(100, 2000, 3, "CLUSTER").create(100, 2001, "MEMBER", "K A").update(Obj, "OBJ#=2001", "DATAOBJ#=2000");
    db.update(Tab, "OBJ#=2001", "DATAOBJ#=2000 CLUCOLS=1 PROPERTY=1024").commit();
    assert_eq!(show(db.dictionary.segment(2000)), "table MEMBER");
    assert_eq!(db.table(2001).cluster_columns, 1);
}

#[test]
fn a_table_with_row_dependencies_says_so() {
    let mut db = Database::new();
    db.create(100, 2000, "R", "A").update(Tab, "OBJ#=2000", "FLAGS=8388609").commit();
    assert_eq!([1000, 2000].map(|id| db.table(id).has_row_scn), [false, true]);
}
