//! Durations in Go's notation.

use std::{fmt, str::FromStr};

use crate::text::{ParseError, quote, serde_as_text};

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// Go's `time.Duration`: signed nanoseconds, read from `1h30m` and printed as `1h30m0s`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(i64);

impl Duration {
    /// No time. As a token's lifetime it means "for ever".
    pub const ZERO: Self = Self(0);

    /// Saturates at about 292 years.
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(SECOND as i64))
    }

    /// Saturates at about 292 years.
    pub const fn from_hours(hours: i64) -> Self {
        Self(hours.saturating_mul(HOUR as i64))
    }

    /// For timers. A negative duration has already run out, so it gives zero.
    pub fn as_std(self) -> std::time::Duration {
        std::time::Duration::from_nanos(u64::try_from(self.0).unwrap_or(0))
    }
}

impl FromStr for Duration {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        nanoseconds(text).map(Self).ok_or_else(|| {
            ParseError(format!(
                "{} is not a duration such as 90s or 8760h (the units are ns, us, ms, s, m and h, up to 292 years)",
                quote(text)
            ))
        })
    }
}

fn nanoseconds(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i128;
    loop {
        let (number, tail) = rest.split_at_checked(rest.find(|c| !numeric(c))?)?;
        let (unit, tail) = tail.split_at_checked(tail.find(numeric).unwrap_or(tail.len()))?;
        let unit = i128::from(match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        });
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return None;
        }
        let whole = if whole.is_empty() { 0 } else { i128::from(whole.parse::<u64>().ok()?) };
        // Going from the last digit to the first keeps every step below one unit.
        let part = fraction.bytes().rev().fold(0, |part, digit| (part + i128::from(digit - b'0') * unit) / 10);
        total = total.checked_add(whole * unit + part)?;
        rest = tail;
        if rest.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let n = self.0.unsigned_abs();
        let text = match n {
            0 => "0s".to_owned(),
            1..1_000 => format!("{n}ns"),
            1_000..1_000_000 => format!("{}\u{b5}s", decimal(n, 3)),
            1_000_000..SECOND => format!("{}ms", decimal(n, 6)),
            SECOND..MINUTE => format!("{}s", decimal(n, 9)),
            MINUTE..HOUR => format!("{}m{}s", n / MINUTE, decimal(n % MINUTE, 9)),
            HOUR.. => format!("{}h{}m{}s", n / HOUR, n % HOUR / MINUTE, decimal(n % MINUTE, 9)),
        };
        f.pad(&format!("{sign}{text}"))
    }
}

/// `n` with the point moved left by `places`, and no trailing zeros.
fn decimal(n: u64, places: u32) -> String {
    let scale = 10u64.pow(places);
    let text = format!("{}.{:0width$}", n / scale, n % scale, width = places as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl fmt::Debug for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

serde_as_text!(Duration, to_string);
