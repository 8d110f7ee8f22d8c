//! Spellings of numbers, times, sizes and CPU lists, shared by files and flags.
//!
//! An error is the description of what is allowed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);
pub const MAX_RATE: f64 = 1e9;
const MAX_CPUS: usize = rustix::thread::CpuSet::MAX_CPU;

type Parsed<T> = Result<T, &'static str>;

pub fn number(text: &str) -> Option<f64> {
    text.trim().replace('_', "").parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn rate(text: &str) -> Parsed<f64> {
    number(text)
        .filter(|rate| *rate == 0.0 || (0.001..=MAX_RATE).contains(rate))
        .ok_or("records a second, from 0.001 to 1000000000, or 0 to search for the highest")
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("true or false"),
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    // In other letter cases `M` would be a month.
    humantime::parse_duration(&text.trim().to_lowercase())
        .ok()
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or("a duration with its unit, such as 500ms, 30s or 5m, of at most 30 days")
}

pub fn positive_duration(text: &str) -> Parsed<Duration> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or("a duration above zero")
}

/// Reads `0.25` or `25%`.
pub fn fraction(text: &str) -> Option<f64> {
    match text.trim().strip_suffix('%') {
        Some(percent) => number(percent).map(|percent| percent / 100.0),
        None => number(text),
    }
}

pub fn share(text: &str) -> Parsed<f64> {
    fraction(text).filter(|share| (0.0..=1.0).contains(share)).ok_or("a share from 0 to 1")
}

/// Reads a count of bytes. Units are powers of 1,024, as in the OpenMessaging Benchmark.
pub fn bytes(text: &str) -> Parsed<u64> {
    let lower = text.trim().to_lowercase();
    let digits = lower.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let shift = match &lower[digits.len()..] {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    number(digits)
        .zip(shift)
        .map(|(count, shift)| count * (1u64 << shift) as f64)
        .filter(|count| (0.0..1e18).contains(count))
        .map(|count| count as u64)
        .ok_or("a number of bytes, such as 50000000, 64KB or 2GB")
}

/// Reads a list such as `0-3,8`.
pub fn cpus(text: &str) -> Parsed<Vec<usize>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last < MAX_CPUS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    let mut cpus: Vec<usize> =
        ranges.ok_or("a CPU list, such as 0-3,8")?.into_iter().flatten().collect();
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

pub fn time(text: &str) -> Parsed<SystemTime> {
    let unix = |seconds| UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
    number(text)
        .and_then(unix)
        .or_else(|| humantime::parse_rfc3339_weak(&text.replace("+00:00", "Z")).ok())
        .ok_or("a time in UTC, such as 2030-01-31T12:00:00Z, or seconds since 1970")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_or_refused_but_never_guessed() {
        assert_eq!(number(" 50_000 "), Some(50_000.0));
        assert_eq!(number("5e4"), Some(50_000.0));
        for text in ["50,000", "50 000", "NaN", "inf", ""] {
            assert_eq!(number(text), None, "{text}");
        }
    }

    #[test]
    fn units_are_read_in_any_case() {
        assert_eq!(duration("5M"), Ok(Duration::from_secs(300)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert!(duration("30").is_err());
        assert_eq!(bytes("1.5 Kb"), Ok(1536));
        assert!(bytes("-1").is_err());
    }

    #[test]
    fn cpu_lists_and_times_are_read() {
        assert_eq!(cpus("8,0-2,1"), Ok(vec![0, 1, 2, 8]));
        assert!(cpus("3-1").is_err() && cpus("0-99999999999").is_err());
        assert_eq!(time("1970-01-01T00:01:00Z"), time("60"));
    }
}
