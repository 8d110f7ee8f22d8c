//! What only kring has: its page and metrics, its log, `kring balance`, and sessions with an owner.

use kafka_protocol::ResponseError::FetchSessionIdNotFound;
use kafka_protocol::messages::FetchRequest;
use kring::link;
use kring_rules::link::{Call, PlanOrder, Reply, Request};
use kring_rules::metadata::{Operation, ResourceType};
use uuid::Uuid;

use super::stage::{AUTHORIZER, Stage, allow, allow_on_cluster};
use crate::groups::wire::Group;
use crate::harness::{Batch, Broker, Connection, Program, Target, eventually, text};
use crate::http::wait_for_page;

pub(super) fn kring() -> Stage {
    Stage::start(|settings| Target::Kring(Broker::start(settings)))
}

/// `None` if the connection is closed instead.
pub fn call_link(connection: &mut Connection, call: &Call) -> Option<Reply> {
    connection.write(&link::encode_request(0, call).unwrap());
    (!connection.gets_closed())
        .then(|| link::decode_reply(&connection.read_frame().unwrap()).unwrap().1)
}

#[test]
fn the_page_and_the_metrics_name_nothing_unless_the_operator_allows_it() {
    for is_allowed in [false, true] {
        let broker = Broker::start(&[
            AUTHORIZER,
            "allow.everyone.if.no.acl.found=true",
            "offsets.topic.num.partitions=1",
            "kring.balancer.windows.seconds=1,3600",
            &format!("kring.http.show.names={is_allowed}"),
        ]);
        let topic = broker.client().create_topic("secret-topic", 1, 1, &[]);
        let mut group = Group::named(&broker.client(), "secret-group");
        assert_eq!(group.commit(8, group.commit_request(&topic, 0)), None);
        eventually("the topic is hot", || {
            broker.client().produce(&topic, 0, &Batch::of(["a"]));
            !broker.get("/").1.contains("No partition has had traffic")
        });
        wait_for_page(&broker, &["Records behind"]);
        assert_eq!(broker.metric("kring_topics_omitted", &[]) == 0.0, is_allowed);
        for (path, name) in [
            ("/", "secret-group"),
            ("/metrics", "secret-group"),
            ("/", "secret-topic"),
            ("/metrics", "secret-topic"),
        ] {
            assert_eq!(broker.get(path).1.contains(name), is_allowed, "{path} {name}");
        }
    }
}

#[test]
fn every_denial_is_counted_and_few_are_logged() {
    let broker = Broker::start(&[AUTHORIZER]);
    let names = (0..2000).map(|number| text(&format!("g{number}\nforged")).into());
    let request =
        kafka_protocol::messages::DeleteGroupsRequest::default().with_groups_names(names.collect());
    assert_eq!(broker.connect().call(2, &request).results.len(), 2000);
    assert_eq!(broker.metric("kring_denials_total", &[]), 2000.0);
    let line = r#"denied Delete on Group "g0\nforged" to User:ANONYMOUS from 127.0.0.1"#;
    eventually("the first is logged", || broker.log().contains(line));
    assert!(broker.log().matches("denied").count() < 200, "{}", broker.log());

    let finished = Program::kring()
        .args(["balance", "status", "--bootstrap-server", &broker.address()])
        .finish();
    assert!(
        finished.stderr.contains("not allowed DescribeConfigs on the cluster"),
        "{}",
        finished.stderr
    );
}

#[test]
fn watching_the_balancer_needs_describe_and_steering_it_alter() {
    let stage = kring();
    let user = stage.user(&[]);
    let lacking = || {
        let cancel = Request::Plan(PlanOrder::Cancel { id: Uuid::nil() });
        [Request::Snapshot, Request::PlanStatus, cancel].map(|request| {
            match call_link(&mut user.connect(), &Call::Operator(request)).unwrap() {
                Reply::Denied(operation) => Some(operation),
                _ => None,
            }
        })
    };
    assert_eq!(lacking(), [Operation::Describe, Operation::Describe, Operation::Alter].map(Some));
    user.add(&[allow_on_cluster(Operation::Describe)]);
    assert_eq!(lacking(), [None, None, Some(Operation::Alter)]);
    user.add(&[allow_on_cluster(Operation::Alter)]);
    assert_eq!(lacking(), [None; 3]);
}

#[test]
fn nobody_takes_over_or_ends_the_fetch_session_of_another() {
    let stage = kring();
    let topic = stage.root().new_topic(1, &[]);
    let mut owner =
        stage.user(&[allow(Operation::Read, ResourceType::Topic, &topic.name)]).connect();
    let id = owner.call(12, &topic.fetch_request(&[(0, 0)]).with_session_epoch(0)).session_id;
    let next = FetchRequest::default().with_session_id(id).with_session_epoch(1);

    let mut other = stage.user(&[]).connect();
    assert_eq!(other.call(12, &next).error_code, FetchSessionIdNotFound.code());
    other.call(12, &next.clone().with_session_epoch(-1));
    let reply = owner.call(12, &next);
    assert_eq!((reply.error_code, reply.session_id), (0, id));
}
