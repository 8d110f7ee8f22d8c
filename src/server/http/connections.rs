//! Accepts HTTP connections, and limits their number, their time and what they may send. A
//! connection carries one request, whose body is never read.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use kring_runtime::control::{Listener, Stream};
use tokio::task::{AbortHandle, JoinSet, yield_now};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::server::listeners::ACCEPT_BACKOFF;

const MAX_HEAD_BYTES: usize = 16 << 10;
/// From the accept to the reply's last byte. It is Prometheus's default for a scrape too.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

struct HttpConnection {
    task: AbortHandle,
    has_asked: Rc<Cell<bool>>,
}

pub async fn serve(listener: &Listener, routes: Router, max_connections: usize) {
    let (mut tasks, mut connections) = (JoinSet::new(), VecDeque::new());
    loop {
        let accepted = listener.accept().await;
        let Ok((stream, _)) =
            accepted.inspect_err(|error| warn!("cannot accept for HTTP: {error}"))
        else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        make_room(&mut connections, max_connections);
        let has_asked = Rc::default();
        let task = tasks.spawn_local(answer(stream, routes.clone(), Rc::clone(&has_asked)));
        connections.push_back(HttpConnection { task, has_asked });
        yield_now().await;
    }
}

/// A newcomer is never turned away, or connections that say nothing could fail the health checks.
fn make_room(connections: &mut VecDeque<HttpConnection>, max_connections: usize) {
    connections.retain(|connection| !connection.task.is_finished());
    if connections.len() == max_connections {
        let oldest_silent = connections.iter().position(|connection| !connection.has_asked.get());
        connections
            .remove(oldest_silent.unwrap_or(0))
            .inspect(|connection| connection.task.abort());
    }
}

async fn answer(stream: Stream, routes: Router, has_asked: Rc<Cell<bool>>) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |request| {
        has_asked.set(true);
        routes.call(request)
    });
    let exchange = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    match timeout(CONNECTION_TIMEOUT, exchange).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => debug!("an HTTP connection has failed: {error}"),
        Err(_) => debug!("closing an HTTP connection whose time is up"),
    }
}
