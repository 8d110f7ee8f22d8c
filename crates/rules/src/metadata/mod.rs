//! What the controller has decided.

mod acls;
mod balancing;
mod batch;
mod change;
mod credentials;
mod history;
mod image;
mod loss;
mod membership;
mod named;
mod quotas;
mod secret;
mod security;
mod topic_name;

pub use acls::{
    AclBinding, AclEntry, AclFilter, Acls, CLUSTER_NAME, Operation, PatternFilter, PatternType,
    Permission, ResourcePattern, ResourceType, WILDCARD,
};
pub use balancing::{
    Balancing, BalancingChange, End, MAX_ACTIVE_STEPS, MAX_REMEMBERED_PARTITIONS,
    MAX_STEP_REPLICAS, Round, Run, STEPS_PER_PAGE, Step,
};
pub use batch::{Batch, MAX_ASSIGNMENT_BYTES, MAX_WRITE_BYTES, assignment_bytes};
pub use change::{Change, Origin, Resource};
pub use credentials::{Credentials, UserCredentials};
pub use history::{History, Revision, Timeline};
pub use image::{Broker, Endpoint, Image, ImageVersion, Overrides, PartitionState, Topic};
pub use loss::{Loss, LossKind};
pub use membership::{ControllerNode, NodeOwner};
pub use named::{NamedKind, NamedSettings};
pub use quotas::{QuotaEntity, QuotaKind, QuotaLimits, QuotaName, Quotas};
pub use secret::ClusterSecret;
pub use security::{MAX_PATTERN_BYTES, MAX_TENANT_NAME_BYTES, SecurityChange};
pub use topic_name::check_topic_name;
