//! Random queries give the same documents, in the same order, however they are cut.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use firehaul::firestore::proto::run_query_request::{ConsistencySelector, QueryType};
use firehaul::firestore::proto::structured_query::field_filter::Operator;
use firehaul::firestore::proto::structured_query::filter::FilterType;
use firehaul::firestore::proto::structured_query::unary_filter::OperandType;
use firehaul::firestore::proto::structured_query::{
    CollectionSelector, CompositeFilter, FieldFilter, FieldReference, Filter, FindNearest, Order,
    Projection, UnaryFilter,
};
use firehaul::firestore::proto::value::ValueType;
use firehaul::firestore::proto::{self, Document, RunQueryRequest, StructuredQuery, Value};
use firehaul::{Error, Firestore};
use futures::TryStreamExt;
use serde_json::json;

use crate::rig::{Rig, qos, setting};

/// Each path as a query spells it, with the names on it. Spelling and names sort differently.
const FIELDS: [(&str, &[&str]); 7] = [
    ("a", &["a"]),
    ("b", &["b"]),
    ("m", &["m"]),
    ("m.x", &["m", "x"]),
    ("m.`y.z`", &["m", "y.z"]),
    ("`m-`", &["m-"]),
    ("`z€`", &["z€"]),
];

fn documents(dice: &mut Rng) -> Vec<serde_json::Value> {
    let rare = json!([
        null, true, 1.0, 2.5, {"__double__": "NaN"}, 9007199254740992i64, 9007199254740993i64, "", "é",
        {"__timestamp__": "2020-01-01T00:00:00.000001Z"}, {"__bytes__": "AP8="}, {"__ref__": "c/1"},
        {"__geo__": [1, 2]}, [1, 2], [2], {"k": 1},
    ]);
    let value = |dice: &mut Rng| match dice.bool() {
        true => json!(dice.u8(..4)),
        false => dice.choice(rare.as_array().unwrap()).unwrap().clone(),
    };
    let document = |number: i32| {
        let name = match number % 6 {
            0 => format!("c/__id{}__", number - 31),
            1 => format!("c/{}/c/{number}", number + 1),
            _ => format!("c/{number}"),
        };
        let map = json!({"x": value(dice), "y.z": value(dice)});
        let mut document = json!({"m": map, "a": value(dice), "b": value(dice), "m-": value(dice), "z€": value(dice)});
        document["m"].as_object_mut().unwrap().retain(|_, _| dice.u8(..10) > 0);
        document.as_object_mut().unwrap().retain(|_, _| dice.u8(..10) > 0);
        document["__name__"] = name.into();
        document
    };
    (0..90).map(document).collect()
}

fn field(path: &str) -> Option<FieldReference> {
    Some(FieldReference { field_path: path.into() })
}

fn value(value: ValueType) -> Value {
    Value { value_type: Some(value) }
}

fn request(store: &Firestore, query: StructuredQuery) -> RunQueryRequest {
    let query_type = Some(QueryType::StructuredQuery(query));
    RunQueryRequest { parent: store.name(""), query_type, ..Default::default() }
}

fn collection(all_descendants: bool) -> StructuredQuery {
    let from = vec![CollectionSelector { collection_id: "c".into(), all_descendants }];
    StructuredQuery { from, ..Default::default() }
}

struct Queries {
    dice: Rng,
    /// The collection's own documents, which lend their values.
    stored: Vec<Document>,
}

impl Queries {
    fn path(&mut self) -> &'static str {
        if self.dice.u8(..10) == 0 { "__name__" } else { self.dice.choice(FIELDS).unwrap().0 }
    }

    /// A value that some document has there.
    fn value_at(&mut self, path: &str) -> Value {
        let document = self.dice.choice(&self.stored).unwrap();
        let Some((_, names)) = FIELDS.iter().find(|(spelling, _)| *spelling == path) else {
            return value(ValueType::ReferenceValue(document.name.clone()));
        };
        let top = value(ValueType::MapValue(proto::MapValue { fields: document.fields.clone() }));
        let found = names.iter().try_fold(top, |parent, name| match parent.value_type {
            Some(ValueType::MapValue(mut map)) => map.fields.remove(*name),
            _ => None,
        });
        found.unwrap_or(value(ValueType::IntegerValue(1)))
    }

    /// As in Google's clients, null and NaN are only for unary filters.
    fn operand(&mut self, path: &str) -> Value {
        let operand = self.value_at(path);
        match operand.value_type {
            Some(ValueType::NullValue(_)) => self.operand(path),
            Some(ValueType::DoubleValue(number)) if number.is_nan() => self.operand(path),
            _ => operand,
        }
    }

    fn filter(&mut self, depth: u8) -> Filter {
        let path = self.path();
        let filter = match self.dice.u8(..8) {
            0..3 if depth > 0 => FilterType::CompositeFilter(CompositeFilter {
                op: self.dice.i32(1..=2),
                filters: vec![self.filter(depth - 1), self.filter(depth - 1)],
            }),
            3 => FilterType::UnaryFilter(UnaryFilter {
                op: self.dice.i32(2..=5),
                operand_type: field(path).map(OperandType::Field),
            }),
            _ => {
                let op = Operator::try_from(self.dice.i32(1..=10)).unwrap();
                let operand = match op {
                    Operator::In | Operator::NotIn | Operator::ArrayContainsAny => {
                        let values = (0..3).map(|_| self.value_at(path)).collect();
                        value(ValueType::ArrayValue(proto::ArrayValue { values }))
                    }
                    _ => self.operand(path),
                };
                FilterType::FieldFilter(FieldFilter {
                    field: field(path),
                    op: op as i32,
                    value: Some(operand),
                })
            }
        };
        Filter { filter_type: Some(filter) }
    }

    fn cursor(&mut self, order: &[&str]) -> Option<proto::Cursor> {
        (!order.is_empty() && self.dice.u8(..3) == 0).then(|| proto::Cursor {
            values: order[..self.dice.usize(1..=order.len())]
                .iter()
                .map(|path| self.value_at(path))
                .collect(),
            before: self.dice.bool(),
        })
    }

    fn query(&mut self) -> StructuredQuery {
        let order: Vec<_> = (0..self.dice.u8(..3)).map(|_| self.path()).collect();
        let fields: Vec<_> = (0..self.dice.u8(..3)).filter_map(|_| field(self.path())).collect();
        StructuredQuery {
            select: (!fields.is_empty()).then_some(Projection { fields }),
            r#where: (self.dice.u8(..4) > 0).then(|| self.filter(2)),
            order_by: order
                .iter()
                .map(|path| Order { field: field(path), direction: self.dice.i32(1..=2) })
                .collect(),
            start_at: self.cursor(&order),
            end_at: self.cursor(&order),
            offset: if self.dice.u8(..3) == 0 { self.dice.i32(1..10) } else { 0 },
            limit: (self.dice.u8(..3) == 0).then(|| self.dice.i32(0..30)),
            ..collection(self.dice.bool())
        }
    }
}

async fn cut(store: &Firestore, request: RunQueryRequest) -> Result<Vec<Document>, Error> {
    let responses = store.reader(&qos())?.run_query(request);
    responses.try_filter_map(async |response| Ok(response.document)).try_collect().await
}

/// NaN is not equal to itself, but its text is.
fn lines(store: &Firestore, documents: &[Document]) -> Vec<String> {
    documents.iter().map(|document| store.record(document).unwrap().to_string()).collect()
}

#[tokio::test]
async fn random_queries_give_the_same_documents_cut_or_not() {
    let (seed, cases) = (setting("SEED", 0), setting("CASES", 400));
    let mut dice = Rng::with_seed(seed);
    let rig = Rig::holding(documents(&mut dice)).await;
    let store = rig.at("");
    let stored = rig.uncut(request(&store, collection(false))).await.unwrap();
    let (mut queries, mut resumed) = (Queries { dice, stored }, 0);
    for case in 0..cases {
        let (query, cuts) = (queries.query(), rig.cuts.load(Relaxed));
        let request = request(&store, query.clone());
        let context = format!("case {case} of seed {seed}: {query:?}");
        match (cut(&store, request.clone()).await, rig.uncut(request).await) {
            (Ok(cut), Ok(uncut)) => {
                assert_eq!(lines(&store, &cut), lines(&store, &uncut), "{context}")
            }
            (Err(Error::Service(cut)), Err(uncut)) => {
                assert_eq!(cut.code(), uncut.code(), "{context}")
            }
            (cut, uncut) => panic!("{:?} but {:?} in {context}", cut.err(), uncut.err()),
        }
        resumed += u64::from(rig.cuts.load(Relaxed) > cuts);
    }
    println!("{resumed} of {cases} queries were resumed part of the way through");
    assert!(resumed > cases / 4, "too few queries were put to the test");
}

#[tokio::test]
async fn a_search_for_neighbours_survives_cuts_though_it_has_no_cursor() {
    let embedding = |x: f64| json!({"__type__": "__vector__", "value": [x, 0.0]});
    let rig = Rig::holding(
        (0..30).map(|n| json!({"__name__": format!("c/{n}"), "v": embedding(n.into())})),
    )
    .await;
    let store = rig.at("");
    let stored = rig.uncut(request(&store, collection(false))).await.unwrap();
    for document in &stored[..10] {
        let find_nearest = Some(FindNearest {
            vector_field: field("v"),
            query_vector: Some(document.fields["v"].clone()),
            distance_measure: 1,
            limit: Some(9),
            ..Default::default()
        });
        let request = request(&store, StructuredQuery { find_nearest, ..collection(false) });
        let uncut = rig.uncut(request.clone()).await.unwrap();
        assert_eq!((uncut.len(), cut(&store, request).await.unwrap()), (9, uncut));
    }
    assert!(rig.cuts.load(Relaxed) > 0);
}

#[tokio::test]
async fn a_query_that_begins_a_transaction_stays_in_it() {
    let rig = Rig::holding((0..30).map(|n| json!({"__name__": format!("c/{n}")}))).await;
    let store = rig.at("");
    let mode = proto::transaction_options::Mode::ReadOnly(Default::default());
    let begin = ConsistencySelector::NewTransaction(proto::TransactionOptions { mode: Some(mode) });
    let request =
        RunQueryRequest { consistency_selector: Some(begin), ..request(&store, collection(false)) };
    for _ in 0..10 {
        let responses = store.reader(&qos()).unwrap().run_query(request.clone());
        let responses: Vec<_> = responses.try_collect().await.unwrap();
        assert_eq!(responses.iter().filter(|one| !one.transaction.is_empty()).count(), 1);
        assert_eq!(responses.iter().filter(|one| one.document.is_some()).count(), 30);
    }
    assert!(rig.cuts.load(Relaxed) > 0);
}
