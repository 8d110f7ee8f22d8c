//! Amounts as people read them.

use std::fmt;

/// Shows as `512 B` or `1.5 GB`, in powers of 1,000.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut amount, mut unit) = (self.0 as f64, None);
        for larger in ["kB", "MB", "GB", "TB", "PB", "EB"] {
            if amount >= 999.95 {
                (amount, unit) = (amount / 1000.0, Some(larger));
            }
        }
        match unit {
            Some(unit) => formatter.pad(&format!("{amount:.1} {unit}")),
            None => formatter.pad(&format!("{amount} B")),
        }
    }
}
