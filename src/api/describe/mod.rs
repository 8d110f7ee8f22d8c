//! APIs: describe.
