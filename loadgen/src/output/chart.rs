//! Line charts as inline SVG.

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 270.0;
const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// Told apart also with the common kinds of colour blindness.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"];

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    /// Linear, with ticks at a power of two.
    Bytes,
    Logarithmic,
}

#[derive(Clone, Copy)]
pub struct Axis(pub Scale, pub fn(f64) -> String);

pub struct Series {
    pub name: String,
    pub colour: usize,
    pub dashed: bool,
    pub points: Vec<(f64, f64)>,
}

/// A shaded stretch of the horizontal axis.
pub struct Band {
    pub name: String,
    pub from: f64,
    pub to: f64,
}

pub struct Chart {
    pub title: &'static str,
    pub across: Axis,
    pub up: Axis,
    pub series: Vec<Series>,
    pub bands: Vec<Band>,
}

/// An axis fitted to its data. It has at least two ticks.
struct Ruler {
    scale: Scale,
    ticks: Vec<f64>,
}

impl Ruler {
    fn fit(scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Self {
        let most = values.clone().fold(1.0, f64::max);
        if scale == Scale::Logarithmic {
            let (first, last) = (
                values.fold(most, f64::min).max(1.0).log10().floor() as i32,
                most.log10().ceil() as i32,
            );
            return Self {
                scale,
                ticks: (first..=last.max(first + 1)).map(|power| 10f64.powi(power)).collect(),
            };
        }
        let decade = 10f64.powf((most / 6.0).log10().floor());
        let round = [1.0, 2.0, 5.0].map(|factor| factor * decade);
        let step = match scale {
            Scale::Bytes => (most / 6.0).log2().ceil().exp2(),
            _ => round.into_iter().find(|step| most / step <= 6.0).unwrap_or(10.0 * decade),
        };
        Self {
            scale,
            ticks: (0..=(most / step).ceil().clamp(1.0, 7.0) as u32)
                .map(|tick| f64::from(tick) * step)
                .collect(),
        }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let bend = |value: f64| {
            if self.scale == Scale::Logarithmic { value.max(1.0).log10() } else { value }
        };
        let (least, most) = (bend(self.ticks[0]), bend(self.ticks[self.ticks.len() - 1]));
        from + (to - from) * ((bend(value) - least) / (most - least)).clamp(0.0, 1.0)
    }
}

impl Chart {
    pub fn render(mut self) -> String {
        self.series.retain(|series| !series.points.is_empty());
        let points = self.series.iter().flat_map(|series| &series.points);
        let across = Ruler::fit(self.across.0, points.clone().map(|point| point.0));
        let up = Ruler::fit(self.up.0, points.map(|point| point.1));
        let (x, y) =
            (|value| across.place(value, LEFT, RIGHT), |value| up.place(value, BOTTOM, TOP));
        let mut svg = String::new();
        for &tick in &across.ticks {
            let (x, label) = (x(tick), self.across.1(tick));
            svg += &format!(
                r#"<path class="grid" d="M{x:.1} {TOP}V{BOTTOM}"/><text x="{x:.1}" y="{}" text-anchor="middle">{label}</text>"#,
                BOTTOM + 17.0
            );
        }
        for &tick in &up.ticks {
            let (y, label) = (y(tick), self.up.1(tick));
            svg += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text x="{}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#,
                LEFT - 6.0
            );
        }
        svg.extend(
            self.series.iter().map(|series| series.render(|(across, up)| (x(across), y(up)))),
        );
        // The bands' names come last, so that no line crosses them out.
        let bands = self.bands.iter().enumerate();
        svg.extend(bands.map(|(index, band)| band.render(index, x(band.from), x(band.to))));
        let legend: String = self.series.iter().map(Series::legend).collect();
        format!(
            r#"<figure><h3>{0}</h3><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{0}">{svg}</svg><figcaption>{legend}</figcaption></figure>"#,
            self.title
        )
    }
}

impl Band {
    fn render(&self, index: usize, from: f64, to: f64) -> String {
        let (name, width, line) =
            (escape(&self.name), (to - from).max(1.0), TOP + 13.0 * (1 + index % 4) as f64);
        let (anchor, x) =
            if from > WIDTH * 0.7 { ("end", from - 3.0) } else { ("start", from + 3.0) };
        format!(
            r#"<rect class="band" x="{from:.1}" y="{TOP}" width="{width:.1}" height="{}"/><text x="{x:.1}" y="{line}" text-anchor="{anchor}">{name}</text>"#,
            BOTTOM - TOP
        )
    }
}

impl Series {
    fn colour(&self) -> &'static str {
        COLOURS[self.colour % COLOURS.len()]
    }

    fn render(&self, place: impl Fn((f64, f64)) -> (f64, f64)) -> String {
        let (colour, placed) = (self.colour(), self.points.iter().map(|point| place(*point)));
        let (dashes, fill) = if self.dashed { ("5 3", "#fff") } else { ("none", colour) };
        let line: String = placed.clone().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        let dot = |(x, y): (f64, f64)| {
            format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{fill}"/>"#)
        };
        let dots: String = placed.filter(|_| self.points.len() <= 30).map(dot).collect();
        format!(
            r#"<g stroke="{colour}"><polyline points="{line}" stroke-dasharray="{dashes}"/>{dots}</g>"#
        )
    }

    fn legend(&self) -> String {
        let style = if self.dashed { "dashed" } else { "solid" };
        format!(
            r#"<span><i style="border-top:2px {style} {}"></i>{}</span> "#,
            self.colour(),
            escape(&self.name)
        )
    }
}
