//! A consumer of one topic, with partitions that it is assigned or gets from a group.

mod aborted;
mod assignor;
mod classic;
mod commit;
mod deliveries;
mod group;
mod incremental;
mod polls;
mod reader;
mod session;
mod share;
mod sources;

use std::rc::Rc;

use tokio::sync::oneshot;

use self::group::Group;
use self::reader::Reader;
use self::share::ShareConsumer;
use super::Context;
use crate::input::workload::ConsumerMode;
use crate::plan::roster::Holding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub topic: usize,
    pub subscription: usize,
    pub number: usize,
    /// Its place in the group. One that joins has that of the last to have left.
    pub instance: usize,
}

/// Consumes until the sender of `leave` is dropped.
pub async fn run(context: Rc<Context>, member: Member, leave: oneshot::Receiver<()>) {
    if let Some(share) = &context.plan.clients.consumer.share {
        return ShareConsumer::new(&context, member, share).run(leave).await;
    }
    let reader = Reader::new(&context, member);
    if context.plan.workload.consumer_mode == ConsumerMode::Group {
        let group = Group::new(&context, member, &reader);
        tokio::select! {
            () = reader.run() => {}
            () = group.keep_committing() => {}
            error = group.take_part() => context.fail(&error.context("a consumer lost its group")),
            _ = leave => {}
        }
        group.leave().await;
    } else {
        let topic = &context.plan.topics[member.topic];
        let partitions = (member.number..topic.shapes.len()).step_by(topic.consumers);
        let holding = Holding { generation: 0, partitions: partitions.len() };
        reader.assign(partitions.map(|partition| (partition, 0)));
        topic.rosters[member.subscription].report(member.number, Some(holding));
        tokio::select! {
            () = reader.run() => {}
            _ = leave => {}
        }
    }
}
