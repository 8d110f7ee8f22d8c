//! One client's connection. Produces start in order and overlap, any other request runs alone, and
//! replies leave in the order of their requests.

mod admission;
mod frames;
mod newcomer;
mod pace;
mod replies;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::future::{Either, select};
use kafka_protocol::messages::ApiKey;
use kring_rules::metadata::{CLUSTER_NAME, Operation, ResourceType};
use kring_runtime::{self as runtime, Detached, Event, Socket, clock};
use tracing::{debug, info};

use self::admission::{Admission, Rejection, Session};
use self::frames::{Frame, Frames, evicted};
use self::newcomer::History;
use super::connection_limits::{ConnectionPermit, Full};
use crate::api::{Call, Caller, Fault, PendingProduce, Reply};
use crate::link;
use crate::logging::REQUESTS;
use crate::metrics::{Stage, Stopwatch, api_name};
use crate::shard::{Shard, Timers};

const MAX_PIPELINED_PRODUCES: usize = 128;
/// A connection may always have so much in produces, so a small one waits for no other client.
const LIGHT_BYTES: usize = 32 << 10;

/// A connection on its way to a shard.
pub struct Arrival {
    pub stream: Detached,
    pub standing: Standing,
    pub caller: Caller,
    pub permit: ConnectionPermit,
    pub unread: BytesMut,
}

pub enum Standing {
    New,
    Admitted(Option<Session>),
}

#[derive(Debug, thiserror::Error)]
enum End {
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("its broker has lost the right to replicate")]
    Revoked,
    #[error("it was admitted before the stored security settings were in force")]
    Early,
    #[error(transparent)]
    Full(#[from] Full),
}

struct Connection {
    shard: Rc<Shard>,
    socket: Rc<Socket>,
    caller: Rc<Caller>,
    permit: RefCell<ConnectionPermit>,
    session: Cell<Option<Session>>,
    history: Cell<History>,
    /// It came before the first image, and may have been admitted under the settings of the start.
    is_early: Cell<bool>,
    /// Produces that wait for their outcome, oldest first.
    pipeline: RefCell<VecDeque<(PendingProduce, Stopwatch)>>,
    /// Counts them until their replies are sent.
    unanswered: Cell<usize>,
    answered: Event,
    /// The broker is at work for the client, which is therefore not idle.
    is_serving: Cell<bool>,
    active_ms: Cell<u64>,
}

impl Arrival {
    pub fn serve_on(self, shard: &Rc<Shard>) {
        let (shard, peer) = (Rc::clone(shard), self.caller.peer);
        runtime::spawn(async move {
            match self.serve(shard).await {
                Ok(()) => {}
                Err(End::Socket(error) | End::Rejected(Rejection::Socket(error)))
                    if !matches!(
                        error.kind(),
                        io::ErrorKind::InvalidData | io::ErrorKind::QuotaExceeded
                    ) =>
                {
                    debug!(%peer, "a connection has ended: {error}");
                }
                Err(End::Idle) => debug!(%peer, "closing an idle connection"),
                Err(end) => info!(%peer, "closing a connection: {end}"),
            }
        });
    }

    /// Returns `Ok` when the connection has gone on to another shard.
    async fn serve(self, shard: Rc<Shard>) -> Result<(), End> {
        let Self { stream, standing, mut caller, permit, mut unread } = self;
        let socket = Rc::new(Socket::adopt(stream)?);
        let _counted = shard.meter.count_connection(&caller.listener);
        // A broker speaks at once, so silent clients need not keep it from its trial.
        if let Some(full) = permit.exceeded() {
            let deadline_ms = Timers::deadline_in(shard.budget.slow_after_ms());
            shard.timers.before(deadline_ms, socket.until_first_bytes()).await.ok_or(full)?;
        }
        // A connection changes shards only for its produces.
        let history =
            if matches!(standing, Standing::New) { History::Nothing } else { History::Produce };
        let is_early = !shard.is_ready()
            && !shard.is_controller
            && shard.config().security().listener(&caller.listener).is_some()
            && admission::is_between_brokers(&shard, &caller);
        let session;
        (caller.principal, session) = match standing {
            Standing::Admitted(session) => (caller.principal.clone(), session),
            Standing::New => {
                let (shard, socket, caller, unread) = (&shard, &*socket, &caller, &mut unread);
                // Boxed, or every connection would keep room for these steps all its life.
                runtime::boxed(|| Admission { shard, socket, caller, unread }.admit()).await?
            }
        };
        if let Some((follower, request)) = caller.broker.get().zip(caller.stream.get()) {
            let stream = Rc::clone(&shard).serve_stream(socket, unread, follower, request);
            return tokio::select! {
                biased;
                error = runtime::boxed(|| stream) => Err(error.into()),
                () = until_revoked(&shard, &caller, session) => Err(End::Revoked),
            };
        }
        let connection = Connection {
            socket,
            permit: RefCell::new(permit),
            session: Cell::new(session),
            history: Cell::new(history),
            is_early: Cell::new(is_early),
            caller: Rc::new(caller),
            pipeline: RefCell::default(),
            unanswered: Cell::new(0),
            answered: Event::default(),
            is_serving: Cell::new(false),
            active_ms: Cell::new(Timers::now_ms()),
            shard,
        };
        let Connection { shard, socket, active_ms, caller, .. } = &connection;
        let mut frames = Frames::new((shard, socket), unread, active_ms, &caller.waits);
        // The reader is polled first, so the writer sees what it has queued without being woken.
        let outcome = tokio::select! {
            biased;
            next_shard = connection.read_requests(&mut frames) => next_shard,
            end = connection.send_pipelined_replies() => Err(end),
            end = connection.idle() => Err(end),
        };
        let next_shard = outcome.inspect_err(|_| {
            connection.charge_remaining_time();
            connection.give_up_produces();
        })?;
        let (stream, unread) = (socket.detach().await?, frames.unread);
        let Connection { shard, caller, permit, session, .. } = connection;
        let (caller, mut permit) = (Caller::clone(&caller), permit.into_inner());
        permit.move_to(next_shard);
        shard.counters.connections_moved.add(caller.stream.get().is_none().into());
        let standing = Standing::Admitted(session.get());
        let arrival = Self { stream, standing, caller, permit, unread };
        shard.services.mailboxes.post(next_shard, |shard| arrival.serve_on(shard));
        Ok(())
    }
}

/// A stream makes no more requests, so its follower's rights are checked with each view.
async fn until_revoked(shard: &Shard, caller: &Caller, session: Option<Session>) {
    let (action, cluster) = (Operation::ClusterAction, ResourceType::Cluster);
    while shard.authorize(&caller.access(shard), action, cluster, CLUSTER_NAME).is_ok()
        && session.is_none_or(|session| session.check(shard, &caller.principal).is_ok())
    {
        shard.next_view().await;
    }
}

impl Connection {
    /// Returns the shard to move to. However it ends, the earlier requests are answered first.
    async fn read_requests(&self, frames: &mut Frames<'_>) -> Result<usize, End> {
        let outcome = loop {
            if let Some(shard) = self.caller.next_shard(&self.shard) {
                break Ok(shard);
            }
            if let Err(end) = self.caller.tenant.timing(pin!(self.serve_next(frames))).await {
                break Err(end);
            }
            runtime::yield_after(0).await;
        };
        self.until_unanswered_below(1).await;
        self.socket.flush().await;
        outcome
    }

    async fn serve_next(&self, frames: &mut Frames<'_>) -> Result<(), End> {
        if let Some(until_ms) = self.caller.tenant.take_mute() {
            let (muted_at, muted) = (clock::recent(), self.shard.timers.sleep_until(until_ms));
            if let Either::Right(((), muted)) = select(muted, pin!(self.socket.hung_up())).await {
                // Hanging up does not hurry the requests that were sent before.
                frames.until_next_begins().await?;
                muted.await;
            }
            frames.note_mute(muted_at);
        }
        let (head, length) = frames.peek().await?;
        if let Some(full) = self.permit.borrow().exceeded()
            && !link::is_link_key(head.api_key)
        {
            return Err(full.into());
        }
        if self.is_early.get() {
            runtime::boxed(|| self.check_early(link::is_link_key(head.api_key))).await?;
        }
        let history = self.history.replace(self.history.get().after(head));
        if history != self.history.get() {
            runtime::boxed(|| {
                newcomer::wait_for_turn(frames, &self.caller, history, (head, length))
            })
            .await?;
        }
        let frame =
            frames.take(head, length, async |bytes| self.until_light_with(bytes).await).await?;
        if let Some(session) = self.session.get() {
            if frame.head.api_key == ApiKey::SaslHandshake as i16 && session.is_renewable() {
                self.until_unanswered_below(1).await;
                let Self { shard, socket, caller, .. } = self;
                let admission = Admission { shard, socket, caller, unread: &mut frames.unread };
                self.session
                    .set(Some(runtime::boxed(|| admission.renew(session, frame.bytes)).await?));
                return Ok(());
            }
            session.check(&self.shard, &self.caller.principal)?;
        }
        self.serve(frame).await
    }

    /// Only nodes' calls are served before the first image. If that brings other security settings,
    /// the peer must connect again.
    async fn check_early(&self, is_link: bool) -> Result<(), End> {
        let shard = &self.shard;
        if !is_link {
            shard.ready().await;
        }
        self.is_early.set(!shard.is_ready());
        let config = shard.config();
        Arc::ptr_eq(config.security(), &config.current_security()).then_some(()).ok_or(End::Early)
    }

    /// What is done after a request's delay is known counts with the next request, if one comes.
    fn charge_remaining_time(&self) {
        if self.caller.tenant.is_limited() {
            self.caller.tenant.charge(None, Timers::now_ms());
        }
    }

    async fn until_unanswered_below(&self, count: usize) {
        self.answered.until(|| self.unanswered.get() < count).await;
    }

    async fn until_light_with(&self, bytes: usize) {
        let charged =
            || self.pipeline.borrow().iter().map(|it| it.0.charged_bytes()).sum::<usize>();
        self.answered.until(|| bytes <= LIGHT_BYTES && charged() + bytes <= LIGHT_BYTES).await;
    }

    async fn serve(&self, frame: Frame) -> Result<(), End> {
        let (held_bytes, held) = (&self.shard.held_bytes, frame.held_bytes());
        let requester = self.caller.requester();
        held_bytes.during(requester, held, pin!(self.answer(frame))).await.ok_or_else(evicted)?
    }

    async fn answer(&self, Frame { head, bytes: frame, charge }: Frame) -> Result<(), End> {
        let mut stopwatch = self.shard.requests.begin(head.api_key, self.shard.slow_after());
        let is_produce = head.api_key == ApiKey::Produce as i16;
        debug!(target: REQUESTS, peer = %self.caller.peer, head.version, "{}", api_name(head.api_key));
        self.until_unanswered_below(if is_produce { MAX_PIPELINED_PRODUCES } else { 1 }).await;
        stopwatch.end_stage(Stage::Queue);

        self.is_serving.set(true);
        let call =
            Call { shard: Rc::clone(&self.shard), caller: Rc::clone(&self.caller), head, frame };
        if is_produce {
            let pending = call.produce(charge).await?;
            self.is_serving.set(false);
            stopwatch.end_stage(Stage::Handle);
            stopwatch.add_delays(&self.caller.waits);
            self.pipeline.borrow_mut().push_back((pending, stopwatch));
            self.unanswered.update(|count| count + 1);
            return Ok(());
        }
        let is_fetch = head.api_key == ApiKey::Fetch as i16;
        let reply = if is_fetch {
            self.while_connected(|| call.fetch()).await?
        } else if head.api_key == ApiKey::ShareFetch as i16 {
            runtime::boxed(|| self.while_connected(|| call.share_fetch())).await?
        } else {
            runtime::boxed(|| self.answer_other(call)).await?
        };
        self.is_serving.set(false);
        stopwatch.end_stage(Stage::Handle);
        stopwatch.add_delays(&self.caller.waits);
        self.send(reply).await?;
        self.finish(&mut stopwatch);
        if !is_fetch {
            // Nothing says how long such a request has taken.
            runtime::yield_if_needed().await;
        }
        Ok(())
    }

    /// A long poll is not worth finishing for a client that has gone.
    async fn while_connected<F>(&self, poll: impl FnOnce() -> F) -> Result<Box<Reply>, End>
    where
        F: Future<Output = Result<Box<Reply>, Fault>>,
    {
        match select(pin!(poll()), pin!(self.socket.hung_up())).await {
            Either::Left((reply, _)) => Ok(reply?),
            Either::Right(_) => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
        }
    }

    async fn answer_other(&self, call: Call) -> Result<Box<Reply>, Fault> {
        let frame = match link::is_link_key(call.head.api_key) {
            true => self.serve_link(call).await?,
            false => call.answer().await?,
        };
        let mut reply = self.shard.spares.take::<Reply>();
        reply.push(frame);
        Ok(reply)
    }

    async fn serve_link(&self, call: Call) -> Result<Bytes, Fault> {
        let (shard, access) = (&self.shard, self.caller.access(&self.shard));
        // The rules come with the first image, for which a controller needs these very calls.
        if access.is_restricted() && !shard.is_controller {
            shard.ready().await;
        }
        let may = |operation| {
            (shard.is_ready() || !access.is_restricted())
                && shard.authorize(&access, operation, ResourceType::Cluster, CLUSTER_NAME).is_ok()
        };
        let Caller { listener, broker, stream, .. } = &*self.caller;
        let reply = shard.control().serve_link(listener, broker, stream, call.frame, may).await;
        let is_node = shard.is_controller && reply.is_some() && may(Operation::ClusterAction);
        if broker.get().is_some() || is_node {
            self.permit.borrow_mut().give_to_broker();
        }
        reply.ok_or(Fault::UnansweredCall)
    }

    /// A client that does not read its reply counts as idle too.
    async fn idle(&self) -> End {
        if self.permit.borrow().exceeded().is_some() {
            self.shard.timers.sleep(self.shard.config().authentication_timeout_ms as u64).await;
            if let Some(full) = self.permit.borrow().exceeded() {
                return full.into();
            }
        }
        let limit_ms =
            u64::try_from(self.shard.config().connections_max_idle_ms).unwrap_or(u64::MAX);
        loop {
            self.shard
                .timers
                .sleep_until(self.active_ms.get().saturating_add(limit_ms).saturating_add(1))
                .await;
            if self.is_serving.get() || !self.pipeline.borrow().is_empty() {
                self.active_ms.set(Timers::now_ms());
            } else if Timers::now_ms() - self.active_ms.get() > limit_ms {
                return End::Idle;
            }
        }
    }
}
