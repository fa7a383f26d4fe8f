//! The queries that scans make mean to Google's emulator what they mean to the sandbox.

use firehaul::{Record, Scan, Value};
use futures::TryStreamExt;
use serde_json::json;

use crate::rig::{Rig, qos};
use crate::tree::TREE;

impl Rig {
    async fn with_tree() -> Self {
        Self::holding(TREE.map(|name| json!({"__name__": name, "n": name.len(), "a-b": {"c": 1}})))
            .await
    }

    fn scan(&self, path: &str, selection: serde_json::Value) -> Scan {
        Scan::new(&self.at(path).into(), &serde_json::from_value(selection).unwrap(), &qos())
            .unwrap()
    }

    async fn picks(&self, path: &str, selection: serde_json::Value) -> Vec<String> {
        let name = |record: Record| match record.get("__name__") {
            Some(Value::Str(name)) => name.to_owned(),
            _ => panic!("{record}"),
        };
        records(&self.scan(path, selection)).await.into_iter().map(name).collect()
    }
}

/// Reads the parts in turn.
async fn records(scan: &Scan) -> Vec<Record> {
    let mut records = Vec::new();
    for part in scan.plan(8).await.unwrap() {
        for batch in scan.read(part).try_collect::<Vec<_>>().await.unwrap() {
            batch.for_each(|record| records.push(record.clone())).unwrap();
        }
    }
    records
}

#[tokio::test]
async fn a_selection_picks_just_its_documents() {
    let rig = Rig::with_tree().await;
    let under = |path: &str| Vec::from_iter(TREE.iter().filter_map(|name| name.strip_prefix(path)));
    let top = Vec::from_iter(TREE.into_iter().filter(|name| name.matches('/').count() == 1));
    let (all, shallow, group) = (json!({}), json!({"shallow": true}), json!({"group": true}));
    for (path, selection, expected) in [
        ("", &all, TREE.to_vec()),
        ("orders", &all, under("orders/")),
        ("orders/a", &all, vec!["", "items/1", "items/1/orders/deep"]),
        ("orders/__id7__", &all, vec!["", "items/1"]),
        ("orders/gone", &all, vec!["items/2"]),
        ("orders/a/items", &all, vec!["1", "1/orders/deep"]),
        ("", &shallow, top),
        ("orders", &shallow, vec!["__id-3__", "__id7__", "a", "a2"]),
        ("orders/a", &shallow, vec![""]),
        (
            "items",
            &group,
            vec![
                "orders/__id7__/items/1",
                "orders/a/items/1",
                "orders/gone/items/2",
                "orders2/x/items/3",
            ],
        ),
        ("orders/a/orders", &group, vec!["items/1/orders/deep"]),
        ("orders", &json!({"where": ["n < 15", "a-b.c == 1"]}), vec!["a", "a2", "__id7__"]),
        ("orders", &json!({"where": [r#"__name__ in ["a2","b"]"#]}), vec!["a2"]),
        (
            "orders",
            &json!({"order_by": ["n desc"], "limit": 3, "select": ["x"]}),
            vec!["__id-3__", "__id7__", "a2"],
        ),
    ] {
        assert_eq!(rig.picks(path, selection.clone()).await, expected, "{path} {selection}");
    }
}

#[tokio::test]
async fn a_collection_with_the_longest_id_is_read_alone() {
    let id = "x".repeat(1500);
    let beside = format!("{}y/d", &id[1..]);
    let rig = Rig::holding([format!("{id}/d"), beside].map(|name| json!({"__name__": name}))).await;
    assert_eq!(rig.picks(&id, json!({})).await, ["d"]);
}

#[tokio::test]
async fn select_shapes_a_scan_and_a_get_alike() {
    let rig = Rig::with_tree().await;
    for (select, expected) in [
        ("__name__", r#"{"__name__":"z","__partial__":true}"#),
        ("a-b.c,__name__", r#"{"__name__":"z","a-b":{"c":1},"__partial__":true}"#),
    ] {
        let scan = rig.scan("order", json!({"select": [select]}));
        let (_, got) = scan.get(vec![b"z".into()]).try_next().await.unwrap().unwrap();
        assert_eq!([got[0].to_string(), records(&scan).await[0].to_string()], [expected; 2]);
    }
}

#[tokio::test]
async fn a_snapshot_does_not_see_later_writes() {
    let rig = Rig::with_tree().await;
    let scan = rig.scan("", json!({"at": "now"}));
    scan.plan(1).await.unwrap();
    rig.put([json!({"__name__": "orders/later"}), json!({"__name__": "new/later"})]).await;
    assert_eq!(records(&scan).await.len(), TREE.len());
    assert_eq!(rig.picks("", json!({})).await.len(), TREE.len() + 2);
}

#[tokio::test]
async fn a_listing_marks_missing_parents() {
    let rig = Rig::with_tree().await;
    for (path, expected) in [
        ("", "order orders orders-old orders2"),
        ("orders", "__id-3__ __id7__ a a2 gone?"),
        ("orders/gone", "items"),
    ] {
        let listed = rig.at(path).reader(&qos()).unwrap().list();
        let listed = listed.map_ok(|one| one.id + if one.missing { "?" } else { "" });
        assert_eq!(listed.try_collect::<Vec<_>>().await.unwrap().join(" "), expected);
    }
}
