//! Named columns, read side by side as the fields of a map.

use std::cell::OnceCell;

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;
use foldhash::{HashMap, HashSet};

use super::column::Column;
use super::kinds::null_is_missing;
use super::marks::{self, MarksByName};
use crate::message::Quoted;
use crate::record::{Field, Fields, Invalid, Record, Span};

struct Member<'a> {
    name: &'a str,
    key: Span,
    null_is_missing: bool,
    column: Column<'a>,
}

/// The columns of a schema or a struct.
pub(super) struct Members<'a> {
    list: Vec<Member<'a>>,
    places: OnceCell<HashMap<&'a str, usize>>,
    /// The fields whose columns someone has dropped or cleared. What the rest says of them is void.
    removed: HashSet<String>,
}

impl<'a> Members<'a> {
    pub(super) fn new(
        columns: impl Iterator<Item = (&'a FieldRef, &'a ArrayRef)>,
        marks: &MarksByName,
        parent: &str,
        names: &mut String,
    ) -> Result<Self, String> {
        let mut seen = HashSet::default();
        let member = |(field, array): (&'a FieldRef, &'a ArrayRef)| {
            let (name, path) = (field.name().as_str(), [parent, field.name()].concat());
            if !seen.insert(name) {
                return Err(format!("there are two columns {}; rename one", Quoted(&path)));
            }
            let key = Span::new(names.len(), names.len() + name.len());
            names.push_str(name);
            let marks = marks.get(name).unwrap_or(&marks::NONE);
            let column = Column::new(array.as_ref(), field, marks, &path, names)?;
            Ok(Member {
                name,
                key,
                null_is_missing: null_is_missing(&marks.restore(field)),
                column,
            })
        };
        let list = columns.map(member).collect::<Result<_, _>>()?;
        let removed = marks.iter().filter(|(name, marks)| {
            marks.had_column() && (marks.is_cleared || !seen.contains(name.as_str()))
        });
        let removed = removed.map(|(name, _)| name.clone()).collect();
        Ok(Self { list, places: OnceCell::new(), removed })
    }

    #[inline]
    pub(super) fn push(
        &self,
        row: usize,
        patches: Option<Fields<'_>>,
        record: &mut Record,
    ) -> Result<(), Invalid> {
        let Some(patches) = patches else { return push_unpatched(&self.list, row, record) };
        // There may be a thousand columns for each patch, so it is the patches that are looked up.
        let places = self
            .places
            .get_or_init(|| self.list.iter().map(|member| member.name).zip(0..).collect());
        let place = |patch: &Field<'_>| places.get(patch.key()).copied().unwrap_or(self.list.len());
        let patches = patches.filter(|patch| !self.removed.contains(patch.key()));
        let mut patches = Vec::from_iter(patches.map(|patch| (place(&patch), patch)));
        patches.sort_by_key(|&(place, _)| place);
        let mut next = 0;
        for (place, patch) in patches {
            let member = self.list.get(place);
            if member.is_some_and(|member| member.column.was_set_to_null(row, patch)) {
                continue;
            }
            push_unpatched(&self.list[next.min(place)..place], row, record)?;
            next = place + 1;
            match member {
                Some(member) => member.column.push(row, member.key, Some(patch), record)?,
                None => record.push(patch.key(), patch.value()),
            }
        }
        push_unpatched(self.list.get(next..).unwrap_or_default(), row, record)
    }
}

#[inline]
fn push_unpatched(members: &[Member<'_>], row: usize, record: &mut Record) -> Result<(), Invalid> {
    let mut present =
        members.iter().filter(|member| !(member.null_is_missing && member.column.is_null(row)));
    present.try_for_each(|member| member.column.push(row, member.key, None, record))
}
