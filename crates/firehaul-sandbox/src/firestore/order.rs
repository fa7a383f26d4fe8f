//! A query's order, and its cursors.

use std::cmp::Ordering;

use tonic::Status;

use super::compare::{compare, first_difference};
use super::fields::Field;
use super::filter::Filter;
use super::v1::structured_query::Direction;
use super::v1::{Cursor, Document, StructuredQuery, Value};
use crate::call::unserved;

pub(super) struct Order {
    /// The query's own fields, then those of its inequalities, then the name.
    fields: Vec<(Field, Direction)>,
    start: Option<Cursor>,
    end: Option<Cursor>,
}

impl Order {
    pub(super) fn new(query: &StructuredQuery, filter: &Filter) -> Result<Self, Status> {
        let mut fields = Vec::new();
        for order in &query.order_by {
            let field = Field::parse(order.field.as_ref())?;
            require!(
                fields.iter().all(|(other, _)| *other != field),
                "a field is ordered by twice"
            );
            fields.push((field, order.direction().max(Direction::Ascending)));
        }
        let longest = query.start_at.iter().chain(&query.end_at).map(|cursor| cursor.values.len());
        require!(
            longest.max().unwrap_or(0) <= fields.len(),
            "a cursor has more values than the query has orders"
        );

        let direction = fields.last().map_or(Direction::Ascending, |(_, direction)| *direction);
        let mut implied = filter.inequalities();
        implied.sort();
        for field in implied.into_iter().chain([&Field::Name]) {
            if fields.iter().all(|(given, _)| given != field) {
                fields.push((field.clone(), direction));
            }
        }
        require!(
            matches!(fields.last(), Some((Field::Name, _))),
            "order by clause cannot contain more fields after the key"
        );
        if fields == [(Field::Name, Direction::Descending)] {
            return Err(unserved("a descending scan of names"));
        }
        Ok(Self { fields, start: query.start_at.clone(), end: query.end_at.clone() })
    }

    pub(super) fn is_by_name(&self) -> bool {
        self.fields.len() == 1
    }

    /// The documents that have every ordered field and lie between the cursors, in order.
    pub(super) fn sort(&self, documents: impl Iterator<Item = Document>) -> Vec<Document> {
        let placed = |document: Document| {
            let values =
                self.fields.iter().map(|(field, _)| Some(field.of(&document)?.into_owned()));
            Some((values.collect::<Option<Vec<_>>>()?, document))
        };
        let is_past = |place: &[Value], cursor: &Cursor| match self.compare(place, &cursor.values) {
            Ordering::Equal => cursor.before,
            order => order.is_gt(),
        };
        let mut placed = Vec::from_iter(documents.filter_map(placed).filter(|(place, _)| {
            self.start.as_ref().is_none_or(|start| is_past(place, start))
                && self.end.as_ref().is_none_or(|end| !is_past(place, end))
        }));
        placed.sort_by(|(a, _), (b, _)| self.compare(a, b));
        placed.into_iter().map(|(_, document)| document).collect()
    }

    /// Compares as many values as the shorter side has.
    fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let pairs = a.iter().zip(b).zip(&self.fields);
        first_difference(pairs.map(|((a, b), (_, direction))| match direction {
            Direction::Descending => compare(b, a),
            _ => compare(a, b),
        }))
    }
}
