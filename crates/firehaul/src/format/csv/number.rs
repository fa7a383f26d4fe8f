//! Numbers as people write them.

use std::borrow::Cow;

use super::Decimal;

/// Doubles hold every whole number up to here.
const MAX_EXACT_WHOLE: u64 = 1 << 53;

/// A cell that reads as a number with one of the two decimal marks.
pub(super) struct Number<'a> {
    cell: &'a str,
    mark: Decimal,
    /// Without the marks between thousands.
    whole: Cow<'a, str>,
    pub(super) fraction: &'a str,
    /// What follows the `e`.
    pub(super) exponent: &'a str,
}

impl<'a> Number<'a> {
    pub(super) fn read(cell: &'a str, mark: Decimal) -> Option<Self> {
        let unsigned = cell.strip_prefix(['-', '+', '−']).unwrap_or(cell);
        let (first, mut rest) = digits(unsigned);
        let mut whole = Cow::from(first);
        if let Some(between) = rest.chars().next().filter(|&next| mark.is_thousands_mark(next)) {
            if !(1..=3).contains(&first.len()) || first.starts_with('0') {
                return None;
            }
            while let Some(more) = rest.strip_prefix(between) {
                let group;
                (group, rest) = digits(more);
                whole.to_mut().push_str((group.len() == 3).then_some(group)?);
            }
        }
        let (mut fraction, mut exponent) = ("", "");
        if let Some(more) = rest.strip_prefix(mark.char()) {
            (fraction, rest) = Some(digits(more)).filter(|(fraction, _)| !fraction.is_empty())?;
        }
        if let Some(more) = rest.strip_prefix(['e', 'E']) {
            more.parse::<i16>().ok()?;
            (exponent, rest) = (more, "");
        }
        let is_number = rest.is_empty() && whole.len() + fraction.len() > 0;
        is_number.then_some(Self { cell, mark, whole, fraction, exponent })
    }

    fn is_negative(&self) -> bool {
        self.cell.starts_with(['-', '−'])
    }

    pub(super) fn is_whole(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_empty()
    }

    pub(super) fn int(&self) -> Option<i64> {
        if !self.exponent.is_empty() || self.fraction.bytes().any(|digit| digit != b'0') {
            return None;
        }
        let size: i128 = self.whole.parse().ok()?;
        (if self.is_negative() { -size } else { size }).try_into().ok()
    }

    pub(super) fn double(&self) -> Option<f64> {
        let sign = if self.is_negative() { "-" } else { "" };
        let exponent = if self.exponent.is_empty() { "0" } else { self.exponent };
        let plain = self.cell.parse().ok().filter(|_| self.mark == Decimal::Point);
        let respelled = || [sign, &self.whole, ".", self.fraction, "e", exponent].concat().parse();
        plain.or_else(|| respelled().ok()).filter(|value: &f64| value.is_finite())
    }

    /// Whether the cell says no more than its value does. `007` and `+44` do, `12e3` is more often an id, and a
    /// double cannot hold every run of digits.
    pub(super) fn is_lossless(&self) -> bool {
        if self.cell.starts_with('+') || self.whole.len() > 1 && self.whole.starts_with('0') {
            return false;
        }
        if self.is_whole() {
            return self.int().is_some_and(|value| value != 0 || !self.is_negative());
        }
        if self.exponent.is_empty() {
            return self.whole.len() + self.fraction.len() <= f64::DIGITS as usize
                || self.survives_as_double();
        }
        let is_scientific = !self.fraction.is_empty() || self.exponent.starts_with(['+', '-']);
        self.whole.len() == 1 && is_scientific && self.survives_as_double()
    }

    /// Whether the nearest double, printed in the fewest digits or in as many as the cell has, gives the cell's.
    fn survives_as_double(&self) -> bool {
        let Some(value) = self.double() else { return false };
        let written = [&self.whole, self.fraction].concat();
        let written = written.trim_matches('0');
        let matches = |printed: String| {
            let digits = printed.bytes().take_while(|&byte| byte != b'e');
            digits.filter(u8::is_ascii_digit).eq(written.bytes())
        };
        written.is_empty()
            || written.len() <= f64::DIGITS as usize && value.is_normal()
            || matches(format!("{value:e}"))
            || written.len() <= 64 && matches(format!("{value:.*e}", written.len() - 1))
    }

    /// Whether a spreadsheet may show `exact` as this: the same value, or one that is rounded to fit its cell.
    pub(super) fn is_display_of(&self, exact: &Self) -> bool {
        /// A spreadsheet keeps this many digits, and shows at least the second number unless it uses an exponent.
        const KEPT: usize = f64::DIGITS as usize;
        const SHOWN: usize = 9;
        let (Some(value), Some(exact_value)) = (self.double(), exact.double()) else {
            return false;
        };
        let digits = match self.significant_digits() {
            digits if digits > KEPT => return false,
            _ if self.is_whole() => KEPT,
            digits if self.exponent.is_empty() => digits.max(SHOWN),
            digits => digits,
        };
        let unit = 10f64.powf(exact_value.abs().log10().floor() + 1.0 - digits as f64);
        value == exact_value
            || exact.significant_digits() > digits && (value - exact_value).abs() < unit
    }

    fn significant_digits(&self) -> usize {
        [&self.whole, self.fraction].concat().trim_matches('0').len()
    }

    /// Whether its groups could as well be those of a phone number or an IP address.
    pub(super) fn may_be_a_code(&self) -> bool {
        self.is_whole() && (self.cell.contains(' ') || self.cell.matches('.').count() > 1)
    }
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The integer that prints as exactly this text.
#[inline]
pub(super) fn plain_int(cell: &str) -> Option<i64> {
    match cell.as_bytes() {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => cell.parse().ok(),
        _ => None,
    }
}

pub(super) fn fits_double(whole: i64) -> bool {
    whole.unsigned_abs() <= MAX_EXACT_WHOLE
}

/// As Python, R, Java and JavaScript write them.
pub(super) fn non_finite(cell: &str) -> Option<f64> {
    match cell {
        "NaN" | "nan" => Some(f64::NAN),
        "Infinity" | "Inf" | "inf" => Some(f64::INFINITY),
        "-Infinity" | "-Inf" | "-inf" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

pub(super) fn boolean(cell: &str) -> Option<bool> {
    match cell {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
