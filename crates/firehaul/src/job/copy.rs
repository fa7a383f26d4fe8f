//! One store into another.

use std::sync::Arc;

use super::reshape::Reshape;
use super::transfer::{Step, Transfer};
use super::{Monitor, Options};
use crate::writer::{Encoder, Stamp};
use crate::{Address, Database, Error, Prepared, Record, Route, Selection, Summary};

/// Writes what `selection` picks at `source` to `target`, under the same keys. References into the source's database
/// follow the data unless the selection keeps them, and cells keep their versions and timestamps.
pub async fn copy(
    source: Database,
    target: Database,
    selection: &Selection,
    options: &Options,
    monitor: &Monitor,
) -> Result<Summary, Error> {
    let reshape = Reshape::of(options);
    check(&source, &target, selection, reshape.code().is_some())?;
    // The newest cells keep their timestamps too, unless a filter is to see them as plain values.
    let with_update_time = selection.latest && reshape.code().is_none();
    let transfer = Transfer {
        command: "copy",
        source,
        target,
        selection: selection.clone(),
        reading: Selection { with_update_time, ..selection.clone() },
        step: Arc::new(reshape),
        is_computed: false,
        is_conditional: false,
        backup: None,
    };
    transfer.run(options, monitor).await
}

impl Step for Reshape {
    fn write(&self, record: &Record, encoder: &Encoder, stamp: &Stamp) -> Prepared {
        self.prepare(record, encoder, stamp)
    }
}

fn check(
    source: &Database,
    target: &Database,
    selection: &Selection,
    is_reshaped: bool,
) -> Result<(), Error> {
    let (from, to) = (source.address(), target.address());
    let refuse = |why| Err(Error::Usage(format!("cannot copy {from} to {to}: {why}")));
    if selection.keys_only {
        return refuse("keys with no data would blank the target's records");
    }
    let overlaps = match (from, to) {
        (
            Address::Firestore { project, database, path },
            Address::Firestore { project: other, database: another, path: onto },
        ) => {
            let ids =
                |path: &'_ str| path.split_terminator('/').map(String::from).collect::<Vec<_>>();
            let (mut path, mut onto) = (ids(path), ids(onto));
            if selection.group {
                if onto.len() % 2 == 1 && onto.pop().as_ref() != path.last() {
                    return refuse(
                        "a group keeps its collection id; end the target with the same one, or with its parent",
                    );
                }
                path.pop();
            } else if path.len() % 2 != onto.len() % 2 && !is_reshaped {
                return refuse(
                    "a collection goes to a collection, and a document or a database to a document or a database",
                );
            }
            (project, database) == (other, another)
                && (path.starts_with(&onto) || onto.starts_with(&path))
        }
        (Address::Bigtable { .. }, Address::Bigtable { .. }) => from == to,
        _ if is_reshaped => false,
        _ => {
            return refuse(
                "documents and rows differ in shape; give --jq to turn one into the other",
            );
        }
    };
    if overlaps && is_one_server(source.route(), target.route()) {
        return refuse(
            "it would write into its own source; to change records in place, use update",
        );
    }
    Ok(())
}

fn is_one_server(one: &Route, other: &Route) -> bool {
    let plain = |host: &str| {
        ["localhost", "[::1]", "0.0.0.0"]
            .iter()
            .fold(host.to_lowercase(), |host, name| host.replace(name, "127.0.0.1"))
    };
    match (one, other) {
        (Route::Emulator(one), Route::Emulator(other)) => plain(one) == plain(other),
        _ => one.is_emulator() == other.is_emulator(),
    }
}
