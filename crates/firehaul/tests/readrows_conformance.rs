//! Google's cases for the merging of chunks: `bigtable/v2/readrows.json` of `googleapis/conformance-tests`.
//! The file is not part of this repository. `READROWS_JSON` says where it is.

#[path = "it/scripted.rs"]
mod scripted;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use firehaul::bigtable::proto::read_rows_response::CellChunk;
use firehaul::bigtable::proto::read_rows_response::cell_chunk::RowStatus;
use firehaul::bigtable::proto::{ReadRowsRequest, ReadRowsResponse, Row};
use firehaul::{Bigtable, Code, Error};
use futures::StreamExt;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    read_rows_tests: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    description: String,
    chunks: Vec<Chunk>,
    results: Vec<Outcome>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Chunk {
    row_key: String,
    family_name: Option<String>,
    qualifier: Option<String>,
    timestamp_micros: Option<String>,
    labels: Vec<String>,
    value: String,
    value_size: i32,
    reset_row: Option<bool>,
    commit_row: Option<bool>,
}

/// A cell, or the error that ends the read.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Outcome {
    row_key: String,
    family_name: String,
    qualifier: String,
    timestamp_micros: Option<String>,
    value: String,
    label: String,
    error: bool,
}

fn on_the_wire(chunk: &Chunk) -> CellChunk {
    let bytes = |text: &String| STANDARD.decode(text).unwrap();
    CellChunk {
        row_key: bytes(&chunk.row_key),
        family_name: chunk.family_name.clone(),
        qualifier: chunk.qualifier.as_ref().map(bytes),
        timestamp_micros: chunk.timestamp_micros.as_ref().map_or(0, |text| text.parse().unwrap()),
        labels: chunk.labels.clone(),
        value: bytes(&chunk.value),
        value_size: chunk.value_size,
        row_status: (chunk.reset_row.map(RowStatus::ResetRow))
            .or(chunk.commit_row.map(RowStatus::CommitRow)),
    }
}

fn outcomes(row: Result<Row, Error>) -> Vec<Outcome> {
    let row = match row {
        Ok(row) => row,
        Err(Error::Service(status)) if status.code() == Code::Internal => {
            return vec![Outcome { error: true, ..Outcome::default() }];
        }
        Err(other) => panic!("{other}"),
    };
    let text = |bytes: &[u8]| str::from_utf8(bytes).unwrap().to_owned();
    let mut outcomes = Vec::new();
    for family in &row.families {
        for column in &family.columns {
            outcomes.extend(column.cells.iter().map(|cell| Outcome {
                row_key: text(&row.key),
                family_name: family.name.clone(),
                qualifier: text(&column.qualifier),
                timestamp_micros:
                    (cell.timestamp_micros != 0).then(|| cell.timestamp_micros.to_string()),
                value: text(&cell.value),
                label: cell.labels.join(","),
                error: false,
            }));
        }
    }
    outcomes
}

#[tokio::test(start_paused = true)]
async fn all_48_cases_pass_however_their_chunks_are_spread_over_replies() {
    let path = std::env::var("READROWS_JSON").expect("READROWS_JSON names the file");
    let json = std::fs::read(&path)
        .unwrap_or_else(|cause| panic!("{path}: {cause}; set READROWS_JSON to the file's path"));
    let cases = serde_json::from_slice::<File>(&json).unwrap().read_rows_tests;
    assert_eq!(cases.len(), 48);
    for case in cases {
        for per_reply in 1..=case.chunks.len().max(1) {
            let reply = |chunks: &[Chunk]| {
                let chunks = chunks.iter().map(on_the_wire).collect();
                ReadRowsResponse { chunks, ..Default::default() }
            };
            let replies: Vec<_> = case.chunks.chunks(per_reply).map(reply).collect();
            let replies = scripted::says(&replies, tonic::Status::ok(""));
            let (settings, heard) = scripted::in_turn::<ReadRowsRequest>([replies]);
            let table =
                Bigtable::open_with("bigtable://p/i/t".parse().unwrap(), &settings).unwrap();
            let rows = table.reader(&Default::default()).unwrap().read_rows(Default::default());
            let found = rows.map(outcomes).concat().await;
            assert_eq!(found, case.results, "{}, {per_reply} to a reply", case.description);
            assert_eq!(heard().len(), 1, "{}", case.description);
        }
    }
}
