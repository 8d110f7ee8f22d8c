//! Line charts as inline SVG.

mod axis;

pub use axis::{Axis, Scale};
use maud::{Markup, html};

use self::axis::Ruler;

/// The page sets `--line` for the first colour, `--rule`, `--faint` and the background `--card`.
pub const STYLE: &str = include_str!("chart.css");
const COLOURS: usize = 8;

const WIDTH: f64 = 560.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 10.0;
const BELOW: f64 = 24.0;
const TICKS_ACROSS: f64 = 6.0;
const PIXELS_BETWEEN_LEVELS: f64 = 45.0;

#[derive(Default)]
pub struct Line {
    pub colour: usize,
    pub is_dashed: bool,
    pub has_dots: bool,
    pub points: Vec<(f64, f64)>,
}

/// A shaded stretch of the horizontal axis.
pub struct Band {
    pub name: String,
    pub from: f64,
    pub to: f64,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub height: f64,
    pub across: Axis,
    pub up: Axis,
    pub lines: Vec<Line>,
    pub bands: Vec<Band>,
}

/// The class that sets `--line` to that colour.
pub fn colour_class(colour: usize) -> String {
    format!("line-{}", colour % COLOURS)
}

impl Chart<'_> {
    pub fn svg(&self) -> Markup {
        let points = self.lines.iter().flat_map(|line| &line.points);
        let levels = (self.height / PIXELS_BETWEEN_LEVELS).round();
        let across = Ruler::fit(self.across, TICKS_ACROSS, points.clone().map(|point| point.0));
        let up = Ruler::fit(self.up, levels, points.map(|point| point.1));
        let bottom = self.height - BELOW;
        let x = |value| across.place(value, LEFT, RIGHT);
        let y = |value| up.place(value, bottom, TOP);
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img" aria-label=(self.title) {
                @for &tick in &across.ticks {
                    line x1=(x(tick)) x2=(x(tick)) y1=(TOP) y2=(bottom) {}
                    text x=(x(tick)) y=(bottom) dy="17" text-anchor="middle" { ((self.across.label)(tick)) }
                }
                @for &tick in &up.ticks {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(tick)) y2=(y(tick)) {}
                    text x=(LEFT - 6.0) y=(y(tick)) dy="4" text-anchor="end" { ((self.up.label)(tick)) }
                }
                @for line in &self.lines { (line.svg(|(across, up)| (x(across), y(up)))) }
                // The bands' names come last, so that no line crosses them out.
                @for (index, band) in self.bands.iter().enumerate() {
                    (band.svg(index, x(band.from), x(band.to), bottom))
                }
            }
        }
    }
}

impl Line {
    fn svg(&self, place: impl Fn((f64, f64)) -> (f64, f64)) -> Markup {
        let placed = self.points.iter().map(|point| place(*point));
        let points: String = placed.clone().map(|(x, y)| format!("{x},{y} ")).collect();
        html! {
            g.(colour_class(self.colour)).dashed[self.is_dashed] {
                polyline points=(points) {}
                @for (x, y) in placed.filter(|_| self.has_dots) { circle cx=(x) cy=(y) r="3" {} }
            }
        }
    }
}

impl Band {
    fn svg(&self, index: usize, from: f64, to: f64, bottom: f64) -> Markup {
        let (anchor, gap) = if from > WIDTH * 0.7 { ("end", -3) } else { ("start", 3) };
        let row = TOP + 13.0 * (1 + index % 4) as f64;
        html! {
            rect.band x=(from) y=(TOP) width=((to - from).ceil().max(1.0)) height=(bottom - TOP) {}
            text x=(from) dx=(gap) y=(row) text-anchor=(anchor) { (self.name) }
        }
    }
}
