"""Single requests to a broker of the caller's choice, which no client library offers."""

import struct
from typing import Any, NamedTuple

from kafka.protocol.admin import (
    AlterPartitionReassignmentsRequest,
    CreateTopicsRequest,
    DescribeConfigsRequest,
    DescribeQuorumRequest,
    ElectLeadersRequest,
    IncrementalAlterConfigsRequest,
)
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest
from versus.wire import Connection, Request, i32

from .shape import INTERNAL_TOPICS, PARTITIONS_PER_TOPIC, REPLICAS, TOPICS, topic_and_index

TOPIC_ALREADY_EXISTS = 36
GROUP_RESOURCE = 32
SET = 0
LATEST_OFFSET = -1
PREFERRED_ELECTION = 0
ADD_RAFT_VOTER, REMOVE_RAFT_VOTER = 80, 81


class State(NamedTuple):
    leader: int
    epoch: int
    replicas: list[int]
    isr: list[int]


class View(NamedTuple):
    controller: int
    brokers: list[int]
    partitions: dict[str, State]


class Quorum(NamedTuple):
    # Each node's directory id.
    voters: dict[int, bytes]
    observers: dict[int, bytes]
    # No change is under way, and every voter has the last one.
    is_settled: bool


class Admin:
    """Every method raises `OSError` if the broker does not answer in time."""

    def __init__(self, address: tuple[str, int], timeout_seconds: float) -> None:
        self.host, self.port = address
        self.timeout_seconds = timeout_seconds
        self.timeout_ms = int(timeout_seconds * 1000)

    def call(self, request: Any) -> Any:
        request.with_header(client_id="conductor")
        with Connection(self.port, host=self.host, timeout_seconds=self.timeout_seconds) as connection:
            connection.sendall(request.encode(header=True, framed=True))
            return request.header.get_response_class().decode(connection.frame(), header=True)

    def view(self) -> View:
        topics = [MetadataRequest.MetadataRequestTopic(name=name) for name in TOPICS + INTERNAL_TOPICS]
        reply = self.call(MetadataRequest(version=9, topics=topics, allow_auto_topic_creation=False))
        partitions = {
            f"{topic.name}-{it.partition_index}": State(it.leader_id, it.leader_epoch, it.replica_nodes, it.isr_nodes)
            for topic in reply.topics
            for it in topic.partitions
        }
        return View(reply.controller_id, [broker.node_id for broker in reply.brokers], partitions)

    def create_topics(self) -> bool:
        topic = CreateTopicsRequest.CreatableTopic
        counts = {"num_partitions": PARTITIONS_PER_TOPIC, "replication_factor": REPLICAS}
        topics = [topic(name=name, assignments=[], configs=[], **counts) for name in TOPICS]
        reply = self.call(CreateTopicsRequest(version=4, topics=topics, timeout_ms=self.timeout_ms))
        return all(it.error_code in (0, TOPIC_ALREADY_EXISTS) for it in reply.topics)

    def configure_group(self, group: str, settings: dict[str, str]) -> bool:
        resource = IncrementalAlterConfigsRequest.AlterConfigsResource
        changes = [resource.AlterableConfig(name=key, config_operation=SET, value=it) for key, it in settings.items()]
        resources = [resource(resource_type=GROUP_RESOURCE, resource_name=group, configs=changes)]
        reply = self.call(IncrementalAlterConfigsRequest(version=1, resources=resources, validate_only=False))
        return not reply.responses[0].error_code

    def group_has(self, group: str, settings: dict[str, str]) -> bool:
        resource = DescribeConfigsRequest.DescribeConfigsResource
        resources = [resource(resource_type=GROUP_RESOURCE, resource_name=group, configuration_keys=list(settings))]
        reply = self.call(DescribeConfigsRequest(version=2, resources=resources, include_synonyms=False))
        return settings.items() <= {it.name: it.value for it in reply.results[0].configs}.items()

    def latest_offsets(self, epochs: dict[str, int], is_read_committed: bool = False) -> dict[str, int]:
        """Of those partitions that this broker leads in the given epochs."""
        topic = ListOffsetsRequest.ListOffsetsTopic

        def entry(index: int, epoch: int) -> Any:
            return topic.ListOffsetsPartition(
                partition_index=index, current_leader_epoch=epoch, timestamp=LATEST_OFFSET
            )

        topics = [topic(name=name, partitions=[entry(*it) for it in own]) for name, own in by_topic(epochs).items()]
        request = ListOffsetsRequest(version=5, replica_id=-1, isolation_level=int(is_read_committed), topics=topics)
        answers = ((topic.name, it) for topic in self.call(request).topics for it in topic.partitions)
        return {f"{name}-{it.partition_index}": it.offset for name, it in answers if not it.error_code}

    def move(self, targets: dict[str, list[int] | None]) -> int:
        """`None` cancels a move. Returns how many of the orders were accepted."""
        topic = AlterPartitionReassignmentsRequest.ReassignableTopic

        def entry(index: int, replicas: list[int] | None) -> Any:
            return topic.ReassignablePartition(partition_index=index, replicas=replicas)

        topics = [topic(name=name, partitions=[entry(*it) for it in own]) for name, own in by_topic(targets).items()]
        reply = self.call(AlterPartitionReassignmentsRequest(version=0, topics=topics, timeout_ms=self.timeout_ms))
        return sum(not it.error_code for topic in reply.responses for it in topic.partitions)

    def elect_preferred_leaders(self) -> int:
        request = ElectLeadersRequest(
            version=1, election_type=PREFERRED_ELECTION, topic_partitions=None, timeout_ms=self.timeout_ms
        )
        results = self.call(request).replica_election_results
        return sum(not it.error_code for topic in results for it in topic.partition_result)

    def quorum(self) -> Quorum:
        topic = DescribeQuorumRequest.TopicData
        topics = [topic(topic_name="__cluster_metadata", partitions=[topic.PartitionData(partition_index=0)])]
        status = self.call(DescribeQuorumRequest(version=2, topics=topics)).topics[0].partitions[0]
        if status.error_code:
            raise TimeoutError("the quorum has no leader")
        voters, observers = (
            {it.replica_id: it.replica_directory_id.bytes for it in nodes}
            for nodes in (status.current_voters, status.observers)
        )
        is_copied = all(it.log_end_offset == status.high_watermark for it in status.current_voters)
        return Quorum(voters, observers, is_copied and len(voters) == len(status.current_voters))

    def add_voter(self, number: int, directory: bytes) -> int:
        no_listeners = b"\1"
        return self.change_voters(ADD_RAFT_VOTER, i32(self.timeout_ms, number) + directory + no_listeners)

    def remove_voter(self, number: int, directory: bytes) -> int:
        return self.change_voters(REMOVE_RAFT_VOTER, i32(number) + directory)

    def change_voters(self, key: int, fields: bytes) -> int:
        """Returns the error code. The client library lacks these requests."""
        no_tags = no_cluster_id = b"\0"
        with Connection(self.port, host=self.host, timeout_seconds=self.timeout_seconds) as connection:
            connection.sendall(Request(key, 0, no_tags + no_cluster_id + fields + no_tags).frame())
            return int(struct.unpack_from(">9xh", connection.frame())[0])


def by_topic(values: dict[str, Any]) -> dict[str, list[tuple[int, Any]]]:
    topics: dict[str, list[tuple[int, Any]]] = {}
    for partition, value in values.items():
        topic, index = topic_and_index(partition)
        topics.setdefault(topic, []).append((index, value))
    return topics
