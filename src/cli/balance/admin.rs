//! A blocking admin client, for kring and for Apache Kafka.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DescribeConfigsRequest, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::{Message, Request, StrBytes};
use kring_client::{Blocking, CallError, Connection, Stream};
use kring_config::ClientSecurity;
use kring_rules::link::{Call, Reply};
use kring_rules::metadata::Operation;
use kring_wire::ids::BrokerId;

use super::Fallible;
use crate::link;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// For finding a controller, which is long enough for a failover.
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(200);
const BROKER_RESOURCE: i8 = 4;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("no answer from {}: {cause}", address.escape_debug())]
    Call { address: String, cause: Box<dyn std::error::Error> },
    #[error("broker {0} is not among the live ones")]
    UnknownBroker(BrokerId),
    #[error("no controller answered within {} s", TIMEOUT.as_secs())]
    NoController,
    #[error("the request is larger than the controller takes")]
    TooLarge,
    #[error("this principal is not allowed {0:?} on the cluster")]
    Denied(Operation),
}

/// How to secure the connections to a cluster.
#[derive(clap::Args)]
pub struct Access {
    /// A Kafka client's properties, for TLS and SASL
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

pub struct Admin {
    security: ClientSecurity,
    /// Tried in turn, starting with the one that answered last.
    known: Vec<String>,
    live: BTreeMap<BrokerId, String>,
    sessions: BTreeMap<String, Session>,
    is_kring: bool,
}

impl Admin {
    /// `bootstrap` is a list of HOST:PORT.
    pub fn connect(bootstrap: &str, access: &Access) -> Fallible<Self> {
        let security = access.command_config.as_deref().map(ClientSecurity::load);
        let security = security.transpose()?.unwrap_or_default();
        let known = bootstrap.split(',').map(|address| address.trim().to_owned()).collect();
        let mut admin = Self {
            security,
            known,
            live: BTreeMap::new(),
            sessions: BTreeMap::new(),
            is_kring: false,
        };
        admin.ask_metadata(Some(Vec::new()))?;
        admin.is_kring = admin.has_kring_settings()?;
        Ok(admin)
    }

    pub fn is_kring(&self) -> bool {
        self.is_kring
    }

    /// Kafka would log the private API key as an error, so it is told apart by a setting.
    fn has_kring_settings(&mut self) -> Result<bool, AdminError> {
        let mut outcome = Err(AdminError::NoController);
        for broker in self.live.keys().copied().collect::<Vec<_>>() {
            let resource = DescribeConfigsResource::default()
                .with_resource_type(BROKER_RESOURCE)
                .with_resource_name(broker.to_string().into())
                .with_configuration_keys(Some(vec!["kring.shards".into()]));
            let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
            outcome = self.call_broker(broker, &request).and_then(|reply| {
                let denial = ResponseError::ClusterAuthorizationFailed.code();
                if reply.results.iter().any(|it| it.error_code == denial) {
                    return Err(AdminError::Denied(Operation::DescribeConfigs));
                }
                Ok(reply.results.iter().flat_map(|it| &it.configs).any(|it| it.value.is_some()))
            });
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The live brokers and every topic.
    pub fn metadata(&mut self) -> Result<MetadataResponse, AdminError> {
        self.ask_metadata(None)
    }

    fn ask_metadata(
        &mut self,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<MetadataResponse, AdminError> {
        let metadata = self.call(&MetadataRequest::default().with_topics(topics))?;
        self.live.clear();
        for broker in &metadata.brokers {
            let address = match broker.host.contains(':') {
                true => format!("[{}]:{}", broker.host, broker.port),
                false => format!("{}:{}", broker.host, broker.port),
            };
            if !self.known.contains(&address) {
                self.known.push(address.clone());
            }
            self.live.insert(BrokerId(broker.node_id.0), address);
        }
        Ok(metadata)
    }

    /// Calls any broker that answers, in the highest version that both sides have.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, AdminError> {
        self.with_any(|session| session.call(request))
    }

    /// Calls a broker that the last metadata listed.
    pub fn call_broker<R: Request>(
        &mut self,
        broker: BrokerId,
        request: &R,
    ) -> Result<R::Response, AdminError> {
        let address = self.live.get(&broker).ok_or(AdminError::UnknownBroker(broker))?.clone();
        let mut call = || self.with_session(&address, |session| session.call(request));
        // A broker closes a connection that a long plan has left idle.
        call().or_else(|_| call())
    }

    /// Asks kring's controller through any broker. The request may arrive more than once.
    pub fn ask(&mut self, request: kring_rules::link::Request) -> Result<Reply, AdminError> {
        let frame =
            link::encode_request(0, &Call::Operator(request)).ok_or(AdminError::TooLarge)?;
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match self.with_any(|session| session.ask(frame.clone()))? {
                Reply::Unavailable if Instant::now() < deadline => sleep(RETRY_DELAY),
                Reply::Unavailable => return Err(AdminError::NoController),
                Reply::TooLarge => return Err(AdminError::TooLarge),
                Reply::Denied(operation) => return Err(AdminError::Denied(operation)),
                reply => return Ok(reply),
            }
        }
    }

    /// The first address is tried again last, because its broker may only have restarted.
    fn with_any<T>(&mut self, work: impl Fn(&mut Session) -> Fallible<T>) -> Result<T, AdminError> {
        let had_session = self.sessions.contains_key(&self.known[0]);
        for _ in usize::from(!had_session)..self.known.len() {
            if let Ok(outcome) = self.with_session(&self.known[0].clone(), &work) {
                return Ok(outcome);
            }
            self.known.rotate_left(1);
        }
        self.with_session(&self.known[0].clone(), work)
    }

    fn with_session<T>(
        &mut self,
        address: &str,
        work: impl Fn(&mut Session) -> Fallible<T>,
    ) -> Result<T, AdminError> {
        let mut attempt = || {
            let kept = self.sessions.remove(address);
            let mut session = kept.map_or_else(|| Session::open(address, &self.security), Ok)?;
            let outcome = work(&mut session)?;
            self.sessions.insert(address.to_owned(), session);
            Ok(outcome)
        };
        attempt().map_err(|cause| AdminError::Call { address: address.to_owned(), cause })
    }
}

/// `what` completes "the cluster refuses to".
pub fn check(what: &str, code: i16, message: &Option<StrBytes>) -> Fallible<()> {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    let message = message.as_deref().unwrap_or_default().escape_debug();
    Err(format!("the cluster refuses to {what}: {error} {message}").trim_end().into())
}

struct Session {
    connection: Connection<Blocking<Box<dyn Transport>>>,
    /// The lowest and the highest version of each API.
    versions: BTreeMap<i16, (i16, i16)>,
}

impl Session {
    fn open(address: &str, security: &ClientSecurity) -> Fallible<Self> {
        let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
        for resolved in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&resolved, CONNECT_TIMEOUT));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(CALL_TIMEOUT))?;
        stream.set_write_timeout(Some(CALL_TIMEOUT))?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let socket: Box<dyn Transport> =
            match security.tls_session(host.trim_matches(['[', ']']))? {
                Some(session) => Box::new(rustls::StreamOwned::new(session, stream)),
                None => Box::new(stream),
            };
        let mut connection = Connection::new(Blocking(socket), "kring-balance");
        let offered = match connection.call_blocking(0, &ApiVersionsRequest::default()) {
            Err(CallError::Io(error)) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err("it does not speak Kafka's protocol; for TLS, give --command-config")?
            }
            reply => reply?.api_keys,
        };
        connection.blocking(async |it| it.log_in(security.login.as_ref()).await)?;
        let versions = offered.iter().map(|it| (it.api_key, (it.min_version, it.max_version)));
        Ok(Self { connection, versions: versions.collect() })
    }

    fn call<R: Request>(&mut self, request: &R) -> Fallible<R::Response> {
        let own = <R as Message>::VERSIONS;
        let common =
            self.versions.get(&R::KEY).map(|&(min, max)| (min.max(own.min), max.min(own.max)));
        let Some((_, version)) = common.filter(|(min, max)| min <= max) else {
            let api = ApiKey::try_from(R::KEY).expect("a request has a known key");
            return Err(format!("it serves no version of {api:?} that kring can send").into());
        };
        Ok(self.connection.call_blocking(version, request)?)
    }

    fn ask(&mut self, frame: Bytes) -> Fallible<Reply> {
        let reply = self.connection.blocking(async |connection| {
            connection.stream().send(frame).await?;
            connection.stream().receive(link::MAX_REPLY_BYTES).await
        })?;
        Ok(link::decode_reply(&reply).ok_or("the reply is malformed")?.1)
    }
}

trait Transport: Read + Write {}

impl<T: Read + Write> Transport for T {}
