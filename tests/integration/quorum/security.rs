//! A controller listener with TLS, SASL and an authorizer.

use kring_rules::link::{Call, Reply};
use kring_rules::metadata::Operation;

use super::{ALL, roles, wait_for_voters};
use crate::authentication::certificates::Authority;
use crate::authentication::{PLAIN_MODULE, SCRAM_MODULE};
use crate::authorization::operators::call_link;
use crate::control::refusal_of;
use crate::harness::{Cluster, Connection};

const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";

fn secured(authority: &Authority, mechanism: &str, login: &str) -> Cluster {
    let mut settings = authority.settings("node");
    settings.extend([
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_SSL".into(),
        format!("sasl.mechanism.controller.protocol={mechanism}"),
        format!("listener.name.controller.sasl.enabled.mechanisms={mechanism}"),
        "listener.name.controller.ssl.client.auth=required".into(),
        login.into(),
        AUTHORIZER.into(),
        "super.users=User:node;User:ANONYMOUS".into(),
        "initial.broker.registration.timeout.ms=3000".into(),
    ]);
    Cluster::combined(3, &settings.iter().map(String::as_str).collect::<Vec<_>>()).started()
}

#[test]
fn nodes_log_in_with_plain_or_scram_and_one_with_a_wrong_password_is_told_so() {
    let authority = Authority::new();
    for (mechanism, module, users) in
        [("PLAIN", PLAIN_MODULE, r#" user_node="hunter2""#), ("SCRAM-SHA-512", SCRAM_MODULE, "")]
    {
        let login = |password| {
            let key =
                format!("listener.name.controller.{}.sasl.jaas.config", mechanism.to_lowercase());
            format!(r#"{key}={module} username="node" password="{password}"{users};"#)
        };
        let mut cluster = secured(&authority, mechanism, &login("hunter2"));
        let [leader, ..] = roles(&cluster);
        cluster.broker(leader).restart();
        cluster.client().new_topic(1, &[]);
        cluster.restart_all();
        wait_for_voters(&cluster.client(), &ALL);

        let mut plain = Connection::open(&cluster.controller_address(0));
        assert!(plain.try_metadata(&[]).is_err());
        let broker = cluster.add_broker();
        broker.set(&login("hunter3"));
        let message = refusal_of(broker);
        assert!(message.contains("name or password was refused"), "{message}");
        assert!(cluster.brokers.iter().all(|node| !node.log().contains("hunter")));
    }
}

#[test]
fn only_a_controller_listener_leads_to_the_voter() {
    let cluster = Cluster::combined(1, &[]).started();
    // It asks the voter for its status.
    let call = Call::Quorum(vec![1].into());
    let answer = call_link(&mut Connection::open(&cluster.controller_address(0)), &call);
    assert!(matches!(answer, Some(Reply::Quorum(_))));
    assert_eq!(call_link(&mut cluster.brokers[0].connect(), &call), None);
}

#[test]
fn a_caller_without_the_right_gets_nothing_from_the_voter() {
    let mut cluster = Cluster::combined(1, &[AUTHORIZER, "super.users=User:admin"]).started();
    let answer = call_link(
        &mut Connection::open(&cluster.controller_address(0)),
        &Call::Quorum(vec![1].into()),
    );
    assert_eq!(answer, Some(Reply::Denied(Operation::ClusterAction)));

    let broker = cluster.add_broker();
    broker.set("initial.broker.registration.timeout.ms=3000");
    let message = refusal_of(broker);
    assert!(message.contains("not among its super.users"), "{message}");
}
