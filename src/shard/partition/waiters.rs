//! Appends that wait for one of a log's ends to pass them.

use std::cell::RefCell;
use std::collections::VecDeque;

use kafka_protocol::ResponseError;
use kring_wire::ids::Offset;
use tokio::sync::oneshot;

type Outcome = Result<(), ResponseError>;

/// In the order of their offsets.
#[derive(Default)]
pub(super) struct Waiters(RefCell<VecDeque<(Offset, oneshot::Sender<Outcome>)>>);

impl Waiters {
    pub fn add(&self, until: Offset) -> oneshot::Receiver<Outcome> {
        let mut waiters = self.0.borrow_mut();
        // Those that timed out go before the queue grows, so that a stall cannot pile them up.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|(_, waiter)| !waiter.is_closed());
        }
        let (sender, outcome) = oneshot::channel();
        let place = waiters.partition_point(|&(other, _)| other <= until);
        waiters.insert(place, (until, sender));
        outcome
    }

    pub fn release_up_to(&self, end: Offset) {
        let mut waiters = self.0.borrow_mut();
        while let Some((_, waiter)) = waiters.pop_front_if(|(until, _)| *until <= end) {
            _ = waiter.send(Ok(()));
        }
    }

    pub fn fail_all(&self, error: ResponseError) {
        self.0.take().into_iter().for_each(|(_, waiter)| _ = waiter.send(Err(error)));
    }
}
