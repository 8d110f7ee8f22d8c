//! Runs whole brokers under seeded faults. `tests/simulate` builds it; see docs/simulator.md.

#[cfg(simulation)]
fn main() {}

#[cfg(not(simulation))]
fn main() -> Result<(), &'static str> {
    Err("this build lacks the simulated runtime; run tests/simulate")
}
