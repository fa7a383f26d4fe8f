//! Reading: one resumable stream under every read, and parallel scans on top of it.

mod cursor;
mod list;
mod scan;
mod selection;
mod waits;

pub(crate) use self::cursor::{Cursor, Pace, Resumable, Step};
pub(crate) use self::list::{key_text, row_key_text};
pub use self::scan::{Batch, Found, Part, Scan};
pub(crate) use self::scan::{Piece, Records, Scanner};
pub use self::selection::{Selection, Snapshot};
