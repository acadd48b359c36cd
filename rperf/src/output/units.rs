//! Numbers, short enough for a column.

/// Three significant digits and a suffix, as in `12.3K`.
pub fn count(number: u64) -> String {
    if number < 10_000 {
        number.to_string()
    } else {
        scaled(number as f64 / 1e3, 1000.0, &["K", "M", "G", "T", "P", "E"])
    }
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64 / 1024.0, 1024.0, &[" KB", " MB", " GB", " TB"])
}

pub fn nanoseconds(nanoseconds: u64) -> String {
    match nanoseconds {
        0 => "0".to_owned(),
        1..1_000_000_000_000 => scaled(nanoseconds as f64, 1000.0, &[" ns", " us", " ms", " s"]),
        _ => format!("{} s", nanoseconds / 1_000_000_000),
    }
}

/// A period, in the unit of its event.
pub fn period(period: u64, is_clock: bool) -> String {
    if is_clock { nanoseconds(period) } else { count(period) }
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
