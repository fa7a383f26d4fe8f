//! A query's filters.

use std::cmp::Ordering;

use tonic::Status;

use super::compare::{Type, compare};
use super::fields::Field;
use super::v1::structured_query::field_filter::Operator;
use super::v1::structured_query::filter::FilterType;
use super::v1::structured_query::{self, UnaryFilter, composite_filter, unary_filter};
use super::v1::value::ValueType;
use super::v1::{Document, Value};
use super::value;

pub(super) enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Test(Test),
}

pub(super) struct Test {
    pub(super) field: Field,
    pub(super) operator: Operator,
    pub(super) operand: Value,
}

impl Filter {
    pub(super) fn parse(filter: &structured_query::Filter) -> Result<Self, Status> {
        match &filter.filter_type {
            Some(FilterType::CompositeFilter(composite)) => {
                require!(!composite.filters.is_empty(), "a composite filter is empty");
                let parts = composite.filters.iter().map(Self::parse).collect::<Result<_, _>>()?;
                match composite.op() {
                    composite_filter::Operator::And => Ok(Self::All(parts)),
                    composite_filter::Operator::Or => Ok(Self::Any(parts)),
                    composite_filter::Operator::Unspecified => Err(no_operator()),
                }
            }
            Some(FilterType::FieldFilter(filter)) => {
                let operand = filter.value.clone().unwrap_or_default();
                Test::new(Field::parse(filter.field.as_ref())?, filter.op(), operand)
                    .map(Self::Test)
            }
            Some(FilterType::UnaryFilter(filter)) => Test::unary(filter).map(Self::Test),
            None => Err(Status::invalid_argument("a filter has no type")),
        }
    }

    pub(super) fn passes(&self, document: &Document) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.passes(document)),
            Self::Any(parts) => parts.iter().any(|part| part.passes(document)),
            Self::Test(test) => test.field.of(document).is_some_and(|found| test.passes(&found)),
        }
    }

    /// The tests that every result passes.
    pub(super) fn required(&self) -> Vec<&Test> {
        match self {
            Self::All(parts) => parts.iter().flat_map(Self::required).collect(),
            Self::Any(_) => Vec::new(),
            Self::Test(test) => vec![test],
        }
    }

    /// The fields that the results must be ordered by.
    pub(super) fn inequalities(&self) -> Vec<&Field> {
        use Operator::*;
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().flat_map(Self::inequalities).collect()
            }
            Self::Test(Test {
                operator: Equal | In | ArrayContains | ArrayContainsAny, ..
            }) => Vec::new(),
            Self::Test(test) => vec![&test.field],
        }
    }
}

impl Test {
    fn new(field: Field, operator: Operator, operand: Value) -> Result<Self, Status> {
        match operator {
            Operator::Unspecified => return Err(no_operator()),
            Operator::In | Operator::NotIn | Operator::ArrayContainsAny => {
                require!(
                    !items(&operand).is_empty(),
                    "{} needs an array of values",
                    operator.as_str_name()
                );
            }
            _ => {}
        }
        Ok(Self { field, operator, operand })
    }

    fn unary(filter: &UnaryFilter) -> Result<Self, Status> {
        let (null, nan) = (ValueType::NullValue(0), ValueType::DoubleValue(f64::NAN));
        let (operator, operand) = match filter.op() {
            unary_filter::Operator::IsNull => (Operator::Equal, null),
            unary_filter::Operator::IsNotNull => (Operator::NotEqual, null),
            unary_filter::Operator::IsNan => (Operator::Equal, nan),
            unary_filter::Operator::IsNotNan => (Operator::NotEqual, nan),
            unary_filter::Operator::Unspecified => return Err(no_operator()),
        };
        let field =
            filter.operand_type.as_ref().map(|unary_filter::OperandType::Field(field)| field);
        Self::new(Field::parse(field)?, operator, value(operand))
    }

    fn passes(&self, found: &Value) -> bool {
        let operand = &self.operand;
        let in_range = |side: fn(Ordering) -> bool| {
            Type::of(found) == Type::of(operand) && side(compare(found, operand))
        };
        // Null and NaN equal nothing in an array.
        let holds = |array, wanted| {
            !matches!(Type::of(wanted), Type::Null | Type::NaN)
                && items(array).iter().any(|item| compare(item, wanted).is_eq())
        };
        let is_null = |value| Type::of(value) == Type::Null;
        match self.operator {
            Operator::LessThan => in_range(Ordering::is_lt),
            Operator::LessThanOrEqual => in_range(Ordering::is_le),
            Operator::GreaterThan => in_range(Ordering::is_gt),
            Operator::GreaterThanOrEqual => in_range(Ordering::is_ge),
            Operator::Equal => in_range(Ordering::is_eq),
            Operator::NotEqual => !is_null(found) && compare(found, operand).is_ne(),
            Operator::In => holds(operand, found),
            Operator::NotIn => {
                !is_null(found) && !holds(operand, found) && !items(operand).iter().any(is_null)
            }
            Operator::ArrayContains => holds(found, operand),
            Operator::ArrayContainsAny => items(operand).iter().any(|item| holds(found, item)),
            Operator::Unspecified => false,
        }
    }
}

/// Empty for anything but an array.
fn items(array: &Value) -> &[Value] {
    match &array.value_type {
        Some(ValueType::ArrayValue(array)) => &array.values,
        _ => &[],
    }
}

fn no_operator() -> Status {
    Status::invalid_argument("a filter has no operator")
}
