//! APIs: transactions.
