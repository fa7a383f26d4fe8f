//! Making a job's inputs, and reading what it has written.

use std::fs;

use serde_json::Value;

use crate::application::flatten;
use crate::support::Scene;

/// The ends of the names of the formats that jobs write.
pub(super) const OUTPUTS: [&str; 6] = ["jsonl", "jsonl.gz", "jsonl.zst", "json", "csv", "parquet"];
pub(super) const INPUTS: [&str; 5] = ["jsonl", "jsonl.gz", "jsonl.zst", "csv", "parquet"];

/// Writes the lines as `in.FORMAT`, and gives that name.
pub(super) fn write_input(
    scene: &Scene,
    format: &str,
    lines: impl Iterator<Item = String>,
) -> String {
    scene.write("in.jsonl", lines.map(|line| line + "\n").collect::<String>());
    let name = format!("in.{format}");
    if format != "jsonl" {
        scene.run(&format!("export in.jsonl {name}")).exits(0);
    }
    name
}

/// A file of any format as JSON Lines.
pub(super) fn text(scene: &Scene, name: &str) -> String {
    match name.ends_with(".jsonl") {
        true => scene.read(name),
        false => scene.run(&format!("export {name}")).exits(0).stdout,
    }
}

pub(super) fn records(scene: &Scene, name: &str) -> Vec<(String, Value)> {
    text(scene, name).lines().map(flatten).collect()
}

/// What a stopped job has written of an output. It is empty unless that is plain JSON Lines.
pub(super) fn draft(scene: &Scene, name: &str) -> String {
    let path = name.ends_with(".jsonl").then(|| scene.path(&format!("{name}.firehaul-partial")));
    path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
}

/// The sizes of the files in the scene's folder, apart from the inputs.
pub(super) fn sizes(scene: &Scene) -> impl Iterator<Item = u64> {
    let entries = fs::read_dir(scene.path("")).unwrap().flatten();
    let made = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with("in."));
    made.filter_map(|entry| entry.metadata().ok())
        .filter(fs::Metadata::is_file)
        .map(|file| file.len())
}
