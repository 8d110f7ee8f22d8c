//! The workers of a trial, and which of them has which client.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::monitor::Monitor;
use crate::plan::Plan;
use crate::worker::{self, Assignment, Command, Member, Seat};

const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Crew {
    pub monitor: Rc<Monitor>,
    plan: Arc<Plan>,
    workers: Vec<mpsc::UnboundedSender<Command>>,
    producers: usize,
    listener: JoinHandle<()>,
}

impl Crew {
    pub fn spawn(plan: &Arc<Plan>, cpus: &[usize], bootstrap: &[String]) -> Result<Self> {
        let places = plan
            .topics
            .iter()
            .enumerate()
            .flat_map(|(topic, one)| (0..one.producers).map(move |index| (topic, index)));
        let producers = places.clone().count();
        let seat = |(turn, (topic, index))| Seat {
            topic,
            index,
            phase: (turn as f64 + 0.5) / producers as f64,
        };
        let seats: Vec<Seat> = places.enumerate().map(seat).collect();
        let (reports, mut received) = mpsc::unbounded_channel();
        let mut workers = Vec::new();
        for (index, &cpu) in cpus.iter().enumerate() {
            let producers = seats.iter().copied().skip(index).step_by(cpus.len()).collect();
            let assignment = Assignment { index, cpu, bootstrap: bootstrap.to_vec(), producers };
            workers.push(worker::spawn(plan.clone(), assignment, reports.clone())?);
        }
        let monitor = Rc::new(Monitor::new(plan.clone(), workers.len()));
        let absorbing = monitor.clone();
        let listener = tokio_uring::spawn(async move {
            while let Some(report) = received.recv().await {
                absorbing.absorb(report);
            }
        });
        let crew = Self { monitor, plan: plan.clone(), workers, producers, listener };
        crew.add_consumers(|topic| plan.topics[topic].consumers);
        Ok(crew)
    }

    pub fn tell_all(&self, command: impl Fn() -> Command) {
        // A worker that has ended has reported why.
        self.workers.iter().for_each(|worker| drop(worker.send(command())));
    }

    /// Adds consumers to every subscription. `count` is given the topic.
    pub fn add_consumers(&self, count: impl Fn(usize) -> usize) {
        // Consumers begin after the last producer's worker, so that few clients spread out.
        let mut turn = self.producers;
        for (topic, one) in self.plan.topics.iter().enumerate() {
            for (subscription, roster) in one.rosters.iter().enumerate() {
                for _ in 0..count(topic) {
                    let (number, instance) = roster.enrol();
                    let member = Member { topic, subscription, number, instance };
                    self.workers[turn % self.workers.len()].send(Command::Join(member)).ok();
                    turn += 1;
                }
            }
        }
    }

    /// Makes the newest consumers of every subscription leave, but never the last.
    pub fn remove_consumers(&self, count: usize) {
        for (topic, one) in self.plan.topics.iter().enumerate() {
            for (subscription, roster) in one.rosters.iter().enumerate() {
                for (number, instance) in (0..count).map_while(|_| roster.dismiss()) {
                    let member = Member { topic, subscription, number, instance };
                    self.tell_all(|| Command::Leave(member));
                }
            }
        }
    }

    /// Ends the workers and waits for their last reports.
    pub async fn stop(self) {
        drop(self.workers);
        let abort = self.listener.abort_handle();
        tokio::time::timeout(STOP_PATIENCE, self.listener).await.ok();
        abort.abort();
    }
}
