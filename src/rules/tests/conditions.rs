use super::*;
use crate::{error::Reason, proto::TypedText};

/// The SQL truth value of `condition` for a row whose only column, `C`, has `value`.
fn truth(dialect: Dialect, type_name: &str, value: &Value, condition: &str) -> Result<Option<bool>> {
    let kind = match value {
        Value::Number(_) | Value::Null(_) => ValueKind::Number,
        Value::Raw(_) => ValueKind::Raw,
        Value::Timestamp(_) => ValueKind::Timestamp,
        Value::ZonedTimestamp(_) => ValueKind::ZonedTimestamp,
        Value::Interval(_) => ValueKind::Interval,
        Value::BinaryFloat(_) => ValueKind::BinaryFloat,
        Value::BinaryDouble(_) => ValueKind::BinaryDouble,
        Value::Boolean(_) => ValueKind::Boolean,
        Value::Typed(_) => ValueKind::Typed,
        _ => ValueKind::Text,
    };
    let name = (dialect.spec().fold)("c");
    let table = TableDefinition { columns: vec![define(&name, type_name, kind)], ..orders() };
    let row = RowLcr { new_values: vec![Column { name, value: Some(value.clone()) }], ..change("", "") };
    let matches = |condition: &str| -> Result<bool> {
        let plan = Rules::compile(&[when(condition)], dialect)?.plan(&table);
        Ok(evaluate_in(&plan, &row, &Session::default())?.is_some())
    };
    Ok(if matches(condition)? { Some(true) } else { matches(&format!("NOT ({condition})"))?.then_some(false) })
}

/// Each line of `cases` is `T`, `F`, `N` (NULL) or `E` (does not fit the column), then a condition.
#[track_caller]
fn assert_truths(dialect: Dialect, type_name: &str, value: Value, cases: &str) {
    for (expected, condition) in cases.lines().filter_map(|line| line.trim().split_once(' ')) {
        let found = match truth(dialect, type_name, &value, condition) {
            Ok(truth) => truth.map_or("N", |truth| if truth { "T" } else { "F" }),
            Err(error) if error.reason() == Reason::RuleDoesNotFit => "E",
            Err(error) => panic!("{condition}: {error}"),
        };
        assert_eq!(found, expected, "{condition}");
    }
}

#[test]
fn numbers_are_exact() {
    let cases = "
        T c = 12345678901234567890123456789012345678.0
        F c = 12345678901234567890123456789012345679
        T c < 12345678901234567890123456789012345678.00000000000000000001
        T c = 1.2345678901234567890123456789012345678E+37
        T 9 < c AND c < 1e38 AND c < 'Infinity' AND c < 'NaN'";
    assert_truths(ORACLE, "NUMBER", Value::Number("12345678901234567890123456789012345678".into()), cases);
    let cases = "
        T c = -.5 AND c = -5e-1 AND c = '-0.500' AND c = (-00.5)
        T c > -0.51 AND c < -0.49 AND c < 0 AND c > -10 AND -0 = +0.0
        T c BETWEEN -0.5 AND -0.5
        F c BETWEEN 1 AND -1
        T c NOT BETWEEN 0 AND 1
        T c IN (3, -1, 2, -0.5, 10) AND c NOT IN (0.5, -5) AND -0.5 IN (1, c)
        T c != 1 AND c ^= 1 AND c <> 1 AND c <= c AND c >= c
        E c = 'abc'
        E c LIKE '1%'
        E c
        E UPPER(c) = 'A'
        E c = :user_name";
    assert_truths(ORACLE, "NUMBER", Value::Number("-0.50".into()), cases);
    assert_truths(POSTGRES, "numeric", Value::Number("NaN".into()), "T c = 'NaN' AND c > 'Infinity' AND c > 1e400");
    assert_truths(ORACLE, "BINARY_FLOAT", Value::BinaryFloat(0.1), "T c = 0.1");
    assert_truths(POSTGRES, "real", Value::BinaryFloat(0.1), "T c > 0.1 AND c = '0.1' AND c IN (0.1, 2)");
    assert_truths(ORACLE, "BINARY_DOUBLE", Value::BinaryDouble(f64::NAN), "T c = c AND c > 1e300 AND c IN (1, 'NaN')");
}

#[test]
fn null_follows_sql() {
    let cases = "
        N c = 1
        N c <> 1
        N c = NULL
        N c NOT IN (1, 2)
        N c BETWEEN 1 AND 2
        T c IS NULL
        F c IS NOT NULL
        T c = 1 OR TRUE
        N c = 1 OR FALSE
        F c = 1 AND FALSE
        N c = 1 AND TRUE
        T (c = 1) IS NOT TRUE AND (c = 1) IS NOT FALSE
        T c IS DISTINCT FROM 1 AND c IS NOT DISTINCT FROM NULL";
    assert_truths(ORACLE, "NUMBER", Value::Null(true), cases);
    let cases = "
        T c IN (NULL, 1)
        N c IN (NULL, 2)
        N c NOT IN (2, NULL)
        F c BETWEEN 2 AND NULL
        T c = 1 OR c = 2 AND c = 3
        F (c = 1 OR c = 2) AND c = 3
        T where not c = 2 /* one */ and not not (c) = 1";
    assert_truths(ORACLE, "NUMBER", Value::Number("1".into()), cases);
}

#[test]
fn text_compares_as_each_database_does() {
    let text = |text: &str| Value::Text(text.into());
    let cases = r"
        T c = 'O''Bé_%' AND c > 'O' AND c < 'o'
        F c = 'O''Bé_% '
        T c LIKE 'O_B___' AND c LIKE '%é%' AND c LIKE '%%O%_%' AND c NOT LIKE 'o%' AND c NOT LIKE '%B'
        T c LIKE '%!_!%' ESCAPE '!'
        F c LIKE '%!%_' ESCAPE '!'
        F c LIKE '%\%'
        T UPPER(c) = 'O''BÉ_%' AND LOWER(c) = LOWER('O''BÉ_%') AND c ILIKE 'o_bÉ%'
        N c <> ''
        N c LIKE ''
        E c > 5";
    assert_truths(ORACLE, "VARCHAR2", text("O'Bé_%"), cases);
    assert_truths(POSTGRES, "text", text("5%"), r"T c LIKE '_\%' AND c <> '' AND c NOT LIKE '_\%' ESCAPE ''");
    assert_truths(POSTGRES, "text", text(""), "T c = '' AND c IS NOT NULL AND c LIKE '%'");
    assert_truths(ORACLE, "VARCHAR2", text("aabaabac"), "T c LIKE '%abac' AND c LIKE 'a%b%c' AND c NOT LIKE '%b_b%'");
    let cases = "T c = 'EU' AND c = 'EU      ' AND c IN ('US', 'EU', 'AP') AND c <= 'EU' AND c NOT LIKE 'EU'";
    assert_truths(ORACLE, "CHAR", text("EU  "), cases);
    assert_truths(POSTGRES, "character(4)", text("EU  "), cases);
    assert_truths(
        POSTGRES,
        "character(4)",
        text("EU  "),
        "T LOWER(c) LIKE 'eu' AND LOWER(c) <> 'eu ' AND c ILIKE 'eu__'",
    );
    assert_truths(POSTGRES, "character varying(4)", text("EU  "), "F c = 'EU'");
}

#[test]
fn times_compare_by_value() {
    let cases = "
        T c > DATE '2024-03-01' AND c < DATE '2024-03-02' AND c > DATE '2024-02-29'
        T c = TIMESTAMP '2024-03-01 12:00:00.500' AND c = '2024-03-01T12:00:00.5'
        T c > TIMESTAMP '2024-03-01 12:00' AND c < TIMESTAMP '2024-03-01 12:00:00.500000001'
        T c > '-infinity' AND c > '-0043-03-15' AND c < '+10000-01-01'
        E c = TIMESTAMP '2024-03-01 12:00:00Z'
        E c = '01-MAR-24'";
    assert_truths(ORACLE, "TIMESTAMP", Value::Timestamp("2024-03-01T12:00:00.5".into()), cases);
    assert_truths(ORACLE, "DATE", Value::Timestamp("1500-02-29T00:00:00".into()), "T c < DATE '1500-03-01'");
    let cases = "
        T c = TIMESTAMP '2024-03-01 03:30:00Z' AND c = TIMESTAMP WITH TIME ZONE '2024-03-01 09:00:00 +05:30'
        T c < '2024-02-29 23:00:00-05' AND c > '2023-12-31 23:59:59 UTC'
        E c > DATE '2024-01-01'";
    let zoned = Value::ZonedTimestamp("2024-02-29T22:30:00-05:00[US/Eastern]".into());
    assert_truths(ORACLE, "TIMESTAMP WITH TIME ZONE", zoned, cases);
}

#[test]
fn other_types_allow_what_can_be_answered_exactly() {
    let typed =
        |type_name: &str, text: &str| Value::Typed(TypedText { type_name: type_name.into(), text: text.into() });
    assert_truths(POSTGRES, "date", typed("date", "0044-03-15 BC"), "T c = DATE '-0043-03-15' AND c < '0001-01-01'");
    assert_truths(POSTGRES, "uuid", typed("uuid", "ab-12"), "T c = 'AB-12' AND c LIKE 'ab%'\nE c < 'b'");
    assert_truths(POSTGRES, "interval", Value::Interval("P1D".into()), "T c IS NOT NULL\nE c = 'P1D'");
    assert_truths(POSTGRES, "boolean", Value::Boolean(false), "F c\nT c IS FALSE AND c = 'no' AND c < TRUE\nE c = 0");
    assert_truths(ORACLE, "RAW", Value::Raw(vec![0, 255]), "T c = X'00ff' AND c = HEXTORAW('00FF') AND c = '00FF'");
    assert_truths(POSTGRES, "bytea", Value::Raw(b"AB".into()), r"T c = 'AB' AND c = '\x4142'");
}

fn refusal(condition: &str) -> Error {
    let error = Rules::compile(&[when(condition)], ORACLE).err().unwrap_or_else(|| panic!("{condition} was accepted"));
    assert_eq!(error.class(), Class::InvalidArgument, "{error}");
    error
}

#[test]
fn an_error_gives_its_place() {
    let cases = [
        ("id = ", "character 5: expected a column, a variable or a literal, found the end"),
        ("  id = 1 id", "character 10: expected AND, OR or the end, found `id`"),
        ("id = 1; DROP TABLE x", "character 7"),
        ("(id = 1", "character 8: expected `)`"),
        ("note = 'é' AND note = 'x", "character 23: this quote is never closed"),
        ("id + 1 = 2", "no arithmetic"),
        ("id IN ()", "character 8"),
        ("id IN (SELECT 1)", "character 8"),
        ("id = 1e401", "character 6: this is not a number"),
        ("id = 1.2.3", "character 6"),
        ("id = 1 AND AND id = 2", "character 12"),
        ("note LIKE 'a!' ESCAPE '!'", "character 11: the pattern ends with its escape"),
        ("note LIKE 'a' ESCAPE 'ab'", "character 22"),
        ("note > DATE '2023-02-29'", "character 13: expected a real date"),
        ("note > TO_DATE('x')", "character 8: there is no function"),
        ("orders.id = 1", "character 1: only `old.` or `new.`"),
        (":username = 'A'", "Try :user_name"),
        (":user_name = 1", "character 14: this number cannot be compared with :user_name"),
        (":command_type = 'MERGE'", "character 17"),
        ("id = 1 OR :tag IS NULL", "character 11: tags cannot be read from Oracle's redo"),
        ("1", "not a truth value"),
    ];
    for (condition, message) in cases {
        assert_says(refusal(condition), message);
    }
}

#[test]
fn limits_hold_on_a_small_stack() {
    let test = || {
        for opening in ["(", "NOT ", "UPPER(", "(NOT "] {
            assert_says(refusal(&opening.repeat(5000)), "nested deeper than the limit of 64");
            assert_says(refusal(&format!("1 = {}", opening.repeat(5000))), "at character");
        }
        assert_says(refusal(&"id = 1 OR ".repeat(4000)), "longer than the limit of 32768 bytes");
        assert_says(refusal(&format!("note LIKE '{}'", "%a".repeat(501))), "limit of 1000");
        let chain = format!("{}id=1", "id=0 OR id=1 AND ".repeat(1900));
        let deep = format!("{}id=1{}", "id=0 OR id=1 AND(".repeat(64), ")".repeat(64));
        for (condition, kept) in [(chain, true), (deep, true), (format!("{}id=7", "id=1 AND ".repeat(3600)), false)] {
            assert_eq!(evaluate(&[when(&condition)], &change("", "ID=1")).unwrap().is_some(), kept);
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn no_text_makes_the_parser_panic() {
    let pieces: Vec<_> = "( ) ( ) ' \" , . : - + -- /* */ = <> < id note old new :user_name :tag x n e 1 1e .5 é 語 \
        AND OR NOT IN IS NULL LIKE ESCAPE BETWEEN DATE TIMESTAMP WITH UPPER TRUE DISTINCT FROM 'a' '' '2024-01-01' \
        '2024-01-01T1:1+' '%_'"
        .split(' ')
        .collect();
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(4), 0);
    for _ in 0..30_000 {
        let text: String = (0..random.usize(1..7))
            .flat_map(|_| [pieces[random.usize(..pieces.len())], if random.u8(..4) > 0 { " " } else { "" }])
            .collect();
        match Rules::compile(&[when(&text)], ORACLE) {
            Ok(rules) => {
                accepted +=
                    usize::from(evaluate_in(&rules.plan(&orders()), &change("", "ID=1"), &Session::default()).is_ok())
            }
            Err(error) => assert_says(error, "at character"),
        }
    }
    assert!(accepted > 20);
}

#[test]
fn a_plain_column_is_the_latest_value_of_the_row() {
    let kept = |condition, old, new| evaluate(&[when(condition)], &change(old, new)).unwrap().is_some();
    assert!(kept("amount = 2 AND new.amount = 2 AND :old.amount = 1", "ID=1 AMOUNT=1", "AMOUNT=2"));
    assert!(kept("id = 1 AND new.\"ID\" = 1 AND :command_type = 'update'", "ID=1 AMOUNT=1", "AMOUNT=2"));
    assert!(kept("id = 1 AND old.id IS NULL", "", "ID=1"));
    assert!(kept("id = 1 AND new.id IS NULL", "ID=1", ""));
}

#[test]
fn a_value_that_is_not_there_is_an_error_when_it_matters() {
    let error = |condition, row: &RowLcr| evaluate(&[when(condition)], row).unwrap_err();
    let update = change("ID=1 AMOUNT=1", "AMOUNT=2");
    for condition in ["region = 'EU'", "region IS NULL", "NOT region IN ('EU')", "id = 1 AND old.region LIKE 'E%'"] {
        assert_eq!(error(condition, &update).reason(), Reason::ColumnNotLogged);
        assert_says(error(condition, &update), r#"ALTER TABLE "SHOP"."ORDERS" ADD SUPPLEMENTAL LOG GROUP TAILRACE_"#);
        assert_says(error(condition, &update), r#"("REGION") ALWAYS;"#);
    }
    assert!(evaluate(&[on_orders(), negative(when("region = 'EU'"))], &update).is_err());
    assert_eq!(evaluate(&[when("region = 'EU' AND id = 2")], &update).unwrap(), None);
    assert_eq!(evaluate(&[when("region = 'EU' OR id = 1")], &update).unwrap(), Some(update.clone()));

    for stand_in in ["chunked", "unavailable", "undecodable"] {
        let row = change("ID=1 NOTE=x", &format!("NOTE={stand_in}"));
        assert_eq!(error("note = 'x'", &row).reason(), Reason::ValueNotTestable);
    }
    let piece =
        RowLcr { command_type: CommandType::LobWrite.into(), lob_column: "NOTE".into(), ..change("", "ID=1 NOTE=x") };
    assert_eq!(error("note = 'x'", &piece).reason(), Reason::ValueNotTestable);
    assert!(evaluate(&[when("old.id = 1 AND :command_type = 'UPDATE'")], &piece).unwrap().is_some());

    assert_eq!(error("dropped IS NULL", &update).reason(), Reason::RuleDoesNotFit);
    assert_says(error("dropped IS NULL", &update), r#"SHOP.ORDERS has no column "DROPPED""#);
}
