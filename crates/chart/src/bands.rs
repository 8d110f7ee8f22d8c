//! Shaded stretches of the horizontal axis. Their names go above the plot, where they cover nothing.

use maud::{Markup, html};

const MAX_ROWS: usize = 4;
const MAX_LETTERS: usize = 60;
const ROW_PIXELS: f64 = 14.0;
/// More than most letters take.
const LETTER_PIXELS: f64 = 6.2;

#[derive(Clone)]
pub struct Band {
    /// May be empty.
    pub name: String,
    pub from: f64,
    pub to: f64,
    /// It shows an effect, where the others show what was done.
    pub is_alarming: bool,
}

pub struct Bands<'a> {
    placed: Vec<Placed<'a>>,
    rows: usize,
}

struct Placed<'a> {
    band: &'a Band,
    from: f64,
    to: f64,
    /// Its row, its left end and its text. A name that has no room shows only on hover.
    label: Option<(usize, f64, String)>,
}

impl<'a> Bands<'a> {
    pub fn arrange(bands: &'a [Band], x: impl Fn(f64) -> f64, width: f64) -> Self {
        let mut bands = Vec::from_iter(bands);
        bands.sort_by(|one, other| one.from.total_cmp(&other.from));
        let mut row_ends = [0.0; MAX_ROWS];
        let place = |band: &'a Band| {
            let (from, text) =
                (x(band.from), String::from_iter(band.name.chars().take(MAX_LETTERS)));
            let length = LETTER_PIXELS * (text.chars().count() + 1) as f64;
            let left = from.min(width - length).max(0.0);
            let row = row_ends.iter().position(|end| *end <= left).filter(|_| !text.is_empty());
            row.inspect(|&row| row_ends[row] = left + length);
            Placed { band, from, to: x(band.to), label: row.map(|row| (row, left, text)) }
        };
        let placed = bands.into_iter().map(place).collect();
        Self { placed, rows: row_ends.iter().filter(|end| **end > 0.0).count() }
    }

    /// What the names take.
    pub fn height(&self) -> f64 {
        ROW_PIXELS * self.rows as f64
    }

    pub fn svg(&self, bottom: f64) -> Markup {
        html! {
            @for Placed { band, from, to, label } in &self.placed {
                @let row = label.as_ref().map_or(self.rows, |(row, ..)| *row);
                @let top = ROW_PIXELS * row as f64 + if label.is_some() { 2.0 } else { super::ABOVE };
                rect.band.alarming[band.is_alarming]
                    x=(from) y=(top) width=((to - from).ceil().max(1.0)) height=(bottom - top) {}
                @if let Some((_, left, text)) = label { text x=(left) y=(top) dx="2" dy="10" { (text) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_clear_of_each_other_and_of_the_edge() {
        let band = |from| Band { name: "123456789".into(), from, to: from, is_alarming: false };
        let bands = [0.0, 10.0, 70.0, 490.0].map(band);
        let arranged = Bands::arrange(&bands, |x| x, 500.0);
        let places = arranged.placed.iter().flat_map(|it| &it.label).map(|it| (it.0, it.1.round()));
        assert!(places.eq([(0, 0.0), (1, 10.0), (0, 70.0), (0, 438.0)]));
        assert_eq!(arranged.height(), 2.0 * ROW_PIXELS);
    }
}
