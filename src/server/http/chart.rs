//! A chart of the brokers' last minutes, as inline SVG.

use kring_rules::link::LoadSample;
use maud::{Markup, html};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 170.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 22.0;
/// A line breaks where a broker has sent no report for this long.
const GAP_SECONDS: f64 = 5.0;

pub struct Line<'a> {
    /// The class that gives it its broker's colour.
    pub colour: String,
    /// With their ages in seconds, oldest first.
    pub samples: &'a [(f64, LoadSample)],
}

pub fn chart(
    title: &str,
    lines: &[Line],
    read: fn(&LoadSample) -> f64,
    label: fn(f64) -> String,
) -> Markup {
    let samples = || lines.iter().flat_map(|line| line.samples);
    let minutes = samples().map(|(age, _)| age / 60.0).fold(1.0, f64::max);
    let levels = levels(samples().map(|(_, sample)| read(sample)).fold(0.0, f64::max));
    let x = |age: f64| (RIGHT - (RIGHT - LEFT) * age / (60.0 * minutes)).round();
    let y = |value: f64| (BOTTOM - (BOTTOM - TOP) * value / levels[levels.len() - 1]).round();
    let points = |stretch: &[(f64, LoadSample)]| -> String {
        stretch.iter().map(|(age, sample)| format!("{},{} ", x(*age), y(read(sample)))).collect()
    };
    html! {
        figure {
            figcaption { (title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                @for &level in &levels {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(level)) y2=(y(level)) {}
                    text.level x=(LEFT - 8.0) y=(y(level) + 4.0) { (label(level).replace(".0 ", " ")) }
                }
                @for minute in 0..=minutes as u32 {
                    text.time x=(x(60.0 * f64::from(minute))) y=(HEIGHT - 4.0) {
                        @if minute == 0 { "now" } @else { "−" (minute) " min" }
                    }
                }
                @for line in lines {
                    @for stretch in line.samples.chunk_by(|a, b| a.0 - b.0 < GAP_SECONDS) {
                        polyline class=(line.colour) points=(points(stretch)) {}
                    }
                }
            }
        }
    }
}

/// Round values from 0 to at least `most`.
fn levels(most: f64) -> Vec<f64> {
    let most = most.max(1000.0);
    let decade = 10f64.powf((most / 4.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
    let step = steps.find(|step| 4.0 * step >= most).unwrap_or(10.0 * decade);
    (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_round_levels_reach_any_value() {
        assert_eq!(levels(0.0), [0.0, 500.0, 1000.0]);
        assert_eq!(levels(7e6), [0.0, 2e6, 4e6, 6e6, 8e6]);
        let mut random = fastrand::Rng::with_seed(0);
        for most in std::iter::repeat_with(|| 10f64.powf(19.0 * random.f64())).take(1000) {
            let levels = levels(most);
            assert!((3..=5).contains(&levels.len()) && levels[levels.len() - 1] >= most, "{most}");
        }
    }
}
