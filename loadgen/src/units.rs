//! Numbers with their units, to about three digits.

pub fn micros(micros: f64) -> String {
    scaled(micros, 1000.0, &[" µs", " ms", " s"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub fn count(count: f64) -> String {
    scaled(count, 1000.0, &["", "k", "M", "G"])
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let digits = format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0));
    let digits = if digits.contains('.') {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    format!("{digits}{}", units[unit])
}

/// Keeps a user's or a broker's text from steering the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_digits_are_kept() {
        assert_eq!(
            [0.0, 100.0, 1234.0, 999_999.0].map(micros),
            ["0 µs", "100 µs", "1.23 ms", "1 s"]
        );
        assert_eq!((bytes(1536.0), count(25_000.0)), ("1.5 KiB".into(), "25k".into()));
    }
}
