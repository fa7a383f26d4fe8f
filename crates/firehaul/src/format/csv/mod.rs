//! CSV and TSV.
//!
//! Reading takes two passes. The first finds each column's type, and stops on what is ambiguous before any record is
//! given. The second cuts the rows into blocks, which are typed in parallel.

mod columns;
mod evidence;
mod header;
mod number;
mod options;
mod rows;
mod table;
mod time;
mod write;

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use self::header::Header;
use self::options::Type;
pub use self::options::{CsvOptions, DateOrder, Decimal, Totals};
use self::rows::{Cutter, Dialect, Row, Rows};
use self::table::Table;
pub(super) use self::write::write;
use super::{Block, Blocks, Destination, InputFile, Stream, malformed, misused};
use crate::message::{Message, message, option};

/// The column that holds, as a JSON object, the fields that got no column of their own.
const REST: &str = "__rest__";

/// `usual` is the delimiter that the format's name implies.
pub(super) fn read(source: InputFile, usual: u8) -> io::Result<Blocks> {
    let zone = Table::zone(&source.options.csv)?;
    let sheet = Sheet::open(source)?;
    let Some(header) = Header::find(&sheet, usual)? else {
        sheet.source.note("it has no rows");
        return Ok(Box::new(std::iter::empty()));
    };
    let mut columns = columns::declare(&sheet, &header)?;
    let end = survey(&sheet, &header, &mut columns)?;
    let table = Arc::new(Table::new(&sheet, columns::settle(&sheet, &header, columns)?, zone));
    let input = sheet.source.tracked(sheet.rewound()?, sheet.file.metadata()?.len());
    let runs = sheet.body(input, &header);
    Ok(Box::new(runs.map(move |rows| {
        let mut rows = rows?;
        rows.keep_above(end);
        Ok(Box::new((table.clone(), rows)) as Box<dyn Block>)
    })))
}

/// An input that can be read again and again.
struct Sheet {
    source: InputFile,
    file: Arc<File>,
    encoding: Option<&'static Encoding>,
}

impl Sheet {
    fn open(source: InputFile) -> io::Result<Self> {
        let encoding = source.options.csv.encoding.as_ref().map(|name| {
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                misused(message!(
                    "{} knows no {name:?}; try windows-1252 or shift_jis",
                    option("encoding")
                ))
            })
        });
        // Decoding it would hide bad bytes behind a replacement character.
        let encoding = encoding.transpose()?.filter(|&encoding| encoding != encoding_rs::UTF_8);
        Ok(Self { file: source.file()?.into(), source, encoding })
    }

    fn options(&self) -> &CsvOptions {
        &self.source.options.csv
    }

    fn destination(&self) -> &Destination {
        self.source.destination()
    }

    fn rewound(&self) -> io::Result<Stream> {
        (&*self.file).rewind()?;
        Ok(Box::new(self.file.clone()))
    }

    /// The rows below the header, in runs of which none is empty.
    fn body(
        &self,
        input: Stream,
        header: &Header,
    ) -> impl Iterator<Item = io::Result<Rows>> + use<> {
        let names = header.names.clone();
        self.cut(input, header.dialect, header.first_row).filter_map(move |mut run| {
            let Ok(rows) = &mut run else { return Some(run) };
            rows.drop_headers(&names);
            let is_empty = rows.iter().len() == 0;
            (!is_empty).then_some(run)
        })
    }

    fn cut(&self, input: Stream, dialect: Dialect, first_line: u64) -> Cutter<Stream> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        Cutter::new(Box::new(decoder.build(input)), dialect, first_line, self.source.max_record())
    }
}

/// The first pass. Gives the line at which the records end.
fn survey(sheet: &Sheet, header: &Header, columns: &mut [columns::Draft]) -> io::Result<u64> {
    let mut runs = sheet.body(sheet.rewound()?, header).peekable();
    let (options, mut has_earlier_total) = (sheet.options(), false);
    while let Some(rows) = runs.next().transpose()? {
        let last = runs.peek().is_none().then(|| rows.iter().len() - 1);
        for (index, row) in rows.iter().enumerate() {
            let line = row.lines.start;
            // Where several rows start so, "Total" is a value like any other.
            let is_total = says_total(&row) && !std::mem::replace(&mut has_earlier_total, true);
            match options.totals {
                _ if !is_total || Some(index) != last => {}
                Some(Totals::Keep) => {}
                Some(Totals::Skip) => return Ok(line),
                None => {
                    let [skip, keep] = ["skip", "keep"].map(|what| option("totals").set_to(what));
                    let cause = message!(
                        "the last row looks like totals; give {} to leave it out, or {}",
                        skip,
                        keep
                    );
                    return Err(fault(line, cause));
                }
            }
            let Ok(cells) = table::cells(&row, columns.len()) else { continue };
            for (place, (cell, column)) in cells.zip(&mut *columns).enumerate() {
                match &mut column.evidence {
                    _ if column.name.is_empty() && !cell.trim_ascii().is_empty() => {
                        return Err(header.unnamed(place, line, cell));
                    }
                    Some(evidence) if !options.is_null(cell) => evidence.add(line, cell),
                    _ => {}
                }
            }
        }
    }
    Ok(u64::MAX)
}

fn says_total(row: &Row<'_>) -> bool {
    let first = row.bytes().next().unwrap_or_default().trim_ascii();
    let label = first.strip_suffix(b":").unwrap_or(first);
    let labels = ["total", "totals", "grand total", "sum"];
    row.width() > 1 && labels.iter().any(|known| label.eq_ignore_ascii_case(known.as_bytes()))
}

fn fault(line: u64, cause: impl Into<Message>) -> io::Error {
    let cause: Message = cause.into();
    malformed(message!("line {line}: {}", cause))
}
