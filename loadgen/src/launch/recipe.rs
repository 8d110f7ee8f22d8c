//! The programs, commands and settings of a launched cluster.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::logs::GC_LOG_OPTION;
use super::node::Node;
use crate::input::clients::Clients;
use crate::input::events::Action;
use crate::input::properties::{Property, is_secret};
use crate::input::security::{PLAINTEXT, PROTOCOLS};
use crate::input::workload::Workload;

pub const MAX_BROKERS: usize = 64;
const CONTROLLER_ID: i32 = 1000;
/// The options of Kafka's own start script.
const KAFKA_HEAP: &str = "-Xmx1G -Xms1G";
const KAFKA_PERFORMANCE: &str = "-server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15";

const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
/// That of the file that comes with Kafka.
const KAFKA_LOG_LEVEL: &str = "-Dlog4j2.level=INFO";

/// Keys that say where a broker is and how it finds the others. The launch decides them.
const PLACEMENT_KEYS: [&str; 16] = [
    "advertised.listeners",
    "broker.id",
    "control.plane.listener.name",
    "controller.listener.names",
    "controller.quorum.",
    "early.start.listeners",
    "inter.broker.listener.name",
    "kring.http.listener",
    "listener.security.protocol.map",
    "listeners",
    "log.dir",
    "metadata.log.dir",
    "node.id",
    "process.roles",
    "sasl.mechanism.controller.protocol",
    "zookeeper.connect",
];

pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Kring,
    Kafka,
}

/// Where several launched krings keep their metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Store {
    /// One more kring, as the controller
    #[default]
    Quorum,
    /// One ZooKeeper server
    Zookeeper,
}

/// What `--launch` names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub product: Product,
    pub brokers: usize,
}

impl Size {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (name, count) = text.split_once(':').unwrap_or((text, "1"));
        match (name.to_lowercase().as_str(), count.parse()) {
            ("kring", Ok(brokers @ 1..=MAX_BROKERS)) => {
                Ok(Self { product: Product::Kring, brokers })
            }
            ("kafka", Ok(brokers @ 1..=MAX_BROKERS)) => {
                Ok(Self { product: Product::Kafka, brokers })
            }
            _ => Err("kring:N or kafka:N, with N from 1 to 64"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}:{}",
            if self.product == Product::Kring { "kring" } else { "kafka" },
            self.brokers
        )
    }
}

/// Where the user says that the programs are.
#[derive(Default)]
pub struct Homes {
    pub kring: Option<PathBuf>,
    pub kafka: Option<PathBuf>,
    pub zookeeper: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub struct Recipe {
    pub size: Size,
    /// The most brokers that there will be, with those that events add.
    pub most_brokers: usize,
    /// The same for kring and Kafka.
    pub settings: Settings,
    /// That of the clients' listener.
    protocol: &'static str,
    /// Whether each broker is in a rack of its own, for consumers that have one.
    has_racks: bool,
    /// From which on kring records a request.
    slow_request_ms: u128,
    /// The `kring` binary, or Kafka's class path.
    broker: OsString,
    zookeeper: Option<OsString>,
    /// Where to look for the `kring` that balances, whichever the brokers are.
    kring: Option<PathBuf>,
}

impl Recipe {
    pub fn new(
        (size, store): (Size, Store),
        (workload, clients): (&Workload, &Clients),
        homes: &Homes,
        given: &[Property],
    ) -> Result<Self> {
        let (events, protocol) = (&workload.events, clients.producer.network.security.protocol());
        let most_brokers =
            size.brokers + events.iter().filter(|event| event.action == Action::Add).count();
        if events.iter().any(|event| matches!(event.action, Action::Balance { .. })) {
            find_kring(homes.kring.as_deref())?;
        }
        let (broker, zookeeper) = match size.product {
            Product::Kafka => (class_path("Kafka", homes.kafka.as_deref(), "libs")?, None),
            Product::Kring => {
                let zookeeper = (most_brokers > 1 && store == Store::Zookeeper)
                    .then(|| class_path("ZooKeeper", homes.zookeeper.as_deref(), "lib"));
                (find_kring(homes.kring.as_deref())?.into(), zookeeper.transpose()?)
            }
        };
        ensure!(
            !protocol.ends_with("SSL") || given.iter().any(|one| one.key.contains("ssl.keystore.")),
            "with security.protocol={protocol}, launched brokers need their ssl.keystore settings \
             in --broker-config"
        );
        let replicas = size.brokers.min(3).to_string();
        let defaults = [
            ("auto.create.topics.enable", "false"),
            ("group.initial.rebalance.delay.ms", "250"),
            ("offsets.topic.replication.factor", &replicas),
        ];
        let mut settings = settings(defaults);
        let state_topics = [
            ("transaction.state.log", clients.producer.transactions.is_some()),
            ("share.coordinator.state.topic", clients.consumer.share.is_some()),
        ];
        for (prefix, _) in state_topics.into_iter().filter(|(_, is_used)| *is_used) {
            let least = size.brokers.min(3).div_ceil(2).to_string();
            settings.insert(format!("{prefix}.replication.factor"), replicas.clone());
            settings.insert(format!("{prefix}.min.isr"), least);
        }
        if clients.consumer.rack.is_some() {
            settings.insert("replica.selector.class".into(), RACK_AWARE_SELECTOR.into());
        }
        if size.product == Product::Kafka {
            // That is kring's default, and setting it there would be its only timeout.
            settings.insert("broker.session.timeout.ms".into(), "6000".into());
        }
        settings.extend(
            given
                .iter()
                .filter(|one| !is_placing(&one.key))
                .map(|one| (one.key.clone(), one.value.clone())),
        );
        Ok(Self {
            size,
            most_brokers,
            settings,
            protocol,
            has_racks: clients.consumer.rack.is_some(),
            slow_request_ms: (workload.spike_limit.as_millis() / 2).clamp(1, 60_000),
            broker,
            zookeeper,
            kring: homes.kring.clone(),
        })
    }

    pub fn public_settings(&self) -> Settings {
        self.settings.clone().into_iter().filter(|(key, _)| !is_secret(key)).collect()
    }

    /// Kafka's class path, or the binary with the time at which it was made.
    pub fn build(&self) -> String {
        let made = std::fs::metadata(&self.broker).and_then(|file| file.modified());
        let made = made.map(|time| format!(" of {}", humantime::format_rfc3339_seconds(time)));
        format!("{}{}", self.broker.display(), made.unwrap_or_default())
    }

    /// Kafka tells it to no client.
    pub fn kafka_version(&self) -> Option<String> {
        let jars = Path::new(&self.broker).parent()?.read_dir().ok();
        jars.filter(|_| self.size.product == Product::Kafka)?.flatten().find_map(|jar| {
            let name = jar.file_name();
            let version = name.to_str()?.strip_prefix("kafka-clients-")?.strip_suffix(".jar")?;
            Some(format!("Apache Kafka {version}"))
        })
    }

    /// Whether the metadata has a process of its own: a controller, or ZooKeeper.
    pub fn has_keeper(&self) -> bool {
        self.most_brokers > 1
    }

    pub fn keeper_name(&self) -> &'static str {
        if self.zookeeper.is_some() { "ZooKeeper" } else { "controller" }
    }

    /// Whether clients have a listener beside the plain one, which the brokers and the launch use.
    pub fn is_secure(&self) -> bool {
        self.protocol != PLAINTEXT
    }

    pub fn broker_settings(&self, id: i32, node: &Node, keeper_port: u16) -> Settings {
        let mut all = self.settings.clone();
        if self.has_racks {
            all.entry("broker.rack".into()).or_insert_with(|| format!("rack-{id}"));
        }
        let (id_text, mut listener) = (id.to_string(), format!("{PLAINTEXT}://{}", node.address()));
        if self.is_secure() {
            listener += &format!(",{}://{}", self.protocol, node.client_address());
        }
        all.extend(settings([
            ("listeners", &listener),
            ("advertised.listeners", &listener),
            ("log.dirs", &node.data().to_string_lossy()),
        ]));
        match self.size.product {
            Product::Kring => {
                let (http, slow_ms) = (node.http.clone().unwrap_or_default(), self.slow_request_ms);
                all.entry("kring.slow.request.ms".into()).or_insert_with(|| slow_ms.to_string());
                all.extend(settings([("broker.id", &id_text), ("kring.http.listener", &http)]));
                if self.zookeeper.is_some() {
                    all.insert("zookeeper.connect".into(), format!("127.0.0.1:{keeper_port}"));
                    // This ZooKeeper listens on loopback, and goes with the run.
                    all.entry("zookeeper.set.acl".into()).or_insert_with(|| "false".into());
                } else if self.has_keeper() {
                    all.extend(quorum(id, "broker", CONTROLLER_ID, keeper_port));
                }
            }
            Product::Kafka if self.has_keeper() => {
                all.extend(quorum(id, "broker", CONTROLLER_ID, keeper_port))
            }
            Product::Kafka => {
                all.extend(quorum(id, "broker,controller", id, keeper_port));
                all.insert(
                    "listeners".into(),
                    format!("{listener},CONTROLLER://127.0.0.1:{keeper_port}"),
                );
            }
        }
        all
    }

    pub fn keeper_settings(&self, port: u16, data: &Path) -> Settings {
        let data = data.to_string_lossy();
        if self.zookeeper.is_some() {
            let port = port.to_string();
            return settings([
                ("dataDir", &data),
                ("clientPort", &port),
                ("clientPortAddress", "127.0.0.1"),
                ("admin.enableServer", "false"),
                ("maxClientCnxns", "0"),
                ("tickTime", "2000"),
            ]);
        }
        let mut all = self.settings.clone();
        all.extend(quorum(CONTROLLER_ID, "controller", CONTROLLER_ID, port));
        all.extend(settings([
            ("listeners", &format!("CONTROLLER://127.0.0.1:{port}")),
            ("log.dirs", &data),
        ]));
        if self.size.product == Product::Kring {
            all.insert("kring.http.listener".into(), String::new());
        }
        all
    }

    /// Those of Kafka's brokers.
    pub fn jvm_options(&self) -> Option<String> {
        let options =
            [("KAFKA_HEAP_OPTS", KAFKA_HEAP), ("KAFKA_JVM_PERFORMANCE_OPTS", KAFKA_PERFORMANCE)];
        let options = options.map(|(name, default)| std::env::var(name).unwrap_or(default.into()));
        (self.size.product == Product::Kafka).then(|| options.join(" "))
    }

    pub fn broker_command(&self, file: &Path) -> Vec<OsString> {
        match self.jvm_options() {
            Some(options) => {
                let options = format!("{GC_LOG_OPTION} {KAFKA_LOG_LEVEL} {options}");
                java(&options, &self.broker, &["kafka.Kafka"], file)
            }
            None => vec![self.broker.clone(), "serve".into(), file.into()],
        }
    }

    pub fn balance_command(&self, server: &str, throttle: Option<u64>) -> Result<Vec<OsString>> {
        let mut command = vec![find_kring(self.kring.as_deref())?.into()];
        command.extend(["balance", "apply", "--bootstrap-server", server].map(Into::into));
        command.extend(throttle.map(|rate| format!("--throttle={rate}").into()));
        Ok(command)
    }

    pub fn keeper_command(&self, file: &Path) -> Vec<OsString> {
        match &self.zookeeper {
            Some(class_path) => java(
                "-Xmx512M",
                class_path,
                &["org.apache.zookeeper.server.ZooKeeperServerMain"],
                file,
            ),
            None if self.size.product == Product::Kring => self.broker_command(file),
            None => {
                java(&format!("-Xmx512M {KAFKA_LOG_LEVEL}"), &self.broker, &["kafka.Kafka"], file)
            }
        }
    }

    pub fn format_command(&self, cluster_id: &str, file: &Path) -> Vec<OsString> {
        let arguments =
            ["kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config"];
        java("-XX:TieredStopAtLevel=1", &self.broker, &arguments, file)
    }
}

pub fn is_placing(key: &str) -> bool {
    PLACEMENT_KEYS.iter().any(|placing| key.starts_with(placing))
}

/// Whether `key` is for a listener that a cluster launched for clients of `protocol` lacks.
pub fn is_for_another_listener(key: &str, protocol: &str) -> bool {
    let listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split('.').next());
    listener
        .is_some_and(|name| ![PLAINTEXT, protocol].iter().any(|it| it.eq_ignore_ascii_case(name)))
}

fn settings<const N: usize>(pairs: [(&str, &str); N]) -> Settings {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

fn quorum(id: i32, roles: &str, controller: i32, port: u16) -> Settings {
    // Kafka gives the controller's listener no default protocol once another listener is secure.
    let protocols = PROTOCOLS.map(|name| format!("{name}:{name}")).join(",");
    settings([
        ("listener.security.protocol.map", &format!("CONTROLLER:{PLAINTEXT},{protocols}")),
        ("node.id", &id.to_string()),
        ("process.roles", roles),
        ("controller.listener.names", "CONTROLLER"),
        ("controller.quorum.voters", &format!("{controller}@127.0.0.1:{port}")),
    ])
}

fn java(options: &str, class_path: &OsString, arguments: &[&str], file: &Path) -> Vec<OsString> {
    let home = std::env::var_os("JAVA_HOME")
        .map(|home| Path::new(&home).join("bin/java"))
        .filter(|java| java.is_file());
    let mut command = vec![home.map_or("java".into(), Into::into)];
    // A killed JVM would leave its performance data behind.
    command.extend(options.split_whitespace().chain(["-XX:-UsePerfData", "-cp"]).map(Into::into));
    command.push(class_path.clone());
    command.extend(arguments.iter().map(Into::into).chain([file.into()]));
    command
}

fn class_path(name: &str, home: Option<&Path>, folder: &str) -> Result<OsString> {
    let variable = format!("{}_HOME", name.to_uppercase());
    let home = home.map(Into::into).or_else(|| std::env::var_os(&variable).map(PathBuf::from));
    let home = home.with_context(|| {
        format!(
            "this needs {name}: set {variable} or pass --{}-home; tests/peers/install --only \
            kafka,zookeeper fetches it",
            name.to_lowercase()
        )
    })?;
    let jars = home.join(folder);
    ensure!(
        jars.is_dir(),
        "{} is not a folder, so {} does not hold {name}",
        jars.display(),
        home.display()
    );
    Ok(jars.join("*").into())
}

fn find_kring(given: Option<&Path>) -> Result<PathBuf> {
    if let Some(given) = given {
        ensure!(given.is_file(), "--broker-binary {} is not a file", given.display());
        return Ok(given.canonicalize()?);
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).map(|folder| folder.join("kring"));
    let mut places = [std::env::current_exe()?.with_file_name("kring")].into_iter().chain(on_path);
    places
        .find(|place| place.is_file())
        .context("kring is neither beside kring-loadgen nor on the PATH; pass --broker-binary")
}
