//! Joins the writes that a group's partitions make in one pass into one request for each broker.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::WriteShareGroupStateRequest;
use kafka_protocol::messages::write_share_group_state_request::PartitionData;
use kring_runtime::hash::HashMap;
use kring_wire::ids::{BrokerId, PartitionId};
use tokio::sync::oneshot;

use crate::shard::Shard;

/// A write with more goes alone, so that no request passes the limit on fields.
const MAX_JOINED_BATCHES: usize = 100;

type Outcome = Result<(), ResponseError>;
/// The coordinator, and the group.
type Destination = (BrokerId, Arc<str>);
type Write = ((PartitionId, PartitionData), oneshot::Sender<Outcome>);

#[derive(Default)]
pub(super) struct Writes(RefCell<HashMap<Destination, Vec<Write>>>);

impl Shard {
    /// The first of the pass sends them all, so this has to be polled to its end.
    pub(super) async fn write_share_state(
        self: &Rc<Self>,
        group: &Arc<str>,
        id: PartitionId,
        data: PartitionData,
    ) -> Outcome {
        let coordinators = self.coordinators();
        let key = (coordinators.share_coordinator(group, id)?, Arc::clone(group));
        if data.state_batches.len() > MAX_JOINED_BATCHES {
            let results = coordinators.call_share_coordinator::<WriteShareGroupStateRequest>(
                key.0,
                group,
                vec![(id, data)],
            );
            return results.await.into_iter().try_for_each(|(_, result)| result.map(drop));
        }
        let (sender, outcome) = oneshot::channel();
        let is_first = {
            let mut queues = self.shares.writes.0.borrow_mut();
            let queue = queues.entry(key.clone()).or_default();
            queue.push(((id, data), sender));
            queue.len() == 1
        };
        if is_first {
            after_other_tasks().await;
            let writes = self.shares.writes.0.borrow_mut().remove(&key).unwrap_or_default();
            let (parts, senders): (Vec<_>, Vec<_>) = writes.into_iter().unzip();
            let results = coordinators
                .call_share_coordinator::<WriteShareGroupStateRequest>(key.0, group, parts);
            for (sender, (_, result)) in senders.into_iter().zip(results.await) {
                _ = sender.send(result.map(drop));
            }
        }
        outcome.await.unwrap_or(Err(ResponseError::CoordinatorNotAvailable))
    }
}

async fn after_other_tasks() {
    let mut has_waited = false;
    poll_fn(|context| {
        if replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
