//! Finds out who a client is, by TLS and SASL, before anything else is served to it.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::{SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, Request};
use kring_client::oauth::{Unavailable, Validator};
use kring_client::sasl::{Mechanism, ScramMechanism, bearer};
use kring_config::{SaslListener, TlsListener};
use kring_rules::acl::Principal;
use kring_runtime::{self as runtime, Socket};
use kring_wire::{RequestHead, decode_request, encode_response};

use crate::api::{Call, Caller, Fault};
use crate::security::sasl::{Exchange, Refused, Step, TokenRefusal, check_token};
use crate::shard::{Shard, Timers};

const READ_BYTES: usize = 1 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("its TLS handshake failed: {0}")]
    Handshake(io::Error),
    #[error("it did not finish TLS and SASL within kring.authentication.timeout.ms")]
    Slow,
    #[error("no rule of ssl.principal.mapping.rules fits its certificate")]
    Unmapped,
    #[error(
        "it sent {0} bytes before its login, above sasl.server.max.receive.size; is it using TLS?"
    )]
    TooLarge(usize),
    #[error("it sent another request where a SASL login was due")]
    OutOfTurn,
    #[error("it asked for a SASL mechanism that is not enabled")]
    Mechanism,
    #[error("its login with {} failed", .0.name())]
    Credentials(Mechanism),
    #[error("its login with OAUTHBEARER failed: {0}")]
    Token(#[from] TokenRefusal),
    /// The client gets no answer, since it would take a refusal as final.
    #[error("its token cannot be checked: {0}")]
    NoKeys(#[from] Unavailable),
    #[error("its login is older than connections.max.reauth.ms, or its token has expired")]
    Expired,
    #[error("the credential that it logged in with has been deleted")]
    Deleted,
}

/// A SASL login, which may be renewed for the same user and mechanism.
#[derive(Clone, Copy)]
pub struct Session {
    mechanism: Mechanism,
    end_ms: Option<u64>,
    /// Of a login with a stored credential.
    stored_as: Option<ScramMechanism>,
}

impl Session {
    /// As in Kafka, a login without an end cannot be renewed.
    pub fn is_renewable(self) -> bool {
        self.end_ms.is_some()
    }

    pub fn check(self, shard: &Shard, user: &Principal) -> Result<(), Rejection> {
        if self
            .stored_as
            .is_some_and(|it| shard.view().image.credentials.get(user.name(), it).is_none())
        {
            return Err(Rejection::Deleted);
        }
        self.end_ms
            .filter(|end_ms| Timers::now_ms() >= *end_ms)
            .map_or(Ok(()), |_| Err(Rejection::Expired))
    }
}

pub struct Admission<'a> {
    pub shard: &'a Rc<Shard>,
    pub socket: &'a Socket,
    pub caller: &'a Caller,
    pub unread: &'a mut BytesMut,
}

impl Admission<'_> {
    pub async fn admit(mut self) -> Result<(Principal, Option<Session>), Rejection> {
        let shard = self.shard;
        if shard.config().security().listener(&self.caller.listener).is_none() {
            return Ok((Principal::anonymous(), None));
        }
        let steps = async {
            // Stored settings come with the first image, for which nodes need their connections.
            if !shard.is_controller && !is_between_brokers(self.shard, self.caller) {
                shard.ready().await;
            }
            let security = shard.config().current_security();
            let listener = security.listener(&self.caller.listener).expect("it has a protocol");
            let certificate = match &listener.tls {
                Some(tls) => self.shake_hands(tls).await?,
                None => None,
            };
            if let Some(sasl) = &listener.sasl {
                let handshake = self.until_handshake(sasl).await?;
                let (principal, session) = self.log_in(sasl, handshake, None).await?;
                return Ok((principal, Some(session)));
            }
            let user = listener.tls.as_ref().zip(certificate).map(|(tls, it)| tls.user_of(&it));
            let user = user.map(|user| user.ok_or(Rejection::Unmapped)).transpose()?;
            Ok((user.as_deref().map_or_else(Principal::anonymous, Principal::user), None))
        };
        in_time(shard, steps).await
    }

    /// Conducts the login that begins with this SaslHandshake (KIP-368).
    pub async fn renew(mut self, session: Session, handshake: Bytes) -> Result<Session, Rejection> {
        let (shard, security) = (self.shard, self.shard.config().current_security());
        let sasl = security.listener(&self.caller.listener).and_then(|it| it.sasl.as_ref());
        let sasl = sasl.expect("a session comes from a SASL listener");
        Ok(in_time(shard, self.log_in(sasl, handshake, Some(session.mechanism))).await?.1)
    }

    async fn shake_hands(&self, tls: &TlsListener) -> Result<Option<Vec<u8>>, Rejection> {
        let session =
            rustls::ServerConnection::new(tls.config.clone()).map_err(io::Error::other)?;
        let outcome = self.socket.secure(session, &self.shard.services.handshakes).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidData) {
            // Closing at once, with bytes unread, would reset the connection and lose the alert.
            self.hold_back().await;
            return outcome.map_err(Rejection::Handshake);
        }
        Ok(outcome?)
    }

    /// Answers ApiVersions, and returns the first other request.
    async fn until_handshake(&mut self, sasl: &SaslListener) -> Result<Bytes, Rejection> {
        loop {
            let frame = self.next_frame(sasl).await?;
            let head = RequestHead::peek(&frame).ok_or(Rejection::OutOfTurn)?;
            if head.api_key != ApiKey::ApiVersions as i16 {
                return Ok(frame);
            }
            let (shard, caller) = (Rc::clone(self.shard), Rc::new(self.caller.clone()));
            let reply = Call { shard, caller, head, frame }.answer().await?;
            self.socket.send_all(&mut [reply], false).await?;
            runtime::yield_if_needed().await;
        }
    }

    async fn log_in(
        &mut self,
        sasl: &SaslListener,
        handshake: Bytes,
        earlier: Option<Mechanism>,
    ) -> Result<(Principal, Session), Rejection> {
        let (mechanism, is_framed) = self.agree_on_mechanism(sasl, handshake, earlier).await?;
        if let Some(validator) =
            sasl.validator.as_ref().filter(|_| mechanism == Mechanism::OAuthBearer)
        {
            return self.take_token(sasl, validator, is_framed, earlier.is_some()).await;
        }
        let mut exchange = Exchange::start(mechanism, &sasl.plain_users);
        loop {
            let (head, message) = self.next_message(sasl, is_framed).await?;
            let is_other = |user: &str| earlier.is_some() && user != self.caller.principal.name();
            match self.step(&mut exchange, &message).await {
                Ok(Step::Challenge(text)) => self.answer(head, text, 0).await?,
                Ok(Step::Accepted { user, last_word }) if !is_other(&user) => {
                    let lasts_ms = self.session_ms(sasl, mechanism, &user);
                    self.answer(head, last_word, lasts_ms).await?;
                    let end_ms = (lasts_ms > 0).then(|| Timers::now_ms().saturating_add(lasts_ms));
                    let stored_as = mechanism.scram().filter(|_| !self.is_a_broker(&user));
                    return Ok((Principal::user(&user), Session { mechanism, end_ms, stored_as }));
                }
                _ => return Err(self.refuse_credentials(head, mechanism).await),
            }
        }
    }

    /// The session ends with the token, for brokers too.
    async fn take_token(
        &mut self,
        sasl: &SaslListener,
        validator: &Arc<Validator>,
        is_framed: bool,
        is_renewal: bool,
    ) -> Result<(Principal, Session), Rejection> {
        let mechanism = Mechanism::OAuthBearer;
        let (head, message) = self.next_message(sasl, is_framed).await?;
        let Some(request) = bearer::read(&message) else {
            return Err(self.refuse_credentials(head, mechanism).await);
        };
        let (keys, validator) = (validator.keys_for(request.token).await?, Arc::clone(validator));
        let check = move || {
            check_token(&validator, &keys, &bearer::read(&message).expect("it was read before"))
        };
        let bearer = match self.shard.services.handshakes.run(check).await {
            Ok(bearer) if !is_renewal || bearer.user == self.caller.principal.name() => bearer,
            Ok(_) => return Err(self.refuse_credentials(head, mechanism).await),
            Err(refusal) => {
                // The reason is worth logging even if the client leaves in the middle.
                _ = self.refuse_token(sasl, head, &refusal).await;
                return Err(refusal.into());
            }
        };
        let longest_ms = sasl.session_ms(mechanism).filter(|it| *it > 0).unwrap_or(i64::MAX as u64);
        let lasts_ms = bearer.lasts.as_millis().min(longest_ms.into()) as u64;
        let end_ms = Some(Timers::now_ms().saturating_add(lasts_ms));
        self.answer(head, String::new(), lasts_ms).await?;
        Ok((Principal::user(&bearer.user), Session { mechanism, end_ms, stored_as: None }))
    }

    /// RFC 7628 has the client acknowledge a bad token's status before it gets the error.
    async fn refuse_token(
        &mut self,
        sasl: &SaslListener,
        mut head: Option<RequestHead>,
        refusal: &TokenRefusal,
    ) -> Result<(), Rejection> {
        if let TokenRefusal::Invalid(_) = refusal {
            self.answer(head, refusal.message(), 0).await?;
            head = self.next_message(sasl, head.is_some()).await?.0;
        }
        self.refuse(head, refusal.message()).await
    }

    async fn next_message(
        &mut self,
        sasl: &SaslListener,
        is_framed: bool,
    ) -> Result<(Option<RequestHead>, Bytes), Rejection> {
        let frame = self.next_frame(sasl).await?;
        if !is_framed {
            return Ok((None, frame));
        }
        expect::<SaslAuthenticateRequest>(frame).map(|(head, it)| (Some(head), it.auth_bytes))
    }

    /// Also says whether SaslAuthenticate follows; after version 0 the messages come bare.
    async fn agree_on_mechanism(
        &self,
        sasl: &SaslListener,
        handshake: Bytes,
        earlier: Option<Mechanism>,
    ) -> Result<(Mechanism, bool), Rejection> {
        let (head, request) = expect::<SaslHandshakeRequest>(handshake)?;
        let offered =
            || sasl.mechanisms().filter(|it| earlier.is_none_or(|earlier| earlier == *it));
        let mechanism = offered().find(|it| it.name() == request.mechanism.as_str());
        let response = SaslHandshakeResponse::default()
            .with_error_code(mechanism.map_or(UnsupportedSaslMechanism.code(), |_| 0))
            .with_mechanisms(offered().map(|it| it.name().into()).collect());
        self.shard.requests.count_error(head.api_key, response.error_code);
        self.reply(head, &response).await?;
        Ok((mechanism.ok_or(Rejection::Mechanism)?, head.version > 0))
    }

    /// A client that comes before the first image is kept waiting, since it would take a refusal
    /// as final. Only the brokers' own user can be judged without that image.
    async fn step(&self, exchange: &mut Exchange<'_>, message: &[u8]) -> Result<Step, Refused> {
        let (shard, is_for_brokers) = (self.shard, is_between_brokers(self.shard, self.caller));
        if exchange.scram_user(message).is_some_and(|user| !self.is_a_broker(&user)) {
            shard.ready().await;
        }
        let image = shard.image();
        let stored = shard.is_ready().then_some(&*image.credentials);
        let authenticator = &shard.services.authenticator;
        exchange
            .step(message, |user, it| authenticator.credential(stored, is_for_brokers, user, it))
    }

    fn is_a_broker(&self, user: &str) -> bool {
        let config = self.shard.config();
        let own = config.peer_security().login.as_ref();
        is_between_brokers(self.shard, self.caller)
            && own.is_some_and(|it| it.user == user && it.password().is_some())
    }

    /// A broker's password would only be checked against the same settings again.
    fn session_ms(&self, sasl: &SaslListener, mechanism: Mechanism, user: &str) -> u64 {
        sasl.session_ms(mechanism).filter(|_| !self.is_a_broker(user)).unwrap_or(0)
    }

    async fn answer(
        &self,
        head: Option<RequestHead>,
        text: String,
        lasts_ms: u64,
    ) -> Result<(), Rejection> {
        let Some(head) = head else {
            let mut frame = BytesMut::new();
            frame.put_u32(text.len() as u32);
            frame.put_slice(text.as_bytes());
            return Ok(self.socket.send_all(&mut [frame.freeze()], false).await?);
        };
        let response = SaslAuthenticateResponse::default()
            .with_auth_bytes(text.into())
            .with_session_lifetime_ms(if head.version > 0 { lasts_ms as i64 } else { 0 });
        self.reply(head, &response).await
    }

    async fn refuse_credentials(
        &self,
        head: Option<RequestHead>,
        mechanism: Mechanism,
    ) -> Rejection {
        let message = match mechanism {
            Mechanism::Plain => "Authentication failed: Invalid username or password".to_owned(),
            _ => format!(
                "Authentication failed during authentication due to invalid credentials with \
                 SASL mechanism {}",
                mechanism.name()
            ),
        };
        self.refuse(head, message).await.err().unwrap_or(Rejection::Credentials(mechanism))
    }

    async fn refuse(&self, head: Option<RequestHead>, message: String) -> Result<(), Rejection> {
        self.hold_back().await;
        let Some(head) = head else { return Ok(()) };
        let response = SaslAuthenticateResponse::default()
            .with_error_code(SaslAuthenticationFailed.code())
            .with_error_message(Some(message.into()));
        self.shard.requests.count_error(head.api_key, response.error_code);
        self.reply(head, &response).await
    }

    async fn hold_back(&self) {
        let delay_ms = self.shard.config().failed_authentication_delay_ms;
        self.shard.timers.sleep(delay_ms as u64).await;
    }

    async fn reply(
        &self,
        head: RequestHead,
        response: &(impl Encodable + HeaderVersion),
    ) -> Result<(), Rejection> {
        let frame =
            encode_response(head.correlation_id, head.version, response).map_err(Fault::from)?;
        Ok(self.socket.send_all(&mut [frame], false).await?)
    }

    async fn next_frame(&mut self, sasl: &SaslListener) -> Result<Bytes, Rejection> {
        self.fill(size_of::<u32>()).await?;
        let length = self.unread.get_u32() as usize;
        if length > sasl.max_request_bytes {
            return Err(Rejection::TooLarge(length));
        }
        self.fill(length).await?;
        Ok(self.unread.split_to(length).freeze())
    }

    async fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.unread.len() < wanted {
            self.unread.reserve(READ_BYTES);
            self.socket.receive(self.unread, READ_BYTES).await?;
        }
        Ok(())
    }
}

pub fn is_between_brokers(shard: &Shard, caller: &Caller) -> bool {
    let config = shard.config();
    config.is_clustered() && *caller.listener == config.inter_broker_listener_name
}

async fn in_time<T>(
    shard: &Shard,
    steps: impl Future<Output = Result<T, Rejection>>,
) -> Result<T, Rejection> {
    let deadline_ms = Timers::deadline_in(shard.config().authentication_timeout_ms as u64);
    shard.timers.before(deadline_ms, steps).await.unwrap_or(Err(Rejection::Slow))
}

fn expect<R: Request>(frame: Bytes) -> Result<(RequestHead, R), Rejection> {
    let versions = <R as Message>::VERSIONS;
    let head = RequestHead::peek(&frame)
        .filter(|it| it.api_key == R::KEY && (versions.min..=versions.max).contains(&it.version))
        .ok_or(Rejection::OutOfTurn)?;
    Ok((head, decode_request::<R>(frame, head.version).map_err(Fault::from)?.1))
}
