//! What the producers and consumers of one worker share.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::alarm::Alarm;
use crate::clock::{NEVER, Nanos, SECOND};
use crate::kafka::cluster::Cluster;
use crate::measure::distribution::Samples;
use crate::measure::slot::{AFTERMATH, Grid, Slot};
use crate::plan::Plan;

type Slots = BTreeMap<i64, Slot<Samples>>;

pub struct Context {
    pub plan: Arc<Plan>,
    pub cluster: Cluster,
    pub alarm: Alarm,
    /// Fires each time the producers have had their turn.
    pub paced: Notify,
    /// Changes when leaders may have.
    pub leaders: watch::Sender<()>,
    stale: Notify,
    grid: Cell<Grid>,
    slots: RefCell<Slots>,
    troubles: RefCell<BTreeMap<String, u64>>,
    failure: RefCell<Option<String>>,
}

impl Context {
    pub async fn open(plan: Arc<Plan>, bootstrap: &[String]) -> Result<Rc<Self>> {
        let cluster = plan.connect(bootstrap);
        let learn_leaders = async || {
            cluster.refresh().await?;
            ensure!(
                cluster.view().partitions().all(|(_, view)| view.leader.is_some()),
                "a partition has no leader"
            );
            Ok(())
        };
        cluster.persist(learn_leaders).await?;
        let context = Rc::new(Self {
            plan,
            cluster,
            alarm: Alarm::new()?,
            paced: Notify::new(),
            leaders: watch::Sender::new(()),
            stale: Notify::new(),
            grid: Cell::new(Grid { origin: NEVER, width: SECOND }),
            slots: RefCell::default(),
            troubles: RefCell::default(),
            failure: RefCell::default(),
        });
        tokio_uring::spawn(context.clone().follow_leaders());
        Ok(context)
    }

    pub fn start(&self, grid: Grid) {
        self.grid.set(grid);
    }

    pub fn grid(&self) -> Grid {
        self.grid.get()
    }

    /// The slot of the records that were due at `due`.
    pub fn slot(&self, due: Nanos) -> RefMut<'_, Slot<Samples>> {
        self.slot_number(self.grid().index(due))
    }

    /// The slot of the traffic at `now`.
    pub fn traffic(&self, now: Nanos) -> RefMut<'_, Slot<Samples>> {
        self.slot_number(if now < self.plan.end() { self.grid().index(now) } else { AFTERMATH })
    }

    fn slot_number(&self, index: i64) -> RefMut<'_, Slot<Samples>> {
        RefMut::map(self.slots.borrow_mut(), |slots| slots.entry(index).or_default())
    }

    /// Counts an error that the run survives.
    pub fn note(&self, trouble: String) {
        *self.troubles.borrow_mut().entry(trouble).or_default() += 1;
    }

    pub fn fail(&self, error: &Error) {
        self.failure.borrow_mut().get_or_insert_with(|| format!("{error:#}"));
    }

    pub fn harvest(&self) -> (Slots, BTreeMap<String, u64>, Option<String>) {
        (self.slots.take(), self.troubles.take(), self.failure.take())
    }

    /// Asks for fresh metadata soon.
    pub fn doubt_leaders(&self) {
        self.stale.notify_one();
    }

    /// Lets the thread park, which submits queued writes, and lets the producers run.
    pub async fn give_way(&self) {
        let paced = self.paced.notified();
        self.alarm.ring_by(0);
        paced.await;
    }

    async fn follow_leaders(self: Rc<Self>) {
        let (producer, consumer) =
            (&self.plan.clients.producer.network, &self.plan.clients.consumer.network);
        loop {
            timeout(
                producer.metadata_max_age.min(consumer.metadata_max_age),
                self.stale.notified(),
            )
            .await
            .ok();
            match self.cluster.refresh().await {
                Ok(()) => self.leaders.send_replace(()),
                Err(error) => self.note(format!("metadata: {error:#}")),
            }
            sleep(producer.retry_backoff.min(consumer.retry_backoff).max(Duration::from_millis(1)))
                .await;
        }
    }
}
