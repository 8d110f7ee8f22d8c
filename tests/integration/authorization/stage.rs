//! Brokers with an authorizer, and their users. On the plain listener everybody is a super user.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kring_rules::metadata::{CLUSTER_NAME, Operation, PatternType, Permission, ResourceType};

use crate::groups::wire::Group;
use crate::harness::{Client, Connection, Port, Target, eventually, text, unique};
use crate::transactions::producer::Producer;

pub const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// They are `user0` and so on, and each has its name for a password.
const USERS: u32 = 64;
const ANY: i8 = 1;

pub struct Stage {
    pub target: Target,
    port: Port,
}

/// For a SASL listener on `port`, beside the plain one.
pub fn settings(port: &Port) -> Vec<String> {
    let users: String = (0..USERS).map(|it| format!(" user_user{it}=\"user{it}\"")).collect();
    vec![
        AUTHORIZER.to_owned(),
        "super.users=User:ANONYMOUS;User:user0".to_owned(),
        format!("listeners={{listeners}},SASL_PLAINTEXT://{}", port.address()),
        "sasl.enabled.mechanisms=PLAIN".to_owned(),
        format!(
            "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
             org.apache.kafka.common.security.plain.PlainLoginModule required \
             username=\"user0\" password=\"user0\"{users};"
        ),
        "connection.failed.authentication.delay.ms=0".to_owned(),
    ]
}

/// The broker that the conformance cases share. Its coordinators have loaded.
pub fn stage() -> &'static Stage {
    static STAGE: LazyLock<Stage> = LazyLock::new(|| {
        let stage = Stage::start(Target::single);
        Group::new(&stage.root());
        Producer::start(&stage.root());
        stage
    });
    &STAGE
}

impl Stage {
    pub fn start(start: impl FnOnce(&[&str]) -> Target) -> Self {
        let port = Port::reserve();
        let settings = settings(&port);
        let mut settings: Vec<_> = settings.iter().map(String::as_str).collect();
        settings
            .extend(["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"]);
        Self { target: start(&settings), port }
    }

    pub fn root(&self) -> Client {
        self.target.client()
    }

    /// A connection that has not authenticated.
    pub fn stranger(&self) -> Connection {
        Connection::open(&self.port.address())
    }

    /// One that no other test has, with these rules in force.
    pub fn user(&self, rules: &[Rule]) -> User {
        let user = User::new(self.root(), &self.port);
        user.add(rules);
        user
    }
}

#[derive(Clone)]
pub struct Rule(AclCreation);

/// A name that ends in `+` is a prefix.
pub fn allow(operation: Operation, kind: ResourceType, name: &str) -> Rule {
    let (pattern, name) = match name.strip_suffix('+') {
        Some(prefix) => (PatternType::Prefixed, prefix),
        None => (PatternType::Literal, name),
    };
    let creation = AclCreation::default()
        .with_resource_type(kind.code())
        .with_resource_name(text(name))
        .with_resource_pattern_type(pattern.code())
        .with_host(text("*"))
        .with_operation(operation.code());
    Rule(creation.with_permission_type(Permission::Allow.code()))
}

pub fn deny(operation: Operation, kind: ResourceType, name: &str) -> Rule {
    Rule(allow(operation, kind, name).0.with_permission_type(Permission::Deny.code()))
}

pub fn allow_on_cluster(operation: Operation) -> Rule {
    allow(operation, ResourceType::Cluster, CLUSTER_NAME)
}

impl Rule {
    pub fn at(self, host: &str) -> Self {
        Self(self.0.with_host(text(host)))
    }

    pub fn of(&self, user: &str) -> AclCreation {
        self.0.clone().with_principal(text(&format!("User:{user}")))
    }
}

pub struct User {
    pub name: String,
    root: Client,
    address: String,
}

impl User {
    pub fn new(root: Client, port: &Port) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        assert!(number < USERS, "the brokers need more users");
        Self { name: format!("user{number}"), root, address: port.address() }
    }

    pub fn connect(&self) -> Connection {
        let mut connection = Connection::open(&self.address);
        let handshake = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        assert_eq!(connection.call(1, &handshake).error_code, 0);
        let token = format!("\0{0}\0{0}", self.name);
        let login = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
        assert_eq!(connection.call(2, &login).error_code, 0);
        connection
    }

    pub fn add(&self, rules: &[Rule]) {
        if !rules.is_empty() {
            self.create(rules.iter().map(|rule| rule.of(&self.name)).collect());
            self.settle();
        }
    }

    pub fn lose_all_rules(&self) {
        let filter = DeleteAclsFilter::default()
            .with_principal_filter(Some(text(&format!("User:{}", self.name))))
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let request = DeleteAclsRequest::default().with_filters(vec![filter]);
        assert_eq!(self.root.connect().call(3, &request).filter_results[0].error_code, 0);
        self.settle();
    }

    fn create(&self, creations: Vec<AclCreation>) {
        let request = CreateAclsRequest::default().with_creations(creations);
        let results = self.root.connect().call(3, &request).results;
        assert!(results.iter().all(|it| it.error_code == 0), "{results:?}");
    }

    /// Changes take effect in order, so it waits for a later one. It does so twice, since Kafka's
    /// controller has a copy of the rules, which it may update just after the broker's.
    fn settle(&self) {
        for marker in [unique("marker"), unique("marker")] {
            self.create(vec![allow(Operation::Read, ResourceType::Group, &marker).of("nobody")]);
            let request = DescribeAclsRequest::default()
                .with_resource_type_filter(ANY)
                .with_resource_name_filter(Some(text(&marker)))
                .with_pattern_type_filter(ANY)
                .with_principal_filter(None)
                .with_host_filter(None)
                .with_operation(ANY)
                .with_permission_type(ANY);
            let mut root = self.root.connect();
            eventually("the rules are in force", || !root.call(3, &request).resources.is_empty());
        }
    }
}
