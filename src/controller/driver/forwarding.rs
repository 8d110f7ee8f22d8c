//! Takes what the shards ask to the controller. Each kind has its own lane, so that a flood of
//! admin requests cannot hold up an ISR change.

use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kring_rules::link::{Reply, Request};
use kring_runtime::control::timeout;
use kring_wire::ids::PartitionId;
use tokio::sync::{Semaphore, mpsc};

use super::node::Node;
use crate::controller::handle::{PendingRequest, Proposal, QUEUE_LENGTH, Queues};

/// Each takes a connection to the controller.
const MAX_CONCURRENT_CALLS: usize = 32;
const MAX_PROPOSALS_PER_REQUEST: usize = 10_000;

pub(super) async fn run(node: Rc<Node>, queues: Queues) {
    let stock_producer_ids = async {
        // With a block at hand, new producers can start while the store is down.
        if node.is_clustered() && !node.config.is_controller() {
            drop(node.handle.stocked_producer_ids().await);
        }
    };
    tokio::join!(
        forward(&node, queues.requests),
        propose(&node, queues.proposals),
        report_failures(&node, queues.failures),
        stock_producer_ids,
    );
}

async fn forward(node: &Node, mut queue: mpsc::Receiver<PendingRequest>) {
    let calls = Semaphore::new(MAX_CONCURRENT_CALLS);
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(pending) = queue.recv(), if running.len() < QUEUE_LENGTH => {
                running.push(carry_out(node, &calls, pending));
            }
            Some(()) = running.next() => {}
            else => return,
        }
    }
}

async fn carry_out(node: &Node, calls: &Semaphore, pending: PendingRequest) {
    let PendingRequest { request, time_limit, reply } = pending;
    let work = async {
        let permit = calls.acquire().await;
        let answer = node.call(request).await;
        drop(permit);
        node.once_applied(answer).await
    };
    let _ = reply.send(timeout(time_limit, work).await.ok());
}

async fn propose(node: &Node, mut queue: mpsc::Receiver<Proposal>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, MAX_PROPOSALS_PER_REQUEST).await > 0 {
        let (proposals, replies): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        if let Reply::Isr(answers) = node.call(Request::ProposeIsr(proposals)).await {
            for (reply, answer) in replies.into_iter().zip(answers) {
                let _ = reply.send(answer);
            }
        }
    }
}

async fn report_failures(node: &Node, mut queue: mpsc::UnboundedReceiver<Vec<PartitionId>>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let partitions = waiting.drain(..).flatten().collect();
        let (broker, epoch) = (node.config.node_id, node.epoch);
        node.call(Request::ReplicasFailed { broker, epoch, partitions }).await;
    }
}
