//! Sends this broker's load to the controller, and answers for the reports while it is that.

use std::rc::Rc;
use std::time::Duration;

use kring_config::BalancerMode;
use kring_rules::controller::Preferences;
use kring_rules::link::{LoadReport, Reply, Request};
use kring_rules::metadata::Image;
use kring_runtime::clock;
use kring_runtime::control::sleep_until;

use super::node::Node;
use super::{LocalBroker, balancing};

const INTERVAL: Duration = Duration::from_secs(1);
/// The sizes of idle replicas, and the disks' free space, are read this often.
const INVENTORY_INTERVAL: Duration = Duration::from_secs(10);
/// Or less often, so that this takes about a thousandth of a core however many replicas there are.
const INVENTORY_INTERVAL_PER_REPLICA: Duration = Duration::from_micros(600);

pub(super) async fn report(node: Rc<Node>, local: impl LocalBroker) {
    let origin = clock::now();
    let (mut from_us, mut inventory_due) = (0, origin);
    loop {
        let now = clock::now();
        let takes_inventory = now >= inventory_due;
        let (read_at, load) = local.load(takes_inventory).await;
        if takes_inventory {
            let interval = INVENTORY_INTERVAL_PER_REPLICA * load.sizes.len() as u32;
            inventory_due = now + interval.max(INVENTORY_INTERVAL);
        }
        let until_us = ((read_at - origin).as_micros() as u64).max(from_us + 1);
        let (broker, epoch) = (node.config.node_id, node.epoch);
        let report = LoadReport { broker, epoch, from_us, until_us, load };
        if node.call(Request::Load(report)).await == (Reply::Measured { wants_inventory: true }) {
            inventory_due = now;
        }
        from_us = until_us;
        sleep_until(now + INTERVAL).await;
    }
}

pub(super) fn record(node: &Node, image: &Image, report: LoadReport) -> Reply {
    let wants_inventory = node.loads.borrow_mut().record(clock::now(), image, report);
    Reply::Measured { wants_inventory }
}

pub(super) fn snapshot(node: &Node, image: &Image) -> Reply {
    let snapshot =
        node.loads.borrow().snapshot(clock::now(), image, &node.settings(image).balancer_drain);
    Reply::Snapshot(snapshot.map(|snapshot| snapshot.to_json()))
}

pub(super) fn overview(node: &Node, image: &Image) -> Reply {
    let mut overview = node.loads.borrow().overview(clock::now(), image);
    overview.plan = balancing::status(node, image).progress.filter(|plan| plan.end.is_none());
    Reply::Overview(Box::new(overview))
}

pub(super) fn preferences(node: &Node, image: &Image) -> Preferences {
    let settings = node.settings(image);
    let by_load = settings.balancer_mode == BalancerMode::Continuous;
    let weights = by_load.then(|| node.loads.borrow().weights(image)).flatten();
    Preferences { drained: settings.balancer_drain.clone(), weights }
}
