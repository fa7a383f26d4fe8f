//! CSV and TSV.
//!
//! Reading takes two passes. The first finds each column's type, and stops on what is ambiguous before any record is
//! given. The second cuts the rows into blocks, which are typed in parallel.

mod columns;
mod evidence;
mod guard;
mod header;
mod hints;
mod number;
mod options;
mod rows;
mod spelling;
mod survey;
mod table;
mod time;
mod write;

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use self::header::Header;
use self::hints::Hints;
use self::options::Type;
pub use self::options::{CsvOptions, DateOrder, Decimal, Totals};
use self::rows::{Cutter, Dialect, Rows};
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
    let hints = Hints::of(&header.names, sheet.source.is_edited_export);
    let end = survey::survey(&sheet, &header, hints.as_ref(), &mut columns)?;
    let columns = columns::settle(&sheet, &header, columns)?;
    let table = Arc::new(Table::new(&sheet, columns, hints, zone));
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

fn says_total(cell: &[u8]) -> bool {
    let label = cell.trim_ascii().strip_suffix(b":").unwrap_or(cell.trim_ascii());
    ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|known| label.eq_ignore_ascii_case(known.as_bytes()))
}

fn fault(line: u64, cause: impl Into<Message>) -> io::Error {
    let cause: Message = cause.into();
    malformed(message!("line {line}: {}", cause))
}
