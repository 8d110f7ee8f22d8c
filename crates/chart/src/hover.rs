//! Invisible columns over a plot, whose titles have the values in them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use maud::{Markup, html};

use super::{Chart, Line};

/// Points that are closer share a column, which shows the highest of each line.
const COLUMN_PIXELS: f64 = 8.0;
const MAX_LINES_NAMED: usize = 24;

struct Column {
    x: f64,
    across: f64,
    /// By line.
    values: BTreeMap<usize, f64>,
}

pub fn columns(
    chart: &Chart,
    x: impl Fn(f64) -> f64,
    sides: Range<f64>,
    ends: Range<f64>,
) -> Markup {
    let mut columns = BTreeMap::new();
    for (number, line) in chart.lines.iter().enumerate() {
        for &(across, up) in &line.points {
            let new = || Column { x: x(across), across, values: BTreeMap::new() };
            let column = columns.entry((x(across) / COLUMN_PIXELS) as i64).or_insert_with(new);
            let value = column.values.entry(number).or_insert(up);
            *value = value.max(up);
        }
    }
    let columns = Vec::from_iter(columns.into_values());
    let middles = columns.windows(2).map(|two| ((two[0].x + two[1].x) / 2.0).round());
    let edges: Vec<f64> = [sides.start].into_iter().chain(middles).chain([sides.end]).collect();
    html! {
        @for (column, edge) in columns.iter().zip(edges.windows(2)) {
            rect.hover x=(edge[0]) y=(ends.start) width=(edge[1] - edge[0]) height=(ends.end - ends.start) {
                title { (column.text(chart)) }
            }
        }
    }
}

impl Column {
    fn text(&self, chart: &Chart) -> String {
        let mut text = (chart.across.label)(self.across);
        let value = |(number, line): (usize, &Line)| {
            self.values.get(&number).copied().or_else(|| line.held_at(self.across))
        };
        let values = chart.lines.iter().enumerate().filter_map(|it| Some((it.1, value(it)?)));
        for (line, value) in values.take(MAX_LINES_NAMED) {
            _ = write!(text, "\n{}: {}", line.name, (chart.up.label)(value));
        }
        let is_here = |band: &&super::Band| (band.from..=band.to).contains(&self.across);
        for band in chart.bands.iter().filter(is_here).filter(|band| !band.name.is_empty()) {
            _ = write!(text, "\n{}", band.name);
        }
        text
    }
}

impl Line {
    fn held_at(&self, across: f64) -> Option<f64> {
        let last = self.points.iter().rfind(|point| self.is_stepped && point.0 <= across);
        last.map(|point| point.1)
    }
}
