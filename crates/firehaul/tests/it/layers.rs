//! The library's modules form no cycle: each uses only those above it in the table of docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// The modules of the table's first column, from the top down.
fn layers() -> Vec<&'static str> {
    let page = include_str!("../../../../docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module |"));
    let cells = rows.map_while(|row| row.strip_prefix('|')?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

/// The first name of each path that starts at the crate's root. `depth` is how many modules down the code is.
fn names_from_root(code: TokenStream, depth: usize, found: &mut BTreeSet<String>) {
    let tokens = Vec::from_iter(code.into_iter().filter(|token| token.to_string() != ":"));
    let is = |at: usize, word: &str| matches!(tokens.get(at), Some(TokenTree::Ident(name)) if name == word);
    for (at, token) in tokens.iter().enumerate() {
        let supers = (0..at).rev().take_while(|&before| is(before, "super")).count();
        if at > 0 && is(at - 1, "crate") || supers == depth {
            found.extend(first_names(token));
        } else if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(at - 2, "mod");
            names_from_root(group.stream(), depth + usize::from(is_module), found);
        }
    }
}

/// Of `a`, or of `{a::b, c}`.
fn first_names(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(list) = token else { return vec![token.to_string()] };
    let words = Vec::from_iter(list.stream().into_iter().map(|token| token.to_string()));
    words.split(|word| word == ",").filter_map(|path| path.first().cloned()).collect()
}

/// The module of each name that lib.rs takes from one.
fn reexports(root: &str) -> BTreeMap<&str, &str> {
    let mut modules = BTreeMap::new();
    for statement in root.split("pub use self::").skip(1) {
        let paths = statement.split(';').next().unwrap();
        let mut words = paths.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let module = words.next().unwrap();
        modules.extend(words.map(|name| (name, module)));
    }
    modules
}

/// What each use of a later layer is. `code` is that of the file at `path` below `src`.
fn misuses(path: &Path, code: &str) -> Vec<String> {
    let (layers, reexports) = (layers(), reexports(include_str!("../../src/lib.rs")));
    let module = path.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
    let own = layers.iter().position(|layer| *layer == module);
    let own = own.unwrap_or_else(|| panic!("docs/architecture.md does not list `{module}`"));
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let mut names = BTreeSet::new();
    names_from_root(code.parse().unwrap(), depth, &mut names);
    let used = names.iter().map(|name| reexports.get(&**name).copied().unwrap_or(name));
    let later = used.filter(|used| layers[own + 1..].contains(used));
    later.map(|used| format!("{} uses `{used}`", path.display())).collect()
}

#[test]
fn each_module_uses_only_those_above_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut files) = (Vec::new(), 0);
    for entry in walkdir::WalkDir::new(&source) {
        let file = entry.unwrap().into_path();
        let path = file.strip_prefix(&source).unwrap();
        if path.extension().is_some_and(|ending| ending == "rs") && path != Path::new("lib.rs") {
            found.extend(misuses(path, &fs::read_to_string(&file).unwrap()));
            files += 1;
        }
    }
    assert!(files > layers().len());
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_use_of_a_later_module_is_noticed_however_it_is_spelled() {
    for code in [
        "use crate::writer::Ledger;",
        "use crate::{wire, writer::{self, Ledger}};",
        "use crate::{Code, Writer};",
        "fn f() { g(|| crate::Summary::default()) }",
        "use super::super::writer;",
        "mod tests { use super::super::super::Writer; }",
    ] {
        assert_eq!(misuses("record/a.rs".as_ref(), code), ["record/a.rs uses `writer`"], "{code}");
    }
}
