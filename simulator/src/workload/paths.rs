//! The clients put up with any error, so one that never succeeds would go unnoticed but for these.

pub const CLASSIC_COMMIT: &str = "clients: a member of a classic group has committed";
pub const CONSUMER_COMMIT: &str = "clients: a member of a consumer group has committed";
pub const CLASSIC_TRANSACTION: &str = "clients: a classic transaction has committed an offset";
pub const EPOCH_TRANSACTION: &str = "clients: a KIP-890 transaction has committed an offset";
pub const FENCED: &str = "clients: a successor has fenced a transaction";
pub const SHARE_CONFIRMED: &str = "clients: a share group has had an acceptance confirmed";
pub const FOLLOWER_READ: &str = "clients: a consumer has read from a follower";
pub const DELETION: &str = "clients: every replica has deleted records";

pub const ALL: &[&str] = &[
    CLASSIC_COMMIT,
    CONSUMER_COMMIT,
    CLASSIC_TRANSACTION,
    EPOCH_TRANSACTION,
    FENCED,
    SHARE_CONFIRMED,
    FOLLOWER_READ,
    DELETION,
];
