//! The metrics, the slow requests, the health checks and the status page, served on the control thread.

mod connections;
mod kafka_names;
mod page;
mod partition_counts;
mod scrape;
mod slow_requests;
mod trend;

use std::convert::Infallible;
use std::future::pending;
use std::future::ready;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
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

use self::kafka_names::{Idleness, KafkaScrape};
use self::page::Page;
use self::scrape::Scrape;
use super::connection_limits::ConnectionLimits;
use super::counters::ControlCounters;
use super::{ServeError, listeners};
use crate::metrics::{Exposition, ShardReport};
use crate::shard::{Lags, Services, Shard, SlowRequest, Timers, View, consumer_lags};
use crate::store::quorum::QuorumFigures;

/// The page gives the shards' rates over this time.
const SHARD_SAMPLE: Duration = Duration::from_millis(500);
const PAGES: &str = "the pages are /, /metrics, /metrics/kafka, /metrics/clients, /slow-requests, \
    /healthz and /readyz\n";
const NAMES_ARE_HIDDEN: &str = "clients' metrics have the names of topics, groups and users, so \
    with an authorizer they need kring.http.show.names=true\n";
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(2);
/// However many people watch, the controller is asked no more often.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Status {
    pub services: Arc<Services>,
    pub counters: watch::Receiver<ControlCounters>,
    /// Only a voter has them.
    pub quorum: Option<watch::Receiver<QuorumFigures>>,
    pub limits: ConnectionLimits,
    pub is_ready: Arc<AtomicBool>,
}

/// One scrape, one list and one page are made at a time. Each has a task that holds the lock to its end, so
/// clients that ask and leave cannot pile up work.
#[derive(Clone)]
struct Site {
    status: Status,
    scraping: Arc<Mutex<Idleness>>,
    listing: Arc<Mutex<()>>,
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
        .route("/metrics/kafka", get(kafka_metrics))
        .route("/metrics/clients", get(client_metrics))
        .route("/slow-requests", get(slow_requests))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .fallback((StatusCode::NOT_FOUND, PAGES))
        .with_state(Site {
            status,
            scraping: Arc::default(),
            listing: Arc::default(),
            page: Arc::default(),
        });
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
        let (scrape, lags) = tokio::join!(site.status.scrape(), site.status.lags());
        spawn_blocking(move || scrape.render(&lags)).await
    });
    let text = text.await.flatten().map_err(stopping)?;
    Ok(([(header::CONTENT_TYPE, Exposition::CONTENT_TYPE)], text))
}

async fn kafka_metrics(State(site): State<Site>) -> Result<impl IntoResponse, StatusCode> {
    let mut idleness = site.scraping.lock_owned().await;
    let text = tokio::spawn(async move {
        let logs = site.status.services.mailboxes.call_all(|shard| ready(shard.report_logs()));
        let (scrape, logs) = tokio::join!(site.status.scrape(), logs);
        let idle_share = idleness.measure(&scrape.shards);
        spawn_blocking(move || KafkaScrape { scrape, logs: logs.concat(), idle_share }.render())
            .await
    });
    let text = text.await.flatten().map_err(stopping)?;
    Ok(([(header::CONTENT_TYPE, Exposition::CONTENT_TYPE)], text))
}

async fn client_metrics(State(site): State<Site>) -> Response {
    if !shows_names(&site.status.view().await.config) {
        return (StatusCode::FORBIDDEN, NAMES_ARE_HIDDEN).into_response();
    }
    let turn = site.listing.lock_owned().await;
    let text = spawn_blocking(move || {
        let _turn = turn;
        let page = site.status.services.telemetry.clients().page(Timers::now_ms());
        page.render()
    });
    let headers = [(header::CONTENT_TYPE, Exposition::CONTENT_TYPE)];
    text.await.map_err(stopping).map(|text| (headers, text)).into_response()
}

async fn slow_requests(State(site): State<Site>, RawQuery(query): RawQuery) -> Response {
    let mut parameters = query.iter().flat_map(|query| query.split('&'));
    let since = parameters.find_map(|it| it.strip_prefix("since_ms="));
    let Ok(since_ms) = since.map_or(Ok(0), str::parse) else {
        return (StatusCode::BAD_REQUEST, "since_ms counts milliseconds from 1970\n")
            .into_response();
    };
    let turn = site.listing.lock_owned().await;
    let text = tokio::spawn(async move {
        // What ends in this millisecond is left for the next list, so that none misses a request.
        let (_turn, until_ms) = (turn, clock::wall_clock().as_millis() as u64);
        let (requests, view) =
            tokio::join!(site.status.slow_requests(since_ms..until_ms), site.status.view());
        spawn_blocking(move || slow_requests::json(&view, &requests, until_ms)).await
    });
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    text.await.flatten().map_err(stopping).map(|text| (headers, text)).into_response()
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

fn shown_name<'a>(config: &Config, name: &'a str) -> &'a str {
    if shows_names(config) { name } else { "(hidden)" }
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
        let process = async { spawn_blocking(runtime::process_usage).await.ok().flatten() };
        let (shards, view, process) = tokio::join!(self.reports(), self.view(), process);
        let directories = &self.services.log_directories;
        Scrape {
            shards,
            view,
            process,
            quorum: self.quorum.as_ref().map(|figures| figures.borrow().clone()),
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
        let slow = self.slow_requests(0..u64::MAX).await;
        Page { view, is_ready, overview, shards, sampled, connections, lags, slow }
    }

    async fn reports(&self) -> Vec<ShardReport> {
        self.services.mailboxes.call_all(|shard| ready(shard.report())).await
    }

    /// Oldest first.
    async fn slow_requests(&self, ended_ms: Range<u64>) -> Vec<SlowRequest> {
        let list = move |shard: &Rc<Shard>| ready(shard.slow_requests(ended_ms));
        let mut all = self.services.mailboxes.call_all(list).await.concat();
        all.sort_by_key(|request| request.ended_ms);
        all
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
