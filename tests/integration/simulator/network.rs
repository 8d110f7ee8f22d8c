//! What becomes of a message between two hosts.

use fastrand::Rng;
use kring_wire::ids::BrokerId;

/// ZooKeeper's place among the hosts. Brokers count from 1.
pub const ZOOKEEPER: BrokerId = BrokerId(0);

/// One direction between two hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Open,
    Slow(u64),
    Silent,
    /// A firewall that makes a live broker look dead.
    Refusing,
}

/// What happens to single messages, on any link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub loss_percent: u8,
    pub late_percent: u8,
    pub repeat_percent: u8,
    /// Of requests to ZooKeeper, those whose connection breaks before the reply.
    pub store_loss_percent: u8,
    /// Of requests to the controller other than polls, those that wait long in their queue.
    pub queued_percent: u8,
}

pub struct Network {
    pub weather: Weather,
    /// Brokers whose fetches get nowhere, while their heartbeats do.
    pub starved: Vec<BrokerId>,
    links: Vec<Vec<Link>>,
    /// Hosts that are up while their broker is not.
    closed_ports: Vec<bool>,
}

impl Network {
    pub fn new(brokers: i32) -> Self {
        let hosts = brokers as usize + 1;
        Self {
            weather: Weather::default(),
            starved: Vec::new(),
            links: vec![vec![Link::Open; hosts]; hosts],
            closed_ports: vec![false; hosts],
        }
    }

    pub fn set_link(&mut self, from: BrokerId, to: BrokerId, link: Link) {
        self.links[from.0 as usize][to.0 as usize] = link;
    }

    pub fn set_port_closed(&mut self, host: BrokerId, is_closed: bool) {
        self.closed_ports[host.0 as usize] = is_closed;
    }

    pub fn connects(&self, from: BrokerId, to: BrokerId) -> bool {
        let carries = |link| matches!(link, Link::Open | Link::Slow(_));
        carries(self.link(from, to)) && carries(self.link(to, from))
    }

    pub fn refuses(&self, from: BrokerId, to: BrokerId) -> bool {
        self.link(from, to) == Link::Refusing
            || (self.closed_ports[to.0 as usize] && self.connects(from, to))
    }

    /// How long a message takes, unless it is lost.
    pub fn transit(&self, rng: &mut Rng, from: BrokerId, to: BrokerId) -> Option<u64> {
        if from == to {
            return Some(0);
        }
        let link_ms = match self.link(from, to) {
            Link::Open => 0,
            Link::Slow(delay_ms) => delay_ms,
            Link::Silent | Link::Refusing => return None,
        };
        let luck = rng.u8(..100).checked_sub(self.weather.loss_percent)?;
        let longest_ms = if luck < self.weather.late_percent { 1500 } else { 12 };
        Some(link_ms + rng.u64(1..longest_ms))
    }

    fn link(&self, from: BrokerId, to: BrokerId) -> Link {
        self.links[from.0 as usize][to.0 as usize]
    }
}
