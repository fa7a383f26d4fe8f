//! Bad input costs one record and gets a clear refusal; input as people save it costs nothing.

use crate::support::{STORES, Scene, TABLE, USERS, record, records};

#[track_caller]
fn costs_itself_alone(address: &str, line: impl AsRef<[u8]>, cause: &str) {
    let scene = Scene::new();
    let (before, after) = (record(address, "a"), record(address, "z"));
    let input =
        [before.as_bytes(), line.as_ref().trim_ascii_end(), b"\n", after.as_bytes()].concat();
    let ended = scene.import(input, address, "--dead-letter dead.jsonl").exits(3);
    let ended = ended.says("in.jsonl:2: ").says(cause);
    assert_eq!(ended.counts(), [2, 1, 0, 0]);
    assert!(ended.stderr.len() < 2000, "the message quotes too much");
    assert_eq!(scene.keys(), ["a", "z"]);
    assert_eq!(scene.dead_letters()[0]["__error__"]["line"], 2);
}

#[test]
fn a_cut_line_costs_one_record() {
    for address in STORES {
        costs_itself_alone(address, &record(address, "b")[..20], "cut short");
    }
}

#[test]
fn invalid_utf8_costs_one_record() {
    for address in STORES {
        costs_itself_alone(address, b"{\"city\":\"Z\xfcrich\"}", "UTF-8");
    }
}

#[test]
fn an_illegal_id_costs_one_record() {
    for id in ["..", "__x__", "a/b", &"x".repeat(1501)] {
        costs_itself_alone(USERS, record(USERS, id), "id");
    }
    costs_itself_alone(TABLE, record(TABLE, "x".repeat(4097)), "4 KiB");
}

#[test]
fn an_array_in_an_array_costs_one_record() {
    costs_itself_alone(USERS, r#"{"__name__":"b","m":[[1]]}"#, "m[0]");
}

#[test]
fn an_oversized_document_costs_one_record() {
    let half = "x".repeat(600_000);
    costs_itself_alone(
        USERS,
        format!(r#"{{"__name__":"b","a":"{half}","b":"{half}"}}"#),
        "1,048,576",
    );
}

#[test]
fn fifty_thousand_levels_of_nesting_cost_one_record() {
    for address in STORES {
        costs_itself_alone(address, r#"{"a":"#.repeat(50_000) + "1" + &"}".repeat(50_000), "deep");
    }
}

#[test]
fn a_line_over_the_limit_costs_one_record() {
    costs_itself_alone(USERS, record(USERS, "x".repeat(16 << 20)), "over 16 MiB");
}

#[test]
fn a_message_cannot_drive_the_terminal() {
    let line = r#"{"__name__":"a","\u001b[2J":[[1]]}"#;
    Scene::new().import(line, USERS, "").exits(1).says("[2J").never_says("\u{1b}");
}

#[test]
fn json_that_is_not_in_lines_is_named_and_none_of_it_is_written() {
    for (input, status, cause) in [
        ("[{\"a\":1},{\"a\":2}]", 3, "a JSON array"),
        ("{\"a\":1}\r{\"a\":2}\r", 3, "line feed"),
        ("[\r\n{\"a\":1},\r\n{\"a\":2}\r\n]\r\n", 1, "a JSON array"),
        ("\n{\n  \"items\": [\n    {\"a\": 1}\n  ]\n}\n", 1, "pretty-printed"),
    ] {
        let scene = Scene::new();
        scene.import(input, USERS, "--auto-id --dead-letter dead.jsonl").exits(status).says(cause);
        assert_eq!(scene.sandbox.stats().applied, 0);
    }
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_documents() {
    let text = format!("\u{feff}{}\r\n", records(USERS, 2).replace('\n', "\r\n"));
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [text.into_bytes(), utf16] {
        let scene = Scene::new();
        scene.import(input, USERS, "").exits(0);
        assert_eq!(scene.keys(), ["0", "1"]);
    }
}
