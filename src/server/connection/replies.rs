//! Sends a connection's replies, and records the requests that were slow.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::future::{Either, select};
use kring_runtime::{self as runtime, Piece};

use super::frames::{evicted, too_slow};
use super::{Connection, End};
use crate::api::{PendingProduce, Reply};
use crate::link;
use crate::metrics::{Cause, Stage, Stopwatch, Wait};
use crate::shard::{ReplySize, Shard, Timers};

/// A producer that reads no replies keeps its later requests, and their share of the budget, waiting.
const UNREAD_REPLIES_TIMEOUT_MS: u64 = 30_000;

impl Connection {
    /// Takes the oldest produce, once it can be answered.
    fn poll_pipeline(&self, context: &mut Context<'_>) -> Poll<(PendingProduce, Stopwatch)> {
        let mut pipeline = self.pipeline.borrow_mut();
        let oldest = pipeline.pop_front_if(|(it, _)| it.poll(&self.shard, context).is_ready());
        if oldest.is_none() && pipeline.front().is_some_and(|(it, _)| it.is_stalled()) {
            // Those behind it give their memory back too.
            pipeline.iter_mut().skip(1).for_each(|(it, _)| _ = it.poll(&self.shard, context));
        }
        oldest.map_or(Poll::Pending, Poll::Ready)
    }

    /// Sends together all the replies that are ready.
    pub(super) async fn send_pipelined_replies(&self) -> End {
        let mut sending = Vec::new();
        loop {
            let (reply, fault) = poll_fn(|context| {
                let mut next = ready!(self.poll_pipeline(context));
                let mut reply = self.shard.spares.take::<Reply>();
                let mut earlier = None;
                loop {
                    let (produce, mut stopwatch) = next;
                    stopwatch.end_stage(Stage::Acknowledge);
                    if stopwatch.is_slow() {
                        explain(&produce, &mut stopwatch, &mut earlier);
                    }
                    sending.push(stopwatch);
                    if let Err(fault) =
                        produce.finish(&self.shard, &self.caller.listener, &mut reply)
                    {
                        return Poll::Ready((reply, Some(fault)));
                    }
                    match self.poll_pipeline(context) {
                        Poll::Ready(ready) => next = ready,
                        Poll::Pending => return Poll::Ready((reply, None)),
                    }
                }
            })
            .await;
            let Shard { budget, timers, .. } = &*self.shard;
            let outstayed = async {
                let now_ms = Timers::now_ms();
                let deadline_ms = now_ms + UNREAD_REPLIES_TIMEOUT_MS;
                let slow_ms = now_ms + budget.slow_after_ms();
                budget.outstayed(timers, usize::MAX, slow_ms, deadline_ms).await;
            };
            let sent = match select(pin!(self.send(reply)), pin!(outstayed)).await {
                Either::Left((sent, _)) => sent,
                Either::Right(_) => Err(too_slow()),
            };
            if let Some(end) = sent.err().map(End::from).or(fault.map(End::from)) {
                return end;
            }
            self.unanswered.update(|unanswered| unanswered - sending.len());
            sending.iter_mut().for_each(|stopwatch| self.finish(stopwatch));
            sending.clear();
            self.answered.notify();
        }
    }

    pub(super) async fn send(&self, mut reply: Box<Reply>) -> io::Result<()> {
        self.active_ms.set(Timers::now_ms());
        let (Shard { held_bytes, timers, spares, .. }, pieces) = (&*self.shard, reply.pieces());
        let (requester, size) = (self.caller.requester(), ReplySize::of(pieces));
        let mut sent_bytes = self.socket.sent_bytes();
        let blocks_others = || {
            let is_stalled =
                std::mem::replace(&mut sent_bytes, self.socket.sent_bytes()) == sent_bytes;
            is_stalled && self.shard.services.disk.reply_files().is_short()
        };
        let sent = held_bytes
            .during_send(timers, requester, size, blocks_others, pin!(self.transmit(pieces)))
            .await;
        spares.give_back(reply);
        sent.ok_or_else(evicted)?
    }

    async fn transmit(&self, pieces: &mut Vec<Piece>) -> io::Result<()> {
        if !pieces.iter().any(|piece| matches!(piece, Piece::File(range) if !range.resident)) {
            return self.shard.sender.send(&self.socket, pieces).await;
        }
        let (shard, socket) = (Rc::clone(&self.shard), Rc::clone(&self.socket));
        let mut pieces = std::mem::take(pieces);
        let send = async move { shard.sender.send(&socket, &mut pieces).await };
        runtime::boxed(|| runtime::in_background(send)).await
    }

    pub(super) fn finish(&self, stopwatch: &mut Stopwatch) {
        stopwatch.finish();
        if stopwatch.is_slow() {
            self.record_slow(stopwatch, true);
        }
    }

    /// For a connection that has ended.
    pub(super) fn give_up_produces(&self) {
        let mut earlier = None;
        for (produce, mut stopwatch) in self.pipeline.take() {
            stopwatch.end_stage(Stage::Acknowledge);
            explain(&produce, &mut stopwatch, &mut earlier);
            if stopwatch.is_slow() {
                self.record_slow(&stopwatch, false);
            }
        }
    }

    /// The calls between nodes are long polls.
    #[cold]
    fn record_slow(&self, stopwatch: &Stopwatch, is_answered: bool) {
        let timeline = stopwatch.timeline(self.shard.index);
        if !link::is_link_key(timeline.api_key) {
            let client = (self.caller.peer, self.caller.client_id());
            self.shard.record_slow(timeline, client, is_answered);
        }
    }
}

/// A reply cannot overtake the one before, so it has waited for the same if it has no better cause.
#[cold]
fn explain(produce: &PendingProduce, stopwatch: &mut Stopwatch, earlier: &mut Option<Cause>) {
    let ((partition, own), time) = (produce.cause(), stopwatch.time_in(Stage::Acknowledge));
    let own = own.filter(|own| own.time * 2 >= time);
    let wait = own.or(earlier.map(|cause| Wait { cause, time }));
    *earlier = wait.map(|wait| wait.cause);
    stopwatch.add_wait(partition, wait);
}
