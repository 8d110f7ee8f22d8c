//! Runs whole brokers under seeded faults. `tests/simulate` builds it; see docs/simulator.md.

#[cfg(simulation)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(simulation)]
fn main() -> std::process::ExitCode {
    kring_simulator::main()
}

#[cfg(not(simulation))]
fn main() -> Result<(), &'static str> {
    Err("this build lacks the simulated runtime; run tests/simulate")
}
