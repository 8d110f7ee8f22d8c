//! A throw-away cluster of kring or Apache Kafka on loopback.

pub mod cpus;
pub mod disk;
mod logs;
mod meter;
mod node;
pub mod process;
pub mod recipe;
pub mod sockets;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::time::sleep;

use self::cpus::Cpus;
use self::meter::Meter;
use self::node::Node;
use self::recipe::{Product, Recipe};
use crate::input::clients::Network;
use crate::input::security::Security;
use crate::kafka::admin::is_passing;
use crate::kafka::cluster::Cluster;
use crate::kafka::connection::Connection;
use crate::results::run::LaunchedCluster;

const START_TIMEOUT: Duration = Duration::from_secs(300);
/// For a new user to reach every broker.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(60);
/// With less free disk than this a run is stopped.
const DISK_RESERVE_BYTES: u64 = 256 << 20;
/// The controller or ZooKeeper, among the brokers, whose ids begin at 1.
const KEEPER: i32 = 0;
/// The plain listener, the secure one and HTTP.
const PORTS_PER_BROKER: usize = 3;

/// Dropping it ends every process and then removes all data.
pub struct Launched {
    nodes: RefCell<BTreeMap<i32, Node>>,
    root: TempDir,
    recipe: Recipe,
    cpus: Cpus,
    /// For the brokers' plain listeners.
    network: Network,
    machine: RefCell<Meter>,
    /// ZooKeeper's or the controller's, and then those of each broker.
    ports: Vec<u16>,
    cluster_id: String,
}

impl Launched {
    pub async fn start(
        recipe: &Recipe,
        cpus: &Cpus,
        network: &Network,
        parent: &Path,
    ) -> Result<Self> {
        // The brokers' settings may hold secrets.
        let private = Permissions::from_mode(0o700);
        let root = tempfile::Builder::new()
            .prefix("kring-loadgen-")
            .permissions(private)
            .tempdir_in(parent);
        // A first byte of 0 keeps the id from looking like an option.
        let cluster_id = BASE64_URL_SAFE_NO_PAD.encode((fastrand::u128(..) >> 8).to_be_bytes());
        let ports = node::free_ports(1 + PORTS_PER_BROKER * recipe.most_brokers)?;
        let root = root.with_context(|| format!("cannot write in {}", parent.display()))?;
        let launched = Self {
            nodes: RefCell::default(),
            root,
            recipe: recipe.clone(),
            cpus: cpus.clone(),
            network: Network { security: Security::default(), ..network.clone() },
            machine: Meter::start().into(),
            ports,
            cluster_id,
        };
        if recipe.has_keeper() {
            launched.start_keeper().await?;
        }
        for _ in 0..recipe.size.brokers {
            launched.start_broker().await?;
        }
        for id in 1..=recipe.size.brokers as i32 {
            launched.await_broker(id).await?;
        }
        Ok(launched)
    }

    /// Whether this is the cluster that `start` would make.
    pub fn is_like(&self, recipe: &Recipe, cpus: &Cpus, parent: &Path) -> bool {
        (&self.recipe, &self.cpus, self.root.path().parent()) == (recipe, cpus, Some(parent))
            && self.bootstrap().len() == recipe.size.brokers
    }

    pub fn bootstrap(&self) -> Vec<String> {
        self.nodes.borrow().range(1..).map(|(_, node)| node.client_address()).collect()
    }

    /// Creates a client's SCRAM user, and waits until every broker lets the client in.
    pub async fn admit(&self, client: &Network) -> Result<()> {
        let login = client.security.login.as_deref();
        let new_user = login.filter(|login| login.mechanism.scram().is_some());
        if let Some(login) = new_user {
            let address = [self.node(1)?.address()];
            let cluster = Cluster::new(&address, &self.network, std::iter::empty());
            cluster.create_user(login).await.context("cannot create the driver's SCRAM user")?;
        }
        let deadline = Instant::now() + ADMISSION_TIMEOUT;
        for address in self.bootstrap() {
            while let Err(error) = Connection::open(&address, client).await {
                let is_unknown =
                    error.downcast_ref() == Some(&ResponseError::SaslAuthenticationFailed);
                let may_pass = is_passing(&error) || (new_user.is_some() && is_unknown);
                if !may_pass || Instant::now() > deadline {
                    return Err(error);
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// The brokers that are out of service on purpose.
    pub fn down(&self) -> BTreeSet<i32> {
        self.nodes.borrow().iter().filter(|(_, node)| node.down).map(|(id, _)| *id).collect()
    }

    pub fn kill(&self, id: i32) -> Result<()> {
        self.take_down(id)?.signal(Signal::KILL);
        Ok(())
    }

    pub async fn freeze(&self, id: i32, length: Duration) -> Result<()> {
        ensure!(!self.node(id)?.down, "broker {id} is not running");
        self.set_frozen(id, true)?;
        sleep(length).await;
        self.set_frozen(id, false)
    }

    /// Stops the broker in good order.
    pub async fn stop(&self, id: i32) -> Result<()> {
        let mut process = self.take_down(id)?;
        process.signal(Signal::TERM);
        process.signal(Signal::CONT);
        process.wait().await;
        Ok(())
    }

    /// Stops the broker if it runs, and starts it again on its data.
    pub async fn restart(&self, id: i32) -> Result<()> {
        self.stop(id).await.ok();
        let command = self.recipe.broker_command(&self.node(id)?.settings_file());
        self.node(id)?.start(&command)?;
        self.await_broker(id).await
    }

    pub async fn add(&self) -> Result<()> {
        self.await_broker(self.start_broker().await?).await
    }

    pub fn balance_command(&self, throttle: Option<u64>) -> Result<Vec<OsString>> {
        let nodes = self.nodes.borrow();
        let (_, node) = nodes.range(1..).find(|(_, node)| !node.down).context("no broker runs")?;
        self.recipe.balance_command(&node.address(), throttle)
    }

    /// Takes the brokers' logs out of the page cache.
    pub async fn evict(&self) -> Result<()> {
        let folders: Vec<_> = self.nodes.borrow().range(1..).map(|(_, node)| node.data()).collect();
        let evict = move || folders.iter().try_for_each(|folder| disk::evict_segments(folder));
        tokio::task::spawn_blocking(evict).await?.context("cannot evict the logs")
    }

    /// Samples CPU and memory, and fails if a server has died or the disk is filling up.
    pub fn watch(&self) -> Result<()> {
        for node in self.nodes.borrow_mut().values_mut() {
            node.check()?;
            node.sample();
        }
        let free = disk::free_bytes(self.root.path())?;
        ensure!(
            free > DISK_RESERVE_BYTES,
            "the disk under {} is nearly full; choose another with --data-dir",
            self.root.path().display()
        );
        Ok(())
    }

    /// Of the brokers that run.
    pub fn statuses(&self) -> Vec<(i32, process::Status)> {
        self.of_brokers(|node| node.process.as_ref()?.status())
    }

    pub fn http_addresses(&self) -> Vec<(i32, String)> {
        self.of_brokers(|node| node.http.clone())
    }

    /// Of each broker's JVM: when it ended, and its length.
    pub fn pauses(&self) -> Vec<(i32, Vec<(SystemTime, Duration)>)> {
        self.of_brokers(|node| self.recipe.jvm_options().map(|_| node.log.pauses()))
    }

    /// Copies what each server has logged since the run before into `folder`, if there is one.
    pub fn keep_logs(&self, folder: Option<&Path>) -> std::io::Result<()> {
        folder.map(make_room_for_logs).transpose()?;
        for node in self.nodes.borrow_mut().values_mut() {
            let name = format!("{}.log", node.usage.name.replace(' ', "-"));
            folder.map(|folder| node.log.copy_to(&folder.join(name))).transpose()?;
            node.log.end_run();
        }
        Ok(())
    }

    fn of_brokers<T>(&self, read: impl Fn(&Node) -> Option<T>) -> Vec<(i32, T)> {
        self.nodes.borrow().range(1..).filter_map(|(id, node)| Some((*id, read(node)?))).collect()
    }

    /// Gives the usage since the last call.
    pub fn take_usage(&self) -> LaunchedCluster {
        LaunchedCluster {
            servers: self.bootstrap(),
            file_system: disk::kind(self.root.path()),
            build: self.recipe.build(),
            jvm_options: self.recipe.jvm_options(),
            machine_cpu_seconds: self.machine.replace(Meter::start()).busy_seconds(),
            shared_cpus: self.cpus.shared(),
            settings: self.recipe.public_settings(),
            processes: self.nodes.borrow_mut().values_mut().map(Node::take_usage).collect(),
        }
    }

    fn node(&self, id: i32) -> Result<RefMut<'_, Node>> {
        RefMut::filter_map(self.nodes.borrow_mut(), |nodes| nodes.get_mut(&id))
            .ok()
            .with_context(|| format!("there is no broker {id}"))
    }

    fn take_down(&self, id: i32) -> Result<process::Process> {
        let mut node = self.node(id)?;
        node.sample();
        node.down = true;
        node.process.take().with_context(|| format!("broker {id} is not running"))
    }

    fn set_frozen(&self, id: i32, frozen: bool) -> Result<()> {
        let node = &mut *self.node(id)?;
        if let Some(process) = &mut node.process {
            process.signal(if frozen { Signal::STOP } else { Signal::CONT });
            node.down = frozen;
        }
        Ok(())
    }

    async fn start_keeper(&self) -> Result<()> {
        let name = self.recipe.keeper_name();
        let mut node = Node::new(name.into(), self.root.path(), self.ports[0], &self.cpus.others)?;
        node.configure(&self.recipe.keeper_settings(node.port, &node.data()))?;
        if self.recipe.size.product == Product::Kafka {
            self.format(&node).await?;
        }
        node.start(&self.recipe.keeper_command(&node.settings_file()))?;
        let address = node.address();
        self.nodes.borrow_mut().insert(KEEPER, node);
        self.await_node(KEEPER, async || tokio::net::TcpStream::connect(&address).await.is_ok())
            .await
    }

    async fn start_broker(&self) -> Result<i32> {
        let rank = self.nodes.borrow().range(1..).count();
        let (id, cpus) = (rank as i32 + 1, self.cpus.of_broker(rank, self.recipe.most_brokers));
        let [plain, secure, http] = self.ports[1..].as_chunks::<PORTS_PER_BROKER>().0[rank];
        let mut node = Node::new(format!("broker {id}"), self.root.path(), plain, cpus)?;
        if self.recipe.is_secure() {
            node.client_port = secure;
        }
        node.http =
            (self.recipe.size.product == Product::Kring).then(|| format!("127.0.0.1:{http}"));
        node.configure(&self.recipe.broker_settings(id, &node, self.ports[0]))?;
        match self.recipe.size.product {
            // This is all that formatting gives a plain broker, and it saves starting a JVM.
            Product::Kafka if self.recipe.has_keeper() => {
                let identity = format!("version=1\ncluster.id={}\nnode.id={id}\n", self.cluster_id);
                std::fs::write(node.data().join("meta.properties"), identity)?;
            }
            Product::Kafka => self.format(&node).await?,
            Product::Kring => {}
        }
        node.start(&self.recipe.broker_command(&node.settings_file()))?;
        self.nodes.borrow_mut().insert(id, node);
        Ok(id)
    }

    async fn format(&self, node: &Node) -> Result<()> {
        let status = node
            .spawn(&self.recipe.format_command(&self.cluster_id, &node.settings_file()))?
            .wait()
            .await;
        ensure!(
            status.success(),
            "Kafka cannot format its storage ({status}){}",
            node.last_words()
        );
        Ok(())
    }

    /// Waits until the broker lists itself and every other that is in service.
    async fn await_broker(&self, id: i32) -> Result<()> {
        let address = [self.node(id)?.address()];
        let serves = async || {
            let cluster = Cluster::new(&address, &self.network, std::iter::empty());
            let answered = cluster.refresh().await.is_ok();
            let listed = |(other, node): (&i32, &Node)| {
                (node.down && *other != id) || cluster.view().brokers.contains_key(other)
            };
            answered && self.nodes.borrow().range(1..).all(listed)
        };
        self.await_node(id, serves).await?;
        self.node(id)?.down = false;
        Ok(())
    }

    async fn await_node(&self, id: i32, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let started = self.node(id)?.started;
        while !is_ready().await {
            self.watch()?;
            if started.elapsed() > START_TIMEOUT {
                let node = self.node(id)?;
                bail!(
                    "{} did not start within {START_TIMEOUT:?}{}",
                    node.usage.name,
                    node.last_words()
                );
            }
            // A quick start is timed closely, and a slow one is not slowed further.
            sleep((started.elapsed() / 20).min(Duration::from_millis(50))).await;
        }
        self.node(id)?.usage.start_seconds = started.elapsed().as_secs_f64();
        Ok(())
    }
}

/// An earlier run under the same name may have had more servers.
fn make_room_for_logs(folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let is_broker =
        |name: &str| name.strip_prefix("broker-").is_some_and(|id| id.parse::<u32>().is_ok());
    for file in folder.read_dir()?.flatten() {
        let name = file.file_name().to_string_lossy().to_lowercase();
        let server = name.strip_suffix(".log").unwrap_or_default();
        if is_broker(server) || ["controller", "zookeeper"].contains(&server) {
            std::fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
