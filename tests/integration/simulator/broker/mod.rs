//! A broker's host: a disk, and at times a process that drives the shipped rules.

mod active;
mod calls;
mod disk;
mod election;
mod follower;
mod log;
mod process;
mod replica;

use kring_wire::ids::BrokerId;

pub use self::disk::{Damage, Disk};
pub use self::log::{Log, Record};
pub use self::process::{Exit, Process};
use super::checkers::Observation;
use super::environment::{Environment, Event};
use super::faults::Fault;
use super::message::{Address, Message};

pub struct Host {
    pub id: BrokerId,
    pub disk: Disk,
    pub process: Option<Process>,
    /// What has arrived for a frozen process.
    backlog: Option<Vec<Message>>,
}

impl Host {
    pub fn new(env: &mut Environment, id: BrokerId) -> Self {
        Self { id, disk: Disk::new(env, id), process: None, backlog: None }
    }

    pub fn address(&self) -> Option<Address> {
        self.process.as_ref().map(|process| process.address)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some() && self.backlog.is_none()
    }

    pub fn log(&self, partition: i32) -> Option<&Log> {
        self.disk.replicas.get(&partition).map(|replica| &replica.log)
    }

    pub fn deliver(&mut self, env: &mut Environment, message: Message) {
        let Some(process) = &mut self.process else { return };
        if let Some(backlog) = &mut self.backlog {
            return backlog.push(message);
        }
        env.acting = process.address;
        process.handle(env, &mut self.disk, message);
        if let Some(exit) = process.exit {
            env.observe(Observation::Exited { broker: self.id, exit });
            process.stop(env, &mut self.disk);
            self.kill(env);
            let delay_ms = env.rng.u64(..1000);
            env.schedule(delay_ms, Event::Fault(Fault::Start(self.id)));
        }
    }

    pub fn start(&mut self, env: &mut Environment) {
        if self.process.is_none() {
            env.acting = Address { broker: self.id, process: env.token() };
            env.network.set_port_closed(self.id, false);
            self.process = Some(Process::start(env, &mut self.disk));
        }
    }

    /// The kernel lives on, and tells every peer.
    pub fn kill(&mut self, env: &mut Environment) {
        self.halt(env);
        env.network.set_port_closed(self.id, true);
        for peer in env.scenario.broker_ids().filter(|peer| *peer != self.id) {
            if env.network.connects(self.id, peer) {
                env.schedule(1, Event::Request(peer, Message::Broken(self.id)));
                env.schedule(3, Event::Request(peer, Message::Patrol));
            }
        }
    }

    /// The whole host goes silent.
    pub fn halt(&mut self, env: &mut Environment) {
        (self.process, self.backlog) = (None, None);
        env.network.set_port_closed(self.id, false);
        self.disk.abandon(env);
    }

    pub fn fail_disk(&mut self, env: &mut Environment, partition: i32) {
        let is_running = self.is_running();
        if let Some(process) = self.process.as_mut().filter(|it| is_running && it.has_joined)
            && self.disk.replicas.contains_key(&partition)
        {
            env.acting = process.address;
            self.disk.fail(env, partition);
            process.on_disk_failure(env, &mut self.disk, partition);
        }
    }

    pub fn freeze(&mut self) {
        if self.is_running() {
            self.backlog = Some(Vec::new());
        }
    }

    pub fn thaw(&mut self, env: &mut Environment) {
        let Some((backlog, address)) = self.backlog.take().zip(self.address()) else { return };
        backlog.into_iter().for_each(|message| env.schedule(0, Event::Deliver(address, message)));
    }
}
