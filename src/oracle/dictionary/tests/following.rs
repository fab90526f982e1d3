use std::sync::Arc;

use super::{columns, database::Database, show};
use crate::{error::Reason, oracle::dictionary::sys::Sys::*};

#[test]
fn columns_come_go_and_keep_their_ids() {
    let mut db = Database::new();
    let first = db.dictionary.clone();
    assert_eq!(db.column(1000, 4, "X", "").commit(), "T>T");
    db.delete(Col, "OBJ#=1000 NAME=V");
    db.update(Col, "OBJ#=1000 NAME=W", "COL#=2 SEGCOL#=2 INTCOL#=2");
    db.update(Col, "OBJ#=1000 NAME=X", "COL#=3 SEGCOL#=3 INTCOL#=3").commit();
    db.column(1000, 4, "Y", "").update(Col, "OBJ#=1000 NAME=W", "NAME=W2").commit();
    assert_eq!(columns(&db.table(1000)), "ID:1 W2:3 X:4 Y:5");

    db.delete(Col, "OBJ#=1000").column(1000, 1, "ID", "").column(1000, 2, "W3", "");
    db.column(1000, 3, "X", "").column(1000, 4, "Y", "").commit();
    assert_eq!(columns(&db.table(1000)), "ID:1 W3:3 X:4 Y:5");

    db.update(Col, "OBJ#=1000 NAME=X", "COL#=0 NAME=SYS_C00003_26010112:00:00$ PROPERTY=32800").commit();
    let places: Vec<_> = db.table(1000).columns.iter().map(|column| column.place).collect();
    assert_eq!(places, [Some(0), Some(1), None, Some(2)]);
    assert_eq!(columns(first.user_table(1000).unwrap()), "ID:1 V:2 W:3");
}

#[test]
fn a_table_stays_the_same_until_it_changes() {
    let mut db = Database::new();
    let table = db.table(1000);
    db.update(Tab, "OBJ#=1000", "UNKEPT=5 DATAOBJ#=1000").commit();
    assert_eq!(db.last_delta, None);
    assert_eq!(db.update(Tab, "OBJ#=1000", "FLAGS=17").commit(), "");
    assert_eq!(db.delete(Obj, "OBJ#=1000").object(100, 1000, 2, "T").commit(), "");
    assert_eq!(db.insert(DeferredStg, "OBJ#=1000").commit(), "");
    assert_eq!(db.delete(DeferredStg, "OBJ#=1000").create(100, 1001, "U", "A").commit(), ">U");
    assert!(Arc::ptr_eq(&table, &db.table(1000)));
}

#[test]
fn a_table_is_created_truncated_renamed_dropped_and_purged() {
    let mut db = Database::new();
    db.insert(Obj, "OBJ#=1 DATAOBJ#=2000 OWNER#=0 TYPE#=0 NAME=_NEXT_OBJECT").commit();
    assert_eq!(show(db.dictionary.segment(2000)), "unknown");
    assert!(db.dictionary.may_be_new(2000) && db.dictionary.may_be_new(999));
    db.insert(User, "USER#=102 NAME=NEW").commit();
    assert_eq!(db.create(102, 2000, "U", "A").commit(), ">U");
    db.update(Obj, "OBJ#=2000", "DATAOBJ#=2001").update(Tab, "OBJ#=2000", "DATAOBJ#=2001");
    assert_eq!(db.commit(), "U>U replaced");
    assert_eq!([2000, 2001].map(|id| show(db.dictionary.segment(id))), ["unknown", "table U"]);

    assert_eq!(db.update(Obj, "OBJ#=2000", "NAME=R").commit(), "U>R");
    let catalog = db.dictionary.catalog();
    assert!(catalog.table("NEW", "U").is_none() && catalog.table("NEW", "R").is_some());
    assert_eq!(db.update(User, "USER#=102", "NAME=NEWER").commit(), "R>R");

    assert_eq!(db.update(Obj, "OBJ#=2000", "NAME=BIN$abc==$0 FLAGS=128").commit(), "R>");
    assert_eq!(db.show(2000), "other");
    assert_eq!(db.update(Obj, "OBJ#=2000", "NAME=R FLAGS=0").commit(), ">R");
    assert_eq!(db.delete(Obj, "OBJ#=2000").delete(Tab, "OBJ#=2000").delete(Col, "OBJ#=2000").commit(), "R>");
    assert_eq!([db.show(2000), show(db.dictionary.segment(2001))], ["unknown"; 2]);
}

#[test]
fn partitions_lead_to_their_table() {
    let mut db = Database::new();
    db.create(100, 2000, "P", "A").update(Obj, "OBJ#=2000", "DATAOBJ#=").update(Tab, "OBJ#=2000", "DATAOBJ#=");
    db.object(100, 2001, 19, "P").insert(TabPart, "OBJ#=2001 DATAOBJ#=2001 BO#=2000").commit();
    db.object(100, 2002, 19, "P").insert(TabComPart, "OBJ#=2002 BO#=2000");
    db.object(100, 2003, 34, "P").insert(TabSubPart, "OBJ#=2003 DATAOBJ#=2003 POBJ#=2002");
    assert_eq!(db.commit(), "P>P");
    assert_eq!([db.show(2001), db.show(2003), show(db.dictionary.segment(2003))], ["table P"; 3]);
    assert_eq!(db.dictionary.describe(2003).unwrap().2, "TABLE SUBPARTITION");

    db.update(Obj, "OBJ#=2001", "DATAOBJ#=1000").update(TabPart, "OBJ#=2001", "DATAOBJ#=1000");
    db.update(Obj, "OBJ#=1000", "DATAOBJ#=2001").update(Tab, "OBJ#=1000", "DATAOBJ#=2001");
    assert_eq!(db.commit(), "T>T replaced swapped, P>P replaced swapped");
    assert_eq!(show(db.dictionary.segment(1000)), "table P");
    assert_eq!(db.delete(Obj, "OBJ#=2003").delete(TabSubPart, "OBJ#=2003").commit(), "P>P replaced");
}

#[test]
fn a_redefinition_is_a_swap() {
    let mut db = Database::new();
    db.create(100, 2000, "INTERIM", "A").commit();
    db.update(Obj, "OBJ#=1000", "NAME=INTERIM").update(Obj, "OBJ#=2000", "NAME=T");
    assert_eq!(db.commit(), "T>INTERIM swapped, INTERIM>T swapped");
}

#[test]
fn lob_segments_and_their_partitions_lead_to_their_table() {
    let mut db = Database::new();
    db.column(1000, 4, "C", "TYPE#=112").insert(Lob, "OBJ#=1000 INTCOL#=4 LOBJ#=2000 IND#=2001 TS#=0");
    db.object(100, 2000, 21, "NAMED").object(100, 2001, 1, "NAMED_INDEX").commit();
    assert_eq!([db.show(2000), db.show(2001)], ["LOB of T", "LOB index of T"]);
    assert_eq!(db.table(1000).lob_block_sizes, [(4, 8192)]);

    db.insert(LobCompPart, "PARTOBJ#=2002 LOBJ#=2000").object(100, 2003, 41, "NAMED").object(100, 2004, 35, "X");
    db.insert(LobFrag, "FRAGOBJ#=2003 PARENTOBJ#=2002 INDFRAGOBJ#=2004 TS#=6").commit();
    assert_eq!(db.update(Obj, "OBJ#=2003", "DATAOBJ#=2005").commit(), "T>T");
    assert_eq!([2005, 2004].map(|id| show(db.dictionary.segment(id))), ["LOB of T", "LOB index of T"]);
    assert_eq!(db.table(1000).lob_block_sizes, [(4, 16384)]);
}

#[test]
fn an_index_organized_table_is_found_with_or_without_ind() {
    for (described, index) in [(true, "K_PK"), (false, "SYS_IOT_TOP_2000"), (false, "K_PK")] {
        let mut db = Database::new();
        if described {
            db.insert(Ind, "OBJ#=2002 DATAOBJ#=2002 BO#=2000 TYPE#=4");
        } else {
            db.narrow();
        }
        db.create(100, 2000, "K", "A").update(Tab, "OBJ#=2000", "PROPERTY=192");
        db.create(100, 2001, "SYS_IOT_OVER_2000", "A").update(Tab, "OBJ#=2001", "PROPERTY=512");
        db.object(100, 2002, 1, index).object(100, 2003, 20, index).object(100, 1001, 1, "T_INDEX");
        assert_eq!(db.commit(), ">K");
        assert_eq!([2001, 2002, 2003, 1001].map(|id| db.show(id)), ["table K", "table K", "table K", "other"]);
        assert!(db.table(2000).definition.unsupported_reason.contains("index-organized"));
    }
}

#[test]
fn a_change_that_cannot_be_followed_is_an_error() {
    let cause = |db: &mut Database| db.try_commit().err().unwrap().cause().to_owned();
    let mut db = Database::new();
    assert!(cause(db.column(1000, 4, "X", "OBJ#=")).contains("without a valid OBJ#"));
    assert!(cause(db.column(1000, 5, "Y", "").unlogged().update(Col, "NAME=Y", "TYPE#=1")).contains("should hold"));
    assert!(cause(db.delete(Col, "NAME=Y")).contains("should hold"));

    let mut changes = db.update(Tab, "OBJ#=1000", "PROPERTY=1").changes();
    changes[0].new_values[0].1 = vec![0xC0, 0x33];
    assert!(db.dictionary.delta(&changes).unwrap_err().cause().contains("PROPERTY"));
    let mut changes = db.column(1000, 4, "Z", "").changes();
    changes[0].row_id = db.dictionary.rows.one(Col, 1000).unwrap().row_id;
    assert!(db.dictionary.delta(&changes).unwrap_err().cause().contains("already has a row"));
}

#[test]
fn what_a_scope_left_out_is_ignored_unless_it_comes_into_it() {
    let mut db = Database::new();
    db.narrow();
    assert!(db.dictionary.may_be_new(2000) && !db.dictionary.may_be_new(999));
    assert_eq!(db.create(101, 2000, "OUTSIDE", "A").commit(), "");
    assert_eq!(db.show(2000), "other");

    db.create(101, 900, "OLD", "A B").unlogged();
    db.update(Obj, "OBJ#=900", "NAME=OLDER").delete(Col, "OBJ#=900 NAME=B").commit();
    assert_eq!(db.last_delta, None);
    assert_eq!(
        db.update(Obj, "OBJ#=900", "OWNER#=100").try_commit().err().unwrap().reason(),
        Reason::DictionaryMismatch
    );
    assert_eq!(db.delete(Obj, "OBJ#=900").object(100, 900, 2, "MOVED_IN").commit(), ">MOVED_IN");
    assert!(db.table(900).definition.unsupported_reason.contains("fresh snapshot"));
}
