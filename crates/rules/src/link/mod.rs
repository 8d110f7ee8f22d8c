//! Messages between the controller and the brokers.

mod command;
mod load;
mod message;
mod overview;
mod plan;
mod quorum;
mod token;
mod traffic;

pub use command::{
    Alteration, Command, DeletedAcls, Election, NewTopic, Operation, Outcome, Refusal, SettingsOf,
    TopicKey, TopicSummary,
};
pub use load::{Capacity, Load, LoadReport, NotMeasured};
pub use message::{
    AwaitedPosition, BrokerRegistration, Call, Condition, ConditionReport, Incarnation, Reply,
    Request, Update,
};
pub use overview::{BrokerLoad, HotPartition, LoadSample, Overview, RunningMove};
pub use plan::{NewPlan, PlanOrder};
pub use quorum::{QuorumReplica, QuorumRequest, QuorumStatus};
pub use token::{BrokerIdentity, BrokerToken};
pub use traffic::{Flow, Traffic};
