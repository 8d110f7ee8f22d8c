//! `/metrics`, `/healthz` and `/readyz`, served on the control thread.

use std::future::ready;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tracing::{info, warn};

use super::{ServeError, listeners};
use crate::config::Config;
use crate::metrics;
use crate::shard::Mailboxes;

#[derive(Clone)]
pub struct Status {
    pub mailboxes: Mailboxes,
    pub is_ready: Arc<AtomicBool>,
}

/// The default port may be another broker's on the same host; one that was asked for must be free.
pub fn bind(config: &Config) -> Result<Option<TcpListener>, ServeError> {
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

pub fn start(socket: TcpListener, status: Status) -> std::io::Result<impl Future<Output = ()>> {
    info!(address = %socket.local_addr()?, "serving HTTP");
    let socket = tokio::net::TcpListener::from_std(socket)?;
    let routes = Router::new()
        .route("/metrics", get(metrics_page))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(status);
    Ok(async move { drop(axum::serve(socket, routes).await) })
}

async fn metrics_page(State(status): State<Status>) -> impl IntoResponse {
    let reports = status.mailboxes.call_all(|shard| ready(shard.report())).await;
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], metrics::render(&reports))
}

async fn readiness(State(status): State<Status>) -> impl IntoResponse {
    match status.is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
