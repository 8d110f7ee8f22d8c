use kafka_protocol::ResponseError;
use kring_client::sasl::{ScramCredential, ScramMechanism};

use super::scenario::Scenario;
use crate::link::{Command, Reply, Request};
use crate::metadata::{
    AclEntry, AclFilter, Operation, PatternType, Permission, QuotaEntity, QuotaKind, QuotaName,
    ResourcePattern, ResourceType,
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

#[test]
fn a_cluster_has_room_for_so_many_rules_users_and_quotas() {
    let mechanism = ScramMechanism::Sha256;
    let credential = Some(ScramCredential::from_salted_password(mechanism, b"", 1, b""));
    let rules = |name: &str| creation(name, 0..5000);
    let user = |name: &str| Command::AlterCredential {
        user: name.into(),
        mechanism,
        credential: credential.clone(),
    };
    let quota = |name: &str| Command::AlterQuotas {
        entity: QuotaEntity { user: Some(QuotaName::Named(name.into())), client_id: None },
        alterations: vec![(QuotaKind::Fetch, Some(1.0))],
    };
    let first_refused = |command: &dyn Fn(&str) -> Command, count: usize| {
        let commands = (0..=count).map(|name| command(&name.to_string())).collect();
        let reply = Scenario::new(0).ask(Request::Admin { commands, validate_only: true });
        let Reply::Admin { outcomes, .. } = reply else { panic!("{reply:?}") };
        outcomes.iter().position(Result::is_err)
    };
    assert_eq!(first_refused(&rules, 40), Some(40));
    assert_eq!(first_refused(&user, 50_000), Some(50_000));
    assert_eq!(first_refused(&quota, 50_000), Some(50_000));
}
