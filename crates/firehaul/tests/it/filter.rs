//! jq filters: typed values, results and limits.

use std::thread;

use firehaul::{Filter, Record, Timestamp, Value};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

/// `later` comes after `at` as a time, and before it as text.
const RECORD: &str = concat!(
    r#"{"at":{"__timestamp__":"2024-01-31T12:00:00Z"},"#,
    r#""later":{"__timestamp__":"2024-01-31T12:00:00.500Z"},"#,
    r#""owner":{"__ref__":"users/ada"},"raw":{"__bytes__":"AP8="},"#,
    r#""place":{"__geo__":[51.5,-0.12]},"n":1}"#,
);

fn apply(code: &str, record: &str) -> Result<Option<String>, String> {
    let filter: Filter = code.parse().map_err(|error| format!("{error}"))?;
    let result = filter.apply(&record.parse().unwrap()).map_err(|error| error.to_string())?;
    Ok(result.map(|record| record.to_string()))
}

/// The JSON of what `expression` gives for `RECORD`.
fn evaluate(expression: &str) -> Result<String, String> {
    let record = apply(&format!("{{v: ({expression})}}"), RECORD)?.expect("a result");
    Ok(record[r#"{"v":"#.len()..record.len() - 1].to_owned())
}

#[track_caller]
fn assert_gives(cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(evaluate(expression).as_deref(), Ok(*expected), "{expression}");
    }
}

#[track_caller]
fn assert_true(expressions: &[&str]) {
    expressions.iter().for_each(|expression| assert_gives(&[(expression, "true")]));
}

#[track_caller]
fn assert_fails(cases: &[(&str, &str)]) {
    for (expression, words) in cases {
        let error = evaluate(expression).expect_err(expression);
        assert!(error.contains(words), "{expression:.80}: {error}");
    }
}

/// A filter needs next to none of its thread's stack.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    thread::Builder::new().stack_size(512 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn times_compare_as_times_with_each_other_and_with_text() {
    assert_true(&[
        ".at < .later and .later > .at and .at <= .at and .at != .later",
        r#".at > "2024-01-31" and .at < "2024-02-01" and "2024-02-01" > .at"#,
        r#".at > "2026-01-01" | not"#,
        r#".at == "2024-01-31T13:00:00+01:00" and .later > "2024-01-31T12:00:00.4Z""#,
        r#"[.at, 1] < [.later, 0] and {t: .at} == {t: "2024-01-31T12:00:00.000Z"}"#,
        r#"("2024-01-31T00:00:00Z" | totime) == "2024-01-31""#,
    ]);
}

#[test]
fn sorting_and_searching_compare_typed_values_by_their_meaning() {
    let same = r#"{__timestamp__: "2024-01-31T13:00:00+01:00"}"#;
    assert_true(&[
        "([.later, null, .at] | sort) == [null, .at, .later]",
        "([.later, .at] | min) == .at and ([.later, null, .at] | max) == .later",
        "([{t: .later}, {t: .at}, {}] | sort_by(.t) | map(.t)) == [null, .at, .later]",
        "([{t: .later}, {t: .at}] | sort) == [{t: .at}, {t: .later}]",
        &format!("[.at, .later, {same}] | (unique | length) == 2"),
        &format!("[.at, .later, {same}] | (group_by(.) | map(length)) == [2, 1]"),
        &format!(
            "[.later, .at] | index({same}) == 1 and .[[{same}]] == [1] and contains([{same}])"
        ),
        &format!("[.at, .later] - [{same}] == [.later]"),
        ".later as $t | [.at, .later] | bsearch($t) == 1",
        r#".at | IN("2020-01-01", "2024-01-31T12:00:00Z")"#,
        // As base64, "/w==" comes before "AP8=".
        r#".raw < {__bytes__: "/w=="} and .raw == {__bytes__: "AP8"} and .raw == ([0, 255] | tobytes)"#,
        r#".owner == {__ref__: "users/ada"} and (.owner | contains({__ref__: "users/a"}) | not)"#,
        ".place == {__geo__: [51.5, -0.12]} and .place < {__geo__: [52, -1]}",
    ]);
}

#[test]
fn any_other_comparison_fails_and_says_what_to_write() {
    assert_fails(&[
        (r#".at > "yesterday""#, "write a date"),
        (r#".at == "2024-01-31T12:00:00""#, "a time with a zone"),
        (r#".at > "2024-02-30""#, "write a date"),
        (".at > now", "totime"),
        ("5 != .at", "fromdate"),
        (r#".owner == "users/ada""#, ".FIELD.__ref__"),
        (r#".raw == "AP8=""#, ".FIELD.__bytes__"),
        (r#"{__bytes__: ""} == """#, ".FIELD.__bytes__"),
        (".place == [51.5, -0.12]", ".FIELD.__geo__"),
        (".at == .owner", "cannot compare a time with"),
        (".at == true", "test the value's type"),
        (r#"{o: .owner} == {o: "users/ada"}"#, "__ref__"),
        (r#"[.owner] | index("users/ada")"#, "__ref__"),
        (r#"[.owner] | contains(["users/ada"])"#, "__ref__"),
        (r#"[.owner] - ["users/ada"]"#, "__ref__"),
        (r#".owner | IN("users/ada")"#, "__ref__"),
        ("[.at, 1] | sort", "cannot compare"),
        ("[.at, .owner] | unique", "cannot compare"),
        (r#"[.at, "2024-01-01"] | max"#, "totime"),
        (r#"{"users/ada": 1}[.owner]"#, "tostring"),
        (r#".owner as $o | {"users/ada": 1} | has($o)"#, "tostring"),
        (".place.latitude > 50", "cannot index"),
        (r#".at > {__timestamp__: "2024-01-31"}"#, "must be an RFC 3339 time"),
        ("try (.at > 5) catch false", "cannot compare"),
    ]);
}

#[test]
fn tests_for_absence_work_on_typed_values() {
    assert_true(&[
        r#"all(.[]; . != null and . != "" and . != [] and . != {})"#,
        "any(.[]; . == null) | not",
        "(.at // 0) == .at and (.missing // .at) == .at",
        r#".missing != .at and .missing != "2024-01-31""#,
    ]);
}

#[test]
fn a_missing_field_is_never_selected_as_before_or_after_a_time() {
    for bound in [r#""2024-01-31""#, r#""2024-01-31T12:00:00""#, ".at", ".owner"] {
        for test in [format!(".missing > {bound}"), format!("{bound} <= .missing")] {
            assert_gives(&[(&test, "false")]);
        }
        for test in [format!(".missing < {bound}"), format!("{bound} >= .missing")] {
            assert_fails(&[(&test, ".FIELD != null and")]);
        }
        assert_gives(&[(&format!(".missing != null and .missing < {bound}"), "false")]);
    }
    assert_true(&[r#".missing < 1 and .missing < "text""#]);
}

#[test]
fn typed_values_print_as_their_text() {
    assert_gives(&[
        (r#""\(.at) \(.owner)""#, r#""2024-01-31T12:00:00Z users/ada""#),
        ("[.raw, .place] | map(tostring)", r#"["AP8=","[51.5,-0.12]"]"#),
        (".later | @text", r#""2024-01-31T12:00:00.500Z""#),
        (r#"[.owner, .n] | join("/")"#, r#""users/ada/1""#),
        (r#"@uri "\(.owner)""#, r#""users%2Fada""#),
        (r#"[.owner, 1, "it's"] | @sh"#, r#""'users/ada' 1 'it'\\''s'""#),
        (r#"[.owner, 1.5, null, "", "a\"b"] | @csv"#, r#""\"users/ada\",1.5,,\"\",\"a\"\"b\"""#),
        (r#"[.owner, null, "a\tb\\"] | @tsv"#, r#""users/ada\t\ta\\tb\\\\""#),
        (r#"{__timestamp__: "2024-01-31T13:00:00+01:00"} | tostring"#, r#""2024-01-31T12:00:00Z""#),
    ]);
    assert_fails(&[("[[1]] | @csv", "in a cell"), (".n | @tsv", "needs an array")]);
}

#[test]
fn typed_values_are_scalars() {
    assert_gives(&[
        ("map(type)", r#"["timestamp","timestamp","ref","bytes","geo","number"]"#),
        ("[paths[]]", r#"["at","later","owner","raw","place","n"]"#),
        ("[([..], [.[] | scalars], [.[] | objects, iterables]) | length]", "[7,6,0]"),
        ("[.. | strings, numbers, select(isnan or isinfinite)]", "[1]"),
        (r#"[.raw, .owner, "é", -3, {a: 1}] | map(length)"#, "[2,9,1,3,1]"),
        (". * {at: {__server_time__: true}} | .at", r#"{"__server_time__":true}"#),
        (r#"walk(if type == "string" then "x" end)"#, RECORD),
        (r#"walk(if type == "object" then with_entries(.key |= ascii_downcase) end)"#, RECORD),
        ("(.. | .x?) |= empty", RECORD),
    ]);
    assert_fails(&[
        (".at | to_entries", "one typed value"),
        (".at[]", "one typed value"),
        (".at | map_values(1)", "one typed value"),
        (".at.x = 1", "cannot index"),
        (r#"setpath(["at", "x"]; 1)"#, "cannot index"),
        (".at + .later", "cannot calculate"),
    ]);
}

#[test]
fn a_search_for_tags_among_objects_is_refused_since_it_would_find_none() {
    assert_fails(&[
        (r#"walk(if type == "object" and has("__ref__") then null end)"#, r#"type == "ref""#),
        (r#".. | objects | select(has("__timestamp__"))"#, r#"type == "timestamp""#),
    ]);
    assert_gives(&[
        (r#"walk(if type == "ref" then null end) | .owner"#, "null"),
        (r#".owner | has("__ref__")"#, "true"),
    ]);
}

#[test]
fn times_convert_to_and_from_seconds_and_text() {
    assert_gives(&[
        (
            "[.at, .later] | map(fromdate, tonumber)",
            "[1706702400,1706702400,1706702400.5,1706702400.5]",
        ),
        (".later | todate", r#""2024-01-31T12:00:00.500Z""#),
        (r#".at | strftime("%Y/%m")"#, r#""2024/01""#),
        (".at | gmtime | mktime", "1706702400"),
        (".later | fromdate + 86400 | totime", r#"{"__timestamp__":"2024-02-01T12:00:00.500Z"}"#),
        ("1706702400.123456 | totime", r#"{"__timestamp__":"2024-01-31T12:00:00.123456Z"}"#),
        ("-0.25 | totime", r#"{"__timestamp__":"1969-12-31T23:59:59.750Z"}"#),
        (r#""2024-01-31" | totime | totime"#, r#"{"__timestamp__":"2024-01-31T00:00:00Z"}"#),
        (r#"[("1970-01-01T00:00:09Z" | fromdate), (9 | todate)]"#, r#"[9,"1970-01-01T00:00:09Z"]"#),
    ]);
    assert_fails(&[
        ("1706702400000 | totime", "as a time"),
        ("nan | totime", "as a time"),
        (r#""soon" | totime"#, "as a time"),
    ]);
}

#[test]
fn a_tag_can_be_read_changed_and_built() {
    assert_gives(&[
        (
            "[.at.__timestamp__, .raw.__bytes__, .at.__ref__]",
            r#"["2024-01-31T12:00:00Z","AP8=",null]"#,
        ),
        (r#".owner.__ref__ |= sub("users"; "staff") | .owner"#, r#"{"__ref__":"staff/ada"}"#),
        (".place.__geo__[0] = 1 | .place", r#"{"__geo__":[1.0,-0.12]}"#),
        (r#".new.__ref__ = "a/b" | .new | type"#, r#""ref""#),
        ("{__timestamp__: .at} == .at", "true"),
        (".owner | tojson", r#""{\"__ref__\":\"users/ada\"}""#),
        (".later > (.at | tojson | fromjson)", "true"),
    ]);
    let filter: Filter = r#"{t: {__timestamp__: "1970-01-01T00:00:09Z"}}"#.parse().unwrap();
    let record = filter.apply(&Record::new()).unwrap().unwrap();
    assert!(matches!(record.get("t"), Some(Value::Timestamp(Timestamp { seconds: 9, nanos: 0 }))));
}

#[test]
fn transforms_vectors_and_numbers_keep_their_form() {
    let record = concat!(
        r#"{"i":{"__increment__":1},"v":{"__type__":"__vector__","value":[0.5,1.0]},"#,
        r#""x":1.0,"n":9007199254740993}"#
    );
    assert_eq!(apply(".n += 2", record), Ok(Some(record.replace("993", "995"))));
}

#[test]
fn the_sets_and_the_environment_of_jq_are_there() {
    assert_gives(&[
        ("[IN(.n, 5; 5, 6), IN(.n; 5, 6), (2 | IN(1, 2))]", "[true,false,true]"),
        ("[{o: .owner}] | INDEX(.o) | keys", r#"["users/ada"]"#),
        ("$ENV == env and ($ENV | length > 0)", "true"),
    ]);
}

#[test]
fn apply_gives_one_record_or_none() {
    assert_eq!(apply("select(.n == 2)", RECORD), Ok(None));
    for (code, words) in [
        ("repeat(.)", "more than one result"),
        (".n", "gave 1 and not a record"),
        (".at", "not a record"),
        (r#".t = {__timestamp__: "2024-01-31"}"#, "must be an RFC 3339 time"),
        (r#".raw.__bytes__ = "?""#, "must be base64"),
        (".l = [range(1048576)]", "over 1048576 values"),
        (r#".n |= error("no")"#, r#"the filter failed: "no""#),
        ("halt", "halted"),
        ("halt_error(1)", "halted"),
        ("input", "unknown filter input"),
    ] {
        let error = apply(code, RECORD).unwrap_err();
        assert!(error.contains(words), "{code}: {error}");
    }
}

#[test]
fn endless_recursion_fails_one_record() {
    on_a_small_stack(|| {
        let calls = "calls are nested too deep";
        assert_fails(&[
            ("def f: 1 + f; f", calls),
            ("def f: (empty, f) | . + 1; f", calls),
            ("def f: try f catch 0; f", calls),
            ("def f: .a |= f; null | f", calls),
            ("def f(g): f(g); f(.)", calls),
            ("null | path(def f: .a | f; f)", "a path is nested more than 1000 levels"),
            ("[] | del(recurse(.[1:]))", "a path is nested more than 1000 levels"),
        ]);
        let filter: Filter = "def f: if . > 0 then . - 1 | f + 1 end; .n |= f".parse().unwrap();
        let apply = |record: &str| filter.apply(&record.parse().unwrap());
        assert!(apply(r#"{"n":1000000}"#).is_err());
        assert_eq!(apply(r#"{"n":200}"#).unwrap().unwrap().to_string(), r#"{"n":200}"#);
        assert_gives(&[("0 | until(. == 50000; . + 1)", "50000")]);
    });
}

#[test]
fn a_value_may_be_nested_a_thousand_levels_and_no_more() {
    on_a_small_stack(|| {
        let builders = [
            "reduce range(LEVELS) as $i (0; [.])",
            "reduce range(LEVELS) as $i (0; {a: .})",
            "reduce range(LEVELS) as $i (0; . as $x | [0] | .[0] = $x)",
            "reduce range(LEVELS) as $i (0; . as $x | [0] | map_values($x))",
            "reduce range(LEVELS) as $i (0; [] + [.])",
            r#"null | setpath([range(LEVELS) | "a"]; 0)"#,
            r#""[" * LEVELS + "]" * LEVELS | fromjson"#,
        ];
        for builder in builders {
            let uses = " | . == . and . <= . and contains(.) and (tojson | length) >= 2000";
            assert_true(&[&(builder.replace("LEVELS", "1000") + uses)]);
            for levels in ["1001", "100000"] {
                let code = builder.replace("LEVELS", levels) + " | 0";
                assert_fails(&[(&code, "a value is nested more than 1000 levels")]);
            }
        }
        assert_fails(&[
            (r#""[" * 20000 | fromjson"#, "nested more than 1000 levels"),
            (r##""[#\"\n" * 20000 | fromjson"##, "nested more than 1000 levels"),
        ]);
        assert_true(&[
            r#""\"[" * 2000 | (tojson | fromjson) == ."#,
            "reduce range(5000) as $i ([0]; [.][0]) == [0]",
        ]);
    });
}

#[test]
fn a_value_that_keeps_doubling_fails_one_record() {
    assert_fails(&[
        ("2 | until(false; . * .)", "too large"),
        (r#""ab" | until(false; . + .)"#, "too large"),
        (r#""ab" * 1000000000000"#, "too large"),
    ]);
}

#[test]
fn a_filter_that_is_nested_too_deep_is_refused() {
    on_a_small_stack(|| {
        let nested = |open: &str, close: &str| open.repeat(10_000) + "$x" + &close.repeat(10_000);
        let deep = "is nested more than 1000 levels";
        assert_fails(&[
            (&nested("[", "]"), deep),
            (&nested("{a:", "}"), deep),
            (&nested("\"\\(", ")\""), deep),
            (&nested("-", ""), deep),
            (&nested("try ", ""), deep),
            (&format!(". as {} | 0", nested("[", "]")), deep),
            (&".a".repeat(10_000), deep),
            (&"[".repeat(130_000), "is not jq"),
            (&("-".repeat(131_000) + "1"), deep),
            (&"[".repeat(140_000), "longer than 128 KiB"),
        ]);
        assert_gives(&[(&format!("[{}0] | length", "0,".repeat(2_000)), "2001")]);
    });
}

/// A value that owns its parts.
#[derive(Clone, Debug)]
enum Tree {
    Plain(Value<'static>),
    Text(String),
    Reference(String),
    Bytes(Vec<u8>),
    Array(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

fn fields_of(value: impl Strategy<Value = Tree>) -> impl Strategy<Value = Vec<(String, Tree)>> {
    let name = prop_oneof![".{0,6}", Just("__increment__".to_owned())];
    prop::collection::btree_map(name, value, 0..6).prop_map(Vec::from_iter).prop_shuffle()
}

fn any_tree() -> impl Strategy<Value = Tree> {
    let double = prop::num::f64::ANY;
    let plain = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX)].prop_map(Value::Int),
        prop_oneof![double, any::<i8>().prop_map(f64::from)].prop_map(Value::Double),
        (double, double).prop_map(|(latitude, longitude)| Value::Geo { latitude, longitude }),
        (-62_135_596_800..253_402_300_800i64, prop_oneof![Just(0), 0..1_000_000_000])
            .prop_map(|(seconds, nanos)| Value::Timestamp(Timestamp { seconds, nanos })),
    ];
    let leaf = prop_oneof![
        4 => plain.prop_map(Tree::Plain),
        1 => ".*".prop_map(Tree::Text),
        1 => ".*".prop_map(Tree::Reference),
        1 => any::<Vec<u8>>().prop_map(Tree::Bytes),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..4).prop_map(Tree::Array);
        prop_oneof![array, fields_of(inner).prop_map(Tree::Map)]
    })
}

fn push(record: &mut Record, key: &str, tree: &Tree) {
    match tree {
        Tree::Plain(value) => record.push(key, value.clone()),
        Tree::Text(text) => record.push(key, text),
        Tree::Reference(path) => record.push(key, Value::Reference(path)),
        Tree::Bytes(bytes) => record.push(key, &bytes[..]),
        Tree::Array(items) => {
            record.begin_array(key).unwrap();
            items.iter().for_each(|item| push(record, "", item));
            record.end();
        }
        Tree::Map(fields) => {
            record.begin_map(key).unwrap();
            fields.iter().for_each(|(key, value)| push(record, key, value));
            record.end();
        }
    }
}

#[test]
fn the_identity_gives_back_any_record_exactly() {
    let filters = [".", "walk(.)", "with_entries(.)"].map(|code| code.parse::<Filter>().unwrap());
    let property = |fields: Vec<(String, Tree)>| {
        let mut record = Record::new();
        fields.iter().for_each(|(key, value)| push(&mut record, key, value));
        for filter in &filters {
            let result = filter.apply(&record).unwrap().unwrap();
            // This form tells a typed value from the map that spells it.
            prop_assert_eq!(format!("{:?}", result.fields()), format!("{:?}", record.fields()));
        }
        Ok(())
    };
    TestRunner::deterministic().run(&fields_of(any_tree()), property).unwrap();

    let like_a_tag = r#"{"__ref__":"users/ada"}"#;
    assert_eq!(apply(".", like_a_tag), Ok(Some(like_a_tag.into())));
}
