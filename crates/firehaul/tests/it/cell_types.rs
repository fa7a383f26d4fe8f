//! The types of Bigtable's keys and cells.

use firehaul::{CellTypes, Record, Value};

fn encoded(
    types: &str,
    line: &str,
    family: Option<&str>,
    id: Option<&str>,
) -> Result<Record, String> {
    let (types, mut out) = (types.parse::<CellTypes>().unwrap(), Record::new());
    let outcome = types.encode(&line.parse().unwrap(), family, id, &mut out);
    outcome.map(|()| out).map_err(|cause| cause.to_string())
}

/// The cell as a scan gives it, which is as text if it is UTF-8.
fn decoded(kind: &str, cell: &[u8]) -> Result<String, String> {
    let (mut row, mut out) = (Record::new(), Record::new());
    row.push("__key__", "k");
    row.begin_map("cf").unwrap();
    row.push("q", str::from_utf8(cell).map_or(Value::Bytes(cell), Value::Str));
    row.end();
    let types = CellTypes::new([("__key__", "string"), ("cf:q", kind)]).unwrap();
    types.decode(&row, &mut out).map(|()| out.to_string()).map_err(|cause| cause.to_string())
}

fn row(value: &str) -> String {
    format!(r#"{{"__key__":"k","cf":{{"q":{value}}}}}"#)
}

#[test]
fn each_type_has_hbases_encoding_in_both_directions() {
    for (kind, value, cell) in [
        ("int64", "7", &b"\0\0\0\0\0\0\0\x07"[..]),
        ("int64", "-2", b"\xff\xff\xff\xff\xff\xff\xff\xfe"),
        ("int32", "-2147483648", b"\x80\0\0\0"),
        ("float64", "1.0", b"\x3f\xf0\0\0\0\0\0\0"),
        ("float32", "-2.5", b"\xc0\x20\0\0"),
        ("bool", "true", b"\xff"),
        ("bool", "false", b"\0"),
        ("json", r#"[1,{"a":"é"}]"#, r#"[1,{"a":"é"}]"#.as_bytes()),
        ("json", r#""7""#, br#""7""#),
        ("json", "[]", b"[]"),
        ("bytes", r#"{"__bytes__":"Nw=="}"#, b"7"),
    ] {
        assert_eq!(decoded(kind, cell), Ok(row(value)));
        let stored = encoded(kind, &row(value), None, None).unwrap();
        let Some(Value::Map(family)) = stored.get("cf") else { panic!("{stored}") };
        assert!(matches!(family.get("q"), Some(Value::Bytes(bytes)) if bytes == cell), "{stored}");
    }
    assert_eq!(decoded("bool", b"\x01"), Ok(row("true")));
}

#[test]
fn a_cell_that_does_not_fit_is_named_with_its_key() {
    for (kind, cell, cause) in [
        ("int64", &b"7"[..], "its length is 1, and not 8"),
        ("bool", b"true", "its length is 4, and not 1"),
        ("string", b"\xff", "it is not UTF-8"),
        ("json", b"{", "it is not JSON"),
        ("json", br#"1,"b":2"#, "it is not JSON"),
        ("json", b"null", "a write would take"),
        ("json", br#"{"__delete__":true}"#, "a write would take"),
        ("json", br#"[{"value":1,"timestamp":0}]"#, "a write would take"),
    ] {
        let error = decoded(kind, cell).unwrap_err();
        let start = format!(r#""k": column "cf:q" does not fit {kind}, since {cause}"#);
        assert!(error.starts_with(&start), "{error}");
    }
}

#[test]
fn a_value_that_its_type_would_change_is_refused() {
    for (kind, value) in [
        ("int64", "1.5"),
        ("int64", "9007199254740992.0"),
        ("int64", r#""7""#),
        ("int64", r#"{"__bytes__":"Nw=="}"#),
        ("int32", "2147483648"),
        ("float64", "9007199254740993"),
        ("float32", "1e300"),
        ("bool", "1"),
        ("string", r#"{"__bytes__":"/w=="}"#),
    ] {
        let error = encoded(kind, &row(value), None, None).unwrap_err();
        assert!(
            error.starts_with(&format!(r#""k": column "cf:q" does not fit {kind}"#)),
            "{error}"
        );
    }
}

#[test]
fn controls_nulls_deletions_and_increments_are_left_alone() {
    let line = r#"{"__key__":"k","__op__":"set","__partial__":true,"old":{"__delete__":true},"cf":{"a":null,"b":{"__delete__":true},"c":[{"value":{"__increment__":1},"timestamp":0}]}}"#;
    assert_eq!(encoded("int64", line, None, None).unwrap().to_string(), line);
}

#[test]
fn the_narrowest_name_holds_in_every_shape_of_record() {
    let types = "bool,cf:*=int32,cf:s=string,__key__=int32";
    let (one, yes) = (r#"{"__bytes__":"AAAAAQ=="}"#, r#"{"__bytes__":"/w=="}"#);
    let nested = r#"{"__key__":1,"cf":{"n":1,"s":"1"},"cf:m":1,"other":{"b":true}}"#;
    assert_eq!(
        encoded(types, nested, None, None).unwrap().to_string(),
        format!(
            r#"{{"__key__":{one},"cf":{{"n":{one},"s":"1"}},"cf:m":{one},"other":{{"b":{yes}}}}}"#
        )
    );
    let flat = encoded(types, r#"{"__key__":null,"n":1,"s":"1"}"#, Some("cf"), Some("n"));
    assert_eq!(flat.unwrap().to_string(), format!(r#"{{"n":{one},"s":"1","__key__":{one}}}"#));
}

#[test]
fn a_mapping_that_is_unclear_is_refused() {
    for (types, words) in [
        ("cf:n=long", r#""long" is no type of cell"#),
        ("n=int64", r#""n" names no column"#),
        ("__key__=json", "__key__ can be bytes"),
        ("cf:n=int64,cf:n=int32", "given twice"),
    ] {
        let error = types.parse::<CellTypes>().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
