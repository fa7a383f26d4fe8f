use super::records;
use crate::support::{Ended, Scene};

fn to_csv(lines: &str, flags: &str) -> Ended {
    let scene = Scene::new();
    scene.write("in.jsonl", lines);
    scene.run(&format!("export in.jsonl {flags}")).exits(0)
}

/// The CSV of these records, once it is known to give them back.
#[track_caller]
fn exact_csv(lines: &str, flags: &str) -> String {
    let csv = to_csv(lines, &format!("--format csv {flags}")).stdout;
    assert_eq!(records(&csv, flags).trim_end(), lines.trim_end(), "{csv}");
    csv
}

#[test]
fn a_table_whose_cells_show_their_types_needs_no_column_of_types() {
    let lines = r#"{"__name__":"1","n":1,"x":1.0,"t":"a,\"b\"\nc","at":{"__timestamp__":"2024-01-31T12:00:00Z"},"ok":null}
{"__name__":"b","n":-2,"x":0.5,"t":"x;y","at":null,"ok":true}"#;
    let expected = r#"__name__,n,x,t,at,ok
1,1,1.0,"a,""b""
c",2024-01-31T12:00:00Z,
b,-2,0.5,"x;y",,true
"#;
    assert_eq!(exact_csv(lines, ""), expected);
}

#[test]
fn what_a_cell_does_not_show_is_in_the_column_of_types() {
    let lines = r#"{"__name__":"a","zip":"00501","by":{"__ref__":"u/1"},"m":[1],"t":"x"}
{"__name__":"b","zip":"10001","by":null,"m":[]}"#;
    let expected = r#"__name__,zip,by,m,t,__types__
a,00501,u/1,[1],x,"{""zip"":{""was"":""00501""},""by"":""ref"",""m"":""json""}"
b,10001,,[],,"{""zip"":""string"",""m"":""json"",""t"":""missing""}"
"#;
    assert_eq!(exact_csv(lines, ""), expected);
}

#[test]
fn edits_win_over_the_column_of_types_and_new_rows_take_their_columns_types() {
    let lines = r#"{"__name__":"a","zip":"00501","by":{"__ref__":"u/1"},"n":1,"t":"x"}
{"__name__":"a2","zip":"a","by":{"__ref__":"u/1"},"n":1,"t":"y"}
{"__name__":"b","zip":"10001","by":{"__ref__":"u/2"},"n":2}"#;
    let edited = exact_csv(lines, "")
        .replace("a,00501,u/1,1,x", "a,00777,u/9,1.5,")
        .replace(",2,,", ",2,new,");
    let expected = r#"{"__name__":"a","zip":"00777","by":{"__ref__":"u/9"},"n":1.5,"t":null}
{"__name__":"a2","zip":"a","by":{"__ref__":"u/1"},"n":1,"t":"y"}
{"__name__":"b","zip":"10001","by":{"__ref__":"u/2"},"n":2,"t":"new"}
{"__name__":"c","zip":"20002","by":{"__ref__":"u/3"},"n":3,"t":"5"}
"#;
    assert_eq!(records(edited + "c,20002,u/3,3,5,\n", ""), expected);
}

#[test]
fn what_a_spreadsheet_respells_comes_back_as_it_was_and_an_edit_does_not() {
    for (value, respelled, edited, as_edited) in [
        (r#""007""#, "7", "8", r#""8""#),
        (r#""1.10""#, "1.1", "1.2", r#""1.2""#),
        (r#""2024-01-31T10:00:00Z""#, "2024-01-31 10:00:00+00", "soon", r#""soon""#),
        (r#""true""#, "TRUE", "FALSE", r#""FALSE""#),
        (r#""2024-01-31""#, "1/31/2024", "1/30/2024", r#""1/30/2024""#),
        ("1706702400123", "1.7067E+12", "1706702400000", "1706702400000"),
        ("9007199254740993", "9007199254740990", "9007199254740992", "9007199254740992"),
        ("0.30000000000000004", "0.3", "0.31", "0.31"),
    ] {
        let line = |value: &str| format!("{{\"v\":{value}}}\n");
        let csv = exact_csv(&line(value), "");
        let with = |cell: &str| {
            csv.replacen(&format!("\n{},", value.trim_matches('"')), &format!("\n{cell},"), 1)
        };
        assert_eq!(
            super::convert(with(respelled), "").exits(0).says("as they were exported").stdout,
            line(value)
        );
        assert_eq!(records(with(edited), ""), line(as_edited));
    }
}

#[test]
fn a_cell_that_no_longer_fits_its_type_or_a_damaged_hint_costs_its_row() {
    let csv = exact_csv(r#"{"__name__":"a","m":{"k":1}}"#, "");
    super::convert(csv.replace(":1}", ":}"), "").exits(1).says(r#""a": field "m" holds"#);
    super::convert(csv.replace("json", "jsno"), "").exits(1).says("not as an export writes it");
}

#[test]
fn every_double_is_spelled_as_one() {
    let line = r#"{"a":-1e-7,"b":1.5e21,"c":-0.0,"d":NaN,"e":-Infinity,"f":1e16}"#;
    let csv = to_csv(line, "--format tsv --decimal comma").stdout;
    assert!(csv.contains("\n-1,0e-7\t1,5e21\t-0,0\tNaN\t-Infinity\t1,0e16\t"), "{csv}");
}

#[test]
fn formulas_are_guarded_in_cells_and_headers_unless_raw() {
    let line = r#"{"=h":"=1+1","a":" @x","b":"-2+3","c":"'=x","d":-5,"e":"x;=1+1;","f":"a=b"}"#;
    to_csv(line, "--format csv").says("--raw");
    let guarded = "'=h,a,b,c,d,e,f\n'=1+1,' @x,'-2+3,''=x,-5,\"x;'=1+1;\",a=b\n";
    assert_eq!(exact_csv(line, ""), guarded);
    assert_eq!(exact_csv(line, "--raw"), "=h,a,b,c,d,e,f\n=1+1, @x,-2+3,'=x,-5,\"x;=1+1;\",a=b\n");
}

#[test]
fn unbounded_keys_do_not_make_unbounded_columns() {
    let lines: String = (0..1100).map(|n| format!("{{\"k{n}\":{n}}}\n")).collect();
    let csv = exact_csv(&lines, "");
    assert!(csv.lines().next().unwrap().ends_with(",k998,k999,__rest__,__types__"));
    assert!(csv.len() < 1100 * 1100, "the hints name every column that is missing");
}

#[test]
fn a_row_shows_the_newest_value_in_each_column_and_an_edit_is_a_new_version() {
    let versions = r#"[{"value":"new","timestamp":2000},{"value":"old","timestamp":1000}]"#;
    let csv =
        to_csv(&format!(r#"{{"__key__":"k","cf":{{"a":{versions},"b":"x"}}}}"#), "--format csv")
            .stdout;
    assert!(csv.starts_with("__key__,cf:a,cf:b,__types__\nk,new,x,"), "{csv}");
    let row = |a: &str| format!("{{\"__key__\":\"k\",\"cf:a\":{a},\"cf:b\":\"x\"}}\n");
    assert_eq!(records(&csv, ""), row(versions));
    assert_eq!(records(csv.replace("k,new,", "k,newer,"), ""), row(r#""newer""#));
}

#[test]
fn the_delimiter_the_decimal_mark_and_the_null_can_be_chosen() {
    let flags = "--format csv --delimiter ; --decimal comma --null NA";
    assert_eq!(to_csv(r#"{"a":1.5,"b":null}"#, flags).stdout, "a;b\n1,5;NA\n");
}

#[test]
fn an_integer_that_a_spreadsheet_shows_with_thousands_stays_one() {
    let lines = "{\"n\":2000,\"x\":1234.5,\"m\":[]}\n{\"n\":3000,\"x\":0.25,\"m\":[]}\n";
    let shown = exact_csv(lines, "")
        .replace("2000,1234.5", r#""2,000","1,234.5""#)
        .replace("3000", r#""3,000""#);
    assert_eq!(records(shown, ""), lines);
}
