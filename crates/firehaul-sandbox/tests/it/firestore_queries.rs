use fs::structured_query::field_filter::Operator::{self, *};
use fs::structured_query::filter::FilterType;
use fs::structured_query::{
    CollectionSelector, CompositeFilter, Direction, FieldFilter, FieldReference, Filter, Order,
    UnaryFilter, composite_filter, unary_filter,
};
use fs::value::ValueType::*;
use fs::{Cursor, StructuredQuery, Value};
use tonic::Code;

use crate::support::*;

fn array<const N: usize>(values: [Value; N]) -> Value {
    value(ArrayValue(fs::ArrayValue { values: values.into() }))
}

/// The ids are in the opposite order to the values of `v`, and `z` has none.
async fn filled() -> Pair {
    let ascending = [
        ("h", value(NullValue(0))),
        ("g", value(DoubleValue(f64::NAN))),
        ("f", int(1)),
        ("e", value(DoubleValue(1.5))),
        ("d", int(2)),
        ("c", value(StringValue("1".into()))),
        ("b", array([int(1), int(2)])),
        ("a", map([("k", int(1))])),
    ];
    let writes = ascending.map(|(id, v)| set(&format!("c/{id}"), [("v", v), ("same", int(0))]));
    let pair = Pair::start(|_| {}).await;
    pair.write(writes.into_iter().chain([set("c/z", [])])).await.unwrap();
    pair
}

fn field(path: &str) -> Option<FieldReference> {
    Some(FieldReference { field_path: path.into() })
}

fn test(path: &str, operator: Operator, operand: Value) -> Filter {
    let filter = FieldFilter { field: field(path), op: operator.into(), value: Some(operand) };
    Filter { filter_type: Some(FilterType::FieldFilter(filter)) }
}

fn unary(operator: unary_filter::Operator) -> Filter {
    let operand_type = field("v").map(unary_filter::OperandType::Field);
    let filter = UnaryFilter { op: operator.into(), operand_type };
    Filter { filter_type: Some(FilterType::UnaryFilter(filter)) }
}

fn join(operator: composite_filter::Operator, filters: [Filter; 2]) -> Filter {
    let filter = CompositeFilter { op: operator.into(), filters: filters.into() };
    Filter { filter_type: Some(FilterType::CompositeFilter(filter)) }
}

fn ordered(order: &[(&str, Direction)]) -> StructuredQuery {
    let order_by =
        order.iter().map(|&(path, way)| Order { field: field(path), direction: way.into() });
    StructuredQuery {
        from: vec![CollectionSelector { collection_id: "c".into(), all_descendants: false }],
        order_by: order_by.collect(),
        ..Default::default()
    }
}

/// The results' ids, which are one letter each.
async fn ids(pair: &Pair, query: StructuredQuery) -> Result<String, Code> {
    let query_type = Some(fs::run_query_request::QueryType::StructuredQuery(query));
    let request = fs::RunQueryRequest { parent: ROOT.into(), query_type, ..Default::default() };
    let (replies, code) = drain(pair.firestore().run_query(request).await).await;
    let ids = replies.into_iter().filter_map(|reply| reply.document?.name.pop());
    if code == Code::Ok { Ok(ids.collect()) } else { Err(code) }
}

#[tokio::test]
async fn a_filter_picks_documents_and_an_inequality_orders_them() {
    use composite_filter::Operator::{And, Or};
    let cases = [
        (test("v", Equal, value(DoubleValue(1.0))), "f"),
        (test("v.k", Equal, int(1)), "a"),
        (test("v", GreaterThan, int(1)), "ed"),
        (test("v", LessThanOrEqual, int(2)), "fed"),
        (test("v", NotEqual, int(1)), "gedcba"),
        (test("v", In, array([int(1), int(2)])), "df"),
        (test("v", NotIn, array([int(1), int(2)])), "gecba"),
        (test("v", In, array([int(1), value(NullValue(0)), value(DoubleValue(f64::NAN))])), "f"),
        (test("v", NotIn, array([value(NullValue(0))])), ""),
        (test("v", ArrayContains, int(2)), "b"),
        (test("v", ArrayContainsAny, array([int(2), int(3)])), "b"),
        (unary(unary_filter::Operator::IsNull), "h"),
        (unary(unary_filter::Operator::IsNan), "g"),
        (unary(unary_filter::Operator::IsNotNull), "gfedcba"),
        (join(And, [test("v", GreaterThanOrEqual, int(1)), test("v", LessThan, int(2))]), "fe"),
        (join(Or, [test("v", Equal, int(1)), test("v", Equal, int(2))]), "df"),
    ];
    let pair = filled().await;
    for (filter, expected) in cases {
        let query = StructuredQuery { r#where: Some(filter.clone()), ..ordered(&[]) };
        assert_eq!(ids(&pair, query).await, Ok(expected.into()), "{filter:?}");
    }
}

#[tokio::test]
async fn an_order_goes_by_type_then_value_then_name_between_its_cursors() {
    use Direction::{Ascending, Descending};
    let cursor = |values: &[Value], before| Some(Cursor { values: values.into(), before });
    let (up, down) = (|| ordered(&[("v", Ascending)]), || ordered(&[("v", Descending)]));
    let tied = ordered(&[("same", Ascending), ("__name__", Ascending)]);
    let after_f = cursor(&[int(0), value(ReferenceValue(name("c/f")))], false);
    let cases = [
        (up(), "hgfedcba"),
        (down(), "abcdefgh"),
        (ordered(&[("same", Descending)]), "hgfedcba"),
        (StructuredQuery { offset: 1, limit: Some(2), ..up() }, "gf"),
        (
            StructuredQuery {
                start_at: cursor(&[int(1)], true),
                end_at: cursor(&[int(2)], true),
                ..up()
            },
            "fe",
        ),
        (
            StructuredQuery {
                start_at: cursor(&[int(2)], false),
                end_at: cursor(&[int(1)], false),
                ..down()
            },
            "ef",
        ),
        (StructuredQuery { start_at: after_f, ..tied }, "gh"),
    ];
    let pair = filled().await;
    for (query, expected) in cases {
        assert_eq!(ids(&pair, query.clone()).await, Ok(expected.into()), "{query:?}");
    }
}

#[tokio::test]
async fn an_inequality_cannot_be_read_in_name_order() {
    let r#where = Some(test("v", GreaterThan, int(1)));
    let query = StructuredQuery { r#where, ..ordered(&[("__name__", Direction::Ascending)]) };
    assert_eq!(ids(&filled().await, query).await, Err(Code::InvalidArgument));
}
