//! Fits an axis to its data.

const MIN_SPAN: f64 = 0.001;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From 0 to at least this.
    Linear(f64),
    /// Linear, with ticks at a power of two.
    Bytes,
    /// From 0 to exactly this, so that several charts can share it.
    Span(f64),
    /// So many places, which are numbered from 0.
    Categories(usize),
    Logarithmic,
    /// Minutes before now, which is at the far end.
    Age,
}

#[derive(Clone, Copy)]
pub struct Axis<'a> {
    pub scale: Scale,
    pub label: &'a dyn Fn(f64) -> String,
}

pub struct Tick {
    pub value: f64,
    pub is_minor: bool,
    pub label: Option<String>,
}

pub struct Ruler {
    scale: Scale,
    /// At least one.
    ticks: Vec<f64>,
    ends: (f64, f64),
}

impl Ruler {
    /// A linear scale gets at most that many `steps`.
    pub fn fit(axis: Axis, steps: f64, values: impl Iterator<Item = f64> + Clone) -> Self {
        let most = values.clone().fold(1.0, f64::max);
        let multiples = |step: f64, most: f64| {
            let count = (most / step).ceil().min(steps) as u32;
            (0..=count.max(1)).map(|tick| f64::from(tick) * step).collect()
        };
        let ticks: Vec<f64> = match axis.scale {
            Scale::Linear(least) => multiples(round_step(most.max(least) / steps), most.max(least)),
            Scale::Bytes => multiples((most / steps).log2().ceil().exp2(), most),
            Scale::Span(end) => {
                let step = round_step(end.max(MIN_SPAN) / steps);
                multiples(step, step * (end / step).floor())
            }
            Scale::Categories(count) => (0..count.max(1)).map(|place| place as f64).collect(),
            Scale::Age => multiples((most / steps).ceil(), most.floor()),
            Scale::Logarithmic => {
                let first = values.fold(most, f64::min).max(1.0).log10().floor() as i32;
                let last = (most.log10().ceil() as i32).max(first + 1);
                (first..=last).map(|power| 10f64.powi(power)).collect()
            }
        };
        let (first, last) = (ticks[0], ticks[ticks.len() - 1]);
        let ends = match axis.scale {
            Scale::Age => (most.max(last), first),
            Scale::Span(end) => (first, end.max(MIN_SPAN)),
            Scale::Categories(_) => (first - 0.5, last + 0.5),
            _ => (first, last),
        };
        Self { scale: axis.scale, ticks, ends }
    }

    /// Between two decades, 2 and 5 have a label if each gets its `room` of the axis's `pixels`.
    pub fn ticks(&self, pixels: f64, label: &dyn Fn(f64) -> String, room: f64) -> Vec<Tick> {
        let major = |&value: &f64| Tick { value, is_minor: false, label: Some(label(value)) };
        let mut ticks: Vec<_> = self.ticks.iter().map(major).collect();
        if self.scale == Scale::Logarithmic {
            let decades = &self.ticks[..self.ticks.len() - 1];
            let has_room = pixels / decades.len() as f64 * 2f64.log10() >= room;
            for (decade, factor) in decades.iter().flat_map(|it| (2..10).map(move |by| (it, by))) {
                let value = decade * f64::from(factor);
                let label = (has_room && matches!(factor, 2 | 5)).then(|| label(value));
                ticks.push(Tick { value, is_minor: true, label });
            }
        }
        ticks
    }

    /// To a tenth of a pixel.
    pub fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let bend = |value: f64| {
            if self.scale == Scale::Logarithmic { value.max(1.0).log10() } else { value }
        };
        let (first, last) = (bend(self.ends.0), bend(self.ends.1));
        let share = ((bend(value) - first) / (last - first)).clamp(0.0, 1.0);
        (10.0 * (from + (to - from) * share)).round() / 10.0
    }
}

/// The first of 1, 2 and 5 times a power of ten that is not below `least`.
fn round_step(least: f64) -> f64 {
    let decade = 10f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
    steps.find(|step| *step >= least).unwrap_or(10.0 * decade)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(scale: Scale, values: &[f64]) -> Ruler {
        Ruler::fit(Axis { scale, label: &|_| String::new() }, 4.0, values.iter().copied())
    }

    #[test]
    fn a_few_round_ticks_reach_any_value() {
        assert_eq!(fit(Scale::Linear(1000.0), &[]).ticks, [0.0, 500.0, 1000.0]);
        assert_eq!(fit(Scale::Linear(1.0), &[7e6]).ticks, [0.0, 2e6, 4e6, 6e6, 8e6]);
        assert_eq!(fit(Scale::Bytes, &[3000.0]).ticks, [0.0, 1024.0, 2048.0, 3072.0]);
        assert_eq!(fit(Scale::Logarithmic, &[20.0, 300.0]).ticks, [10.0, 100.0, 1000.0]);
        let mut random = fastrand::Rng::with_seed(0);
        for most in std::iter::repeat_with(|| 10f64.powf(19.0 * random.f64())).take(1000) {
            let ticks = fit(Scale::Linear(1.0), &[most]).ticks;
            assert!((3..=5).contains(&ticks.len()) && ticks[ticks.len() - 1] >= most, "{most}");
        }
    }

    #[test]
    fn a_decade_has_ticks_within_it_and_labels_where_they_fit() {
        let ruler = fit(Scale::Logarithmic, &[20.0, 90.0]);
        let labels = |pixels| {
            let ticks = ruler.ticks(pixels, &|value| value.to_string(), 13.0);
            (ticks.len(), Vec::from_iter(ticks.into_iter().filter_map(|it| it.label)).join(" "))
        };
        assert_eq!(
            [labels(200.0), labels(40.0)],
            [(10, "10 100 20 50".into()), (10, "10 100".into())]
        );
    }

    #[test]
    fn a_span_ends_where_it_is_told_to() {
        let ruler = fit(Scale::Span(7.0), &[1.0]);
        assert_eq!((ruler.place(7.0, 0.0, 70.0), ruler.ticks), (70.0, vec![0.0, 2.0, 4.0, 6.0]));
    }

    #[test]
    fn the_oldest_point_is_on_the_left_and_now_is_on_the_right() {
        let ruler = fit(Scale::Age, &[2.5, 0.1]);
        assert_eq!(ruler.ticks, [0.0, 1.0, 2.0]);
        assert_eq!([2.5, 1.0, 0.0].map(|age| ruler.place(age, 0.0, 100.0)), [0.0, 60.0, 100.0]);
    }
}
