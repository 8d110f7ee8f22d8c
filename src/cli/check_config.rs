//! `kring check-config`.
