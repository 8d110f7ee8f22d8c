//! Stops, starts and freezes brokers: launched ones by signals, and others by the user's commands.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::events::Stage;
use super::progress;
use super::recovery::OBSERVE_EVERY;
use crate::clock::{self, Nanos};
use crate::input::events::Action;
use crate::kafka::cluster::Cluster;
use crate::measure::observation::{Cause, Observation};
use crate::plan::Plan;

/// For a cluster that the generator has not launched. Each is run by `sh`, with `BROKER_ID`,
/// `BROKER_HOST` and `BROKER_PORT` set.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Commands {
    /// Stops broker $BROKER_ID on $BROKER_HOST in good order, for the events stop and restart
    #[arg(long = "stop-command", value_name = "COMMAND", requires = "allow_exec")]
    stop: Option<String>,
    /// Starts it in the background
    #[arg(long = "start-command", value_name = "COMMAND", requires = "allow_exec")]
    start: Option<String>,
    /// Ends it at once, for the event kill
    #[arg(long = "kill-command", value_name = "COMMAND", requires = "allow_exec")]
    kill: Option<String>,
    /// Makes it stand still, for the event freeze
    #[arg(long = "freeze-command", value_name = "COMMAND", requires = "allow_exec")]
    freeze: Option<String>,
    /// Lets it go on
    #[arg(long = "thaw-command", value_name = "COMMAND", requires = "allow_exec")]
    thaw: Option<String>,
}

impl Commands {
    /// The flags that `action` needs and lacks. A run leaves no broker down.
    pub fn missing_for(&self, action: &Action) -> Vec<&'static str> {
        let (start, thaw) = (("--start-command", &self.start), ("--thaw-command", &self.thaw));
        let needed = match action {
            Action::Stop { .. } | Action::Restart { .. } | Action::RollingRestart => {
                [("--stop-command", &self.stop), start]
            }
            Action::Kill { .. } => [("--kill-command", &self.kill), start],
            Action::Freeze { .. } => [("--freeze-command", &self.freeze), thaw],
            _ => return Vec::new(),
        };
        needed.into_iter().filter(|(_, command)| command.is_none()).map(|it| it.0).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Stopped,
    Frozen,
}

/// The brokers of a running cluster, as they were when the run began.
pub struct Fleet {
    addresses: BTreeMap<i32, String>,
    down: RefCell<BTreeMap<i32, Outage>>,
}

impl Fleet {
    pub fn of(cluster: &Cluster) -> Self {
        Self { addresses: cluster.view().brokers.clone(), down: RefCell::default() }
    }

    fn address(&self, broker: i32) -> Result<&str> {
        let address = self.addresses.get(&broker);
        Ok(address.with_context(|| format!("broker {broker} is not in the cluster"))?)
    }
}

/// Is observed when it is dropped, and so also if the run ends first.
struct Freeze<'a> {
    plan: &'a Plan,
    broker: i32,
    since: Nanos,
}

impl Drop for Freeze<'_> {
    fn drop(&mut self) {
        let Self { plan, broker, since } = *self;
        plan.observe(Observation::new(Cause::Stopped, Some(broker), since, clock::now()));
    }
}

impl Stage<'_> {
    /// The brokers that are out of service on purpose.
    pub fn down(&self) -> BTreeSet<i32> {
        match self.trial.site.launched {
            Some(launched) => launched.down(),
            None => self.fleet.down.borrow().keys().copied().collect(),
        }
    }

    pub async fn kill(&self, broker: i32) -> Result<()> {
        match self.trial.site.launched {
            Some(launched) => launched.kill(broker),
            None => self.take_down(broker, Outage::Stopped, &self.commands().kill).await,
        }
    }

    pub async fn stop(&self, broker: i32) -> Result<()> {
        match self.trial.site.launched {
            Some(launched) => launched.stop(broker).await,
            None => self.take_down(broker, Outage::Stopped, &self.commands().stop).await,
        }
    }

    pub async fn freeze(&self, broker: i32, length: Duration) -> Result<()> {
        if let Some(launched) = self.trial.site.launched {
            let _freeze = Freeze { plan: &self.trial.plan, broker, since: clock::now() };
            return launched.freeze(broker, length).await;
        }
        self.take_down(broker, Outage::Frozen, &self.commands().freeze).await?;
        let _freeze = Freeze { plan: &self.trial.plan, broker, since: clock::now() };
        sleep(length).await;
        self.bring_back(broker).await
    }

    pub async fn restart(&self, broker: i32) -> Result<()> {
        if let Some(launched) = self.trial.site.launched {
            return launched.restart(broker).await;
        }
        if self.fleet.down.borrow().get(&broker) != Some(&Outage::Stopped) {
            self.stop(broker).await?;
        }
        self.bring_back(broker).await
    }

    /// The next broker goes only once the last is in sync, also in topics that are not the run's.
    pub async fn restart_in_turn(&self) -> Result<()> {
        let cluster = &self.trial.cluster;
        let brokers = Vec::from_iter(cluster.view().brokers.keys().copied());
        let down = self.down();
        for broker in brokers.into_iter().filter(|broker| !down.contains(broker)) {
            progress::say(&format!(
                "{:>5.1} s  restart broker {broker}",
                self.since_origin(clock::now())
            ));
            self.within_timeout(async {
                self.restart(broker).await?;
                while !cluster.is_in_sync_everywhere(broker).await.unwrap_or(false) {
                    sleep(5 * OBSERVE_EVERY).await;
                }
                self.await_recovery().await;
                self.elect(0.0).await?;
                self.await_recovery().await;
                Ok(())
            })
            .await
            .with_context(|| format!("at broker {broker}"))?;
        }
        Ok(())
    }

    async fn within_timeout(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let patience = self.trial.plan.workload.event_timeout;
        let outcome = timeout(patience, work).await;
        outcome.with_context(|| {
            format!("the cluster had not recovered after {patience:?} (eventTimeout)")
        })?
    }

    /// Starts or thaws the brokers of a running cluster that the events have left down.
    pub async fn bring_all_back(&self) -> Result<()> {
        let down = Vec::from_iter(self.fleet.down.borrow().keys().copied());
        let mut outcome = Ok(());
        for broker in down {
            progress::say(&format!("Bringing broker {broker} back"));
            outcome = outcome.and(self.within_timeout(self.bring_back(broker)).await);
        }
        outcome
    }

    fn commands(&self) -> &Commands {
        &self.trial.site.job.commands
    }

    /// It counts as down from the start, since a command that fails may have done half of its work.
    async fn take_down(&self, broker: i32, outage: Outage, command: &Option<String>) -> Result<()> {
        let address = self.fleet.address(broker)?;
        if self.fleet.down.borrow().get(&broker) == Some(&Outage::Frozen) {
            self.bring_back(broker).await?;
        }
        self.fleet.down.borrow_mut().entry(broker).or_insert(outage);
        self.command(broker, command).await?;
        // The command may only have sent a signal.
        while outage == Outage::Stopped && TcpStream::connect(address).await.is_ok() {
            sleep(OBSERVE_EVERY).await;
        }
        Ok(())
    }

    async fn bring_back(&self, broker: i32) -> Result<()> {
        let Some(outage) = self.fleet.down.borrow().get(&broker).copied() else { return Ok(()) };
        let Commands { start, thaw, .. } = self.commands();
        self.command(broker, if outage == Outage::Frozen { thaw } else { start }).await?;
        self.fleet.down.borrow_mut().remove(&broker);
        if outage == Outage::Frozen {
            return Ok(());
        }
        let address = [self.fleet.address(broker)?.to_owned()];
        let network = &self.trial.plan.clients.producer.network;
        loop {
            let own = Cluster::new(&address, network, std::iter::empty());
            if own.refresh().await.is_ok() && own.view().brokers.contains_key(&broker) {
                return Ok(());
            }
            sleep(OBSERVE_EVERY).await;
        }
    }

    async fn command(&self, broker: i32, command: &Option<String>) -> Result<()> {
        let (host, port) = self.fleet.address(broker)?.rsplit_once(':').unwrap_or_default();
        let variables = [
            format!("BROKER_ID={broker}"),
            format!("BROKER_HOST={}", host.trim_matches(['[', ']'])),
            format!("BROKER_PORT={port}"),
        ];
        self.execute(command.as_deref().context("there is no command for that")?, &variables).await
    }
}
