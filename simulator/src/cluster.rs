//! The brokers, ZooKeeper and the clients together.

use std::cell::{Cell, OnceCell};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use kring::link::{self, Frames};
use kring::store::zookeeper::model::Ensemble;
use kring_client::{MAX_REPLY_BYTES, Stream};
use kring_rules::link::{Call, Reply, Request};
use kring_rules::metadata::Image;
use kring_runtime::control;
use kring_runtime::simulation::{self, Host};

use crate::broker::Broker;
use crate::settings::Settings;
use crate::workload::{BrokerSite, Site, Workload};
use crate::{checkers, sleep_ms};

pub struct Cluster {
    pub settings: Settings,
    pub brokers: Vec<Rc<Broker>>,
    pub store: Ensemble,
    pub store_host: Host,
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
        let store_host = Host::new("zookeeper", Ipv4Addr::new(10, 0, 1, 1).into());
        let cluster = Rc::new(Self {
            store: Ensemble::start(store_host),
            store_host,
            brokers: (1..=settings.brokers)
                .map(|it| Broker::start(it, it as u8, &settings))
                .collect(),
            settings,
            workload: OnceCell::new(),
            lacks_a_copy: Cell::new(false),
            has_lost_a_copy: Cell::new(false),
            are_losses_excused: Cell::new(false),
            is_store_restored: Cell::new(false),
        });
        checkers::demand("the first start", async || cluster.is_ready()).await;
        let site = |broker: &Rc<Broker>| BrokerSite {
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
        self.store.image("/").expect("the stored tree is sound")
    }

    pub fn broker(&self, id: i32) -> &Rc<Broker> {
        &self.brokers[id as usize - 1]
    }

    pub fn broker_on(&self, host: Host) -> Option<&Rc<Broker>> {
        self.brokers.iter().find(|broker| broker.host == host)
    }

    pub fn others<'a>(&'a self, one: &'a Broker) -> impl Iterator<Item = &'a Rc<Broker>> {
        self.brokers.iter().filter(|other| other.id != one.id)
    }

    pub fn any_broker(&self) -> &Rc<Broker> {
        self.broker(fastrand::i32(1..=self.settings.brokers))
    }

    pub fn controller(&self) -> Option<&Rc<Broker>> {
        let node: serde_json::Value =
            serde_json::from_slice(&self.store.read("/controller")?).ok()?;
        Some(self.broker(node["brokerid"].as_i64()? as i32))
    }

    pub fn is_ready(&self) -> bool {
        self.brokers.iter().all(|broker| broker.is_ready())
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
