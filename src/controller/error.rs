//! Why a broker cannot join its cluster, or cannot stay.

use super::rules::{MAX_BROKER_TEXT_BYTES, MAX_BROKERS};
use crate::ids::BrokerId;
use crate::metadata::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "duplicate broker id {id}: a live broker{} is registered with it; \
         give each broker its own broker.id",
        address.as_ref().map(|address| format!(" at {address}")).unwrap_or_default()
    )]
    DuplicateId { id: BrokerId, address: Option<String> },
    #[error("duplicate broker id {id}: a later process has registered with it")]
    Replaced { id: BrokerId },
    #[error("broker {id} was unregistered while it was away; it registers again at its next start")]
    Unregistered { id: BrokerId },
    #[error(
        "the metadata store is older than this broker's logs ({evidence}); it may have been \
         restored from a backup, and following it would delete records"
    )]
    StoreTooOld { evidence: String },
    #[error(
        "the controller has no room for this broker: a cluster has at most {MAX_BROKERS}, each \
         with {MAX_BROKER_TEXT_BYTES} bytes of listeners and rack"
    )]
    NoRoom,
    #[error(
        "cannot connect to the controller: {reason}; compare the brokers' TLS and SASL settings"
    )]
    Denied { reason: String },
    #[error(
        "the controller has another cluster secret: /kring/secret has changed while brokers were \
         running; stop all brokers, and then start them"
    )]
    OtherSecret,
    #[error("the inter-broker listener {listener} is not among the advertised listeners")]
    NoLinkListener { listener: String },
}

impl ControlError {
    /// Refuses a store that has fewer writes than this broker knows of.
    pub(super) fn check_sequence(stored: u64, known: u64) -> Result<(), Self> {
        if stored < known {
            let evidence = format!("it has seen write {known}, and the store ends at {stored}");
            return Err(Self::StoreTooOld { evidence });
        }
        Ok(())
    }
}
