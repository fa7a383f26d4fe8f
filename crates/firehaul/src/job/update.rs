//! The backfill: a transform applied to each record in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{End, Monitor, Options, Report, StoreSource, describe};
use crate::message::{Quoted, message, option};
use crate::pipeline::{Effect, Emitter, SharedTransform, Stages, Transform};
use crate::record::compare::{self, FieldDifference, changes, data, first_difference};
use crate::record::{Piece, is_reserved};
use crate::store::Model;
use crate::{Error, Field, Invalid, Record, Rules, Selection};

/// How many records' changes a rehearsal shows, and how many of each one's.
const SHOWN: usize = 5;

/// Applies a transform to each record that a selection picks, and writes only the fields that it changes.
///
/// On Firestore each write is conditional on the version that was read; if another write came first, the document is
/// read again and the transform applied to that. It never takes effect twice on one record: where that cannot be
/// known, the record ends in doubt. On Bigtable the transform sees each column's newest value.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Update {
    /// The store, and what to change of it.
    pub from: StoreSource,
    /// Gives each record as it should be, or nothing to leave it alone.
    #[serde(rename = "jq")]
    pub transform: SharedTransform,
    /// Reads the real data, and writes to an embedded sandbox. See [`StoreTarget::rehearse`](super::StoreTarget::rehearse).
    #[serde(default)]
    pub rehearse: bool,
}

impl Update {
    /// One that writes for real.
    pub fn new(from: StoreSource, transform: impl Into<SharedTransform>) -> Self {
        Self { from, transform: transform.into(), rehearse: false }
    }

    pub(super) fn ends(&mut self) -> [End<'_>; 2] {
        [End::Source(&mut self.from), End::None]
    }

    pub(super) async fn run(self, options: &Options, monitor: &Monitor) -> Result<Report, Error> {
        let selection = self.from.selection.clone();
        if !selection.select.is_empty() || selection.at.is_some() {
            return Err(Error::Usage(message!(
                "update reads whole documents as they are now, so it does not take {} or {}",
                option("select"),
                option("at")
            )));
        }
        let target = self.from.in_place(self.rehearse).open(Rules::default(), options).await?;
        let model = target.model();
        let reading = model.reading_to_change(Selection { keys_only: false, ..selection });
        let preview = self.rehearse.then(|| (monitor.clone(), AtomicUsize::new(0)));
        let parts = Stages {
            description: describe(&self),
            source: self.from.open_as(&reading, options, monitor)?,
            transform: Some(Change { transform: self.transform, model, preview }.into()),
            target,
            effect: Effect { is_conditional: true, is_cumulative: true, ..Effect::default() },
        };
        parts.run(options, monitor).await.map(Report::of_store)
    }
}

/// Gives the write that changes a stored record as `transform` would.
struct Change {
    transform: SharedTransform,
    model: Arc<dyn Model>,
    /// Who sees the first changes, and how many there have been.
    preview: Option<(Monitor, AtomicUsize)>,
}

impl Transform for Change {
    fn apply(&self, stored: &Record, out: &mut Emitter<'_>) -> Result<(), Invalid> {
        match stored.piece {
            Piece::Whole => {}
            Piece::First => {
                let cause = message!(
                    "the row is too wide for the filter to see it whole; narrow it with {}",
                    option("family")
                );
                return Err(Invalid::new(cause));
            }
            Piece::Later => return Ok(()),
        }
        let (before, mut results) = (self.model.plain(stored)?, out.inner());
        self.transform.0.apply(&before, &mut results)?;
        let after = match &results.results[..] {
            [] => return Ok(()),
            [after] => after,
            _ => {
                return Err(Invalid::new(
                    "the filter gave more than one result, and an update changes one record",
                ));
            }
        };
        check_controls(&before, after)?;
        if changes(data(&before), data(after)).next().is_none() {
            return Ok(());
        }
        let (write, evidence) = self.model.change(stored, &before, after, &out.stamp)?;
        self.show(&before, after);
        out.evidence = Some(evidence);
        out.emit(write)
    }
}

impl Change {
    fn show(&self, before: &Record, after: &Record) {
        let Some((monitor, _)) =
            self.preview.as_ref().filter(|(_, shown)| shown.fetch_add(1, Relaxed) < SHOWN)
        else {
            return;
        };
        let innermost = |(_, old, new)| match (old, new) {
            (Some(old), Some(new)) => first_difference(old, new),
            lone => Some(lone),
        };
        let line =
            |FieldDifference { field, values: [old, new] }| format!("\n  {field}: {old} → {new}");
        let shown = changes(data(before), data(after)).filter_map(innermost).take(SHOWN);
        let lines = String::from_iter(shown.map(compare::describe).map(line));
        monitor.note(format!(
            "{} would change:{lines}",
            Quoted(&self.model.key_text(before.stored_key()))
        ));
    }
}

fn check_controls(before: &Record, after: &Record) -> Result<(), Invalid> {
    let key = before.fields().next().expect("the key comes first");
    let is_key =
        |field: Field<'_>| field.key() == key.key() && first_difference(key, field).is_none();
    match after.fields().find(|&field| is_reserved(field.key_bytes()) && !is_key(field)) {
        Some(control) => Err(control
            .invalid("cannot be set by an update, which keeps each record's key and operation")),
        None => Ok(()),
    }
}
