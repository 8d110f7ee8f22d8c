//! Queues from any thread to one task. What passes between two shards is counted.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc;

use super::counts;
use super::scheduler::{self, QueueId};

/// The shard that receives, once it has begun to.
type Owner = Arc<OnceLock<Option<QueueId>>>;

pub struct Sender<T>(mpsc::UnboundedSender<T>, Owner);

pub struct Receiver<T>(mpsc::UnboundedReceiver<T>, Owner);

pub fn new<T>() -> (Sender<T>, Receiver<T>) {
    let ((sender, receiver), owner) = (mpsc::unbounded_channel(), Owner::default());
    (Sender(sender, Arc::clone(&owner)), Receiver(receiver, owner))
}

impl<T> Sender<T> {
    pub fn send(&self, message: T) -> Result<(), mpsc::error::SendError<T>> {
        let before = counts::counts().messages;
        let outcome = self.0.send(message);
        // One that wakes its receiver has been counted for that.
        let is_remote = self.1.get().is_some_and(|&owner| owner != scheduler::running_shard());
        if is_remote && counts::counts().messages == before {
            counts::add(|counts| &mut counts.messages);
        }
        outcome
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), Arc::clone(&self.1))
    }
}

impl<T> Deref for Receiver<T> {
    type Target = mpsc::UnboundedReceiver<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Receiver<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.1.get_or_init(scheduler::running_shard);
        &mut self.0
    }
}
