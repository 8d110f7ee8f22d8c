//! `kring log`.
