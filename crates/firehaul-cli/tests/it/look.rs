//! `firehaul ls` and `firehaul get`.

use std::io::Write;

use crate::support::{STORES, Scene, TABLE, USERS, finish, record, records};

#[test]
fn ls_lists_collections_documents_and_rows_and_marks_missing_parents() {
    let scene = Scene::new();
    scene.import(record(USERS, "ada") + &record(USERS, "gone/notes/1"), USERS, "").exits(0);
    scene.import(records(TABLE, 2), TABLE, "").exits(0);
    for (address, expected) in [
        ("firestore://p", "users\n"),
        (USERS, "ada\ngone\t(missing)\n"),
        ("firestore://p/users/gone", "notes\n"),
        (TABLE, "0\n1\n"),
    ] {
        assert_eq!(scene.run(&format!("ls {address}")).exits(0).stdout, expected);
    }
    scene.run("ls firestore://p/typo").exits(0).says("There is nothing at");
}

#[test]
fn ls_follows_every_page() {
    for address in STORES {
        let scene = Scene::new();
        scene.import(records(address, 2500), address, "").exits(0);
        scene.sandbox.configure(|config| config.short_pages = true);
        let listed = scene.run(&format!("ls {address}")).exits(0).stdout;
        assert_eq!(listed.lines().collect::<Vec<_>>(), scene.keys());
    }
}

#[test]
fn get_answers_in_the_order_asked_and_exits_3_for_a_missing_id() {
    for (address, flags) in [(USERS, ""), (TABLE, "--latest")] {
        let scene = Scene::new();
        let line = |key| record(address, key).replace(":1", ":\"x\"");
        scene.import(["a", "b", "c"].map(line).concat(), address, "").exits(0);
        let got = scene.run(&format!("get {address} c a c {flags}")).exits(0);
        assert_eq!(got.stdout, ["c", "a", "c"].map(line).concat());

        let child = scene.command(&format!("get {address} {flags}")).spawn().unwrap();
        let ids = "\u{feff}b\r\n\r\nnobody\r\na";
        child.stdin.as_ref().unwrap().write_all(ids.as_bytes()).unwrap();
        let got = finish(child).exits(3).says("Not found: \"nobody\"");
        assert_eq!(got.stdout, ["b", "a"].map(line).concat());
    }
}

#[test]
fn get_reads_an_addressed_document() {
    let scene = Scene::new();
    scene.import(record(USERS, "ada"), USERS, "").exits(0);
    assert_eq!(scene.run(&format!("get {USERS}/ada")).exits(0).stdout, record(USERS, ""));
    scene.run(&format!("get {USERS}/bob")).exits(3).says("users/bob");
}
