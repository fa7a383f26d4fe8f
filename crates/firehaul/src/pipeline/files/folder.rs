//! Which files of a folder a job reads, on disk or in a bucket.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::pipeline::Monitor;
use crate::{Error, Format, FormatOptions};

/// How many skipped files a note names.
const NAMED: usize = 5;

/// Everything under a local folder that is no folder itself, by its path from there. A hidden folder stands for what
/// is in it.
pub(super) fn walk(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = walkdir::WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
    let mut files = Vec::new();
    while let Some(entry) = entries.next() {
        let path = match entry {
            Ok(entry) if !entry.file_type().is_dir() => entry.into_path(),
            Ok(entry) if !is_hidden(Path::new(entry.file_name())) => continue,
            Ok(entry) => {
                entries.skip_current_dir();
                entry.into_path()
            }
            // A link that leads nowhere is an error only if it is one of the files to read.
            Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists()) {
                Some(path) => path.into(),
                None => return Err(error.into()),
            },
        };
        files.push(path.strip_prefix(folder).expect("a walk stays under its root").into());
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Picks from `files`, which are paths from `folder`, those to read, in order. Says which it skips.
pub(super) fn choose(
    folder: &str,
    mut files: Vec<PathBuf>,
    options: &FormatOptions,
    monitor: &Monitor,
) -> Result<Vec<PathBuf>, Error> {
    files.sort();
    let format_of = |file: &Path| Format::of(file).filter(|_| !is_hidden(file));
    let is_index = |file: &Path| format_of(file).is_some_and(Format::owns_folder);
    let dumps: HashSet<_> =
        files.iter().filter(|file| is_index(file)).filter_map(|file| file.parent()).collect();
    let (mut chosen, mut skipped) = (Vec::new(), Vec::new());
    for file in &files {
        let mut folders_above = file.ancestors().skip(if is_index(file) { 2 } else { 1 });
        match (format_of(file), folders_above.any(|above| dumps.contains(above))) {
            (Some(_), false) => chosen.push(file.clone()),
            (Some(_), true) if !is_index(file) => skipped.push(file),
            // It is one of the dump's own parts.
            (_, true) => {}
            (None, false) => skipped.push(file),
        }
    }
    if !skipped.is_empty() {
        let mut names: Vec<_> =
            skipped.iter().take(NAMED).map(|file| file.display().to_string()).collect();
        names
            .extend((skipped.len() > NAMED).then(|| format!("and {} more", skipped.len() - NAMED)));
        monitor.note(format!("{folder}: skipped as hidden or not data: {}", names.join(", ")));
    }
    let Some(first) = chosen.first() else {
        return Err(Error::usage(format!(
            "{folder} holds no file whose extension firehaul knows; name the files themselves"
        )));
    };
    match chosen.iter().find(|file| Format::of(file) != Format::of(first)) {
        Some(other) if options.format.is_some() => Err(Error::usage(format!(
            "one format was named, but {folder} holds both {} and {}; name the files themselves",
            first.display(),
            other.display()
        ))),
        _ => Ok(chosen),
    }
}
