//! What an operator does to a cluster while it runs.

mod describe;
pub mod replicas;
pub mod settings;
mod topics;

use kring_runtime::simulation;

use super::client::{Client, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Reassign,
    /// Slows all catching up for a few seconds, so that faults meet the move half done.
    ThrottledReassign,
    CancelReassignment,
    PreferredElection,
    /// Between 2 and 3.
    ChangeMinInsync,
    DeleteRecords,
    /// Deletes a topic that is being written to, and creates it again under its name.
    RecreateTopic,
    AddPartitions,
    MoveBetweenDirectories,
    /// Log directories, producers, transactions, groups and settings.
    DescribeAll,
}

pub async fn operate(client: &mut Client, operation: Operation) {
    let outcome = attempt(client, operation).await;
    simulation::trace(format_args!("operator: {operation:?}: {outcome:?}"));
}

async fn attempt(client: &mut Client, operation: Operation) -> Outcome<()> {
    let metadata = client.metadata(client.any_broker()).await?;
    match operation {
        Operation::Reassign => replicas::reassign(client, &metadata, false).await,
        Operation::ThrottledReassign => replicas::reassign(client, &metadata, true).await,
        Operation::CancelReassignment => replicas::cancel_reassignment(client).await,
        Operation::PreferredElection => replicas::elect_preferred_leaders(client).await,
        Operation::MoveBetweenDirectories => replicas::move_to_directory(client, &metadata).await,
        Operation::ChangeMinInsync => topics::change_min_insync(client).await,
        Operation::DeleteRecords => topics::delete_records(client).await,
        Operation::RecreateTopic => topics::recreate(client).await,
        Operation::AddPartitions => topics::add_partition(client).await,
        Operation::DescribeAll => describe::all(client).await,
    }
}
