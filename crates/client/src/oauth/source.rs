//! Where keys or tokens come from: a file, or the issuer's HTTP endpoint.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::settings::Settings;
use crate::tls::Fault;
use crate::{Secret, read_bounded};

pub const CONNECT_TIMEOUT: &str = "sasl.login.connect.timeout.ms";
pub const READ_TIMEOUT: &str = "sasl.login.read.timeout.ms";
/// Java would wait for ever.
const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_ERROR_CODE_BYTES: usize = 40;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub enum Source {
    File(PathBuf),
    Http(Endpoint),
}

pub struct Endpoint {
    address: Uri,
    tls: Option<Arc<ClientConfig>>,
    connect_timeout: Duration,
    read_timeout: Duration,
}

/// What a client posts for its token.
pub struct Form {
    pub authorization: Secret,
    pub body: String,
}

impl Source {
    pub fn read(settings: &Settings, key: &'static str) -> Result<Self, Fault> {
        let text = settings.get(key).ok_or_else(|| Fault::new(key, "must be set"))?;
        if let Some(path) = text.strip_prefix("file://").or(text.strip_prefix("file:")) {
            return Ok(Self::File(percent_decode_str(path).decode_utf8_lossy().as_ref().into()));
        }
        let is_sound = |address: &Uri| {
            matches!(address.scheme_str(), Some("http" | "https"))
                && address.authority().is_some_and(|it| !it.as_str().contains('@'))
        };
        let address = text.parse().ok().filter(is_sound).ok_or_else(|| {
            Fault::new(key, "must be an http:, https: or file: address, without a user or password")
        })?;
        let is_secure = address.scheme_str() == Some("https");
        Ok(Self::Http(Endpoint {
            address,
            tls: is_secure.then(|| settings.tls()).transpose()?.map(Arc::new),
            connect_timeout: settings.millis(CONNECT_TIMEOUT, DEFAULT_TIMEOUT_MS)?,
            read_timeout: settings.millis(READ_TIMEOUT, DEFAULT_TIMEOUT_MS)?,
        }))
    }

    /// Blocks. A request with a form is a POST.
    pub fn fetch(&self, form: Option<&Form>) -> Result<Vec<u8>, String> {
        let endpoint = match self {
            Self::File(path) => return read_bounded(path).map_err(|error| error.to_string()),
            Self::Http(endpoint) => endpoint,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let reply = runtime.block_on(endpoint.call(form));
        // The look-up of a name cannot be cancelled.
        runtime.shutdown_background();
        reply.map_err(|error| error.to_string())
    }
}

impl Endpoint {
    async fn call(&self, form: Option<&Form>) -> Fallible<Vec<u8>> {
        let stream = timeout(self.connect_timeout, self.connect()).await;
        let stream = stream.map_err(|_| format!("no connection within {CONNECT_TIMEOUT}"))??;
        let reply = timeout(self.read_timeout, exchange(stream, self.request(form)?)).await;
        reply.map_err(|_| format!("no answer within {READ_TIMEOUT}"))?
    }

    async fn connect(&self) -> Fallible<Box<dyn Transport>> {
        let host = self.address.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.address.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await?;
        let Some(tls) = self.tls.clone() else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.to_owned())?;
        Ok(Box::new(TlsConnector::from(tls).connect(name, stream).await?))
    }

    fn request(&self, form: Option<&Form>) -> hyper::http::Result<Request<Full<Bytes>>> {
        let request = Request::builder()
            .uri(self.address.path_and_query().map_or("/", |it| it.as_str()))
            .header(HOST, self.address.authority().map_or("", |it| it.as_str()))
            .header(ACCEPT, "application/json");
        let Some(form) = form else { return request.body(Full::default()) };
        request
            .method(Method::POST)
            .header(AUTHORIZATION, form.authorization.expose())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.body.clone().into())
    }
}

async fn exchange(stream: Box<dyn Transport>, request: Request<Full<Bytes>>) -> Fallible<Vec<u8>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
    let body = body.map_err(|error| format!("its answer, of at most 1 MiB, is cut: {error}"))?;
    let body = body.to_bytes();
    if head.status.is_success() {
        return Ok(body.into());
    }
    let code = error_code(&body).map(|code| format!(" ({code})"));
    Err(format!("it answers {}{}", head.status, code.unwrap_or_default()).into())
}

/// RFC 6749's word for a refusal. The rest of the answer may repeat the request.
fn error_code(body: &[u8]) -> Option<String> {
    let answer: serde_json::Value = serde_json::from_slice(body).ok()?;
    let code = answer["error"].as_str().filter(|code| code.len() <= MAX_ERROR_CODE_BYTES)?;
    code.chars().all(|it| it.is_ascii_lowercase() || it == '_').then(|| code.to_owned())
}

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Without the query, which may hold a secret.
impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Http(it) => it.address.to_string().split('?').next().unwrap_or("").fmt(formatter),
        }
    }
}
