//! APIs: admin.
