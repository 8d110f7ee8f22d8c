//! Keys, values and messages.

use std::path::{Path, PathBuf};

use kring_wire::ids::BrokerId;

use super::*;
use crate::rule::Rule;
use crate::setting::Class;
use crate::table::{ORDERED, table};

#[test]
fn every_default_is_allowed_and_in_its_one_spelling() {
    for setting in table().settings() {
        assert!(setting.description.ends_with('.'), "{setting:?}");
        for key in setting.keys() {
            for default in key.default.into_iter().chain(setting.standalone_default) {
                assert_eq!(key.rule.check(default).as_deref(), Ok(default), "{}", key.name);
            }
        }
    }
    for key in ORDERED.iter().flat_map(|(lower, upper)| [lower, upper]) {
        assert_eq!(table().broker_key(key).unwrap().0.class, Class::Served);
    }
}

/// A field too narrow for its rule would abort the broker.
#[test]
fn every_value_at_the_edge_of_a_rule_fits_its_field() {
    let mut loaded = 0;
    for (_, key) in table().broker_keys().filter(|(setting, _)| setting.class == Class::Served) {
        let edges = match key.rule {
            Rule::Whole { min, max, .. } => vec![min.to_string(), max.to_string()],
            Rule::OneOf(words) | Rule::OneOfAnyCase(words) | Rule::ListOf(words) => {
                words.iter().map(|word| word.to_string()).collect()
            }
            _ => vec![String::new()],
        };
        for edge in edges {
            if let Ok((config, _)) = Config::load(None, &[format!("{}={edge}", key.name)]) {
                assert!(config.topic(&Overrides::new()).segment_bytes >= 14);
                loaded += 1;
            }
        }
    }
    assert!(loaded > 150, "only {loaded}");
}

#[test]
fn the_command_line_wins_over_the_last_line_of_the_file() {
    let text = "num.partitions=bad\nnum.partitions=3  \nbroker.rack=a\nbroker.rack=a";
    let (config, warnings) = try_load(text, &["broker.rack=b=c"]).unwrap();
    assert_eq!((config.num_partitions, config.broker_rack.as_deref()), (3, Some("b=c")));
    assert_eq!(warnings, ["line 2: num.partitions replaces the other value on line 1"]);
}

#[test]
fn the_finest_unit_that_is_set_decides() {
    let retention = |text| load(text).topic(&Overrides::new()).retention_ms;
    assert_eq!(retention(""), 604_800_000);
    assert_eq!(retention("log.retention.hours=2"), 7_200_000);
    assert_eq!(retention("log.retention.minutes=2\nlog.retention.hours=2"), 120_000);
    assert_eq!(retention("log.retention.ms=2\nlog.retention.minutes=2"), 2);
    assert_eq!(retention("log.retention.hours=-1"), -1);
}

#[test]
fn the_id_and_the_directories_have_two_keys_each() {
    assert_eq!(load("").node_id, BrokerId(1));
    assert_eq!(load("broker.id=0").node_id, BrokerId(0));
    assert_eq!(load("broker.id=-1\nnode.id=7").node_id, BrokerId(7));
    assert_eq!(load("").log_dirs, [Path::new("/tmp/kafka-logs")]);
    assert_eq!(Config::default().log_dirs, [Path::new("./kring-data")]);
    assert_eq!(load("log.dir=/a").log_dirs, [Path::new("/a")]);
    assert_eq!(load("log.dirs=/b c , /d,\nlog.dir=/a").log_dirs, ["/b c", "/d"].map(PathBuf::from));
}

#[test]
fn shards_follow_the_cpus_and_split_the_budget() {
    let config = load("kring.cpus=0-2, 8\nqueued.max.request.bytes=4000");
    assert_eq!((&config.cpus[..], config.shards), (&[0, 1, 2, 8][..], 4));
    assert_eq!(config.shard_memory().produces, 1000);
    let config = load("kring.cpus=0\nkring.shards=4\nkring.memory.bytes=4000000000");
    assert_eq!((config.shards, config.shard_memory().produces), (4, 128 << 20));
}

#[test]
fn some_settings_can_be_off() {
    let config = load("kring.http.listener=\nbroker.rack=\nsocket.send.buffer.bytes=-1");
    assert_eq!((config.http_listener, config.broker_rack), (None, None));
    assert_eq!((config.socket_send_buffer_bytes, config.socket_receive_buffer_bytes), (None, None));
    assert_eq!(load("socket.send.buffer.bytes=5").socket_send_buffer_bytes, Some(5));
}

#[test]
fn a_bad_setting_names_line_key_and_what_is_allowed() {
    assert_eq!(
        refusal("\nnum.partitions=3 # three"),
        "line 2: num.partitions must be a whole number from 1 to 2147483647, not \"3 # three\" \
         (a comment needs a line of its own)"
    );
    assert_refused(&[
        ("num.partitions=0", "line 1: num.partitions must be a whole number from 1 to"),
        ("num.partitions=2147483648", "line 1: num.partitions must be a whole number"),
        ("num.partitions=", "line 1: num.partitions must be a whole number"),
        ("delete.topic.enable=yes", "line 1: delete.topic.enable must be true or false"),
        ("log.cleaner.min.cleanable.ratio=NaN", "line 1: log.cleaner.min.cleanable.ratio must be"),
        ("log.cleanup.policy=shred", "line 1: log.cleanup.policy must be a list out of compact,"),
        ("kring.fetch.path=x", "line 1: kring.fetch.path must be one of auto, splice, sendfile,"),
        ("kring.cpus=3-1", "line 1: kring.cpus must be a list of CPU numbers"),
        ("kring.cpus=0-99999999999", "line 1: kring.cpus must be a list of CPU numbers"),
        ("kring.http.listener=9644", "line 1: kring.http.listener must be HOST:PORT or empty"),
        ("log.dirs=,", "line 1: log.dirs must be a list of one or more directories"),
        ("broker.rack=“a”", "line 1: broker.rack must be a name of up to 255 bytes, without"),
        ("broker.rack=a ; left", "line 1: broker.rack must be a name of up to 255 bytes, without"),
        ("log.dirs=/a,/a/", "line 1: log.dirs must name each directory once"),
        ("node.id=1\nbroker.id=2", "line 2: broker.id is 2 but node.id is 1 (line 1)"),
        (
            "broker.session.timeout.ms=1",
            "line 1: broker.session.timeout.ms must be at least broker.",
        ),
    ]);
}

#[test]
fn directories_typed_as_for_a_shell_or_another_format_are_refused() {
    let typed =
        ["\"/a\"", "/a,'/b'", "“/a”", "/a # disk", "/a;/b", "/a /b", "~/a", "$HOME/a", "/${X}"];
    for value in typed {
        assert_refused(&[(&format!("log.dirs={value}"), "line 1: log.dirs must be a list of one")]);
    }
    assert_eq!(load("log.dirs=/it's/no#1~$").log_dirs.len(), 1);
}

#[test]
fn what_is_not_built_stops_the_start_unless_it_is_off() {
    let cases = [
        ("zookeeper.metadata.migration.enable", "TRUE", "False"),
        ("ssl.trustmanager.algorithm", "SunX509", "PKIX"),
        ("remote.log.storage.system.enable", "true", "false"),
    ];
    for (key, on, off) in cases {
        assert_refused(&[(&format!("{key}={on}"), &format!("line 1: {key} asks for something"))]);
        assert_eq!(warnings(&format!("{key}={off}")), [""; 0]);
    }
    assert_refused(&[("listener.name.a.max.connections=1", "line 1: listener.name.a.max.conn")]);
}

#[test]
fn limits_by_address_are_well_formed_and_let_somebody_in() {
    assert_refused(&[("max.connections.per.ip=0", "line 1: max.connections.per.ip can be 0 only")]);
    for value in ["a", "a:-1", ":1", "a b:1", "a:1;b:2"] {
        let line = format!("max.connections.per.ip.overrides={value}");
        assert_refused(&[(
            &line,
            "line 1: max.connections.per.ip.overrides must be a list of HOST",
        )]);
    }
    assert_eq!(warnings("max.connections.per.ip=0\nmax.connections.per.ip.overrides=a:1"), [""; 0]);
}

#[test]
fn a_foreign_authorizer_or_a_mistyped_super_user_stops_the_start() {
    assert_refused(&[(
        "authorizer.class.name=org.example.Own",
        "line 1: authorizer.class.name must",
    )]);
    for users in ["root", "user:root", "User:", "User:a,User:b", "\"User:a\"", "User:a # ops"] {
        assert_refused(&[(&format!("super.users={users}"), "line 1: super.users must be a list")]);
    }
}

#[test]
fn super_users_without_an_authorizer_get_a_warning() {
    let found = warnings("super.users=User:root");
    assert!(found[0].contains("super.users has no effect without authorizer"), "{found:?}");
    let authorizer = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";
    assert_eq!(warnings(&format!("super.users=User:root\n{authorizer}")), [""; 0]);
}

#[test]
fn a_key_without_effect_warns_once() {
    assert_eq!(
        warnings("num.io.threads=1\nnum.io.threads=2"),
        ["line 2: num.io.threads has no effect. The shards do all the work; see kring.shards."]
    );
}

#[test]
fn an_empty_file_warns() {
    assert_eq!(warnings("# a=1"), ["line 1: the file has no settings, so Kafka's defaults apply"]);
}

#[test]
fn a_value_too_long_to_describe_is_refused() {
    let replicas = "0:1,".repeat(8193);
    let message = refusal(&format!("log.dirs={replicas}"));
    assert_eq!(message, "line 1: log.dirs must be at most 32767 bytes long");
    let key = "leader.replication.throttled.replicas";
    assert!(validate_topic_override(key, &replicas).unwrap_err().0.ends_with("32767 bytes long"));
    assert_eq!(validate_topic_override(key, &replicas[4..]), Ok(()));
}

#[test]
fn an_unknown_key_warns_and_suggests_the_nearest() {
    let cases = [
        ("num.partitons", "num.partitions"),
        ("KAFKA_LOG_DIRS", "log.dirs"),
        ("retention.ms", "log.retention.ms"),
        ("kring.shard", "kring.shards"),
    ];
    for (written, meant) in cases {
        let expected = format!(
            "line 1: \"{written}\" is not a known key, and is ignored; did you mean {meant}?"
        );
        assert_eq!(warnings(&format!("{written}=1")), [expected]);
    }
    assert_eq!(
        warnings(r"\u001b[2J.a=1"),
        [r#"line 1: "\u{1b}[2J.a" is not a known key, and is ignored"#]
    );
}

#[test]
fn secrets_appear_nowhere() {
    let text = "ssl.key.password=hunter2\nlistener.name.sasl_ssl.plain.sasl.jaas.config=hunter2\nx=hunter2\nhunter2";
    let (config, warnings) = try_load(text, &[]).unwrap();
    let mistyped = try_load("", &["ssl.key.password:hunter2"]).unwrap_err();
    let (listed, printed) = (config.describe_broker(), config.to_properties());
    assert!(!format!("{config:?}{warnings:?}{listed:?}{printed}{mistyped}").contains("hunter2"));
    let password = listed.iter().find(|it| it.name == "ssl.key.password").unwrap();
    assert_eq!(
        (password.sensitive, &password.value, &password.synonyms[0].value),
        (true, &None, &None)
    );
}

#[test]
fn the_printed_settings_load_to_the_same_settings() {
    let printed = load("log.retention.hours=2\nlog.dir=/a\\\\b\nbroker.id=4").to_properties();
    for line in ["log.retention.hours=2", "log.retention.ms=7200000", "node.id=4", "broker.id=4"] {
        assert!(printed.lines().any(|printed| printed == line), "{line}");
    }
    let (again, warnings) = try_load(&printed, &[]).unwrap();
    assert_eq!((&again.log_dirs[..], warnings.len()), (&[PathBuf::from("/a\\b")][..], 0));
    assert!(again.to_properties().lines().all(|line| printed.contains(line)));
}
