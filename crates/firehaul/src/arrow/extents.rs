//! Where the rows of a nested array lie in its child.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::RunEndIndexType;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait};
use arrow_schema::DataType;

pub(super) type Extents<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;
pub(super) type Position<'a> = Box<dyn Fn(usize) -> usize + 'a>;

pub(super) fn between<O: OffsetSizeTrait>(offsets: &[O]) -> Extents<'_> {
    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

pub(super) fn lists<O: OffsetSizeTrait>(array: &dyn Array) -> (Extents<'_>, &ArrayRef) {
    let list = array.as_list::<O>();
    (between(list.value_offsets()), list.values())
}

pub(super) fn list_views<O: OffsetSizeTrait>(array: &dyn Array) -> (Extents<'_>, &ArrayRef) {
    let list = array.as_list_view::<O>();
    let extents = |row| {
        let start = list.value_offset(row).as_usize();
        start..start + list.value_size(row).as_usize()
    };
    (Box::new(extents), list.values())
}

/// Where the keys and the values are, if these are a map's entries as a program with no map type writes them.
pub(super) fn pairs(entries: &ArrayRef) -> Option<[(Position<'_>, &ArrayRef); 2]> {
    let (extents, items) = match entries.data_type() {
        DataType::Struct(_) => {
            let halves: &[ArrayRef; 2] = entries.as_struct().columns().try_into().ok()?;
            return Some(halves.each_ref().map(|half| (Box::new(|row| row) as _, half)));
        }
        // pandas writes lists of two, and gives them the null type if there are none.
        DataType::List(_) => lists::<i32>(entries),
        DataType::LargeList(_) => lists::<i64>(entries),
        DataType::Null if entries.is_empty() => (between::<i32>(&[]), entries),
        _ => return None,
    };
    let first = if entries.is_empty() { 0 } else { extents(0).start };
    let half = |half: usize| (Box::new(move |row: usize| first + 2 * row + half) as _, items);
    (0..entries.len()).all(|row| extents(row).len() == 2).then(|| [half(0), half(1)])
}

pub(super) fn runs<R: RunEndIndexType>(array: &dyn Array) -> (Position<'_>, &ArrayRef) {
    let runs = array.as_run::<R>();
    (Box::new(|row| runs.get_physical_index(row)), runs.values())
}
