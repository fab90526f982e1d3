use super::*;
use crate::{
    error::Reason,
    proto::{ColumnGroup, DeleteColumn, NoticeKind, RowImage, lcr::Kind},
};

const IN_EUROPE: &str = "ID=1 REGION=EU AMOUNT=5 NOTE=x";
const IN_AMERICA: &str = "ID=1 REGION=US AMOUNT=5 NOTE=x";

fn piece(column: &str, values: &str, old_value_chunk: bool) -> RowLcr {
    RowLcr {
        command_type: CommandType::LobWrite.into(),
        lob_column: column.into(),
        lob_offset: 9,
        last_chunk: true,
        old_value_chunk,
        ..change("", values)
    }
}

#[test]
fn an_update_across_a_subset_becomes_an_insert_or_a_delete() {
    let emitted = |old, new| evaluate(&[subset("region = 'EU'")], &change(old, new)).unwrap();
    assert_eq!(emitted(IN_AMERICA, "NOTE=y REGION=EU"), Some(change("", "ID=1 REGION=EU AMOUNT=5 NOTE=y")));
    assert_eq!(emitted(IN_EUROPE, "REGION=null"), Some(change(IN_EUROPE, "")));
    assert_eq!(emitted("ID=1 REGION=EU NOTE=x", "NOTE=y"), Some(change("ID=1 REGION=EU NOTE=x", "NOTE=y")));
    assert_eq!(emitted(IN_AMERICA, "REGION=AP"), None);
    assert_eq!((emitted("", IN_AMERICA), emitted(IN_AMERICA, "")), (None, None));
}

#[test]
fn a_migrated_insert_must_be_whole() {
    for old in ["ID=1 REGION=US AMOUNT=5", "ID=1 REGION=US AMOUNT=5 NOTE=unavailable"] {
        let error = evaluate(&[subset("region = 'EU'")], &change(old, "REGION=EU")).unwrap_err();
        assert_says(&error, r#""NOTE" was not logged"#);
        assert_says(&error, "ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
        let without_note = transforming(subset("region = 'EU'"), [delete("NOTE")]);
        let emitted = evaluate(&[without_note], &change(old, "REGION=EU")).unwrap();
        assert_eq!(emitted, Some(change("", "ID=1 REGION=EU AMOUNT=5")));
    }
    assert!(evaluate(&[subset("region = 'EU'")], &change("ID=1", "ID=1 REGION=EU AMOUNT=5 NOTE=x")).is_err());
}

#[test]
fn several_subsets_act_as_their_union() {
    let moved = change(IN_EUROPE, "REGION=US");
    assert_eq!(evaluate(&[subset("region = 'EU'"), subset("region = 'US'")], &moved).unwrap(), Some(moved.clone()));
    let apart = [subset("region = 'EU'"), transforming(subset("region = 'US'"), [rename_table("US_ORDERS")])];
    assert_eq!(evaluate(&apart, &moved).unwrap_err().reason(), Reason::SubsetsConflict);
}

#[test]
fn the_pieces_of_a_migrated_row_follow_it() {
    let plan = plan(&[subset("region = 'EU'")]);
    let pieces = |old, new| {
        let treatment = plan.evaluate(&change(old, new).encode_to_vec(), &Session::default()).unwrap().unwrap();
        [true, false]
            .map(|is_old| apply(&treatment, &piece("NOTE", "ID=1 NOTE=x", is_old)).map(|sent| sent.old_value_chunk))
    };
    assert_eq!(pieces(IN_AMERICA, "REGION=EU"), [Some(false), None]);
    assert_eq!(pieces(IN_AMERICA, "REGION=EU NOTE=y"), [None, Some(false)]);
    assert_eq!(pieces(IN_EUROPE, "REGION=US NOTE=y"), [Some(true), None]);
    assert_eq!(pieces(IN_EUROPE, "NOTE=y"), [Some(true), Some(false)]);
}

fn in_mart(row: RowLcr) -> Option<RowLcr> {
    Some(RowLcr { object_owner: "MART".into(), object_name: "SALES".into(), ..row })
}

/// Every kind of transformation, listed against the order in which they run.
fn every_transformation() -> [Rule; 1] {
    let actions = [
        rename_schema("MART"),
        rename_table("SALES"),
        add("NOTE=shop"),
        rename("ID", "KEY"),
        rename("NOTE", "AMOUNT"),
        delete("AMOUNT"),
        keep(&["ID", "AMOUNT", "NOTE"]),
    ];
    [transforming(on_orders(), actions)]
}

#[test]
fn transformations_run_in_their_default_order() {
    let emitted = |row: RowLcr| evaluate(&every_transformation(), &row).unwrap();
    assert_eq!(emitted(change("", IN_EUROPE)), in_mart(change("", "KEY=1 AMOUNT=x NOTE=shop")));
    assert_eq!(emitted(change(IN_EUROPE, "NOTE=null")), in_mart(change("KEY=1 AMOUNT=x", "AMOUNT=null NOTE=shop")));
    assert_eq!(emitted(change(IN_EUROPE, "")), in_mart(change("KEY=1 AMOUNT=x", "")));
    assert_eq!(emitted(piece("NOTE", "ID=1 NOTE=x", false)), in_mart(piece("AMOUNT", "KEY=1 AMOUNT=x", false)));
    assert_eq!(emitted(piece("REGION", "ID=1 REGION=x", false)), None);
}

#[test]
fn steps_and_images_are_honoured() {
    let old_only = Action::DeleteColumn(DeleteColumn { column: "NOTE".into(), image: RowImage::Old.into() });
    let mut rule = transforming(on_orders(), [rename("A", "B"), add("A=1"), old_only]);
    rule.transformations[0].step = 1;
    let emitted = evaluate(&[rule], &change("ID=1 NOTE=x", "NOTE=y")).unwrap();
    assert_eq!(emitted, Some(change("ID=1", "NOTE=y B=1")));
}

#[test]
fn two_columns_of_one_name_are_an_error() {
    for action in [add("NOTE=x"), rename("ID", "NOTE")] {
        let error = evaluate(&[transforming(on_orders(), [action])], &change("", "ID=1")).unwrap_err();
        assert_says(error, r#"two columns "NOTE""#);
    }
}

#[test]
fn definitions_and_notices_are_transformed_too() {
    let unique_keys =
        [&["ID", "REGION"][..], &["NOTE"]].map(|key| ColumnGroup { columns: strings(key), deferrable: true }).into();
    let plan = plan(&every_transformation());
    let expected = TableDefinition {
        columns: vec![
            define("KEY", "NUMBER", ValueKind::Number),
            define("AMOUNT", "VARCHAR2", ValueKind::Text),
            define("NOTE", "VARCHAR2", ValueKind::Text),
        ],
        primary_key: strings(&["KEY"]),
        unique_keys: vec![ColumnGroup { columns: strings(&["AMOUNT"]), deferrable: true }],
        log_groups: vec![log_group(&["KEY"], true)],
        ..named("MART", "SALES")
    };
    assert_eq!(plan.definition(&TableDefinition { unique_keys, ..orders() }), expected);

    let Kind::Notice(notice) = plan.notice(NoticeKind::TableDropped, "") else { panic!("it is no notice") };
    assert_eq!([notice.object_owner, notice.object_name], ["MART", "SALES"]);
}
