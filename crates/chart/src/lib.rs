//! Line charts as inline SVG, which show their values on hover without a script.

mod axis;
mod bands;
mod hover;

pub use axis::{Axis, Scale};
pub use bands::Band;
use maud::{Markup, html};

use self::axis::Ruler;
use self::bands::Bands;

/// The page sets `--line` for the first colour, `--rule`, `--faint` and the background `--card`.
pub const STYLE: &str = include_str!("chart.css");
/// Of a chart that shares its row with another.
pub const HALF_WIDTH: f64 = 560.0;
const COLOURS: usize = 8;

const LEFT: f64 = 70.0;
const BESIDE: f64 = 24.0;
const ABOVE: f64 = 10.0;
const BELOW: f64 = 24.0;
const PIXELS_BETWEEN_TICKS: f64 = 90.0;
const PIXELS_BETWEEN_LEVELS: f64 = 45.0;

#[derive(Default)]
pub struct Line {
    pub name: String,
    pub colour: usize,
    pub is_dashed: bool,
    pub has_dots: bool,
    /// Each value holds until the next.
    pub is_stepped: bool,
    /// From left to right, or from right to left.
    pub points: Vec<(f64, f64)>,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub width: f64,
    /// Without the bands' names.
    pub height: f64,
    pub across: Axis<'a>,
    pub up: Axis<'a>,
    pub lines: Vec<Line>,
    pub bands: Vec<Band>,
}

/// The class that sets `--line` to that colour.
pub fn colour_class(colour: usize) -> String {
    format!("line-{}", colour % COLOURS)
}

impl Chart<'_> {
    pub fn svg(&self) -> Markup {
        let (points, right) =
            (self.lines.iter().flat_map(|line| &line.points), self.width - BESIDE);
        let steps = (self.width / PIXELS_BETWEEN_TICKS).round();
        let across = Ruler::fit(self.across, steps, points.clone().map(|point| point.0));
        let x = |value| across.place(value, LEFT, right);
        let bands = Bands::arrange(&self.bands, x, self.width);
        let (top, height) = (ABOVE + bands.height(), self.height + bands.height());
        let levels = (self.height / PIXELS_BETWEEN_LEVELS).round();
        let (up, bottom) =
            (Ruler::fit(self.up, levels, points.map(|point| point.1)), height - BELOW);
        let y = |value| up.place(value, bottom, top);
        html! {
            svg viewBox={ "0 0 " (self.width) " " (height) } role="img" aria-label=(self.title) {
                @for tick in across.ticks(right - LEFT, self.across.label, PIXELS_BETWEEN_TICKS / 2.0) {
                    @let x = x(tick.value);
                    line.minor[tick.is_minor] x1=(x) x2=(x) y1=(top) y2=(bottom) {}
                    @if let Some(label) = tick.label {
                        text x=(x) y=(bottom) dy="17" text-anchor="middle" { (label) }
                    }
                }
                @for tick in up.ticks(bottom - top, self.up.label, 13.0) {
                    @let y = y(tick.value);
                    line.minor[tick.is_minor] x1=(LEFT) x2=(right) y1=(y) y2=(y) {}
                    @if let Some(label) = tick.label {
                        text x=(LEFT - 6.0) y=(y) dy="4" text-anchor="end" { (label) }
                    }
                }
                (bands.svg(bottom))
                @for line in &self.lines { (line.svg(|(across, up)| (x(across), y(up)))) }
                (hover::columns(self, x, LEFT..right, top..bottom))
            }
        }
    }
}

impl Line {
    fn svg(&self, place: impl Fn((f64, f64)) -> (f64, f64)) -> Markup {
        let placed = self.points.iter().map(|point| place(*point));
        let (mut points, mut before) = (String::new(), None);
        for (x, y) in placed.clone() {
            let corner = before.replace(y).filter(|_| self.is_stepped);
            points.extend(corner.into_iter().chain([y]).map(|y| format!("{x},{y} ")));
        }
        html! {
            g.(colour_class(self.colour)).dashed[self.is_dashed] {
                polyline points=(points) {}
                @for (x, y) in placed.filter(|_| self.has_dots) { circle cx=(x) cy=(y) r="3" {} }
            }
        }
    }
}
