use fastrand::Rng;

use super::*;
use crate::metadata::Operation::*;
use crate::metadata::Permission::{Allow, Deny};
use crate::metadata::ResourceType::{Group, Topic};
use crate::metadata::{AclBinding, ResourcePattern};

const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";

fn access(settings: &[&str], user: &str, address: &str) -> Access {
    let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
    let (config, _) = Config::load(None, &settings).unwrap();
    Access::new(&config, &Principal::user(user), address.parse().unwrap())
}

fn ann() -> Access {
    access(&[AUTHORIZER], "ann", "10.0.0.1")
}

/// For Ann on any host. A topic that ends in `+` is a prefix.
fn rule(permission: Permission, operation: Operation, topic: &str) -> AclBinding {
    let (pattern_type, name) = match topic.strip_suffix('+') {
        Some(prefix) => (PatternType::Prefixed, prefix),
        None => (PatternType::Literal, topic),
    };
    AclBinding {
        pattern: ResourcePattern { resource_type: Topic, pattern_type, name: name.into() },
        entry: AclEntry { principal: "User:ann".into(), host: "*".into(), operation, permission },
    }
}

fn given_to(principal: &str, host: &str, mut rule: AclBinding) -> AclBinding {
    (rule.entry.principal, rule.entry.host) = (principal.into(), host.into());
    rule
}

#[test]
fn a_denial_wins_wherever_it_is_written() {
    for denied in ["team.pay", "team.p+", "t+", "*"] {
        let acls = Acls::from_iter([rule(Allow, All, "team.pay"), rule(Deny, Read, denied)]);
        assert!(!ann().allows(&acls, Read, Topic, "team.pay"), "{denied}");
        assert!(ann().allows(&acls, Write, Topic, "team.pay"), "{denied}");
    }
}

#[test]
fn a_grant_implies_describing_and_a_denial_implies_nothing() {
    let allowed = |rules: &[AclBinding]| {
        let acls = Acls::from_iter(rules.iter().cloned());
        let all = Operation::VALUES.iter().copied();
        Vec::from_iter(all.filter(|&operation| ann().allows(&acls, operation, Topic, "t")))
    };
    for operation in [Read, Write, Delete, Alter] {
        assert_eq!(allowed(&[rule(Allow, operation, "t")]), [operation, Describe]);
    }
    assert_eq!(allowed(&[rule(Allow, AlterConfigs, "t")]), [DescribeConfigs, AlterConfigs]);
    assert_eq!(allowed(&[rule(Allow, Create, "t")]), [Create]);
    assert_eq!(allowed(&[rule(Allow, Read, "t"), rule(Deny, Describe, "t")]), [Read]);
    assert_eq!(allowed(&[rule(Allow, Read, "t"), rule(Deny, Read, "t")]), [Describe]);
}

#[test]
fn only_a_resource_without_any_rule_is_open_to_everyone() {
    let ann = access(&[AUTHORIZER, "allow.everyone.if.no.acl.found=true"], "ann", "10.0.0.1");
    let acls = Acls::from_iter([given_to("User:bob", "*", rule(Deny, Write, "bob.+"))]);
    assert!(ann.allows(&acls, Read, Topic, "free") && ann.allows(&acls, Read, Group, "bob.g"));
    assert!(!ann.allows(&acls, Read, Topic, "bob.t"));
}

#[test]
fn no_rule_binds_a_super_user_or_anybody_without_an_authorizer() {
    let acls = Acls::from_iter([given_to("User:*", "*", rule(Deny, All, "*"))]);
    let settings = [AUTHORIZER, "super.users=User:root; User:CN=b1,O=lab;"];
    let reads = |settings, user| access(settings, user, "::1").allows(&acls, Read, Topic, "t");
    let users = ["root", "CN=b1,O=lab", "Root", "CN=b1"];
    assert_eq!(users.map(|user| reads(&settings, user)), [true, true, false, false]);
    assert!(reads(&[], "ann"));
}

#[test]
fn a_host_matches_in_any_spelling_or_by_its_network() {
    let cases = [
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("10.0.0.1", "::ffff:10.0.0.1", true),
        ("10.0.0.1", "10.0.0.11", false),
        ("10.1.0.0/16", "10.1.255.3", true),
        ("10.1.0.0/16", "10.0.255.3", false),
        ("10.0.0.1/32", "10.0.0.1", true),
        ("10.0.0.1/33", "10.0.0.1", false),
        ("0.0.0.0/0", "::1", false),
        ("fd00::/8", "fd12::1", true),
        ("localhost", "127.0.0.1", false),
    ];
    for (host, address, matches) in cases {
        let acls = Acls::from_iter([given_to("User:ann", host, rule(Allow, Read, "t"))]);
        let ann = access(&[AUTHORIZER], "ann", address);
        assert_eq!(ann.allows(&acls, Read, Topic, "t"), matches, "{host} {address}");
    }
}

#[test]
fn some_topic_is_writable_unless_denials_cover_every_grant() {
    let cases = [
        ("a", "b", true),
        ("a", "a", false),
        ("ab", "a+", false),
        ("a+", "a", true),
        ("a+", "ab+", true),
        ("ab+", "a+", false),
        ("*", "a+", true),
        ("a+", "*", false),
    ];
    for (allowed, denied, is_any) in cases {
        let acls = Acls::from_iter([rule(Allow, Write, allowed), rule(Deny, Write, denied)]);
        assert_eq!(ann().allows_any(&acls, Write, Topic), is_any, "{allowed} {denied}");
        assert!(!ann().allows_any(&acls, Read, Topic));
    }
}

fn any_name(random: &mut Rng) -> String {
    (0..random.usize(1..5)).map(|_| random.choice(['a', 'b', 'é', 'è']).unwrap()).collect()
}

fn any_rule(random: &mut Rng) -> AclBinding {
    let principals = ["User:ann", "User:an", "User:anna", "User:*", "Group:ann", "Uses:ann"];
    let topic = match random.u8(..20) {
        0 => "*".to_owned(),
        1..10 => any_name(random) + "+",
        _ => any_name(random),
    };
    let permission = if random.u8(..4) == 0 { Deny } else { Allow };
    let rule = rule(permission, random.choice([All, Read, Write]).unwrap(), &topic);
    let host = random.choice(["*", "10.0.0.1", "10.0.0.2"]).unwrap();
    given_to(random.choice(principals).unwrap(), host, rule)
}

#[test]
fn the_index_decides_as_a_reading_of_every_rule_does() {
    let (ann, mut outcomes) = (ann(), [0; 2]);
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let rules: Vec<_> = (0..60).map(|_| any_rule(&mut random)).collect();
        let acls = Acls::from_iter(rules.iter().cloned());
        for name in (0..30).map(|_| any_name(&mut random)) {
            let bears = |AclBinding { pattern, entry }: &&AclBinding| {
                pattern.covers(&name)
                    && ["User:ann", "User:*"].contains(&&*entry.principal)
                    && &*entry.host != "10.0.0.2"
                    && entry.operation != Write
            };
            let said: Vec<_> = rules.iter().filter(bears).map(|it| it.entry.permission).collect();
            let expected = said.contains(&Allow) && !said.contains(&Deny);
            assert_eq!(ann.allows(&acls, Read, Topic, &name), expected, "seed {seed}, {name}");
            outcomes[usize::from(expected)] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
}

#[test]
fn a_decision_among_many_rules_allocates_nothing() {
    let rules = (0..100_000).map(|number| match number % 3 {
        0 => rule(Allow, Read, &format!("t{number}")),
        1 => rule(Allow, Read, &format!("p{number}.+")),
        _ => given_to(&format!("User:u{number}"), "10.0.0.1", rule(Allow, Read, "*")),
    });
    let (acls, ann) = (Acls::from_iter(rules), ann());
    let mut decisions = [false; 4];
    let allocations = allocation_counter::measure(|| {
        decisions = ["t300", "t301", "p4.x", "p5.x"].map(|it| ann.allows(&acls, Read, Topic, it));
    });
    assert_eq!((decisions, allocations.count_total), ([true, false, true, false], 0));
}
