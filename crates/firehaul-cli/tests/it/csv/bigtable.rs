use crate::support::{Scene, TABLE};

#[track_caller]
fn rows(file: &str, flags: &str) -> String {
    let scene = Scene::new();
    scene.import_csv(file, TABLE, &format!("--create-table {flags}")).exits(0);
    scene.run(&format!("export {TABLE} --latest --max-parallelism 1")).exits(0).stdout
}

#[test]
fn every_layout_gives_the_same_cells_with_their_text_unchanged() {
    let body = "01,1.50,,TRUE\n02,,x,\n";
    let two_families = r#"{"__key__":"01","a":{"p":"1.50"},"b":{"r":"TRUE"}}
{"__key__":"02","a":{"q":"x"}}
"#;
    let one_family = r#"{"__key__":"01","a":{"p":"1.50","r":"TRUE"}}
{"__key__":"02","a":{"q":"x"}}
"#;
    for (header, flags, expected) in [
        ("__key__,a:p,a:q,b:r", "", two_families),
        ("id,a:p,a:q,b:r", "--id id", two_families),
        (",a,,b\n,p,q,r", "", two_families),
        ("__key__,p,q,r", "--family a", one_family),
        (",p,q,r", "--family a", one_family),
    ] {
        assert_eq!(rows(&format!("{header}\n{body}"), flags), expected, "{header}");
    }
}

#[test]
fn a_declared_int_is_stored_as_eight_bytes() {
    let row = rows("__key__,a:n\nk,255\n", "--types a:n=int");
    assert_eq!(row, "{\"__key__\":\"k\",\"a\":{\"n\":{\"__bytes__\":\"AAAAAAAAAP8=\"}}}\n");
}

#[test]
fn a_declared_double_is_stored_as_eight_bytes() {
    let row = rows("__key__,a:x\nk,1.5\n", "--types a:x=double");
    assert_eq!(row, "{\"__key__\":\"k\",\"a\":{\"x\":{\"__bytes__\":\"P/gAAAAAAAA=\"}}}\n");
}

#[test]
fn half_of_a_cbt_header_is_explained() {
    let scene = Scene::new();
    scene.import_csv(",p,q\nk,1,2\n", TABLE, "").exits(1).says("give --family");
    scene.import_csv(",a,\n,p,q\nk,1,2\n", TABLE, "--family a").exits(1).says("leave out --family");
}
