//! Steps the controller's rules through one term.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kring_rules::controller::{Controller, Effect, Input, Loads, Term, Ticket};
use kring_rules::link::{Reply, Request};
use kring_rules::metadata::Image;
use kring_runtime::clock;
use kring_runtime::control::sleep_until;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::node::Node;
use super::{balancing, reporting};
use crate::controller::handle::Envelope;
use crate::store::{ClusterStore, Fence, StoreError, WriteOutcome};

/// Returns why the term ended.
pub(super) async fn run(
    node: &Node,
    store: &dyn ClusterStore,
    fence: &Fence,
    loaded: Image,
    mut inbox: mpsc::Receiver<Envelope>,
) -> StoreError {
    let epoch = fence.epoch();
    let term = Term {
        epoch,
        timeline: Uuid::new_v4(),
        broker: node.config.node_id,
        broker_epoch: node.awaited_epoch,
        standalone: !node.is_clustered(),
        batch_bytes: store.batch_bytes(),
        began_ms: wall_clock_ms(),
    };
    let mut controller = Controller::new(clock::now(), node.config.clone(), term, loaded);
    node.loads.replace(Loads::new(clock::now(), &node.config));
    node.auto_balancer.take();
    let mut auto_balancer = pin!(balancing::run(node));
    let mut callers = BTreeMap::<Ticket, oneshot::Sender<_>>::new();
    let mut tickets = (0..).map(Ticket);
    let (mut operations, mut quorum_requests) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut input, mut effects, mut ending) = (Input::Tick, Vec::new(), StoreError::Deposed);
    loop {
        controller.step(clock::now(), input, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Reply(ticket, reply) => {
                    let _ = callers.remove(&ticket).map(|caller| caller.send(reply));
                }
                Effect::Resign => return ending,
                operation => operations.push(perform(store, fence, operation)),
            }
        }
        input = tokio::select! {
            biased;
            Some(outcome) = operations.next() => outcome.unwrap_or_else(|error| {
                ending = error;
                Input::Deposed
            }),
            Some(envelope) = inbox.recv() => match envelope {
                Envelope::Event(event) => event,
                Envelope::Request { seen, request: Request::Load(report), reply } if seen <= epoch => {
                    let _ = reply.send(reporting::record(node, controller.image(), report));
                    Input::Tick
                }
                Envelope::Request { seen, request: Request::Snapshot, reply } if seen <= epoch => {
                    let _ = reply.send(reporting::snapshot(node, controller.image()));
                    Input::Tick
                }
                Envelope::Request { seen, request: Request::PlanStatus, reply } if seen <= epoch => {
                    let status = balancing::status(node, controller.image());
                    let _ = reply.send(Reply::PlanStatus(Box::new(status)));
                    Input::Tick
                }
                Envelope::Request { seen, request: Request::Overview, reply } if seen <= epoch => {
                    let _ = reply.send(reporting::overview(node, controller.image()));
                    Input::Tick
                }
                Envelope::Request { seen, request: Request::Quorum(request), reply } if seen <= epoch => {
                    quorum_requests.push(async move { reply.send(store.administer_quorum(request).await) });
                    Input::Tick
                }
                Envelope::Request { seen, request, reply } => {
                    if request.creates_partitions() {
                        controller.prefer(reporting::preferences(node, controller.image()));
                    }
                    let ticket = tickets.next().expect("tickets are endless");
                    callers.insert(ticket, reply);
                    Input::Request { ticket, seen, request }
                }
            },
            Some(_) = quorum_requests.next() => Input::Tick,
            () = wait_until(controller.deadline()) => Input::Tick,
            never = &mut auto_balancer => match never {},
        };
    }
}

pub(super) fn wall_clock_ms() -> u64 {
    clock::wall_clock().as_millis() as u64
}

async fn perform(
    store: &dyn ClusterStore,
    fence: &Fence,
    operation: Effect,
) -> Result<Input, StoreError> {
    match operation {
        Effect::Write(batch) => match store.write(fence, &batch).await {
            WriteOutcome::Stored => Ok(Input::Stored),
            WriteOutcome::Unknown => Ok(Input::WriteUnknown),
            WriteOutcome::Failed(error) => Err(error),
        },
        Effect::RaiseFence => store.raise_fence(fence).await.map(|()| Input::FenceRaised),
        Effect::ReadBack => store.read_sequence(fence).await.map(Input::ReadBack),
        Effect::Reply(..) | Effect::Resign => unreachable!("these are not for the store"),
    }
}

async fn wait_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
