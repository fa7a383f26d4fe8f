//! Dates and times as people write them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use prost_types::Timestamp;

use super::DateOrder;
use crate::record::parse_time;

/// RFC 3339, or the same with ` UTC` as BigQuery writes it.
pub(super) fn instant(cell: &str) -> Option<Timestamp> {
    if cell.as_bytes().get("2024-01-31T12".len()) != Some(&b':') {
        return None;
    }
    match cell.strip_suffix(" UTC") {
        Some(local) => parse_time(&format!("{local}Z")),
        None => parse_time(cell),
    }
}

/// Whether the cell is an instant that Firestore would keep as it is: in whole microseconds, from the year 1 to
/// 9999, and not a leap second.
pub(super) fn is_lossless_instant(cell: &str) -> bool {
    const YEARS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    instant(cell).is_some_and(|time| {
        let seconds = &cell["2024-01-31T12:00:".len()..];
        let fraction = seconds.bytes().skip("00.".len()).take_while(u8::is_ascii_digit);
        YEARS.contains(&time.seconds)
            && !seconds.starts_with("60")
            && fraction.skip(6).all(|digit| digit == b'0')
    })
}

/// A date, and perhaps a time of day, with no zone.
pub(super) struct Local<'a> {
    pub(super) day_first: Option<Date>,
    pub(super) month_first: Option<Date>,
    clock: &'a str,
}

impl<'a> Local<'a> {
    /// Takes `2024-01-31`, `31/01/2024`, `1/31/2024` and `31 Jan 2024`, with any of these marks or a dot.
    pub(super) fn read(cell: &'a str) -> Option<Self> {
        let (first, rest) = cell.split_at(cell.bytes().take_while(u8::is_ascii_digit).count());
        let mark =
            rest.chars().next().filter(|&mark| !first.is_empty() && "-/. ".contains(mark))?;
        let (second, rest) = rest[1..].split_once(mark)?;
        let (third, clock) = rest.split_once([' ', 'T']).unwrap_or((rest, ""));
        let date = |year: &str, month: &str, day: &str| {
            let named = || {
                let place = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(month))?;
                Some(place as i8 + 1)
            };
            let year = year.parse().ok().filter(|_| year.len() == 4)?;
            Date::new(year, month.parse().ok().or_else(named)?, day.parse().ok()?).ok()
        };
        let (day_first, month_first) = match (date(first, second, third), second.len()) {
            (Some(date), _) => (Some(date), Some(date)),
            (None, 3) => (date(third, second, first), date(third, second, first)),
            (None, _) => (date(third, second, first), date(third, first, second)),
        };
        day_first.or(month_first).map(|_| Self { day_first, month_first, clock })
    }

    /// Whether a spreadsheet may show `exact`, which has only one reading, as this.
    pub(super) fn is_display_of(&self, exact: &Self) -> bool {
        exact.day_first == exact.month_first
            && [self.day_first, self.month_first].contains(&exact.day_first)
            && self.time().is_some_and(|time| Some(time) == exact.time())
    }

    fn time(&self) -> Option<Time> {
        match self.clock {
            "" => Some(Time::midnight()),
            clock => CLOCKS.iter().find_map(|format| Time::strptime(format, clock).ok()),
        }
    }

    /// `None` also for a time that the zone's clocks skipped or showed twice.
    pub(super) fn resolve(&self, order: DateOrder, zone: &TimeZone) -> Option<Timestamp> {
        const EPOCH: DateTime = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
        let date = if order == DateOrder::Dmy { self.day_first } else { self.month_first }?;
        let clock = self.time()?;
        let local = date.to_datetime(clock);
        let AmbiguousOffset::Unambiguous { offset } = zone.to_ambiguous_timestamp(local).offset()
        else {
            return None;
        };
        let since = local.duration_since(EPOCH).as_nanos().div_euclid(1_000_000_000) as i64;
        Some(Timestamp {
            seconds: since - i64::from(offset.seconds()),
            nanos: clock.subsec_nanosecond(),
        })
    }
}

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
