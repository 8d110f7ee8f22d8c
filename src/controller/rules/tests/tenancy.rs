use kafka_protocol::ResponseError;

use super::scenario::Scenario;
use crate::link::{Command, Reply, Request};
use crate::metadata::{
    AclEntry, AclFilter, Operation, PatternType, Permission, ResourcePattern, ResourceType,
};

fn creation(topic: &str, users: std::ops::Range<usize>) -> Command {
    let (resource_type, pattern_type) = (ResourceType::Topic, PatternType::Literal);
    let entry = |user| AclEntry {
        principal: format!("User:{user}").into(),
        host: "*".into(),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    let pattern = ResourcePattern { resource_type, pattern_type, name: topic.into() };
    Command::CreateAcls { pattern, entries: users.map(entry).collect() }
}

#[test]
fn rules_beyond_a_limit_are_neither_created_nor_deleted() {
    let mut cluster = Scenario::new(0);
    cluster.command(creation("a", 0..6000)).unwrap();
    cluster.command(creation("a", 5000..7000)).unwrap();
    assert_eq!(cluster.command(creation("a", 7000..9000)), Err(ResponseError::PolicyViolation));
    cluster.command(creation("b", 0..3001)).unwrap();

    let mut delete = |name: Option<&str>| {
        let filter = AclFilter { name: name.map(String::from), ..AclFilter::default() };
        let reply = cluster.ask(Request::DeleteAcls(vec![filter]));
        let Reply::AclsDeleted { outcome, .. } = reply else { panic!("{reply:?}") };
        let deleted = outcome.map(|matches| matches[0].len()).map_err(|refusal| refusal.error());
        (deleted, cluster.stored.acls.len())
    };
    assert_eq!(delete(None), (Err(ResponseError::InvalidRequest), 10_001));
    assert_eq!(delete(Some("a")), (Ok(7000), 3001));
}
