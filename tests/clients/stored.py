"""Writes a little of everything that a broker stores, or prints all of it. For tests/integration/upgrade."""

import sys
import time

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

# The data must not expire, however late it is opened.
FOR_EVER = {"retention.ms": "-1", "delete.retention.ms": str(1 << 60), "segment.bytes": "400"}
TOPICS = ("compacted", "compressed", "transactional", "trimmed")
GROUPS = ("classic", "consumer", "copier")
UPDATES = 20


def results(futures):
    return [future.result() for future in futures.values()]


def send(producer, topic, value, **fields):
    producer.produce(topic, value, **fields)
    assert producer.flush(60) == 0


def read(settings, topic, isolation):
    reading = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True, "check.crcs": True}
    with Consumer(settings | reading | {"isolation.level": isolation, "fetch.wait.max.ms": 10}) as consumer:
        consumer.assign([TopicPartition(topic, 0, -2)])
        while not (message := consumer.poll()).error():
            yield message.offset(), message.timestamp(), message.key(), message.value(), message.headers()
        assert message.error().code() == KafkaError._PARTITION_EOF, message.error()


def write_records(settings):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer(settings | {"enable.idempotence": True, "compression.type": codec})
        send(producer, "compressed", codec * 30, headers={"codec": codec})
    producer = Producer(settings | {"enable.idempotence": True})
    for number in range(UPDATES):
        send(producer, "compacted", None if number == 13 else str(number), key="gone" if number in (1, 13) else "kept")
        send(producer, "trimmed", str(number))

    producer = Producer(settings | {"transactional.id": "writer"})
    producer.init_transactions()
    with Consumer(settings | {"group.id": "copier"}) as copier:
        for offset, outcome in enumerate(("committed", "aborted", "committed", "aborted")):
            producer.begin_transaction()
            send(producer, "transactional", outcome)
            positions = [TopicPartition("compressed", 0, offset)]
            producer.send_offsets_to_transaction(positions, copier.consumer_group_metadata())
            (producer.commit_transaction if outcome == "committed" else producer.abort_transaction)()


def write(settings, _):
    admin = AdminClient(settings)
    replicas = len(admin.list_topics().brokers)
    results(admin.create_topics([NewTopic(name, 1, replicas, config=FOR_EVER) for name in TOPICS]))
    write_records(settings)
    results(admin.delete_records([TopicPartition("trimmed", 0, 7)]))
    for protocol in ("classic", "consumer"):
        with Consumer(
            settings | {"group.id": protocol, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        ) as it:
            it.subscribe(["trimmed"])
            it.commit(it.poll(), asynchronous=False)

    rights = ("User:ann", "*", AclOperation.ALL, AclPermissionType.ALLOW)
    names = (("trimmed", ResourcePatternType.LITERAL), ("comp", ResourcePatternType.PREFIXED))
    results(admin.create_acls([AclBinding(ResourceType.TOPIC, *name, *rights) for name in names]))
    credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
    results(admin.alter_user_scram_credentials([UserScramCredentialUpsertion("ann", credential, b"secret")]))

    # Turned on last, compaction takes one pass.
    policy = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    results(admin.incremental_alter_configs([ConfigResource("topic", "compacted", incremental_configs=[policy])]))
    while len(list(read(settings, "compacted", "read_uncommitted"))) == UPDATES:
        time.sleep(0.1)


def describe(settings, login_address):
    admin = AdminClient(settings)
    print("cluster", admin.list_topics().cluster_id)
    for topic in TOPICS:
        (entries,) = results(admin.describe_configs([ConfigResource("topic", topic)]))
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        print(topic, sorted((key, entry.value) for key, entry in entries.items() if entry.source == own))
        for isolation in ("read_committed", "read_uncommitted"):
            for record in read(settings, topic, isolation):
                print(topic, isolation, *record)
    for group in GROUPS:
        (offsets,) = results(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        print("group", group, [(it.topic, it.offset) for it in offsets.topic_partitions])
    anything = (ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY)
    for acl in sorted(admin.describe_acls(AclBindingFilter(*anything)).result()):
        print("acl", acl.principal, acl.operation.name, acl.resource_pattern_type.name, acl.name)

    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256", "sasl.username": "ann"}
    user = AdminClient({"bootstrap.servers": login_address, "sasl.password": "secret"} | login)
    print("ann sees", sorted(user.list_topics(timeout=60).topics))


if __name__ == "__main__":
    verb, bootstrap, login_address = sys.argv[1:]
    {"write": write, "describe": describe}[verb]({"bootstrap.servers": bootstrap}, login_address)
