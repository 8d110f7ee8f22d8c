//! Fits an axis to its data.

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From 0 to at least this.
    Linear(f64),
    /// Linear, with ticks at a power of two.
    Bytes,
    Logarithmic,
    /// Minutes before now, which is at the far end.
    Age,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub scale: Scale,
    pub label: fn(f64) -> String,
}

pub struct Ruler {
    scale: Scale,
    /// At least two.
    pub ticks: Vec<f64>,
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
            Scale::Age => multiples((most / steps).ceil(), most.floor()),
            Scale::Logarithmic => {
                let first = values.fold(most, f64::min).max(1.0).log10().floor() as i32;
                let last = (most.log10().ceil() as i32).max(first + 1);
                (first..=last).map(|power| 10f64.powi(power)).collect()
            }
        };
        let (first, last) = (ticks[0], ticks[ticks.len() - 1]);
        let ends = if axis.scale == Scale::Age { (most.max(last), first) } else { (first, last) };
        Self { scale: axis.scale, ticks, ends }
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
        Ruler::fit(Axis { scale, label: |_| String::new() }, 4.0, values.iter().copied())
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
    fn the_oldest_point_is_on_the_left_and_now_is_on_the_right() {
        let ruler = fit(Scale::Age, &[2.5, 0.1]);
        assert_eq!(ruler.ticks, [0.0, 1.0, 2.0]);
        assert_eq!([2.5, 1.0, 0.0].map(|age| ruler.place(age, 0.0, 100.0)), [0.0, 60.0, 100.0]);
    }
}
