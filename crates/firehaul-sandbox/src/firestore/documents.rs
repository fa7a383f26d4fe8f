//! The documents of every database, with their earlier versions.

use std::collections::{BTreeMap, VecDeque};

use prost::Message;

use super::{Document, Path};

/// Times are microseconds since the epoch.
#[derive(Default)]
pub(crate) struct Documents {
    /// Each document's versions, oldest first.
    versions: BTreeMap<Path, VecDeque<Version>>,
    /// When each version was replaced, oldest first, and whose it is.
    replaced: VecDeque<(i64, Path)>,
    /// The earliest time that can still be read. It never goes back.
    horizon: i64,
}

struct Version {
    since: i64,
    /// The document, encoded to a fraction of its size. `None` if it was deleted.
    encoded: Option<Vec<u8>>,
}

impl Documents {
    pub(crate) fn present(&self) -> View<'_> {
        View { documents: self, time: i64::MAX }
    }

    /// `None` if that time has been forgotten.
    pub(super) fn at(&self, time: i64) -> Option<View<'_>> {
        (time >= self.horizon).then_some(View { documents: self, time })
    }

    /// Adds a version, which is later than every other. `None` deletes the document.
    pub(super) fn put(&mut self, path: Path, now: i64, document: Option<&Document>) {
        let version = Version { since: now, encoded: document.map(Document::encode_to_vec) };
        match self.versions.get_mut(&path) {
            Some(versions) => {
                versions.push_back(version);
                self.replaced.push_back((now, path));
            }
            None => drop(self.versions.insert(path, [version].into())),
        }
    }

    /// Drops the versions that only a read before `time` could see.
    pub(crate) fn forget_before(&mut self, time: i64) {
        self.horizon = self.horizon.max(time);
        while let Some((_, path)) = self.replaced.pop_front_if(|(at, _)| *at <= self.horizon) {
            let versions = self.versions.get_mut(&path).expect("a replaced version is kept");
            versions.pop_front();
            if versions.len() == 1 && versions[0].encoded.is_none() {
                self.versions.remove(&path);
            }
        }
    }
}

/// The documents as they were at one time, in name order.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    documents: &'a Documents,
    time: i64,
}

impl<'a> View<'a> {
    pub(crate) fn get(self, path: &Path) -> Option<Document> {
        self.visible(self.documents.versions.get(path)?).map(decode)
    }

    pub(crate) fn all(self) -> Vec<Document> {
        let histories = self.documents.versions.values();
        histories.filter_map(|versions| self.visible(versions)).map(decode).collect()
    }

    /// The paths from `start` up to, and without, `end`.
    pub(super) fn between(
        self,
        start: &Path,
        end: &'a Path,
    ) -> impl Iterator<Item = &'a Path> + use<'a> {
        let range = self.documents.versions.range(start..).take_while(move |(path, _)| *path < end);
        range.filter(move |(_, versions)| self.visible(versions).is_some()).map(|(path, _)| path)
    }

    fn visible(self, versions: &VecDeque<Version>) -> Option<&[u8]> {
        let count = versions.partition_point(|version| version.since <= self.time);
        versions[count.checked_sub(1)?].encoded.as_deref()
    }
}

fn decode(bytes: &[u8]) -> Document {
    Document::decode(bytes).expect("the store holds what it encoded")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_kept_of_a_forgotten_past() {
        let path = |id| Path::parse(&format!("projects/p/databases/(default)/documents/c/{id}"));
        let (mut documents, document) = (Documents::default(), Document::default());
        for time in 1..=100 {
            documents.put(path("kept").unwrap(), time, Some(&document));
            documents.put(path("gone").unwrap(), time, (time % 2 == 1).then_some(&document));
        }
        documents.forget_before(100);
        let kept = Vec::from_iter(documents.versions.values().map(VecDeque::len));
        assert_eq!((kept, documents.replaced.len()), (vec![1], 0));
    }
}
