//! `/metrics`, `/healthz`, `/readyz` and the status page, served on the control thread.

mod connections;
mod page;
mod partition_counts;
mod scrape;
mod trend;

use std::convert::Infallible;
use std::future::pending;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use kring_config::Config;
use kring_rules::link::Overview;
use kring_runtime as runtime;
use kring_runtime::clock;
use kring_runtime::control::Listener;
use maud::Markup;
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

use self::page::Page;
use self::scrape::Scrape;
use super::connection_limits::ConnectionLimits;
use super::counters::ControlCounters;
use super::{ServeError, listeners};
use crate::metrics::{Exposition, ShardReport};
use crate::shard::{Lags, Services, View, consumer_lags};

/// The page gives the shards' rates over this time.
const SHARD_SAMPLE: Duration = Duration::from_millis(500);
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(2);
/// However many people watch, the controller is asked no more often.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Status {
    pub services: Arc<Services>,
    pub counters: watch::Receiver<ControlCounters>,
    pub limits: ConnectionLimits,
    pub is_ready: Arc<AtomicBool>,
}

/// One scrape and one page are made at a time. Each has a task that holds the lock to its end, so
/// clients that ask and leave cannot pile up work.
#[derive(Clone)]
struct Site {
    status: Status,
    scraping: Arc<Mutex<()>>,
    page: Arc<Mutex<Option<(Instant, Markup)>>>,
}

/// The default port may be another broker's on the same host; one that was asked for must be free.
pub fn bind(config: &Config) -> Result<Option<Listener>, ServeError> {
    let Some(address) = &config.http_listener else { return Ok(None) };
    match listeners::bind(config, &address.host, address.port, "kring.http.listener".into()) {
        Ok((socket, _)) => Ok(Some(socket)),
        Err(error) if config.is_set("kring.http.listener") => Err(error),
        Err(error) => {
            warn!("going on without HTTP: {error}");
            Ok(None)
        }
    }
}

pub fn start(
    socket: Listener,
    status: Status,
    max_connections: usize,
) -> std::io::Result<impl Future<Output = ()>> {
    info!(address = %socket.address()?, "serving HTTP");
    let routes = Router::new()
        .route("/", get(status_page))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .fallback((StatusCode::NOT_FOUND, "the pages are /, /metrics, /healthz and /readyz\n"))
        .with_state(Site { status, scraping: Arc::default(), page: Arc::default() });
    Ok(async move { connections::serve(&socket, routes, max_connections).await })
}

/// For a broker that waits for its store, which a liveness probe must not take for dead.
pub async fn serve_health(socket: Option<&Listener>, max_connections: usize) -> Infallible {
    if let Some(socket) = socket {
        let waiting = (StatusCode::SERVICE_UNAVAILABLE, "not ready\n");
        let routes = Router::new().route("/healthz", get("ok\n")).fallback(waiting);
        connections::serve(socket, routes, max_connections).await;
    }
    pending().await
}

async fn readiness(State(site): State<Site>) -> impl IntoResponse {
    match site.status.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn metrics(State(site): State<Site>) -> Result<impl IntoResponse, StatusCode> {
    let turn = site.scraping.lock_owned().await;
    let text = tokio::spawn(async move {
        let _turn = turn;
        let scrape = site.status.scrape().await;
        spawn_blocking(move || scrape.render()).await
    });
    let text = text.await.flatten().map_err(stopping)?;
    Ok(([(header::CONTENT_TYPE, Exposition::CONTENT_TYPE)], text))
}

async fn status_page(State(site): State<Site>) -> Result<impl IntoResponse, StatusCode> {
    let mut latest = site.page.lock_owned().await;
    let content = tokio::spawn(async move {
        if let Some((_, content)) = latest.as_ref().filter(|it| clock::since(it.0) < PAGE_LIFETIME)
        {
            return Ok(content.clone());
        }
        let page = site.status.page().await;
        let content = spawn_blocking(move || page.render()).await?;
        *latest = Some((clock::now(), content.clone()));
        Ok(content)
    });
    let (content, nonce) = (content.await.flatten().map_err(stopping)?, Uuid::new_v4().simple());
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    );
    let headers =
        [(header::CONTENT_SECURITY_POLICY, policy), (header::CACHE_CONTROL, "no-store".into())];
    Ok((headers, Html(page::document(&content, &nonce.to_string()))))
}

/// Anybody who reaches the port may read it, so it must not show what the ACLs hide.
fn shows_names(config: &Config) -> bool {
    config.authorizer_class_name.is_none() || config.http_show_names
}

/// A task is cancelled only with its runtime.
fn stopping(_: JoinError) -> StatusCode {
    StatusCode::SERVICE_UNAVAILABLE
}

impl Status {
    fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    async fn scrape(&self) -> Scrape {
        let (shards, view, lags) = tokio::join!(self.reports(), self.view(), self.lags());
        let directories = &self.services.log_directories;
        Scrape {
            shards,
            view,
            lags,
            counters: self.counters.borrow().clone(),
            connections: self.limits.by_shard(),
            offline_directories: directories.iter().filter(|it| it.is_offline()).count(),
        }
    }

    async fn page(&self) -> Page {
        let sample = async {
            let (earlier, began) = (self.reports().await, clock::now());
            sleep(SHARD_SAMPLE).await;
            (earlier.into_iter().zip(self.reports().await).collect(), clock::since(began))
        };
        let ((shards, sampled), overview, view, lags) =
            tokio::join!(sample, self.overview(), self.view(), self.lags());
        let (connections, is_ready) = (self.limits.by_shard(), self.is_ready());
        Page { view, is_ready, overview, shards, sampled, connections, lags }
    }

    async fn reports(&self) -> Vec<ShardReport> {
        self.services.mailboxes.call_all(|shard| ready(shard.report())).await
    }

    async fn view(&self) -> View {
        self.services.mailboxes.call(0, |shard| ready(View::clone(&shard.view()))).await
    }

    async fn lags(&self) -> Lags {
        let mailboxes = &self.services.mailboxes;
        mailboxes.call(0, |shard| runtime::in_background(consumer_lags(Rc::clone(shard)))).await
    }

    /// Before the broker has joined, nothing takes requests to the controller.
    async fn overview(&self) -> Option<Overview> {
        let asking = self.is_ready().then(|| self.services.control.overview(CONTROLLER_TIMEOUT))?;
        timeout(CONTROLLER_TIMEOUT, asking).await.ok()?
    }
}
