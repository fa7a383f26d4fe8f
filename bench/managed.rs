//! `bench-managed LINES TARGET`: writes JSON Lines again as a managed export of the collection `orders`, whose
//! overall metadata is TARGET.

#[path = "../crates/firehaul/tests/shared/managed_export.rs"]
mod writer;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, bail};
use serde_json::Value;

fn main() -> anyhow::Result<()> {
    let [_, lines, target] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: bench-managed LINES TARGET");
    };
    let mut entities = Vec::new();
    for line in BufReader::new(File::open(lines)?).lines() {
        let mut document: Value = serde_json::from_str(&line?)?;
        let id = document["__name__"].as_str().context("a record has no name")?;
        document["__name__"] = format!("orders/{id}").into();
        entities.push(writer::entity("p", "", &document));
    }
    let (target, outputs) = (Path::new(target), entities.chunks(100_000).collect::<Vec<_>>());
    for (name, bytes) in writer::export(&[(&format!("kind_{}", entities.len()), &outputs)]) {
        let path =
            if name == writer::OVERALL { target.into() } else { target.with_file_name(name) };
        fs::create_dir_all(path.parent().context("the target has no folder")?)?;
        fs::write(path, bytes)?;
    }
    Ok(())
}
