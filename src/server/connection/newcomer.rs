//! Holds a new connection to its client's quotas. A delay mutes only the connection that got it, so
//! connecting anew would otherwise be a way around every delay.
//!
//! The request waits unread, where it takes none of the memory for produces.

use std::io;

use kring_wire::RequestHead;

use super::frames::{Frames, is_produce};
use crate::api::Caller;
use crate::link;
use crate::metrics::Cause;
use crate::shard::Timers;

/// The quota may be changed during a long wait.
const RECHECK_MS: u64 = 1000;

/// What a connection has sent so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum History {
    #[default]
    Nothing,
    NoProduce,
    Produce,
}

impl History {
    pub fn after(self, head: RequestHead) -> Self {
        match self {
            _ if is_produce(head) => Self::Produce,
            Self::Nothing => Self::NoProduce,
            _ => self,
        }
    }
}

/// For a connection's first request and its first produce, once `frames` has peeked at it.
pub async fn wait_for_turn(
    frames: &mut Frames<'_>,
    caller: &Caller,
    history: History,
    (head, length): (RequestHead, usize),
) -> io::Result<()> {
    let (shard, tenant) = (frames.shard, &caller.tenant);
    if shard.view().image.quotas.is_empty() || link::is_link_key(head.api_key) {
        return Ok(());
    }
    let client_id = frames.peek_client_id(length).await?;
    caller.identify_tenant(shard, &client_id);
    if history == History::Nothing
        && let owed_ms @ 1.. = tenant.time_owed_ms(Timers::now_ms())
    {
        caller.waits.unread_during(Cause::Quota, shard.timers.sleep(owed_ms)).await;
    }
    let mut waiter = None;
    while is_produce(head)
        && let Err(turn_ms) = tenant.admit_first_produce(length, Timers::now_ms())
    {
        waiter = Some(waiter.or_else(|| tenant.join_waiters()).ok_or_else(too_many)?);
        let turn = shard.timers.sleep_until(turn_ms.min(Timers::deadline_in(RECHECK_MS)));
        caller.waits.unread_during(Cause::Quota, turn).await;
        caller.identify_tenant(shard, &client_id);
    }
    Ok(())
}

fn too_many() -> io::Error {
    let reason = "too many of its client's new connections wait for producer_byte_rate";
    io::Error::new(io::ErrorKind::QuotaExceeded, reason)
}
