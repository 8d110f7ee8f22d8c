//! A node's life on the control thread: its first checks, and then its controller, its broker, or both.

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use kring_config::{Config, Store};
use kring_log::Faults;
use kring_rules::metadata::Endpoint;
use kring_runtime as runtime;
use kring_runtime::control::{Listener as HttpListener, TaskSet, block_on};
use tokio::sync::oneshot;
use tracing::info;

use super::broker::{self, Prepared};
use super::controller::Controller;
use super::directories::Locked;
use super::resources::{self, Resources};
use super::{ServeError, http, listeners};
use crate::controller::Process;
use crate::store::Connector;
use crate::store::quorum::{Client, Observer};

/// What a test may put into a node.
#[derive(Default)]
pub struct Hooks {
    pub faults: Option<Arc<dyn Faults>>,
    /// Gets the broker's advertised endpoints once the node is ready.
    pub on_ready: Option<oneshot::Sender<Vec<Endpoint>>>,
    pub on_commit: Option<Observer>,
}

/// Runs a node on this thread until `stop` resolves or it cannot go on.
pub fn serve(
    config: Config,
    hooks: Hooks,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    resources::confine(&config)?;
    block_on(run(Arc::new(config), hooks, stop))?
}

/// Like [`serve`], for a caller that is on a control thread already, and keeps its CPUs.
pub async fn run(
    config: Arc<Config>,
    mut hooks: Hooks,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let mut stop = pin!(stop.fuse());
    // The first poll installs the signal handlers.
    if stop.as_mut().now_or_never().is_some() {
        return Ok(());
    }
    runtime::probe_io_uring()?;
    let descriptor_limit = runtime::raise_descriptor_limit();
    let bind = |config: &Config| {
        let resources = Resources::plan(config, descriptor_limit)?;
        Ok::<_, ServeError>((listeners::bind_all(config)?, resources))
    };
    let for_broker = config.has_broker().then(|| bind(&config)).transpose()?;
    let for_controller =
        config.controller().map(|it| bind(&it).map(|bound| (it, bound))).transpose()?;
    let http = http::bind(&config)?;
    let (locked, process) = (Locked::take(&config)?, Process::new(&config));

    let mut controller = match for_controller {
        Some((config, bound)) => {
            let observer = hooks.on_commit.take();
            Some(Controller::start(Arc::new(config), bound, &locked, &process, observer).await?)
        }
        None => None,
    };
    let quorum = (config.store() == Store::Quorum).then(|| match &controller {
        Some(controller) => Rc::clone(&controller.client),
        None => {
            let (config, directory) = (Arc::clone(&config), locked.first_id());
            Rc::new(Client::new(config, process.incarnation, directory, locked.expected, None))
        }
    });
    let mut watches = TaskSet::new();
    quorum.iter().for_each(|client| _ = watches.spawn(Rc::clone(client).run()));
    // The voter writes there until the end, and the broker may give its own lock up sooner.
    let _metadata_lock = locked.metadata.clone();

    let outcome = match (for_broker, &mut controller) {
        (Some((listeners, resources)), controller) => {
            let connector = Connector { config, directories: locked.online_paths(), quorum };
            let prepared = Prepared {
                connector,
                process,
                listeners,
                http,
                voter: controller.as_ref().map(Controller::figures),
                locked,
                resources,
                descriptor_limit,
            };
            run_broker(prepared, hooks, controller.as_mut(), stop).await
        }
        (None, controller) => {
            let controller = controller.as_mut().expect("a node has a role");
            run_alone(&config, controller, http, hooks, stop).await
        }
    };
    if let Some(controller) = controller {
        controller.stop().await;
    }
    outcome
}

/// When the node's controller fails, its broker stops as it does on SIGTERM.
async fn run_broker(
    prepared: Prepared,
    hooks: Hooks,
    controller: Option<&mut Controller>,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let mut failure = None;
    let failed = async {
        match controller {
            Some(controller) => failure = Some(controller.failed().await),
            None => pending().await,
        }
    };
    let stop = async {
        tokio::select! {
            () = stop => {}
            () = failed => {}
        }
    };
    let outcome = broker::run(prepared, hooks, stop).await;
    failure.map_or(outcome, Err)
}

async fn run_alone(
    config: &Config,
    controller: &mut Controller,
    http: Option<HttpListener>,
    hooks: Hooks,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let mut tasks = TaskSet::new();
    if let Some(socket) = http {
        tasks.spawn(controller.serve_http(socket)?);
    }
    let (mut has_image, is_ready) =
        (controller.has_image.clone(), Arc::clone(&controller.is_ready));
    let (id, client) = (config.node_id.0, Rc::clone(&controller.client));
    tasks.spawn(async move {
        if has_image.wait_for(|&it| it).await.is_ok() {
            client.until_voting().await;
            is_ready.store(true, Ordering::Relaxed);
            info!(controller = id, "ready");
            hooks.on_ready.into_iter().for_each(|ready| drop(ready.send(Vec::new())));
        }
    });
    let outcome = tokio::select! {
        () = stop => Ok(()),
        error = controller.failed() => Err(error),
    };
    info!("stopping");
    tasks.shutdown().await;
    outcome
}
