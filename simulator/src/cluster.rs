//! The brokers, their store and the clients together.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use kring::link::{self, Frames};
use kring_client::{MAX_REPLY_BYTES, Stream};
use kring_rules::link::{Call, Reply, Request};
use kring_rules::metadata::Image;
use kring_runtime::control;
use kring_runtime::simulation::{self, Host};

use crate::node::Node;
use crate::settings::Settings;
use crate::store::Store;
use crate::workload::{BrokerSite, Site, Workload};
use crate::{checkers, sleep_ms};

pub struct Cluster {
    pub settings: Settings,
    pub brokers: Vec<Rc<Node>>,
    /// The brokers, and then the nodes that are only controllers.
    pub nodes: Vec<Rc<Node>>,
    pub store: Store,
    workload: OnceCell<Workload>,
    /// A fault has destroyed copies, and they are not known to be in sync again.
    pub lacks_a_copy: Cell<bool>,
    pub has_lost_a_copy: Cell<bool>,
    /// A fault has gone beyond what is promised.
    pub are_losses_excused: Cell<bool>,
    /// Stored states have gone back in time.
    pub is_store_restored: Cell<bool>,
}

impl Cluster {
    /// The clients run in the caller's process, whose host no fault cuts off.
    pub async fn start(settings: Settings) -> Rc<Self> {
        simulation::trace(format_args!("{}", settings.properties.join(" ")));
        let controllers = settings.voters.iter().copied().filter(|&id| id > settings.brokers);
        let ids = (1..=settings.brokers).chain(controllers);
        let nodes: Vec<_> = ids.map(|id| Node::start(id, id as u8, &settings)).collect();
        let cluster = Rc::new(Self {
            store: Store::start(&nodes),
            brokers: nodes.iter().filter(|node| node.is_broker()).cloned().collect(),
            nodes,
            settings,
            workload: OnceCell::new(),
            lacks_a_copy: Cell::new(false),
            has_lost_a_copy: Cell::new(false),
            are_losses_excused: Cell::new(false),
            is_store_restored: Cell::new(false),
        });
        checkers::demand("the first start", async || cluster.is_ready()).await;
        let site = |broker: &Rc<Node>| BrokerSite {
            id: broker.id,
            address: broker.address(),
            log_dirs: broker.volumes.iter().map(|volume| volume.mount_point()).collect(),
        };
        let site = Site { brokers: cluster.brokers.iter().map(site).collect() };
        _ = cluster.workload.set(Workload::start(site).await);
        cluster
    }

    pub fn workload(&self) -> &Workload {
        self.workload.get().expect("the cluster has started")
    }

    /// What is stored at this moment.
    pub fn image(&self) -> Image {
        self.store.image()
    }

    pub fn broker(&self, id: i32) -> &Rc<Node> {
        &self.brokers[id as usize - 1]
    }

    pub fn node_on(&self, host: Host) -> Option<&Rc<Node>> {
        self.nodes.iter().find(|node| node.host == host)
    }

    pub fn other_nodes<'a>(&'a self, one: &'a Node) -> impl Iterator<Item = &'a Rc<Node>> {
        self.nodes.iter().filter(|other| other.id != one.id)
    }

    /// The other brokers.
    pub fn others<'a>(&'a self, one: &'a Node) -> impl Iterator<Item = &'a Rc<Node>> {
        self.brokers.iter().filter(|other| other.id != one.id)
    }

    pub fn any_broker(&self) -> &Rc<Node> {
        self.broker(fastrand::i32(1..=self.settings.brokers))
    }

    pub fn controller(&self) -> Option<&Rc<Node>> {
        let id = self.store.election().0?;
        self.nodes.iter().find(|node| node.id == id)
    }

    pub fn is_ready(&self) -> bool {
        self.nodes.iter().all(|node| node.is_ready())
    }

    /// By the store, and by every broker's own word.
    pub async fn is_in_sync(&self) -> bool {
        let is_stored_in_sync = || {
            let image = self.image();
            let mut partitions = image.topics.values().flat_map(|topic| &topic.partitions);
            partitions.all(|it| it.leader.is_some() && it.isr.len() == it.replicas.len())
        };
        self.is_ready()
            && self.workload().is_in_sync().await
            && self.is_ready()
            && is_stored_in_sync()
    }

    pub async fn settle(&self) {
        checkers::demand("getting in sync", async || self.is_in_sync().await).await;
    }

    pub fn excuse_losses(&self) {
        self.are_losses_excused.set(true);
        self.has_lost_a_copy.set(true);
        self.workload().excuse_losses();
    }

    /// Once a copy is gone, the controller may be unable to tell that the others are complete, and
    /// wait for the operator. Accepting that excuses nothing: the records must still be there.
    pub fn accept_losses_if_any_are_due(self: &Rc<Self>) {
        let cluster = Rc::clone(self);
        control::spawn(async move {
            while cluster.has_lost_a_copy.get() {
                sleep_ms(2000..3000).await;
                let image = cluster.image();
                let mut partitions = image.topics.values().flat_map(|topic| &topic.partitions);
                if partitions.any(|partition| partition.awaits_acceptance) {
                    cluster.accept_losses().await;
                }
            }
        });
    }

    /// One attempt of `kring accept-loss --all`.
    pub async fn accept_losses(&self) {
        let reply = self.ask(Request::AcceptLoss { topic: None }).await;
        simulation::trace(format_args!("operator: accept-loss: {reply:?}"));
    }

    /// Asks the controller through any broker, as kring's commands do.
    pub async fn ask(&self, request: Request) -> Option<Reply> {
        let attempt = async {
            let mut stream = Frames::new(control::connect(self.any_broker().address()).await.ok()?);
            stream.send(link::encode_request(0, &Call::Operator(request))?).await.ok()?;
            link::decode_reply(&stream.receive(MAX_REPLY_BYTES).await.ok()?)
        };
        Some(control::timeout(Duration::from_secs(2), attempt).await.ok()??.1)
    }
}
