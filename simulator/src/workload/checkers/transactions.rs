//! Transactions and producer ids.

use crate::fail;
use crate::workload::history::Transaction::{self, *};
use crate::workload::history::{History, TransactionId};

/// Nothing of a transaction counts as committed before its producer asks for that.
pub fn no_aborted_read(history: &History, id: TransactionId, end: Transaction, witness: &str) {
    if (history.transactions[id], end) == (Open, Committed) {
        fail(
            "no aborted read",
            format_args!("{witness} shows transaction {id} as committed, which nobody asked for"),
        );
    }
}

/// Its producer, its records and its offsets all agree on how a transaction ended.
pub fn atomicity(history: &History, id: TransactionId, end: Transaction, witness: &str) {
    let known = history.transactions[id];
    if matches!(known, Committed | Aborted) && known != end {
        fail(
            "atomic transactions",
            format_args!("transaction {id} was {known:?}, but {witness} shows it as {end:?}"),
        );
    }
}

/// A producer id is issued once, or always for the same transactional id.
pub fn producer_ids_are_unique(history: &History, id: i64, transactional_id: Option<&str>) {
    if let Some(&owner) = history.producer_ids.get(&id)
        && (owner.is_none() || owner != transactional_id)
    {
        fail(
            "unique producer ids",
            format_args!("{id} was issued for {owner:?}, and again for {transactional_id:?}"),
        );
    }
}
