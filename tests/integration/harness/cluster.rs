//! Several real kring processes with a quorum of their own or around a real ZooKeeper.

use std::env;

use super::{Broker, Client, Port, ZooKeeper, eventually};

#[derive(Default)]
pub struct Cluster {
    /// A broker's index here is its id.
    pub brokers: Vec<Broker>,
    /// What the brokers have as `zookeeper.connect`. It is empty on a quorum.
    pub zookeeper_connect: String,
    /// A quorum's only voter, so that a test may end any of the brokers.
    pub controller: Option<Broker>,
    /// Those of the first brokers, if they are the voters.
    controller_ports: Vec<Port>,
    settings: Vec<String>,
}

const CONTROLLER_ID: i32 = 1000;

impl Cluster {
    /// `count` brokers that are ready and know each other, on the store that `KRING_TEST_STORE`
    /// names. `{id}` in a setting stands for the broker's id.
    ///
    /// `tests/run` lists the modules that call this, to run them on both stores.
    #[track_caller]
    pub fn start(count: usize, settings: &[&str]) -> Self {
        match env::var("KRING_TEST_STORE").as_deref().unwrap_or("quorum") {
            "quorum" => Self::on_quorum(count, settings),
            "zookeeper" => Self::on_zookeeper(count, settings),
            other => panic!("KRING_TEST_STORE is quorum or zookeeper, not {other}"),
        }
    }

    #[track_caller]
    fn on_quorum(count: usize, settings: &[&str]) -> Self {
        let mut controller = Broker::new(&[]);
        let address = controller.address();
        let mut shared = vec![
            "process.roles=broker".to_owned(),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("controller.quorum.voters={CONTROLLER_ID}@{address}"),
            // Only a test that is about it waits for this timeout, not a loaded machine.
            "controller.quorum.fetch.timeout.ms=6000".to_owned(),
        ];
        shared.extend(settings.iter().map(|setting| match setting.split_once('=') {
            Some(("listener.security.protocol.map", _)) => {
                format!("{setting},CONTROLLER:PLAINTEXT")
            }
            _ => setting.to_string(),
        }));
        shared.iter().for_each(|setting| controller.set(&setting.replace("{id}", "controller")));
        controller.set("process.roles=controller");
        controller.set(&format!("node.id={CONTROLLER_ID}"));
        controller.set(&format!("listeners=CONTROLLER://{address}"));
        controller.spawn();
        Self { controller: Some(controller), settings: shared, ..Self::default() }.grow(count)
    }

    /// `count` nodes that are each a broker and a voter, not started yet. They get the voters in
    /// place of `{voters}`, and their addresses in place of `{controllers}`.
    pub fn combined(count: usize, settings: &[&str]) -> Self {
        let controller_ports: Vec<_> = (0..count).map(|_| Port::reserve()).collect();
        let addresses: Vec<_> = controller_ports.iter().map(Port::address).collect();
        let voters: Vec<_> = (0..).zip(&addresses).map(|(id, at)| format!("{id}@{at}")).collect();
        let names_voters = settings.iter().any(|it| it.contains("{controllers}"));
        let shared =
            ["process.roles=broker", "controller.listener.names=CONTROLLER", "kring.shards=1"];
        let listed = (!names_voters).then_some(&"controller.quorum.voters={voters}");
        let settings = shared.iter().chain(listed).chain(settings).map(|setting| {
            setting
                .replace("{voters}", &voters.join(","))
                .replace("{controllers}", &addresses.join(","))
        });
        let mut cluster =
            Self { controller_ports, settings: settings.collect(), ..Self::default() };
        for address in addresses {
            let node = cluster.add_broker();
            node.set("process.roles=broker,controller");
            node.set(&format!("listeners={{listeners}},CONTROLLER://{address}"));
        }
        cluster
    }

    /// The same in a chroot of the shared ZooKeeper, whatever `KRING_TEST_STORE` says.
    #[track_caller]
    pub fn on_zookeeper(count: usize, settings: &[&str]) -> Self {
        Self::start_on(&ZooKeeper::shared_chroot(), count, settings)
    }

    /// The same on a ZooKeeper of the test's own.
    #[track_caller]
    pub fn start_on(zookeeper_connect: &str, count: usize, settings: &[&str]) -> Self {
        let mut settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
        settings.insert(0, format!("zookeeper.connect={zookeeper_connect}"));
        let zookeeper_connect = zookeeper_connect.to_owned();
        Self { zookeeper_connect, settings, ..Self::default() }.grow(count)
    }

    #[track_caller]
    fn grow(mut self, count: usize) -> Self {
        (0..count).for_each(|_| _ = self.add_broker());
        self.started()
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.restart_all();
        self
    }

    /// Starts every broker, after `kill -9` of one that runs, and waits until they know each other.
    #[track_caller]
    pub fn restart_all(&mut self) {
        self.brokers.iter_mut().for_each(Broker::spawn);
        self.controller.iter_mut().chain(&mut self.brokers).for_each(Broker::wait_until_ready);
        for broker in &self.brokers {
            let lists_all = || broker.client().brokers().len() == self.brokers.len();
            eventually("a broker lists all others", lists_all);
        }
    }

    pub fn controller_address(&self, id: i32) -> String {
        self.controller_ports[usize::try_from(id).unwrap()].address()
    }

    /// Adds a broker with the next id, not started yet.
    pub fn add_broker(&mut self) -> &mut Broker {
        let id = self.brokers.len().to_string();
        let mut broker = Broker::new(&[&format!("broker.id={id}")]);
        self.settings.iter().for_each(|setting| broker.set(&setting.replace("{id}", &id)));
        self.brokers.push_mut(broker)
    }

    pub fn broker(&mut self, id: i32) -> &mut Broker {
        &mut self.brokers[usize::try_from(id).unwrap()]
    }

    /// `kill -9` of all, before any can notice that another has gone.
    pub fn kill_all(&mut self) {
        self.brokers.iter_mut().for_each(Broker::freeze);
        self.brokers.iter_mut().for_each(Broker::kill);
    }

    /// Every broker's address, for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        self.brokers.iter().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    pub fn client(&self) -> Client {
        self.controller.iter().chain(&self.brokers).for_each(Broker::show_log_on_failure);
        Client::new(&self.bootstrap())
    }
}
