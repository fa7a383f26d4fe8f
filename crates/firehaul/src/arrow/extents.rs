//! Where the rows of a nested array lie in its child.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::RunEndIndexType;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait};

pub(super) type Extents<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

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

pub(super) fn runs<R: RunEndIndexType>(
    array: &dyn Array,
) -> (Box<dyn Fn(usize) -> usize + '_>, &ArrayRef) {
    let runs = array.as_run::<R>();
    (Box::new(|row| runs.get_physical_index(row)), runs.values())
}
