//! What records that have no schema look like.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use foldhash::{HashMap, HashSet};

use super::kinds::{Class, Fit, Meaning};
use super::plan::{Missing, Plan};
use super::{REST, TYPES};
use crate::record::{Field, Record, Value};

const MAX_COLUMNS: usize = 1000;
/// A map with more names than this has data for its keys.
const MAX_STRUCT_FIELDS: usize = 200;
/// For all columns and all that is in them.
const MAX_SHAPES: usize = 4000;
/// Parquet spends two levels on each list or map, and its readers limit the depth of a schema.
const MAX_DEPTH: usize = 12;

/// Infers a schema from any number of records, in bounded memory.
#[derive(Clone, Default)]
pub struct Columns {
    records: u64,
    columns: Members,
    /// Whether some field has been left without a column.
    dropped: bool,
    /// At least the number of shapes.
    shapes: usize,
}

impl std::fmt::Debug for Columns {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Columns").field("records", &self.records).finish_non_exhaustive()
    }
}

impl Columns {
    /// Has seen no record.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes a record into account.
    pub fn observe(&mut self, record: &Record) {
        self.records += 1;
        let mut next = 0;
        for field in record.fields() {
            if matches!(field.key(), REST | TYPES) {
                self.dropped = true;
            } else {
                let shape = self.columns.entry(field.key(), &mut next, &mut self.shapes);
                shape.observe(field, 0, &mut self.shapes);
            }
        }
        self.bound();
    }

    /// Takes into account the records that `other` has seen.
    pub fn merge(&mut self, other: Self) {
        self.records += other.records;
        self.dropped |= other.dropped;
        self.shapes += other.shapes;
        self.columns.merge(other.columns);
        self.bound();
    }

    /// A schema that holds every observed record exactly. It ends with [`REST`] if one of them needs it.
    pub fn schema(&self) -> SchemaRef {
        self.plan(Missing::UnlessOnlyNull)
    }

    /// As [`schema`](Self::schema), with only the metadata that the observed records need.
    pub fn plain_schema(&self) -> SchemaRef {
        self.plan(Missing::IfSeen)
    }

    /// A schema that holds any record exactly, for when only a sample was observed. It always ends with [`REST`].
    pub fn open_schema(&self) -> SchemaRef {
        self.plan(Missing::Always)
    }

    fn plan(&self, missing: Missing) -> SchemaRef {
        let mut columns = self.columns.clone();
        if self.dropped || columns.list.len() > MAX_COLUMNS {
            columns.keep_commonest(self.records.div_ceil(100));
        }
        columns.keep_distinct_names();
        let lacks_columns = columns.list.len() < self.columns.list.len();
        // A field that lost its column and got one again has values that its shape does not count.
        let is_open = missing == Missing::Always || self.dropped;
        Plan::new(missing, is_open).schema(&columns, self.records, lacks_columns)
    }

    /// Leaves room below each limit, so that the work is not done again for every record.
    fn bound(&mut self) {
        if self.columns.list.len() > 2 * MAX_COLUMNS {
            self.dropped = true;
            self.columns.keep_commonest(0);
        }
        if self.shapes > MAX_SHAPES + MAX_SHAPES / 4 {
            self.shapes = self.columns.shapes().map(Shape::size).sum();
            while self.shapes > MAX_SHAPES {
                let shapes = self.columns.list.iter_mut().map(|(_, shape)| shape);
                let largest = shapes.max_by_key(|shape| shape.size()).expect("there are shapes");
                self.shapes -= largest.size();
                largest.shrink();
                self.shapes += largest.size();
            }
        }
    }
}

/// The fields of the maps at one place, in the order first seen.
#[derive(Clone, Default)]
pub(super) struct Members {
    pub(super) list: Vec<(Arc<str>, Shape)>,
    index: HashMap<Arc<str>, usize>,
}

impl Members {
    /// `next` is where the name is likely to be, since most records give their fields in one order.
    #[inline]
    fn entry(&mut self, name: &str, next: &mut usize, shapes: &mut usize) -> &mut Shape {
        let likely = self.list.get(*next).filter(|(known, _)| **known == *name).map(|_| *next);
        let at = likely.or_else(|| self.index.get(name).copied()).unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            *shapes += 1;
            self.index.insert(name.clone(), self.list.len());
            self.list.push((name, Shape::default()));
            self.list.len() - 1
        });
        *next = at + 1;
        &mut self.list[at].1
    }

    pub(super) fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.list.iter().map(|(_, shape)| shape)
    }

    fn merge(&mut self, other: Self) {
        for (name, shape) in other.list {
            self.entry(&name, &mut 0, &mut 0).merge(shape);
        }
    }

    fn keep_commonest(&mut self, at_least: u64) {
        let mut room = 0..MAX_COLUMNS;
        self.retain_by_rank(|_, shape| shape.count() >= at_least && room.next().is_some());
    }

    /// Of the names that SQL engines would take for one, keeps the commonest. They would rename the others.
    fn keep_distinct_names(&mut self) {
        let mut taken = HashSet::from_iter(["", REST, TYPES].map(String::from));
        self.retain_by_rank(|name, _| taken.insert(name.to_lowercase()));
    }

    /// Asks of each field whether it stays, from the commonest down.
    fn retain_by_rank(&mut self, mut stays: impl FnMut(&str, &Shape) -> bool) {
        let mut ranked: Vec<_> = std::mem::take(self).list.into_iter().enumerate().collect();
        ranked.sort_by_cached_key(|(_, (_, shape))| Reverse(shape.count()));
        ranked.retain(|(_, (name, shape))| stays(name, shape));
        ranked.sort_by_key(|&(position, _)| position);
        self.list = ranked.into_iter().map(|(_, member)| member).collect();
        self.index = self.list.iter().map(|(name, _)| name.clone()).zip(0..).collect();
    }

    /// Whether SQL engines, which ignore case and need a name, can tell the fields apart.
    pub(super) fn have_distinct_names(&self) -> bool {
        let mut seen = HashSet::default();
        self.list.iter().all(|(name, _)| !name.is_empty() && seen.insert(name.to_lowercase()))
    }
}

/// What has been seen at one place in the records.
#[derive(Clone, Default)]
pub(super) struct Shape {
    counts: [u64; Class::ALL.len()],
    /// Of maps, by name. Empty once there are `values`.
    pub(super) members: Members,
    /// Of maps, whatever the name.
    pub(super) values: Option<Box<Shape>>,
    /// Of arrays.
    pub(super) items: Option<Box<Shape>>,
    /// Whether maps and arrays here get no column.
    is_flat: bool,
}

impl Shape {
    fn observe(&mut self, field: Field<'_>, depth: usize, shapes: &mut usize) {
        let value = field.value();
        let class = Class::of(&value);
        self.counts[class as usize] += 1;
        self.is_flat |= depth == MAX_DEPTH;
        match value {
            _ if self.is_flat => {}
            Value::Array(items) => {
                *shapes += usize::from(self.items.is_none());
                let shape = self.items.get_or_insert_default();
                items.for_each(|item| shape.observe(item, depth + 1, shapes));
            }
            Value::Map(fields) if class == Class::Map => {
                let mut next = 0;
                for field in fields {
                    let shape = match &mut self.values {
                        Some(values) => values,
                        None => self.members.entry(field.key(), &mut next, shapes),
                    };
                    shape.observe(field, depth + 1, shapes);
                    if self.members.list.len() > MAX_STRUCT_FIELDS {
                        self.forget_names();
                    }
                }
            }
            _ => {}
        }
    }

    fn merge(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        if self.is_flat || other.is_flat {
            return self.flatten();
        }
        self.members.merge(other.members);
        for (own, other) in [(&mut self.items, other.items), (&mut self.values, other.values)] {
            if let Some(other) = other {
                own.get_or_insert_default().merge(*other);
            }
        }
        if self.values.is_some() || self.members.list.len() > MAX_STRUCT_FIELDS {
            self.forget_names();
        }
    }

    pub(super) fn forget_names(&mut self) {
        let values = self.values.get_or_insert_default();
        std::mem::take(&mut self.members)
            .list
            .into_iter()
            .for_each(|(_, shape)| values.merge(shape));
    }

    fn flatten(&mut self) {
        *self = Self { counts: self.counts, is_flat: true, ..Self::default() };
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(super) fn count_of(&self, class: Class) -> u64 {
        self.counts[class as usize]
    }

    fn size(&self) -> usize {
        let others = self.values.iter().chain(&self.items).map(Box::as_ref);
        1 + self.members.shapes().chain(others).map(Self::size).sum::<usize>()
    }

    /// Gives up detail at the place that has most of it.
    fn shrink(&mut self) {
        let (half, names) = (self.size() / 2, self.members.list.len());
        let others = self.values.iter_mut().chain(&mut self.items).map(Box::as_mut);
        let mut children = self.members.list.iter_mut().map(|(_, shape)| shape).chain(others);
        match children.find(|child| child.size() > half) {
            Some(child) => child.shrink(),
            None if names > 1 => self.forget_names(),
            None => self.flatten(),
        }
    }

    /// How many values fit a column at least this well.
    pub(super) fn fitting(&self, meaning: Meaning, fit: Fit) -> u64 {
        if self.is_flat && matches!(meaning, Meaning::Map | Meaning::Array) {
            return 0;
        }
        let classes = Class::ALL.into_iter().filter(|&class| meaning.fit(class) <= fit);
        classes.map(|class| self.counts[class as usize]).sum()
    }
}
