//! Keeping data from driving a terminal.

use std::io::{self, IsTerminal, Write};

/// Standard output. If that is a terminal, a control character other than a tab or a line feed is written as JSON
/// would escape it, such as `\u001b`.
pub fn standard_output() -> impl Write + Send {
    Escaping::new(io::stdout().is_terminal(), io::stdout())
}

pub(super) struct Escaping<W> {
    is_terminal: bool,
    output: W,
    /// Whether the last byte was 0xC2, with which U+0080 to U+009F begin, and has been held back.
    holds_lead: bool,
}

impl<W> Escaping<W> {
    pub(super) fn new(is_terminal: bool, output: W) -> Self {
        Self { is_terminal, output, holds_lead: false }
    }
}

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
            return self.output.write(bytes);
        }
        let mut escaped = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            match (std::mem::replace(&mut self.holds_lead, byte == 0xC2), byte) {
                (true, 0x80..0xA0) | (_, 0..9 | 11..0x20 | 0x7F) => {
                    write!(escaped, "\\u{byte:04x}")?
                }
                (_, 0xC2) => {}
                (true, _) => escaped.extend([0xC2, byte]),
                (false, _) => escaped.push(byte),
            }
        }
        self.output.write_all(&escaped).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
