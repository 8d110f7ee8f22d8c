//! Prometheus's text format, version 0.0.4. Every scraper reads it, and so does
//! `promtool check metrics`, which takes no OpenMetrics.

use std::fmt::{Display, Write};

use kring_runtime::Latencies;

pub type Labels<'a> = [(&'a str, &'a dyn Display)];

pub struct Exposition {
    text: String,
    prefix: &'static str,
    /// The one that samples are added to.
    family: &'static str,
}

impl Exposition {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// The names of its families begin with `prefix`.
    pub fn new(prefix: &'static str) -> Self {
        Self { text: String::new(), prefix, family: "" }
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin_family(name, "counter", help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin_family(name, "gauge", help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin_family(name, "histogram", help)
    }

    pub fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub fn distribution(&mut self, labels: &Labels, latencies: &Latencies) {
        let mut bucket = |bound: &dyn Display, count: u64| {
            self.line("_bucket", &[labels, &[("le", bound)]].concat(), count);
        };
        latencies.buckets().for_each(|(bound, count)| bucket(&bound, count));
        bucket(&"+Inf", latencies.count());
        self.line("_sum", labels, latencies.sum_seconds());
        self.line("_count", labels, latencies.count());
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn begin_family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let prefix = self.prefix;
        _ = writeln!(self.text, "# HELP {prefix}{name} {help}.\n# TYPE {prefix}{name} {kind}");
        self
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        _ = write!(self.text, "{}{}{suffix}", self.prefix, self.family);
        for (place, (name, value)) in labels.iter().enumerate() {
            _ = write!(self.text, "{}{name}=\"", if place == 0 { '{' } else { ',' });
            _ = write!(Escaping(&mut self.text), "{value}");
            self.text.push('"');
        }
        _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        for character in text.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let mut page = Exposition::new("kring_");
        page.gauge("lag", "Records").sample(&[("group", &"a\"} 1\nb\\é"), ("shard", &2)], 3);
        page.counter("moves_total", "Moves").sample(&[], 0.5);
        let expected = r#"# HELP kring_lag Records.
# TYPE kring_lag gauge
kring_lag{group="a\"} 1\nb\\é",shard="2"} 3
# HELP kring_moves_total Moves.
# TYPE kring_moves_total counter
kring_moves_total 0.5
"#;
        assert_eq!(page.finish(), expected);
    }

    #[test]
    fn a_bucket_has_what_took_at_most_its_bound() {
        let (mut latencies, mut slow) = (Latencies::default(), Latencies::default());
        latencies.record(Duration::from_millis(250), 2);
        latencies.record(Duration::from_nanos(250_000_001), 1);
        slow.record(Duration::from_secs(11), 4);
        latencies += slow;
        let mut page = Exposition::new("kring_");
        page.histogram("seconds", "Time").distribution(&[("api", &"A")], &latencies);
        let page = page.finish();
        for (bound, count) in [("0.1", 0), ("0.25", 2), ("0.5", 3), ("10", 3), ("+Inf", 7)] {
            let line = format!("\nkring_seconds_bucket{{api=\"A\",le=\"{bound}\"}} {count}\n");
            assert!(page.contains(&line), "{line} in {page}");
        }
        assert!(page.contains("\nkring_seconds_sum{api=\"A\"} 44.75"), "{page}");
        assert!(page.ends_with("\nkring_seconds_count{api=\"A\"} 7\n"), "{page}");
    }
}
