//! Why a broker cannot join its cluster, or cannot stay.

use kring_rules::controller::{MAX_BROKER_TEXT_BYTES, MAX_BROKERS, MAX_LOG_DIRECTORIES};
use kring_rules::metadata::{History, Revision};
use kring_wire::ids::BrokerId;

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("this broker's stored security settings cannot be put in force: {0}")]
    StoredSecurity(String),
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
         restored from a backup, and following it would lose records"
    )]
    StoreTooOld { evidence: String },
    #[error(
        "the controller has no room for this broker: a cluster has at most {MAX_BROKERS}, each \
         with {MAX_BROKER_TEXT_BYTES} bytes of listeners and rack, and {MAX_LOG_DIRECTORIES} log \
         directories"
    )]
    NoRoom,
    #[error(
        "cannot connect to the controller: {reason}; compare the brokers' TLS and SASL settings"
    )]
    Denied { reason: String },
    #[error(
        "the controller has another cluster secret: the one in the store has changed while brokers \
         were running; stop all brokers, and then start them"
    )]
    OtherSecret,
    #[error("the inter-broker listener {listener} is not among the advertised listeners")]
    NoLinkListener { listener: String },
}

impl ControlError {
    /// Refuses a store that lacks a write which this broker has seen.
    pub(super) fn check_history(
        (sequence, history): (u64, &History),
        seen: &[Revision],
    ) -> Result<(), Self> {
        let Some(unknown) = seen.iter().find(|&&it| !history.contains(sequence, it)) else {
            return Ok(());
        };
        let evidence = format!(
            "its history lacks write {}; to accept that, delete metadata.sequence in each log \
             directory",
            unknown.sequence
        );
        Err(Self::StoreTooOld { evidence })
    }
}
