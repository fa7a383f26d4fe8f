//! A scan joined to a writer: what copy, update and delete have in common.

mod feed;
mod frontier;
mod items;
mod key_list;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use self::feed::Feed;
use self::frontier::Tracker;
use self::items::Maker;
pub(super) use self::items::Step;
use self::key_list::KeyList;
use super::backup::Backup;
use super::checkpoint::{Hazard, Identity};
use super::writing::WriteJob;
use super::{Monitor, Options};
use crate::{Database, Error, Rules, Scan, Selection, Summary};

pub(super) struct Transfer {
    pub(super) command: &'static str,
    pub(super) source: Database,
    pub(super) target: Database,
    /// As the user gave it.
    pub(super) selection: Selection,
    /// The same documents or rows, in the shape that the step needs.
    pub(super) reading: Selection,
    pub(super) step: Arc<dyn Step>,
    /// Whether a write depends on what was read, so that no record may be taken twice.
    pub(super) is_computed: bool,
    /// Whether a write holds only for the version that was read. A document that has changed is then read again,
    /// and must pass the filters again.
    pub(super) is_conditional: bool,
    pub(super) backup: Option<PathBuf>,
}

impl Transfer {
    pub(super) async fn run(self, options: &Options, monitor: &Monitor) -> Result<Summary, Error> {
        if options.rules != Rules::default() {
            return Err(Error::Usage(format!(
                "{} takes no rules for keys, operations or timestamps; its records carry their own",
                self.command
            )));
        }
        let scan = Scan::new(&self.source, &self.reading, &options.qos)?;
        // Whether a document still passes the filters shows only in its fields.
        let keys_only = self.reading.keys_only && self.reading.filters.is_empty();
        let by_key = Selection { keys_only, ..self.reading.clone() };
        let by_key = Scan::new(&self.source, &by_key, &options.qos)?;
        let identity = Identity::new(self.command)
            .naming("source", self.source.to_string())
            .naming("selection", &self.selection)
            .requiring("backup", self.backup.as_deref().map(super::disk::absolute));
        let hazard = match self.backup {
            Some(_) => Some(Hazard::Backup),
            None => self.is_computed.then_some(Hazard::UnsafeWrites),
        };
        let tracker = Arc::new(Tracker { frontier: Mutex::default(), hazard });
        let mut target = options.rehearsal.clone().unwrap_or(self.target);
        if self.selection.group {
            target = target.above_collection();
        }
        if let Some(path) = self.backup.as_ref().filter(|_| !options.resume) {
            Backup::check(path, options.overwrite)?;
        }
        let job = WriteJob::start(target, &[], Some(identity), tracker.clone(), options, monitor)?;
        let mark = tracker.frontier.lock().backup;
        let backup = self.backup.map(|path| Backup::open(path, mark, options.overwrite));
        let feed = Feed {
            maker: Arc::new(Maker {
                step: self.step,
                writer: job.writer.clone(),
                stamp: job.stamp,
                backs_up: backup.is_some(),
                needs_whole_rows: self.is_computed,
            }),
            backup: backup.transpose()?.map(Arc::new),
            key_list: (self.is_computed && scan.may_repeat())
                .then(|| Arc::new(KeyList::beside(monitor.checkpoint()))),
            is_tracked: monitor.checkpoint().is_some(),
            checks_filters: self.is_conditional,
            source: self.source,
            tracker,
            scan,
            by_key,
        };
        // A compressed file with no frame at all would not open.
        feed.keep(&[]).await?;
        let conflicts = self.is_conditional.then(|| job.writer.reclaim_conflicts());
        let work = async {
            if let Some((ledger, frontier)) = &job.earlier {
                feed.replay(&frontier.taken, self.is_computed.then_some(ledger)).await?;
            }
            let keys = Selection { keys_only: true, ..self.reading };
            let chunks = feed.chunks(Scan::new(&feed.source, &keys, &options.qos)?).await?;
            feed.run(chunks, conflicts).await
        };
        let summary = job.run(work).await?;
        feed.key_list.iter().for_each(|list| list.remove());
        Ok(summary)
    }
}
