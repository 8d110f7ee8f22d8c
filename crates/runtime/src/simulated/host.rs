//! Hosts and their processes.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, SocketAddr};

use super::scheduler::{self, Thread};
use super::{network, volume};
use crate::UringUnavailable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(usize);

struct HostState {
    name: String,
    address: IpAddr,
    power_cuts: u32,
    has_power: bool,
    descriptors: u64,
}

struct ProcessState {
    host: Host,
    phase: Phase,
    /// Runs its blocking calls.
    worker: Option<Thread>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Frozen,
    Ended,
}

thread_local! {
    static HOSTS: RefCell<Vec<HostState>> = const { RefCell::new(Vec::new()) };
    static PROCESSES: RefCell<Vec<ProcessState>> = const { RefCell::new(Vec::new()) };
}

impl Host {
    pub fn new(name: &str, address: IpAddr) -> Self {
        HOSTS.with_borrow_mut(|hosts| {
            let (name, descriptors) = (name.into(), 1 << 20);
            hosts.push(HostState { name, address, power_cuts: 0, has_power: true, descriptors });
            Self(hosts.len() - 1)
        })
    }

    pub fn current() -> Self {
        Process::current().host()
    }

    pub(super) fn at(address: IpAddr) -> Option<Self> {
        HOSTS.with_borrow(|hosts| hosts.iter().position(|it| it.address == address)).map(Self)
    }

    fn with<T>(self, job: impl FnOnce(&mut HostState) -> T) -> T {
        HOSTS.with_borrow_mut(|hosts| job(&mut hosts[self.0]))
    }

    pub fn name(self) -> String {
        self.with(|host| host.name.clone())
    }

    pub fn address(self) -> IpAddr {
        self.with(|host| host.address)
    }

    pub fn has_power(self) -> bool {
        self.with(|host| host.has_power)
    }

    pub fn limit_descriptors(self, count: u64) {
        self.with(|host| host.descriptors = count);
    }

    /// Boots the host if need be, and starts a process that ends with `main`.
    pub fn start(self, main: impl Future<Output = ()> + 'static) -> Process {
        self.with(|host| host.has_power = true);
        let process = PROCESSES.with_borrow_mut(|processes| {
            processes.push(ProcessState { host: self, phase: Phase::Running, worker: None });
            Process(processes.len() - 1)
        });
        scheduler::spawn(Thread::start(process, false).foreground, async move {
            main.await;
            process.kill();
        });
        process
    }

    /// Its processes end without a word to their peers, and its disks lose what is not synced.
    pub fn cut_power(self) {
        self.with(|host| (host.has_power, host.power_cuts) = (false, host.power_cuts + 1));
        let all = (0..PROCESSES.with_borrow(Vec::len)).map(Process);
        all.filter(|process| process.host() == self).for_each(Process::kill);
        network::forget_connections(self);
        volume::cut_power(self);
    }
}

impl Process {
    pub fn current() -> Self {
        Thread::current().process
    }

    fn with<T>(self, job: impl FnOnce(&mut ProcessState) -> T) -> T {
        PROCESSES.with_borrow_mut(|processes| job(&mut processes[self.0]))
    }

    pub fn host(self) -> Host {
        self.with(|process| process.host)
    }

    pub fn is_alive(self) -> bool {
        self.with(|process| process.phase != Phase::Ended)
    }

    pub fn is_running(self) -> bool {
        self.with(|process| process.phase == Phase::Running)
    }

    /// Like `kill -9`: no task runs again, and so no destructor. If one is running now, the rest of
    /// its step has no effect on any disk or socket.
    pub fn kill(self) {
        if self.with(|process| std::mem::replace(&mut process.phase, Phase::Ended)) != Phase::Ended
        {
            network::close_sockets(self);
        }
    }

    pub fn freeze(self) {
        self.change(Phase::Running, Phase::Frozen);
    }

    pub fn thaw(self) {
        self.change(Phase::Frozen, Phase::Running);
        scheduler::resume(self);
    }

    fn change(self, from: Phase, to: Phase) {
        self.with(|process| process.phase = if process.phase == from { to } else { process.phase });
    }

    pub(super) fn worker(self) -> Thread {
        let worker = self.with(|it| it.worker).unwrap_or_else(|| Thread::start(self, false));
        self.with(|process| *process.worker.insert(worker))
    }
}

pub fn boot_id() -> Option<String> {
    Some(Host::current().with(|host| format!("{}-boot-{}", host.name, host.power_cuts)))
}

/// Simulated hosts are known by their addresses only.
pub fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(vec![SocketAddr::new(host.parse().map_err(io::Error::other)?, port)])
}

pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    Ok((0..8).collect())
}

pub fn probe_io_uring() -> Result<(), UringUnavailable> {
    Ok(())
}

pub fn raise_descriptor_limit() -> u64 {
    Host::current().with(|host| host.descriptors)
}

pub fn confine_to(_cpus: &[usize]) -> io::Result<()> {
    Ok(())
}

pub fn process_usage() -> Option<crate::ProcessUsage> {
    None
}
