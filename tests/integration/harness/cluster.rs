//! Several real kring processes around a real ZooKeeper.

use super::{Broker, Client, ZooKeeper, eventually};

pub struct Cluster {
    /// A broker's index here is its id.
    pub brokers: Vec<Broker>,
    /// What the brokers have as `zookeeper.connect`.
    pub zookeeper_connect: String,
    settings: Vec<String>,
}

impl Cluster {
    /// `count` brokers that are ready and know each other, in a chroot of the shared ZooKeeper.
    #[track_caller]
    pub fn start(count: usize, settings: &[&str]) -> Self {
        Self::start_on(&ZooKeeper::shared_chroot(), count, settings)
    }

    /// The same on a ZooKeeper of the test's own. `{id}` in a setting stands for the broker's id.
    #[track_caller]
    pub fn start_on(zookeeper_connect: &str, count: usize, settings: &[&str]) -> Self {
        let mut cluster = Self {
            brokers: Vec::new(),
            zookeeper_connect: zookeeper_connect.to_owned(),
            settings: settings.iter().map(ToString::to_string).collect(),
        };
        (0..count).for_each(|_| cluster.add_broker().spawn());
        for broker in &mut cluster.brokers {
            broker.wait_until_ready();
        }
        for broker in &cluster.brokers {
            eventually("a broker lists all others", || broker.client().brokers().len() == count);
        }
        cluster
    }

    /// Adds a broker with the next id, not started yet.
    pub fn add_broker(&mut self) -> &mut Broker {
        let id = self.brokers.len().to_string();
        let mut broker = Broker::new(&[
            &format!("broker.id={id}"),
            &format!("zookeeper.connect={}", self.zookeeper_connect),
        ]);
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
        self.brokers.iter().for_each(Broker::show_log_on_failure);
        Client::new(&self.bootstrap())
    }
}
