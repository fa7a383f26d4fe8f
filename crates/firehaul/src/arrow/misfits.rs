//! Which fields the rest holds, to tell the user.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow_schema::{DataType, Fields as ArrowFields};

use super::REST;
use super::kinds::Class;
use crate::message::Quoted;
use crate::record::{Fields, Value};

/// Names may be data, so only so many are counted.
const MAX_COUNTED: usize = 1000;
const MAX_SHOWN: usize = 10;

/// In how many records each field needed the rest.
#[derive(Default)]
pub(super) struct Misfits {
    records: u64,
    by_path: BTreeMap<String, u64>,
    path: String,
}

impl Misfits {
    pub(super) fn count(&mut self, rest: Fields<'_>, columns: &ArrowFields) {
        self.records += 1;
        self.count_members(rest, columns);
    }

    fn count_members(&mut self, patches: Fields<'_>, columns: &ArrowFields) {
        let parent = self.path.len();
        for patch in patches {
            self.path.push_str(patch.key());
            if let Value::Map(inner) = patch.value()
                && Class::of(&patch.value()) == Class::Map
                && let Some((_, column)) = columns.find(patch.key())
                && let DataType::Struct(members) = column.data_type()
            {
                self.path.push('.');
                self.count_members(inner, members);
            } else if let Some(count) = self.by_path.get_mut(&self.path) {
                *count += 1;
            } else if self.by_path.len() < MAX_COUNTED {
                self.by_path.insert(self.path.clone(), 1);
            }
            self.path.truncate(parent);
        }
    }

    pub(super) fn note(&self) -> Option<String> {
        let mut ranked = Vec::from_iter(&self.by_path);
        ranked.sort_by_key(|&(_, count)| Reverse(count));
        let shown = ranked.iter().take(MAX_SHOWN);
        let fields =
            Vec::from_iter(shown.map(|(path, count)| format!("{} in {count}", Quoted(path))));
        let more = if ranked.len() > MAX_SHOWN { ", and other fields" } else { "" };
        (self.records > 0).then(|| {
            format!(
                "the column {REST} holds, as JSON, what the typed columns cannot say of {} of the records: {}{more}",
                self.records,
                fields.join(", ")
            )
        })
    }
}
