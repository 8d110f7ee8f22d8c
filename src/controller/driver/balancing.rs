//! Steps the automatic balancer through one term. Its orders go the way that an operator's do.

use std::convert::Infallible;

use kring_config::BalancerMode;
use kring_rules::balancer::continuous::Job;
use kring_rules::balancer::status::Status;
use kring_rules::controller::{Action, AutoBalancer, Situation};
use kring_rules::link::{NewPlan, PlanOrder, Reply, Request};
use kring_rules::metadata::Image;
use kring_runtime::clock;
use kring_runtime::control::{run_blocking, sleep};
use tracing::info;
use uuid::Uuid;

use super::active::wall_clock_ms;
use super::node::Node;

pub(super) async fn run(node: &Node) -> Infallible {
    loop {
        sleep(AutoBalancer::PERIOD).await;
        let Some(image) = node.image() else { continue };
        match in_situation(node, &image, AutoBalancer::step) {
            Some(Action::Order(order)) => drop(node.call(Request::Plan(order)).await),
            Some(Action::Plan(job)) => {
                if let Err(reason) = plan_and_start(node, job).await {
                    info!(reason, "continuous mode moves nothing");
                    node.auto_balancer.borrow_mut().found_no_plan(reason);
                }
            }
            None => {}
        }
    }
}

pub(super) fn status(node: &Node, image: &Image) -> Status {
    in_situation(node, image, |auto_balancer, situation| auto_balancer.status(situation))
}

async fn plan_and_start(node: &Node, job: Box<Job>) -> Result<(), String> {
    let ceiling_bytes_per_sec = job.ceiling;
    let steps = run_blocking(move || job.run()).await?;
    if node.image().is_none_or(|it| node.settings(&it).balancer_mode != BalancerMode::Continuous) {
        return Ok(());
    }
    let plan = NewPlan { id: Uuid::new_v4(), is_automatic: true, ceiling_bytes_per_sec, steps };
    match node.call_and_apply(Request::Plan(PlanOrder::Start(plan))).await {
        Reply::PlanRefused(reason) => Err(reason),
        _ => Ok(()),
    }
}

fn in_situation<T>(
    node: &Node,
    image: &Image,
    work: impl FnOnce(&mut AutoBalancer, &Situation) -> T,
) -> T {
    let (loads, settings) = (&node.loads.borrow(), &node.settings(image));
    let situation =
        Situation { now: clock::now(), now_ms: wall_clock_ms(), image, loads, settings };
    work(&mut node.auto_balancer.borrow_mut(), &situation)
}
