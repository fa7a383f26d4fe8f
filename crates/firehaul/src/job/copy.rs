//! One store into another.

use serde::{Deserialize, Serialize};

use super::{End, Monitor, Options, Report, StoreSource, StoreTarget, describe};
use crate::message::{Message, message, option};
use crate::pipeline::{SharedTransform, Stages};
use crate::{Error, Rules, Selection};

/// Writes what a selection picks to another place, under the same keys. References into the source's database follow
/// the data unless the selection keeps them, and cells keep their versions and timestamps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Copy {
    /// The store to read, and what to read of it.
    pub from: StoreSource,
    /// Reshapes, drops or multiplies each record. A copy between the two kinds of store needs one.
    #[serde(default, rename = "jq")]
    pub transform: Option<SharedTransform>,
    /// The store to write.
    pub to: StoreTarget,
}

impl Copy {
    /// One with no transform.
    pub fn new(from: StoreSource, to: StoreTarget) -> Self {
        Self { from, transform: None, to }
    }

    pub(super) fn ends(&mut self) -> [End<'_>; 2] {
        [End::Source(&mut self.from), End::Target(&mut self.to)]
    }

    pub(super) async fn run(
        mut self,
        options: &Options,
        monitor: &Monitor,
    ) -> Result<Report, Error> {
        let from = &self.from.address;
        let to = self.to.address.clone();
        let selection = &self.from.selection;
        let refuse = |why: Message| Error::Usage(message!("cannot copy {from} to {to}: {}", why));
        if selection.keys_only {
            return Err(refuse("keys with no data would blank the target's records".into()));
        } else if from.scheme() == to.scheme() {
            let model = self.from.database()?.store().model();
            model
                .check_copy(from, &to, selection, self.transform.is_some())
                .map_err(|why| refuse(why.into()))?;
        } else if self.transform.is_none() {
            return Err(refuse(message!(
                "documents and rows differ in shape; give {} to turn one into the other",
                option("jq")
            )));
        }
        // The keys of a group start with its collection's id, or with the ids above that.
        if selection.group {
            self.to.address = to.clone().above_collection();
        }
        if self.from.region()?.overlaps(&self.to.region()?) {
            return Err(refuse(
                "it would write into its own source; to change records in place, use update".into(),
            ));
        }
        // The newest cells keep their timestamps too, unless a filter is to see them as plain values.
        let with_update_time = selection.latest && self.transform.is_none();
        let source = self.from.open_as(
            &Selection { with_update_time, ..selection.clone() },
            options,
            monitor,
        )?;
        let target = self.to.open(Rules::default(), options).await?;
        Stages::new(describe(&self), source, self.transform, target)
            .run(options, monitor)
            .await
            .map(Report::of_store)
    }
}
