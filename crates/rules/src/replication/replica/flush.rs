//! The `flush.ms` timer, which the first append after a flush starts.

use super::{Effect, Effects};

#[derive(Debug, Default)]
pub struct Flush {
    pub delay_ms: Option<u64>,
    timer: Timer,
}

#[derive(Debug, Default, PartialEq)]
enum Timer {
    #[default]
    Stopped,
    Running,
}

impl Flush {
    #[inline]
    pub fn needs_timer(&self) -> bool {
        self.delay_ms.is_some() && self.timer == Timer::Stopped
    }

    pub fn on_append(&mut self, effects: &mut Effects) {
        if let (Some(delay_ms), Timer::Stopped) = (self.delay_ms, &self.timer) {
            self.timer = Timer::Running;
            effects.push(Effect::ScheduleFlush { delay_ms });
        }
    }

    pub fn on_due(&mut self, effects: &mut Effects) {
        if std::mem::take(&mut self.timer) == Timer::Running {
            effects.push(Effect::Flush);
        }
    }
}
