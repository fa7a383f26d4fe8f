//! A selection as queries, and where to cut them.

use futures::{StreamExt, TryStreamExt, stream};
use tonic::Code;

use super::clauses::{self, all_of, compare};
use super::field_path::FieldPath;
use super::matching::Condition;
use super::order::{by_name, full_order, ranges, reference, spell};
use super::proto::structured_query::field_filter::Operator;
use super::proto::structured_query::{CollectionSelector, Projection};
use super::proto::{self, StructuredQuery, partition_query_request, run_query_request};
use super::walk::Shape;
use super::{Firestore, Reader, name};
use crate::Error;
use crate::read::Selection;

/// Collections past this many are not listed. They are read all the same, in the last part.
const MOST_LISTED: usize = 3000;

/// With more collections than this, cuts fall only between them.
const MOST_PARTITIONED: usize = 100;

pub(super) struct Plan {
    /// The query for an addressed document itself, and its parent.
    own: Option<(String, StructuredQuery)>,
    /// The query for everything else, and its parent.
    rest: Option<(String, StructuredQuery)>,
    can_cut: bool,
    is_group: bool,
    pub(super) is_by_name: bool,
    pub(super) conditions: Vec<Condition>,
}

impl Plan {
    pub(super) fn new(
        store: &Firestore,
        selection: &Selection,
        shape: &Shape,
        fields: &[FieldPath],
    ) -> Result<Self, Error> {
        let (parent, collection) = store.place();
        let is_ordered = !selection.order_by.is_empty() || selection.limit.is_some();
        let is_query = is_ordered || selection.group || !selection.filters.is_empty();
        if is_query && collection.is_none() {
            return Err(Error::Usage(
                "--where, --order-by, --limit and --group need an address that ends with a collection".into(),
            ));
        }
        let filters = selection.filters.iter().map(|text| clauses::filter(text, shape));
        let (conditions, filters): (Vec<Condition>, _) = filters.collect::<Result<_, _>>()?;
        let limit = selection.limit.map(i32::try_from).transpose();
        let limit = limit
            .map_err(|_| Error::Usage("Firestore takes a limit of at most 2,147,483,647".into()))?;
        let fields = Vec::from_iter(fields.iter().map(FieldPath::reference));
        let mut query = StructuredQuery {
            select: (!fields.is_empty()).then_some(Projection { fields }),
            r#where: all_of(filters),
            order_by: spell(&clauses::order(&selection.order_by)?),
            limit,
            ..Default::default()
        };
        query.order_by = spell(&full_order(&query)?);
        let is_by_name = query.order_by == by_name();
        let can_cut = !is_ordered
            && is_by_name
            && !conditions.iter().any(|condition| condition.path.is_name());

        let name_is =
            |operator, name: String| compare(&FieldPath::name(), operator, reference(name));
        let is_document = collection.is_none() && store.0.extent.ids > 0;
        let own = parent.rsplit_once('/').and_then(|(collection, _)| collection.rsplit_once('/'));
        let own = own.filter(|_| is_document).map(|(grandparent, id)| {
            let r#where = Some(name_is(Operator::Equal, parent.into()));
            (
                grandparent.into(),
                StructuredQuery { from: from(id, false), r#where, ..query.clone() },
            )
        });
        match collection {
            Some(id) if is_query || selection.shallow => query.from = from(id, selection.group),
            Some(id) => {
                // With no id, a query takes every collection, and only names can confine it.
                query.from = from("", true);
                query.r#where = all_of(vec![
                    name_is(Operator::GreaterThanOrEqual, name::first_in(parent, id)),
                    name_is(Operator::LessThan, name::first_in(parent, &name::next_id(id))),
                ]);
            }
            None => query.from = from("", !selection.shallow),
        }
        let is_empty = limit == Some(0) || (is_document && selection.shallow);
        let rest = (!is_empty).then(|| (parent.into(), query));
        Ok(Self { own, rest, can_cut, is_group: selection.group, is_by_name, conditions })
    }

    /// About `wanted` requests, or fewer, in name order.
    pub(super) async fn requests(
        &self,
        reader: &Reader,
        wanted: usize,
    ) -> Result<Vec<proto::RunQueryRequest>, Error> {
        let mut queries = Vec::from_iter(self.own.clone());
        if let Some((parent, query)) = &self.rest {
            let mut cuts = Vec::new();
            if self.can_cut && wanted > 1 {
                cuts = self.cuts(reader, query.from[0].all_descendants, wanted).await?;
            }
            queries.extend(ranges(query, &cuts).into_iter().map(|query| (parent.clone(), query)));
        }
        let request = |(parent, query)| proto::RunQueryRequest {
            parent,
            query_type: Some(run_query_request::QueryType::StructuredQuery(query)),
            consistency_selector: reader
                .read_time
                .map(run_query_request::ConsistencySelector::ReadTime),
            ..Default::default()
        };
        Ok(queries.into_iter().map(request).collect())
    }

    /// Fewer than `wanted` names, in order. Any name that the query could give is a sound cut, so a poor choice
    /// costs only speed.
    async fn cuts(
        &self,
        reader: &Reader,
        is_deep: bool,
        wanted: usize,
    ) -> Result<Vec<String>, Error> {
        let (parent, collection) = reader.store.place();
        let ids = match collection {
            Some(id) => vec![id.to_owned()],
            None => if_served(reader.collections().take(MOST_LISTED).try_collect().await)?,
        };
        let mut cuts = Vec::from_iter(ids.iter().skip(1).map(|id| name::first_in(parent, id)));
        if ids.len() <= MOST_PARTITIONED {
            let points = stream::iter(ids).map(|id| points(reader, id, wanted));
            let points = points.buffer_unordered(reader.pace.qos().max_parallelism());
            // The points lie in collections of these ids anywhere in the database.
            let scope =
                if self.is_group { format!("{parent}/") } else { reader.store.0.prefix.clone() };
            let points = if_served(points.try_concat().await)?;
            let depth = if is_deep { usize::MAX } else { parent.split('/').count() + 2 };
            let shorten = |name: &String| Vec::from_iter(name.split('/').take(depth)).join("/");
            cuts.extend(points.iter().filter(|name| name.starts_with(&scope)).map(shorten));
        }
        name::sort(&mut cuts);
        let parts = wanted.min(cuts.len() + 1);
        Ok((1..parts).map(|part| cuts[part * (cuts.len() + 1) / parts - 1].clone()).collect())
    }
}

async fn points(reader: &Reader, id: String, wanted: usize) -> Result<Vec<String>, Error> {
    let query =
        StructuredQuery { from: from(&id, true), order_by: by_name(), ..Default::default() };
    let request = proto::PartitionQueryRequest {
        parent: reader.store.0.root.trim_end_matches('/').into(),
        partition_count: i64::try_from(wanted - 1).unwrap_or(i64::MAX),
        query_type: Some(partition_query_request::QueryType::StructuredQuery(query)),
        ..Default::default()
    };
    reader.partition_points(request).await
}

fn from(id: &str, all_descendants: bool) -> Vec<CollectionSelector> {
    vec![CollectionSelector { collection_id: id.into(), all_descendants }]
}

/// A scan can do without these names. If the cause affects reading too, the first read reports it.
fn if_served(names: Result<Vec<String>, Error>) -> Result<Vec<String>, Error> {
    use Code::{FailedPrecondition, InvalidArgument, PermissionDenied, Unimplemented};
    match names {
        Err(Error::Service(status))
            if matches!(
                status.code(),
                Unimplemented | PermissionDenied | InvalidArgument | FailedPrecondition
            ) =>
        {
            Ok(Vec::new())
        }
        other => other,
    }
}
