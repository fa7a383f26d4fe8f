//! Telling a column that someone has cleared from one that was null all along.
//!
//! A misfit is null in its column, so its own row cannot show that the column was cleared. The other rows can. The
//! marks count a column's gaps, which are the nulls that stand for no misfit. No choice of rows has more of them.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields as ArrowFields};
use foldhash::{HashMap, HashSet};

use super::REST;
use super::kinds::Meaning;
use super::marks::{self, MarksByName};
use super::read::{Rows, SpecialColumns};
use crate::Error;
use crate::record::{Field, Invalid, Record, Value};

/// The names on the way to a column, through structs.
type Path = Vec<String>;

/// Finds the columns of a table that have been set all to null, so that [`REST`] does not fill them again.
///
/// Let it [`observe`](Self::observe) the table's batches in order. Read them with
/// [`for_each_record`](Self::for_each_record) once it [is settled](Self::is_settled), or has seen the last.
#[derive(Debug, Default)]
pub struct ClearedColumns {
    /// The columns that have shown no value yet. Absent before the first batch.
    empty: Option<HashSet<Path>>,
    /// Those of them that have misfits, by the text of their rows' marks.
    suspects: HashMap<String, Vec<Suspect>>,
}

#[derive(Debug)]
struct Suspect {
    path: Path,
    meaning: Option<Meaning>,
    gaps_at_first: u64,
    gaps: u64,
}

impl ClearedColumns {
    /// Takes the next batch into account.
    pub fn observe(&mut self, batch: &RecordBatch) {
        let mut empty = HashSet::default();
        if batch.column_by_name(REST).is_some() {
            find_empty(batch.schema_ref().fields(), batch.columns(), None, &[], &mut empty);
        }
        empty.retain(|path| {
            *path != [REST] && self.empty.as_ref().is_none_or(|before| before.contains(path))
        });
        for suspects in self.suspects.values_mut() {
            suspects.retain(|suspect| empty.contains(&suspect.path));
        }
        if !empty.is_empty() {
            self.count_gaps(batch, &empty);
        }
        self.empty = Some(empty);
    }

    /// Whether the batches so far read the same, whatever comes after them.
    pub fn is_settled(&self) -> bool {
        self.suspects.values().all(Vec::is_empty)
    }

    /// Whether that also holds for every batch to come.
    #[cfg(feature = "parquet")]
    pub(crate) fn is_final(&self) -> bool {
        self.empty.as_ref().is_some_and(HashSet::is_empty)
    }

    /// As [`for_each_record`](super::for_each_record), for a batch or a slice of the observed table.
    pub fn for_each_record(
        &self,
        batch: &RecordBatch,
        mut each: impl FnMut(Result<&Record, Invalid>),
    ) -> Result<(), Error> {
        let mut rows = Rows::new(batch, self).map_err(Error::usage)?;
        for row in 0..batch.num_rows() {
            each(rows.get(row).and_then(|record| record.check().map(|()| record)));
        }
        Ok(())
    }

    /// Notes in the marks which of this batch's columns are cleared.
    pub(super) fn mark(&self, batch: &RecordBatch, marks: &mut MarksByName) {
        let suspects = self.suspects.values().flatten();
        for suspect in suspects.filter(|suspect| suspect.gaps > suspect.gaps_at_first) {
            marks::find(marks, &suspect.path).into_iter().for_each(|marks| marks.is_cleared = true);
        }
        // A sample counts no gaps. But no schema of ours has the null type, so someone has put that column there.
        let fields = batch.schema_ref().fields().iter();
        for field in fields.filter(|field| *field.data_type() == DataType::Null) {
            if let Some(marks) = marks.get_mut(field.name()) {
                marks.is_cleared |= marks.gaps.is_none();
            }
        }
    }

    /// What is damaged is passed over here, and reported when its row is read.
    fn count_gaps(&mut self, batch: &RecordBatch, empty: &HashSet<Path>) {
        let Ok(special) = SpecialColumns::new(batch) else { return };
        let (mut scratch, mut rest) = (Record::new(), Record::new());
        for row in 0..batch.num_rows() {
            let Ok(text) = special.types(row, &mut scratch) else { continue };
            if !self.suspects.contains_key(text) {
                let mut marks = special.marks(text).unwrap_or_default();
                let suspects = empty.iter().filter_map(|path| Suspect::new(path, &mut marks));
                self.suspects.insert(text.into(), suspects.collect());
            }
            let suspects = self.suspects.get_mut(text).expect("they were just listed");
            if suspects.is_empty() {
                continue;
            }
            scratch.clear();
            let json = special.rest(row, &mut scratch).ok().flatten();
            if rest.parse_json(json.unwrap_or("{}")).is_ok() {
                suspects.iter_mut().for_each(|suspect| suspect.count(&rest));
            }
        }
    }
}

impl Suspect {
    fn new(path: &Path, marks: &mut MarksByName) -> Option<Self> {
        let marks = marks::find(marks, path)?;
        let (meaning, gaps_at_first) = (marks.first_meaning(), marks.gaps?);
        Some(Self { path: path.clone(), meaning, gaps_at_first, gaps: 0 })
    }

    fn count(&mut self, rest: &Record) {
        let is_misfit = patch_at(rest, &self.path)
            .is_some_and(|patch| !self.meaning.is_some_and(|meaning| meaning.showed(patch)));
        self.gaps += u64::from(!is_misfit);
    }
}

fn patch_at<'r>(rest: &'r Record, path: &[String]) -> Option<Field<'r>> {
    let (first, others) = path.split_first()?;
    others.iter().try_fold(rest.fields().named(first)?, |outer, name| match outer.value() {
        Value::Map(members) => members.named(name),
        _ => None,
    })
}

/// Adds the paths of those columns, and of those members of structs, that are null in every row.
fn find_empty(
    fields: &ArrowFields,
    arrays: &[ArrayRef],
    outer_nulls: Option<&NullBuffer>,
    parent: &[String],
    found: &mut HashSet<Path>,
) {
    for (field, array) in fields.iter().zip(arrays) {
        let nulls = NullBuffer::union(outer_nulls, array.logical_nulls().as_ref());
        let path = || [parent, std::slice::from_ref(field.name())].concat();
        if let Some(inner) = array.as_struct_opt() {
            find_empty(inner.fields(), inner.columns(), nulls.as_ref(), &path(), found);
        }
        if nulls.map_or(0, |nulls| nulls.null_count()) == array.len() {
            found.insert(path());
        }
    }
}
