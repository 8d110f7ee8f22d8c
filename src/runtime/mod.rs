//! Executors and I/O.
