//! Finds where JSON values start and end, without parsing them.

use std::fmt::Display;
use std::io::{self, BufRead};

use super::EXCERPT;
use crate::format::malformed;

/// Deeper than any record, so that the parser is the one to refuse a record that is too deep.
const MAX_DEPTH: usize = 1 << 16;

/// Far more than any id, row key or field name takes, however it is escaped.
const MAX_NAME: usize = 128 << 10;

pub(super) struct Scanner<R> {
    input: R,
    pub(super) line: u64,
    /// The most of one value to keep. A copy that is longer than this has been cut short.
    limit: usize,
    /// The brackets that close what is open in the value being copied.
    closers: Vec<u8>,
    is_at_first_member: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Brackets,
    String,
    Escape,
    /// A number, or a word such as `true`.
    Word,
}

impl<R: BufRead> Scanner<R> {
    pub(super) fn new(input: R, limit: usize) -> Self {
        Self { input, line: 1, limit, closers: Vec::new(), is_at_first_member: false }
    }

    /// The next byte that is not white space.
    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.input.fill_buf()?;
            let rest = buffer.trim_ascii_start();
            let (space, next) = (&buffer[..buffer.len() - rest.len()], rest.first().copied());
            self.line += space.iter().filter(|&&byte| byte == b'\n').count() as u64;
            let len = space.len();
            self.input.consume(len);
            if next.is_some() || len == 0 {
                return Ok(next);
            }
        }
    }

    /// As `peek`, where the file must not end.
    pub(super) fn upcoming(&mut self) -> io::Result<u8> {
        self.peek()?.ok_or_else(|| self.cut_short())
    }

    /// Steps into the object or array that `peek` has shown.
    pub(super) fn enter(&mut self) {
        self.input.consume(1);
        self.is_at_first_member = true;
    }

    /// Moves to the next member or, giving false, past the `closer` that ends them.
    pub(super) fn has_member(&mut self, closer: u8) -> io::Result<bool> {
        let (next, is_first) = (self.upcoming()?, std::mem::take(&mut self.is_at_first_member));
        match next {
            _ if next == closer => self.input.consume(1),
            _ if is_first => {}
            b',' => {
                self.input.consume(1);
                if self.upcoming()? == closer {
                    return Err(
                        self.broken(format!("a comma comes before `{}`", char::from(closer)))
                    );
                }
            }
            _ => return Err(self.expected(format!("`,` or `{}`", char::from(closer)))),
        }
        Ok(next != closer)
    }

    /// Reads a member's name and its colon, and moves to its value.
    pub(super) fn name(&mut self) -> io::Result<String> {
        if self.upcoming()? != b'"' {
            return Err(self.expected("a name in double quotes"));
        }
        let mut quoted = Vec::with_capacity(32);
        self.copy_value(&mut quoted)?;
        let name = serde_json::from_slice(&quoted).ok().filter(|_| quoted.len() <= MAX_NAME);
        let name = name.ok_or_else(|| {
            self.broken("a name has a wrong escape, is too long, or is not UTF-8")
        })?;
        if self.upcoming()? != b':' {
            return Err(self.expected("`:` after a name"));
        }
        self.input.consume(1);
        self.upcoming().map(|_| name)
    }

    /// Appends the next value to `out`, up to a little over the limit.
    pub(super) fn copy_value(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let mut within = match self.upcoming()? {
            b'{' | b'[' | b'"' => Within::Brackets,
            b',' | b':' | b'}' | b']' => return Err(self.expected("a value")),
            _ => Within::Word,
        };
        let most = out.len().saturating_add(self.limit);
        self.closers.clear();
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Err(self.cut_short());
            }
            let end = match find_end(buffer, &mut within, &mut self.closers, &mut self.line) {
                Ok(end) => end,
                Err(cause) => return Err(self.broken(cause)),
            };
            let len = end.unwrap_or(buffer.len());
            if out.len() <= most {
                out.extend_from_slice(&buffer[..len]);
            }
            self.input.consume(len);
            if end.is_some() {
                return Ok(());
            }
        }
    }

    /// Past such a fault there is no telling where a record starts, so it ends the file.
    pub(super) fn broken(&self, cause: impl Display) -> io::Error {
        malformed(format!("not valid JSON on line {}: {cause}", self.line))
    }

    pub(super) fn expected(&mut self, what: impl Display) -> io::Error {
        let ahead = self.input.fill_buf().unwrap_or_default();
        let ahead = String::from_utf8_lossy(&ahead[..ahead.len().min(EXCERPT)]).into_owned();
        self.broken(format!(
            "expected {what}, and found {:?}",
            ahead.lines().next().unwrap_or_default()
        ))
    }

    fn cut_short(&self) -> io::Error {
        let cause = format!(
            "the file is cut short: its JSON is still open where it ends, on line {}",
            self.line
        );
        io::Error::new(io::ErrorKind::UnexpectedEof, cause)
    }
}

/// How much of `bytes` belongs to the value, if it ends there.
fn find_end(
    bytes: &[u8],
    within: &mut Within,
    closers: &mut Vec<u8>,
    line: &mut u64,
) -> Result<Option<usize>, &'static str> {
    let mut at = 0;
    loop {
        let rest = &bytes[at..];
        let found = match *within {
            Within::Word => {
                return Ok(rest
                    .iter()
                    .position(|byte| byte.is_ascii_whitespace() || b",]}".contains(byte)));
            }
            Within::Escape => (!rest.is_empty()).then_some(0),
            Within::String => rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | b'\n')),
            Within::Brackets => rest
                .iter()
                .position(|byte| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']' | b'\n')),
        };
        let Some(skipped) = found else { return Ok(None) };
        at += skipped + 1;
        match (*within, rest[skipped]) {
            (Within::Brackets, b'\n') => *line += 1,
            (_, b'\n') => return Err("a string is not closed on its line"),
            (Within::Escape, _) | (Within::Brackets, b'"') => *within = Within::String,
            (Within::String, b'\\') => *within = Within::Escape,
            (Within::String, _) => *within = Within::Brackets,
            (_, b'{' | b'[') if closers.len() == MAX_DEPTH => {
                return Err("it is nested too deeply");
            }
            (_, b'{') => closers.push(b'}'),
            (_, b'[') => closers.push(b']'),
            (_, closer) if closers.pop() != Some(closer) => {
                return Err("the brackets do not match");
            }
            _ => {}
        }
        if *within == Within::Brackets && closers.is_empty() {
            return Ok(Some(at));
        }
    }
}
