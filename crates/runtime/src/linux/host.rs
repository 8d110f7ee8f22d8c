//! What the broker needs of its host, and knows about it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;
use std::{fs, io};

use io_uring::IoUring;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{ProcessUsage, UringUnavailable};

/// Stands in for the kernel's boot id, so that a test can stage a reboot.
const BOOT_ID_VARIABLE: &str = "KRING_BOOT_ID";
/// glommio refuses to start below this.
const MIN_LOCKED_BYTES: u64 = 512 << 10;

pub fn probe_io_uring() -> Result<(), UringUnavailable> {
    if raise(Resource::Memlock) < MIN_LOCKED_BYTES {
        return Err(UringUnavailable::for_locked_memory());
    }
    IoUring::new(2)
        .and_then(|ring| ring.submitter().register_iowq_max_workers(&mut [0; 2]))
        .map_err(UringUnavailable::diagnose)
}

/// The CPUs on which this thread may run.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Keeps this thread on `cpus`, and with it the threads that it starts from now on.
pub fn confine_to(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Returns how many descriptors the process may now have.
pub fn raise_descriptor_limit() -> u64 {
    raise(Resource::Nofile)
}

fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).unwrap_or(u64::MAX)
}

/// It changes whenever the page cache is lost.
pub fn boot_id() -> Option<String> {
    let given = std::env::var(BOOT_ID_VARIABLE).ok();
    let id = given.or_else(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok())?;
    Some(id.trim().to_owned())
}

/// A blocking call.
pub fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((host, port).to_socket_addrs()?.collect())
}

/// A blocking call, which needs `/proc`.
pub fn process_usage() -> Option<ProcessUsage> {
    let process = procfs::process::Process::myself().ok()?;
    // A kernel may be built without these.
    let (status, disk) = (process.stat().ok()?, process.io().ok());
    let time = |ticks| Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64);
    Some(ProcessUsage {
        started: Duration::from_secs(procfs::boot_time_secs().ok()?) + time(status.starttime),
        cpu_time: time(status.utime + status.stime),
        resident_bytes: status.rss * procfs::page_size(),
        descriptors: process.fd_count().ok()?,
        max_descriptors: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        read_bytes: disk.map_or(0, |disk| disk.read_bytes),
        written_bytes: disk.map_or(0, |disk| disk.write_bytes),
    })
}
