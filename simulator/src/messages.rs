//! What the brokers log: it goes into the trace, shows rare paths, and springs ambushes.

use std::cell::RefCell;
use std::io;

use kring_runtime::simulation::{self, Host, Process};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::store::StoreKind;

pub const ELECTED: &str = "is now the controller";
pub const RESIGNED: &str = "is no longer the controller";
pub const LOADED: &str = "loaded the cluster's state";
pub const TRUNCATING: &str = "cutting where the leader's log differs";
pub const DAMAGED: &str = "the replica needs a sound copy";
pub const HEALING: &str = "copying a damaged replica anew";
pub const RECOVERED: &str = "recovered";

/// Each is a part of the message that a broker logs on that path.
const LOGGED_PATHS: &[&str] = &[
    RESIGNED,
    TRUNCATING,
    DAMAGED,
    HEALING,
    "a checkpoint has to wait",
    "a log directory is offline",
    "a move to another log directory is given up",
    "batches go straight to their segments for now",
    "cutting a torn tail",
    "going on with the sound part of a damaged log",
    "is unreadable, so logs may have lost records",
    "keeping a journal with batches that could not be put into their logs",
    "moved to a cooler shard",
    "moved to another log directory",
    "no controller took over this broker's partitions in time",
    "no replica is known to be complete",
    "rebuilding a missing or damaged index",
    "records are lost or damaged, and no replica in sync has them",
    "refusing writes for now",
    "set aside a log that the cluster does not know",
    "starting again at the leader's start",
    "taking writes again",
    "the log has lost its tail",
    "these replicas are missing here, or have lost records",
];

const ZOOKEEPER_PATHS: &[&str] =
    &["a new ZooKeeper session has begun", "the controller has ZooKeeper again"];

const QUORUM_PATHS: &[&str] = &[
    "a controller has become a voter",
    "a voter has been removed",
    "a voter with a new store has caught up",
    "another voter has taken over the quorum",
    "the controller has the quorum again",
    "the quorum's disk is full",
    "the quorum's leader seems to be gone",
    "this voter has been sent a snapshot",
];

/// These are reported by the runtime or by the simulator itself.
const OTHER_PATHS: &[&str] = &[
    "disk: a crash between two calls of a job",
    "disk: a torn write",
    "disk: one sync for many logs",
    "store: an eligible replica was elected",
    "store: a restored store was refused",
];

thread_local! {
    static AWAITED: RefCell<Vec<(&'static str, oneshot::Sender<Host>)>> = RefCell::default();
}

/// Those of one store, or of both.
fn logged_paths(store: Option<StoreKind>) -> impl Iterator<Item = &'static &'static str> {
    let own = [(StoreKind::Zookeeper, ZOOKEEPER_PATHS), (StoreKind::Quorum, QUORUM_PATHS)];
    let own = own.into_iter().filter(move |(kind, _)| store.is_none_or(|it| it == *kind));
    LOGGED_PATHS.iter().chain(own.flat_map(|(_, paths)| paths))
}

pub fn rare_paths(store: Option<StoreKind>) -> impl Iterator<Item = &'static str> {
    logged_paths(store).chain(OTHER_PATHS).chain(crate::workload::paths::ALL).copied()
}

pub fn capture() {
    tracing_subscriber::fmt()
        .without_time()
        .with_ansi(false)
        .with_target(false)
        .with_writer(|| Line)
        .finish()
        .with(
            Targets::new()
                .with_default(LevelFilter::INFO)
                .with_target("openraft", LevelFilter::OFF),
        )
        .init();
}

/// Resolves to the host of the next node that logs `part`, counting from this call.
pub fn next(part: &'static str) -> impl Future<Output = Host> {
    let (sender, logged) = oneshot::channel();
    AWAITED.with_borrow_mut(|awaited| awaited.push((part, sender)));
    async { logged.await.expect("a sender is kept until it is used") }
}

/// The subscriber writes each message in one call.
struct Line;

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        // A process that was killed in this step fails all its calls, which nobody would hear of.
        if Process::current().is_alive() {
            simulation::trace(format_args!("{}", line.trim()));
            logged_paths(None)
                .filter(|&it| line.contains(it))
                .for_each(|it| simulation::reached(it));
            AWAITED.with_borrow_mut(|awaited| {
                let due = awaited.extract_if(.., |(part, _)| line.contains(*part));
                due.for_each(|(_, sender)| _ = sender.send(Host::current()));
            });
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
