//! Named columns, read side by side as the fields of a map.

use std::cell::OnceCell;

use arrow_array::ArrayRef;
use arrow_schema::Fields as ArrowFields;
use foldhash::{HashMap, HashSet, HashSetExt};

use super::kinds::null_is_missing;
use super::marks::{self, MarksByName};
use super::read::Column;
use crate::message::Quoted;
use crate::record::{Field, Fields, Invalid, Record, Span};

pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    key: Span,
    null_is_missing: bool,
    pub(super) column: Column<'a>,
}

pub(super) fn members<'a>(
    fields: &'a ArrowFields,
    arrays: &'a [ArrayRef],
    marks: &MarksByName,
    parent: &str,
    names: &mut String,
) -> Result<Vec<Member<'a>>, String> {
    let mut seen = HashSet::with_capacity(fields.len());
    let member = |(field, array): (&'a arrow_schema::FieldRef, &'a ArrayRef)| {
        let (name, path) = (field.name().as_str(), [parent, field.name()].concat());
        if !seen.insert(name) {
            return Err(format!("there are two columns {}; rename one", Quoted(&path)));
        }
        let key = Span::new(names.len(), names.len() + name.len());
        names.push_str(name);
        let marks = marks.get(name).unwrap_or(&marks::NONE);
        let column = Column::new(array.as_ref(), field, marks, &path, names)?;
        Ok(Member { name, key, null_is_missing: null_is_missing(&marks.restore(field)), column })
    };
    fields.iter().zip(arrays).map(member).collect()
}

/// The columns of a schema or a struct.
pub(super) struct Members<'a> {
    list: Vec<Member<'a>>,
    places: OnceCell<HashMap<&'a str, usize>>,
}

impl<'a> From<Vec<Member<'a>>> for Members<'a> {
    fn from(list: Vec<Member<'a>>) -> Self {
        Self { list, places: OnceCell::new() }
    }
}

impl Members<'_> {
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
        let mut patches = Vec::from_iter(patches.map(|patch| (place(&patch), patch)));
        patches.sort_by_key(|&(place, _)| place);
        let mut next = 0;
        for (place, patch) in patches {
            push_unpatched(&self.list[next.min(place)..place], row, record)?;
            next = place + 1;
            match self.list.get(place) {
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
