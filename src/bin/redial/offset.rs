//! The values of `-o`, and the slips that are made with a time.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use redial::consumer::Start;

use crate::output;

const EXPECTED: &str = "expected beginning, end, stored, an offset from 0, -N for the last N, \
    or s@TIME or e@TIME, where TIME is milliseconds since 1970 or such as 2026-03-14T09:30:00Z";

/// One `-o`.
#[derive(Clone)]
pub struct Argument {
    pub bound: Bound,
    /// Why it may not mean what was meant.
    doubt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Start(Start),
    /// The time of the first record that is left out.
    Stop(i64),
}

impl Argument {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let start = |start| (Bound::Start(start), None);
        let (bound, doubt) = match (text, text.split_once('@')) {
            ("beginning" | "earliest", _) => start(Start::Beginning),
            ("end" | "latest", _) => start(Start::End),
            ("stored", _) => start(Start::Stored),
            (_, Some((mark @ ("" | "s" | "e"), written))) => {
                let (time, doubt) = time(written).ok_or(EXPECTED)?;
                let bound = match mark {
                    "e" => Bound::Stop(time),
                    _ => Bound::Start(Start::Timestamp(time)),
                };
                (bound, doubt.map(|doubt| format!("-o {text} {doubt}")))
            }
            _ => match text.parse::<i64>().map_err(|_| EXPECTED)? {
                count if text.starts_with('-') => start(Start::BeforeEnd(count.unsigned_abs())),
                offset => start(Start::Offset(offset)),
            },
        };
        Ok(Self { bound, doubt })
    }

    pub fn warn(&self) {
        self.doubt.iter().for_each(output::warn);
    }
}

/// Milliseconds since 1970, and how they were read if that could be a surprise.
fn time(text: &str) -> Option<(i64, Option<String>)> {
    let (time, doubt) = if let Ok(millis) = text.parse() {
        (millis, other_unit(millis))
    } else if let Ok(exact) = text.parse::<Timestamp>() {
        (exact.as_millisecond(), None)
    } else {
        let exact = Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()?;
        let doubt = format!("has no Z or offset such as +02:00, and is read as {exact}");
        (exact.as_millisecond(), Some(doubt))
    };
    (time >= 0).then_some((time, doubt))
}

/// For a time that would lie between 2001 and 2286, were it in another unit.
fn other_unit(time: i64) -> Option<String> {
    let (unit, millis) = match time.checked_ilog10()? {
        9 => ("seconds", time * 1000),
        15 => ("microseconds", time / 1000),
        18 => ("nanoseconds", time / 1_000_000),
        _ => return None,
    };
    Some(format!(
        "is read as milliseconds since 1970; if it is in {unit}, write @{millis}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_without_a_zone_is_in_utc_and_says_so() {
        const NOON: i64 = 1_773_489_600_000;
        for (text, time, is_doubted) in [
            ("e@2026-03-14T12:00:00Z", NOON, false),
            ("e@2026-03-14 14:00:00.25+02:00", NOON + 250, false),
            ("e@2026-03-14 12:00", NOON, true),
            ("e@2026-03-14", NOON - 12 * 3_600_000, true),
        ] {
            let read = Argument::parse(text).unwrap();
            let read = (read.bound, read.doubt.is_some());
            assert_eq!(read, (Bound::Stop(time), is_doubted), "{text}");
        }
        for text in ["s@03/04/2026", "s@1969-01-01", "@-1", "x@1", "--1", "-", ""] {
            assert!(Argument::parse(text).is_err(), "{text}");
        }
    }
}
