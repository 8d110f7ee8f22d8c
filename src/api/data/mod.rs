//! APIs: data.
