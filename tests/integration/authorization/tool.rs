//! `kafka-acls.sh` adds, lists and removes rules.

use super::stage::{Stage, User, stage};
use crate::harness::{Broker, Client, Target, eventually};
use crate::tools::shell::Shell;

const LIST: &str = "kafka-acls.sh $SERVER --list --resource-pattern-type match --topic";

/// `interlude` comes after each change.
fn manage_rules(root: &Client, user: &User, mut interlude: impl FnMut()) {
    let topic = root.create_topic("ledger.pay", 1, 1, &[]);
    let (mut shell, principal) = (Shell::start(root.bootstrap()), &user.name);
    let rule = format!(
        "--allow-principal User:{principal} --allow-host 127.0.0.1 --operation Read \
         --resource-pattern-type prefixed --topic ledger."
    );
    let may_read = || {
        let reply = user.connect().call(12, &topic.fetch_request(&[(0, 0)]));
        reply.responses[0].partitions[0].error_code == 0
    };
    assert!(!may_read());

    let added = shell.run(&format!("kafka-acls.sh $SERVER --add {rule}"));
    assert!(added.starts_with("Adding ACLs") && !added.contains("[exit"), "{added}");
    interlude();
    eventually("the rule is in force", may_read);
    let listed =
        shell.run(&format!("{LIST} ledger.pay | grep -F -e name=ledger. -e User:{principal},"));
    let expected = format!(
        "Current ACLs for resource `ResourcePattern(resourceType=TOPIC, name=ledger., \
         patternType=PREFIXED)`:\n\
         \t(principal=User:{principal}, host=127.0.0.1, operation=READ, permissionType=ALLOW)\n"
    );
    assert_eq!(listed, expected);

    assert_eq!(shell.run(&format!("kafka-acls.sh $SERVER --remove --force {rule}")), "");
    interlude();
    eventually("the rule is gone", || !may_read());
    assert_eq!(shell.run(&format!("{LIST} ledger.pay | grep -F name=ledger.")), "");
}

#[test]
fn conformance_of_what_the_tool_does_and_prints() {
    manage_rules(&stage().root(), &stage().user(&[]), || {});
}

#[test]
fn what_the_tool_changes_survives_a_crash() {
    let mut stage = Stage::start(|settings| Target::Kring(Broker::start(settings)));
    let (root, user) = (stage.root(), stage.user(&[]));
    let broker = stage.target.broker();
    manage_rules(&root, &user, || broker.restart());
}
