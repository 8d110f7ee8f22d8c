//! Topic settings, against the list in Kafka's own LogConfig.

use crate::conformance::steps::{SET, TOPIC_RESOURCE, alter_request};
use crate::harness::{Batch, Broker, Codec, eventually};

#[cfg(feature = "peers")]
#[test]
fn every_topic_setting_of_kafka_is_taken_as_kafka_takes_it_or_refused_by_name() {
    use kring_config::{Config, Overrides, validate_topic_override};

    use crate::harness::Program;

    const VALUES: &str = "-131073 -131072 -3 -2 -1 0 1 2 3 4 9 10 13 17 18 22 23 1048576 \
        2147483639 2147483640 2147483647 2147483648 9223372036854775807 9223372036854775808 \
        0.5 1.5 +5 true FALSE yes compact delete compact,delete Compact gzip snappy lz4 zstd none \
        uncompressed producer GZIP CreateTime LogAppendTime createtime * 0:1,2:3 0: *,0:1";
    /// Each takes only its default.
    const REFUSED: [&str; 12] = [
        "compression.lz4.level",
        "errors.deadletterqueue.group.enable",
        "internal.segment.bytes",
        "local.retention.bytes",
        "local.retention.ms",
        "max.decompressed.message.bytes",
        "preallocate",
        "remote.copy.lag.bytes",
        "remote.copy.lag.ms",
        "remote.log.copy.disable",
        "remote.log.delete.on.disable",
        "remote.storage.enable",
    ];

    let listing = Program::java("TopicSettings").args(VALUES.split(' ')).run();
    let (mut public, mut faults) = (Vec::new(), Vec::new());
    for fields in listing.lines().map(|line| line.split('\t').collect::<Vec<_>>()) {
        let [name, kind, default, ref accepted @ ..] = fields[..] else { panic!("{fields:?}") };
        if !name.starts_with("internal.") {
            public.push([name, kind, default].join(" "));
        }
        for value in VALUES.split(' ') {
            let is_refused = REFUSED.contains(&name) && !value.eq_ignore_ascii_case(default);
            let expected = accepted.contains(&value) && !is_refused;
            match validate_topic_override(name, value) {
                Ok(()) if expected => {}
                Ok(())
                    if name == "segment.bytes" && value.parse::<i32>().is_ok_and(|it| it >= 14) => {
                }
                Err(why) if !expected && why.0.contains(&format!("configuration {name}:")) => {}
                outcome => faults.push(format!("{name}={value}: {outcome:?}")),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    let described = Config::default().describe_topic(&Overrides::new()).into_iter().map(|it| {
        let kind = format!("{:?}", it.kind).to_uppercase();
        [&*it.name, &kind, it.value.as_deref().unwrap_or("null")].join(" ")
    });
    assert_eq!(described.collect::<Vec<_>>(), public);
}

#[test]
fn the_broker_compresses_at_the_topics_level() {
    let broker = Broker::start(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let value: String = (0..20_000).map(|_| format!("word{} ", random.u16(..300))).collect();
    for (codec, levels) in [(Codec::Gzip, [1, 9]), (Codec::Zstd, [-50, 19])] {
        let [fast, thorough] = levels.map(|level| {
            let name = codec.name();
            let settings =
                [format!("compression.type={name}"), format!("compression.{name}.level={level}")];
            let topic = broker.client().new_topic(1, &[&settings[0], &settings[1]]);
            broker.client().produce(&topic, 0, &Batch::of([&value]));
            assert!(broker.client().values(&topic, 0) == [value.as_str()]);
            broker.connect().logs(&topic, 0)[0].1.partition_size
        });
        assert!(thorough < fast * 9 / 10, "{codec:?}: {thorough} and {fast} bytes");
    }
}

#[test]
fn a_delay_for_deleting_files_is_not_accepted_in_silence() {
    let broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &["file.delete.delay.ms=5"]);
    let alteration = [(SET, "file.delete.delay.ms", Some("6"))];
    broker.connect().call(1, &alter_request(TOPIC_RESOURCE, &topic.name, &alteration));
    for value in [5, 6] {
        let warning = format!("file.delete.delay.ms={value} has no effect");
        eventually(&warning, || broker.log().contains(&warning));
    }
}
