//! Numbers, short enough for a column.

use crate::profile::EventInfo;

/// What an event's periods are, which decides how they are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Count,
    CpuTime,
    /// Any other time, such as that spent waiting for a lock.
    Time,
    Bytes,
}

impl Measure {
    pub fn of(event: &EventInfo) -> Self {
        match event.unit() {
            _ if event.is_clock => Self::CpuTime,
            "nanoseconds" => Self::Time,
            "bytes" => Self::Bytes,
            _ => Self::Count,
        }
    }
}

/// Three significant digits and a suffix, as in `12.3K`.
pub fn count(number: u64) -> String {
    if number < 10_000 {
        number.to_string()
    } else {
        scaled(number as f64 / 1e3, 1000.0, &["K", "M", "G", "T", "P", "E"])
    }
}

pub fn bytes(bytes: u64) -> String {
    if bytes < 1000 {
        return format!("{bytes} B");
    }
    scaled(bytes as f64 / 1024.0, 1024.0, &[" KB", " MB", " GB", " TB", " PB"])
}

pub fn nanoseconds(nanoseconds: u64) -> String {
    match nanoseconds {
        0 => "0".to_owned(),
        1..1_000_000_000_000 => scaled(nanoseconds as f64, 1000.0, &[" ns", " us", " ms", " s"]),
        _ => format!("{} s", nanoseconds / 1_000_000_000),
    }
}

/// A period, in the unit of its event.
pub fn period(period: u64, measure: Measure) -> String {
    match measure {
        Measure::Count => count(period),
        Measure::CpuTime | Measure::Time => nanoseconds(period),
        Measure::Bytes => bytes(period),
    }
}

/// A change in period, with its sign.
pub fn signed(change: i128, measure: Measure) -> String {
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    format!("{sign}{}", period(change.unsigned_abs() as u64, measure))
}

fn scaled(mut value: f64, step: f64, suffixes: &[&str]) -> String {
    let mut index = 0;
    while value >= 999.5 && index + 1 < suffixes.len() {
        (value, index) = (value / step, index + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", suffixes[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_three_digits_across_unit_boundaries() {
        assert_eq!([9999, 12_345, 999_499, 999_500].map(count), ["9999", "12.3K", "999K", "1.00M"]);
        assert_eq!(
            [250_000, 1_500_000_000, 7_200_000_000_000].map(nanoseconds),
            ["250 us", "1.50 s", "7200 s"]
        );
        assert_eq!(bytes(9 << 20), "9.00 MB");
    }
}
