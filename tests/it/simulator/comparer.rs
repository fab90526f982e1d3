//! The comparer has to notice each way in which output can be wrong, or the tests that use it prove nothing.

use serde_json::{Value, json};

use super::{
    truth::{Verdict, compare_prefix, fold},
    values::same_value,
};

fn lcrs() -> Value {
    let lcr = |position: &str, kind: &str, body: Value| json!({"position": position, "transactionId": "1.2.3", "scn": "5", "commitScn": "6", kind: body});
    let row = |command: &str, offset: u32, new: Value| json!({"commandType": command, "objectName": "T", "rowId": "R", "lobColumn": "C", "lobOffset": offset, "newValues": new});
    json!([
        lcr(
            "a",
            "row",
            row("COMMAND_TYPE_INSERT", 0, json!([{"name": "N", "number": "1.5"}, {"name": "C", "chunked": {}}]))
        ),
        lcr("b", "row", row("COMMAND_TYPE_LOB_WRITE", 1, json!([{"name": "C", "text": "é🙂"}]))),
        lcr("c", "row", row("COMMAND_TYPE_LOB_WRITE", 3, json!([{"name": "C", "text": "z"}]))),
        lcr("d", "commit", json!({})),
    ])
}

fn judge(lcrs: &Value) -> Verdict {
    let truth =
        json!({"op": "INSERT", "table": "T", "scn": 5, "new": {"N": {"number": "1.50"}, "C": {"text": "é🙂z"}}});
    compare_prefix(&[truth], &fold(lcrs.as_array().unwrap())?)
}

#[test]
fn wrong_output_is_noticed() {
    judge(&lcrs()).unwrap();
    let faults = [
        ("/0/scn", json!("4"), "scn"),
        ("/0/row/newValues/0/number", json!("15"), "new N"),
        ("/0/row/newValues/0", json!({"name": "N", "null": true}), "new N"),
        ("/0/row/newValues/0/name", json!("M"), "no such column"),
        ("/1/position", json!("a"), "position"),
        ("/2/row/lobOffset", json!(4), "does not continue"),
        ("/2/row/newValues/0/text", json!("y"), "new C"),
        ("/3/transactionId", json!("1.2.4"), "no commit"),
        ("/3", json!({"position": "d", "notice": {}}), "ends inside"),
    ];
    for (place, value, words) in faults {
        let mut wrong = lcrs();
        *wrong.pointer_mut(place).unwrap() = value;
        let difference = judge(&wrong).unwrap_err();
        assert!(difference.contains(words), "{place}: {difference}");
    }
}

#[test]
fn values_are_compared_by_meaning() {
    let cases = [
        (json!({"interval": "-P1DT0H0M4.500000000S"}), "interval", json!("-P1DT4.5S"), json!("P1DT4.5S")),
        (
            json!({"timestamp": "2024-03-01T12:00:00.50"}),
            "timestamp",
            json!("2024-03-01T12:00:00.5"),
            json!("2024-03-01T12:00:00.05"),
        ),
        (
            json!({"zoned": "2024-03-01T12:00:00+09:00"}),
            "zonedTimestamp",
            json!("2024-03-01T12:00:00+09:00[Asia/Tokyo]"),
            json!("2024-03-01T12:00:00Z"),
        ),
        (json!({"float": "-inf"}), "binaryFloat", json!("-Infinity"), json!("NaN")),
        (json!({"double": "1e-1"}), "binaryDouble", json!(0.1), json!(0.100_000_001)),
    ];
    for (want, kind, right, wrong) in cases {
        assert!(same_value(&want, Some(&json!({kind: right}))), "{want}");
        assert!(!same_value(&want, Some(&json!({kind: wrong}))), "{want}");
        assert!(!same_value(&want, None), "{want}");
    }
}
