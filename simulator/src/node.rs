//! The host of a broker, a controller or both, with a service manager that starts it again whenever it has ended.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use kring::server::{self, Hooks, ServeError};
use kring::store::quorum::Observer;
use kring_config::Config;
use kring_runtime::control;
use kring_runtime::simulation::{self, Host, Process, Volume};
use tokio::sync::oneshot;

use crate::settings::{CONTROLLER_PORT, Settings, address_of};
use crate::{checkers, sleep_ms};

const PORT: u16 = 9092;
const METADATA: &str = "/metadata";

type IsRefusal = fn(&ServeError) -> bool;

pub struct Node {
    pub id: i32,
    pub host: Host,
    /// Those of its logs. A node that is only a controller has none.
    pub volumes: Vec<Volume>,
    /// That of a controller's store.
    pub metadata: Option<Volume>,
    pub on_commit: RefCell<Option<Observer>>,
    properties: Vec<String>,
    run: RefCell<Option<Run>>,
    /// How many [`Hold`]s there are.
    holds: Cell<usize>,
    /// How many processes it has had.
    pub starts: Cell<usize>,
    /// A disk has failed or been full at some time in this run.
    pub has_bad_disk: Cell<bool>,
    /// It may lack committed records, and the controller cannot know that yet.
    pub is_suspect: Cell<bool>,
    /// Takes the error with which a scenario expects its runs to end.
    pub expects_refusal: Cell<Option<IsRefusal>>,
    pub refusals: Cell<usize>,
}

struct Run {
    process: Process,
    stop: Option<oneshot::Sender<()>>,
    ready: oneshot::Receiver<Vec<kring_rules::metadata::Endpoint>>,
    is_ready: bool,
}

/// While it lasts, a node that has ended is not started again.
pub struct Hold(Rc<Node>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.update(|holds| holds - 1);
    }
}

impl Node {
    /// `place` tells the hosts of two nodes with one id apart.
    pub fn start(id: i32, place: u8, settings: &Settings) -> Rc<Self> {
        let (is_broker, is_voter) = (id <= settings.brokers, settings.voters.contains(&id));
        let name = format!("{}-{place}", if is_broker { "broker" } else { "controller" });
        let host = Host::new(&name, address_of(place).into());
        // So few that the shards keep closing and opening their segments.
        let has_few = !settings.properties.iter().any(|it| it.starts_with("kring.shards="));
        host.limit_descriptors(if has_few && crate::one_in(4) { 1024 } else { 1 << 20 });
        let disks = if is_broker { fastrand::usize(settings.fewest_disks..=2) } else { 0 };
        let mount_points = &["/disk0", "/disk1"][..disks];
        let listen = |name, port| format!("{name}://{}:{port}", host.address());
        let (roles, listeners): (Vec<_>, Vec<_>) = [
            is_broker.then(|| ("broker", listen("PLAINTEXT", PORT))),
            is_voter.then(|| ("controller", listen("CONTROLLER", CONTROLLER_PORT))),
        ]
        .into_iter()
        .flatten()
        .unzip();
        let own = [
            Some(format!("node.id={id}")),
            Some(format!("listeners={}", listeners.join(","))),
            (!settings.voters.is_empty()).then(|| format!("process.roles={}", roles.join(","))),
            is_broker.then(|| format!("log.dirs={}", mount_points.join(","))),
            is_voter.then(|| format!("metadata.log.dir={METADATA}")),
        ];
        let node = Rc::new(Self {
            id,
            host,
            volumes: mount_points.iter().map(|it| Volume::mount(host, Path::new(it))).collect(),
            metadata: is_voter.then(|| Volume::mount(host, Path::new(METADATA))),
            on_commit: RefCell::default(),
            properties: settings
                .properties
                .iter()
                .cloned()
                .chain(own.into_iter().flatten())
                .collect(),
            run: RefCell::default(),
            holds: Cell::new(0),
            starts: Cell::new(0),
            has_bad_disk: Cell::new(false),
            is_suspect: Cell::new(false),
            expects_refusal: Cell::new(None),
            refusals: Cell::new(0),
        });
        control::spawn(Rc::clone(&node).keep_running());
        node
    }

    async fn keep_running(self: Rc<Self>) {
        loop {
            sleep_ms(0..300).await;
            if self.holds.get() == 0 && !self.is_alive() {
                self.launch();
            }
        }
    }

    /// Each run has its own number of shards.
    fn launch(self: &Rc<Self>) {
        let mut properties = self.properties.clone();
        if !properties.iter().any(|it| it.starts_with("kring.shards=")) {
            properties.push(format!("kring.shards={}", fastrand::usize(1..=3)));
        }
        let (config, _) = Config::load(None, &properties).expect("the settings are valid");
        let ((stop, stopped), (on_ready, ready)) = (oneshot::channel(), oneshot::channel());
        let (node, on_commit) = (Rc::clone(self), self.on_commit.borrow().clone());
        let hooks = Hooks { faults: None, on_ready: Some(on_ready), on_commit };
        self.starts.update(|starts| starts + 1);
        self.has_bad_disk.set(self.volumes.iter().chain(&self.metadata).any(|it| !it.is_sound()));
        let process = self.host.start(async move {
            simulation::trace(format_args!("starts"));
            let outcome = server::run(Arc::new(config), hooks, async { _ = stopped.await }).await;
            simulation::trace(format_args!("exits: {outcome:?}"));
            if let Err(error) = outcome
                && Process::current().is_alive()
            {
                checkers::exit_has_a_cause(&node, &error);
            }
        });
        self.run.replace(Some(Run { process, stop: Some(stop), ready, is_ready: false }));
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.host.address(), PORT)
    }

    pub fn is_broker(&self) -> bool {
        !self.volumes.is_empty()
    }

    pub fn process(&self) -> Option<Process> {
        self.run.borrow().as_ref().map(|run| run.process).filter(|process| process.is_alive())
    }

    pub fn is_alive(&self) -> bool {
        self.process().is_some()
    }

    /// It has joined the cluster, and has not been told to stop.
    pub fn is_ready(&self) -> bool {
        self.run.borrow_mut().as_mut().is_some_and(|run| {
            run.is_ready |= run.ready.try_recv().is_ok();
            run.is_ready && run.stop.is_some() && run.process.is_alive()
        })
    }

    pub fn hold(self: &Rc<Self>) -> Hold {
        self.holds.update(|holds| holds + 1);
        Hold(Rc::clone(self))
    }

    pub fn kill(self: &Rc<Self>) -> Hold {
        simulation::trace(format_args!("kill -9 of node {}", self.id));
        self.process().into_iter().for_each(Process::kill);
        self.hold()
    }

    pub fn cut_power(self: &Rc<Self>) -> Hold {
        simulation::trace(format_args!("power cut of node {}", self.id));
        self.host.cut_power();
        self.hold()
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn stop(self: &Rc<Self>) -> Hold {
        simulation::trace(format_args!("SIGTERM to node {}", self.id));
        let hold = self.hold();
        self.run.borrow_mut().iter_mut().for_each(|run| run.stop = None);
        checkers::demand(format!("the stop of node {}", self.id), async || !self.is_alive()).await;
        hold
    }
}
