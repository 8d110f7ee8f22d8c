//! APIs: groups.
