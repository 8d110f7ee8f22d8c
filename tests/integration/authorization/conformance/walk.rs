//! Every version of every API that kring advertises, from callers who may not use it.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use kafka_protocol::protocol::Request;

use super::requests::*;
use super::*;
use crate::share::state::{Key, Summary};
use crate::share::wire::{ACCEPT, ShareGroup};
use crate::transactions::producer::added_topic;

const TOPIC: ResponseError = TopicAuthorizationFailed;
const GROUP: ResponseError = GroupAuthorizationFailed;
const CLUSTER: ResponseError = ClusterAuthorizationFailed;
const TRANSACTION: ResponseError = TransactionalIdAuthorizationFailed;

type Ask = Box<dyn FnOnce(&mut Connection, i16) -> io::Result<String>>;

struct Case {
    ask: Ask,
    /// Whoever may do everything else is still refused.
    needs: &'static [Operation],
    errors: Vec<ResponseError>,
}

fn case<R: Request + 'static>(
    request: R,
    needs: &'static [Operation],
    errors: &[ResponseError],
) -> Case
where
    R::Response: Debug,
{
    let ask = move |connection: &mut Connection, version| {
        connection.try_call(version, &request).map(|reply| format!("{reply:?}"))
    };
    Case { ask: Box::new(ask), needs, errors: errors.to_vec() }
}

/// What the requests name. All of it exists.
struct Things {
    topic: Topic,
    group: Group,
    /// The same id, as the requests of share groups take it.
    share: ShareGroup,
    producer: Producer,
}

impl Things {
    fn new() -> Self {
        let root = stage().root();
        let (topic, mut group) = (topic(), Group::new(&root));
        assert_eq!(group.commit(8, group.commit_request(&topic, 1)), None);
        let share = ShareGroup::named(&root, &group.id);
        Self { topic, group, share, producer: Producer::start(&root) }
    }

    fn case(&self, api: ApiKey, version: i16) -> Case {
        (self.of_records(api, version))
            .or_else(|| self.of_topics(api, version))
            .or_else(|| self.of_cluster(api, version))
            .or_else(|| self.of_groups(api, version))
            .or_else(|| self.of_share_groups(api))
            .or_else(|| self.of_transactions(api, version))
            .or_else(|| of_security(api))
            .unwrap_or_else(|| panic!("{api:?} is advertised, and has no case"))
    }

    fn of_records(&self, api: ApiKey, version: i16) -> Option<Case> {
        use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
        let topic = &self.topic;
        Some(match api {
            ApiKey::Produce => {
                case(topic.produce_request(0, Batch::of(["b"]).encode()), &[Write], &[TOPIC])
            }
            ApiKey::Fetch => case(topic.fetch_request(&[(0, 0)]), &[Read], &[TOPIC]),
            ApiKey::ListOffsets => {
                case(topic.list_offsets_request(0, LATEST), &[Describe], &[TOPIC])
            }
            ApiKey::DeleteRecords => case(delete_records_request(topic, 0, 1), &[Delete], &[TOPIC]),
            ApiKey::OffsetForLeaderEpoch => {
                let topic = OffsetForLeaderTopic::default()
                    .with_topic(topic.wire_name())
                    .with_partitions(vec![OffsetForLeaderPartition::default()]);
                let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
                case(request, &[Describe, ClusterAction], &[TOPIC])
            }
            ApiKey::DescribeLogDirs => {
                let request = DescribeLogDirsRequest::default().with_topics(None);
                case(request, &[Describe], if version < 3 { &[] } else { &[CLUSTER] })
            }
            ApiKey::AlterReplicaLogDirs => {
                use alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
                let topic = AlterReplicaLogDirTopic::default()
                    .with_name(topic.wire_name())
                    .with_partitions(vec![0]);
                let dirs = vec![AlterReplicaLogDir::default().with_topics(vec![topic])];
                case(AlterReplicaLogDirsRequest::default().with_dirs(dirs), &[Alter], &[CLUSTER])
            }
            _ => return None,
        })
    }

    fn of_topics(&self, api: ApiKey, version: i16) -> Option<Case> {
        let name = &self.topic.name;
        Some(match api {
            ApiKey::Metadata => case(metadata(name), &[Describe], &[TOPIC]),
            ApiKey::DescribeTopicPartitions => {
                case(describe_partitions(name), &[Describe], &[TOPIC])
            }
            ApiKey::CreateTopics => case(create_topic(name), &[Create], &[TOPIC]),
            ApiKey::DeleteTopics => case(delete_topic(name, version), &[Delete], &[TOPIC]),
            ApiKey::CreatePartitions => {
                let topic = create_partitions_request::CreatePartitionsTopic::default()
                    .with_name(self.topic.wire_name())
                    .with_count(2)
                    .with_assignments(None);
                let request = CreatePartitionsRequest::default().with_timeout_ms(60_000);
                case(request.with_topics(vec![topic]), &[Alter], &[TOPIC])
            }
            ApiKey::DescribeConfigs => {
                case(describe_request(TOPIC_RESOURCE, name, None), &[DescribeConfigs], &[TOPIC])
            }
            ApiKey::AlterConfigs => {
                let resource = alter_configs_request::AlterConfigsResource::default()
                    .with_resource_type(TOPIC_RESOURCE)
                    .with_resource_name(text(name));
                let request = AlterConfigsRequest::default().with_resources(vec![resource]);
                case(request, &[AlterConfigs], &[TOPIC])
            }
            ApiKey::IncrementalAlterConfigs => {
                let changes = [(SET, "retention.ms", Some("1"))];
                case(alter_request(TOPIC_RESOURCE, name, &changes), &[AlterConfigs], &[TOPIC])
            }
            _ => return None,
        })
    }

    fn of_cluster(&self, api: ApiKey, version: i16) -> Option<Case> {
        use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
        let name = self.topic.wire_name();
        Some(match api {
            ApiKey::DescribeCluster => case(DescribeClusterRequest::default(), &[], &[]),
            ApiKey::GetTelemetrySubscriptions => {
                case(GetTelemetrySubscriptionsRequest::default(), &[], &[])
            }
            ApiKey::PushTelemetry => case(PushTelemetryRequest::default(), &[], &[InvalidRequest]),
            ApiKey::ListConfigResources => {
                case(ListConfigResourcesRequest::default(), &[DescribeConfigs], &[CLUSTER])
            }
            ApiKey::ElectLeaders => {
                let topic = elect_leaders_request::TopicPartitions::default()
                    .with_topic(name)
                    .with_partitions(vec![0]);
                let request =
                    ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
                case(request, &[Alter], if version < 1 { &[CLUSTER] } else { &[CLUSTER; 2] })
            }
            ApiKey::AlterPartitionReassignments => {
                let topic = ReassignableTopic::default()
                    .with_name(name)
                    .with_partitions(vec![ReassignablePartition::default()]);
                let request =
                    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
                case(request, &[Alter], &[CLUSTER; 2])
            }
            ApiKey::ListPartitionReassignments => {
                case(ListPartitionReassignmentsRequest::default(), &[Describe], &[CLUSTER])
            }
            ApiKey::UnregisterBroker => {
                let request = UnregisterBrokerRequest::default().with_broker_id(99.into());
                case(request, &[Alter], &[CLUSTER])
            }
            _ => return None,
        })
    }

    fn of_groups(&self, api: ApiKey, version: i16) -> Option<Case> {
        let (group, topic, id) = (&self.group, &self.topic, self.group.id.clone());
        let member = JoinGroupResponse::default().with_member_id(text("member"));
        Some(match api {
            ApiKey::FindCoordinator => {
                let request = match version {
                    ..4 => FindCoordinatorRequest::default().with_key(id.0),
                    _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0]),
                };
                case(request, &[Describe], &[GROUP])
            }
            ApiKey::JoinGroup => case(group.subscriber(topic), &[Read], &[GROUP]),
            ApiKey::SyncGroup => {
                let request = group
                    .sync_request(&member, &[])
                    .with_protocol_type(Some(text("consumer")))
                    .with_protocol_name(Some(text("range")));
                case(request, &[Read], &[GROUP])
            }
            ApiKey::Heartbeat => case(group.heartbeat_request(&member), &[Read], &[GROUP]),
            ApiKey::LeaveGroup => {
                case(LeaveGroupRequest::default().with_group_id(id), &[Read], &[GROUP])
            }
            ApiKey::ConsumerGroupHeartbeat => {
                case(group.entry_request("member", &[topic]), &[Read], &[GROUP])
            }
            ApiKey::OffsetCommit => case(group.commit_request(topic, 0), &[Read], &[GROUP]),
            ApiKey::OffsetFetch => {
                let topic = offset_fetch_request::OffsetFetchRequestTopic::default()
                    .with_name(topic.wire_name())
                    .with_partition_indexes(vec![0]);
                let request = OffsetFetchRequest::default();
                let request = match version {
                    ..8 => request.with_group_id(id).with_topics(Some(vec![topic])),
                    _ => request.with_groups(vec![group.fetch_request(&self.topic)]),
                };
                case(request, &[Describe], &[GROUP])
            }
            ApiKey::OffsetDelete => case(delete_offsets(group, topic), &[Delete], &[GROUP]),
            ApiKey::ListGroups => case(ListGroupsRequest::default(), &[], &[]),
            ApiKey::DescribeGroups => {
                case(DescribeGroupsRequest::default().with_groups(vec![id]), &[Describe], &[GROUP])
            }
            ApiKey::ConsumerGroupDescribe => {
                let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id]);
                case(request, &[Describe], &[GROUP])
            }
            ApiKey::DeleteGroups => case(
                DeleteGroupsRequest::default().with_groups_names(vec![id]),
                &[Delete],
                &[GROUP],
            ),
            _ => return None,
        })
    }

    fn of_share_groups(&self, api: ApiKey) -> Option<Case> {
        let (group, topic) = (&self.share, &self.topic);
        let (consumer, key) = (|| group.consumer(topic), Key::new(&group.id, topic, 0));
        Some(match api {
            ApiKey::ShareGroupHeartbeat => {
                case(group.join_request("member", &[topic]), &[Read], &[GROUP])
            }
            ApiKey::ShareGroupDescribe => {
                let request = ShareGroupDescribeRequest::default();
                case(request.with_group_ids(vec![group.id.clone()]), &[Describe], &[GROUP])
            }
            ApiKey::ShareFetch => case(consumer().fetch_request(), &[Read], &[GROUP]),
            ApiKey::ShareAcknowledge => {
                case(consumer().acknowledge_request(0, &[(0, 0, &[ACCEPT])]), &[Read], &[GROUP])
            }
            ApiKey::DescribeShareGroupOffsets => {
                case(group.offsets_request(Some(&[(topic, &[0])])), &[Describe], &[GROUP])
            }
            ApiKey::AlterShareGroupOffsets => {
                case(group.alter_offsets_request(topic, &[(0, 0)]), &[Read], &[GROUP])
            }
            ApiKey::DeleteShareGroupOffsets => {
                case(group.delete_offsets_request(&[topic]), &[Delete], &[GROUP])
            }
            ApiKey::InitializeShareGroupState => {
                case(key.initialize_request(0, 0), &[ClusterAction], &[CLUSTER])
            }
            ApiKey::ReadShareGroupState => case(key.read_request(0), &[ClusterAction], &[CLUSTER]),
            ApiKey::WriteShareGroupState => {
                let summary = Summary { complete: -1, ..Summary::default() };
                case(key.write_request(summary, &[]), &[ClusterAction], &[CLUSTER])
            }
            ApiKey::DeleteShareGroupState => {
                case(key.delete_request(), &[ClusterAction], &[CLUSTER])
            }
            ApiKey::ReadShareGroupStateSummary => {
                case(key.summary_request(), &[ClusterAction], &[CLUSTER])
            }
            _ => return None,
        })
    }

    fn of_transactions(&self, api: ApiKey, version: i16) -> Option<Case> {
        use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
        let (producer, topic, id) = (&self.producer, &self.topic, self.producer.wire_id());
        Some(match api {
            ApiKey::InitProducerId => {
                let request = InitProducerIdRequest::default().with_transactional_id(Some(id));
                case(request.with_transaction_timeout_ms(60_000), &[Write], &[TRANSACTION])
            }
            ApiKey::AddPartitionsToTxn if version < 4 => {
                case(add_partitions(producer, &[topic]), &[Write], &[TRANSACTION])
            }
            ApiKey::AddPartitionsToTxn => {
                let only = add_partitions_to_txn_request::AddPartitionsToTxnTransaction::default()
                    .with_transactional_id(id)
                    .with_topics(vec![added_topic(topic, &[0])]);
                let request = AddPartitionsToTxnRequest::default().with_transactions(vec![only]);
                case(request, &[ClusterAction], &[CLUSTER])
            }
            ApiKey::AddOffsetsToTxn => {
                let request = AddOffsetsToTxnRequest::default().with_transactional_id(id);
                case(request.with_group_id(self.group.id.clone()), &[Write], &[TRANSACTION])
            }
            ApiKey::TxnOffsetCommit => {
                case(commit_in_transaction(producer, &self.group, topic), &[Write], &[TRANSACTION])
            }
            ApiKey::EndTxn => {
                case(EndTxnRequest::default().with_transactional_id(id), &[Write], &[TRANSACTION])
            }
            ApiKey::WriteTxnMarkers => {
                let topic = WritableTxnMarkerTopic::default()
                    .with_name(topic.wire_name())
                    .with_partition_indexes(vec![0]);
                let markers = vec![WritableTxnMarker::default().with_topics(vec![topic])];
                let request = WriteTxnMarkersRequest::default().with_markers(markers);
                case(request, &[ClusterAction, Alter], &[CLUSTER])
            }
            ApiKey::DescribeProducers => {
                let topic = describe_producers_request::TopicRequest::default()
                    .with_name(topic.wire_name())
                    .with_partition_indexes(vec![0]);
                case(
                    DescribeProducersRequest::default().with_topics(vec![topic]),
                    &[Read],
                    &[TOPIC],
                )
            }
            ApiKey::DescribeTransactions => {
                let request =
                    DescribeTransactionsRequest::default().with_transactional_ids(vec![id]);
                case(request, &[Describe], &[TRANSACTION])
            }
            ApiKey::ListTransactions => case(ListTransactionsRequest::default(), &[], &[]),
            _ => return None,
        })
    }

    /// Everything is allowed on these things and on the cluster, but for `denied`.
    fn all_but(&self, denied: &[Operation]) -> Vec<Rule> {
        let resources = [
            (Kind::Topic, self.topic.name.as_str()),
            (Kind::Group, self.group.id.as_str()),
            (Kind::TransactionalId, self.producer.transactional_id.as_str()),
            (Kind::Cluster, CLUSTER_NAME),
        ];
        let rules = resources.into_iter().flat_map(|(kind, name)| {
            denied.iter().map(move |&it| deny(it, kind, name)).chain([allow(All, kind, name)])
        });
        rules.collect()
    }

    fn assert_untouched(&mut self) {
        assert_eq!(stage().root().values(&self.topic, 0), ["a"]);
        assert_eq!(stage().root().metadata(&[&self.topic.name]).topics[0].partitions.len(), 1);
        assert_eq!(self.group.committed(&self.topic), 1);
        assert_eq!(self.producer.describe().producer_epoch, self.producer.epoch);
    }
}

fn of_security(api: ApiKey) -> Option<Case> {
    const ANY: i8 = 1;
    Some(match api {
        ApiKey::ApiVersions => {
            let request = ApiVersionsRequest::default()
                .with_client_software_name(text("tests"))
                .with_client_software_version(text("1"));
            case(request, &[], &[])
        }
        ApiKey::SaslHandshake => {
            let request = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
            case(request, &[], &[IllegalSaslState])
        }
        ApiKey::SaslAuthenticate => {
            case(SaslAuthenticateRequest::default(), &[], &[IllegalSaslState])
        }
        ApiKey::DescribeAcls => {
            let request = DescribeAclsRequest::default()
                .with_resource_type_filter(ANY)
                .with_pattern_type_filter(ANY)
                .with_operation(ANY)
                .with_permission_type(ANY);
            case(request, &[Describe], &[CLUSTER])
        }
        ApiKey::CreateAcls => {
            let creations = vec![allow_on_cluster(All).of("nobody")];
            case(CreateAclsRequest::default().with_creations(creations), &[Alter], &[CLUSTER])
        }
        ApiKey::DeleteAcls => {
            let filter = delete_acls_request::DeleteAclsFilter::default()
                .with_resource_type_filter(ANY)
                .with_pattern_type_filter(ANY)
                .with_operation(ANY)
                .with_permission_type(ANY);
            case(DeleteAclsRequest::default().with_filters(vec![filter]), &[Alter], &[CLUSTER])
        }
        ApiKey::DescribeUserScramCredentials => {
            use describe_user_scram_credentials_request::UserName;
            let users = Some(vec![UserName::default().with_name(text("nobody"))]);
            let request = DescribeUserScramCredentialsRequest::default().with_users(users);
            case(request, &[Describe], &[CLUSTER; 2])
        }
        ApiKey::AlterUserScramCredentials => {
            use alter_user_scram_credentials_request::ScramCredentialDeletion;
            let deletion = ScramCredentialDeletion::default().with_name(text("nobody"));
            let request = AlterUserScramCredentialsRequest::default()
                .with_deletions(vec![deletion.with_mechanism(1)]);
            case(request, &[Alter], &[CLUSTER])
        }
        ApiKey::DescribeClientQuotas => {
            case(DescribeClientQuotasRequest::default(), &[DescribeConfigs], &[CLUSTER])
        }
        ApiKey::AlterClientQuotas => {
            use alter_client_quotas_request::{EntityData, EntryData};
            let user = EntityData::default().with_entity_type(text("user"));
            let entries = vec![EntryData::default().with_entity(vec![user])];
            let request = AlterClientQuotasRequest::default().with_entries(entries);
            case(request, &[AlterConfigs], &[CLUSTER])
        }
        _ => return None,
    })
}

/// They are kring's on either broker, since Kafka has more.
fn advertised() -> &'static [(ApiKey, RangeInclusive<i16>)] {
    static APIS: LazyLock<Vec<(ApiKey, RangeInclusive<i16>)>> = LazyLock::new(|| {
        let apis = Broker::start(&[]).connect().call(0, &ApiVersionsRequest::default()).api_keys;
        let served = apis.iter().map(|it| {
            let api = ApiKey::try_from(it.api_key).unwrap();
            // Produce is advertised from a version that neither serves.
            (api, it.min_version.max(api.valid_versions().min)..=it.max_version)
        });
        served.collect()
    });
    &APIS
}

/// `user_for` gives who asks for an API that needs these rights.
fn walk(things: &mut Things, mut user_for: impl FnMut(&Things, &'static [Operation]) -> User) {
    let (mut users, mut differences) = (BTreeMap::new(), Vec::new());
    for (api, versions) in advertised() {
        for version in versions.clone() {
            let Case { ask, needs, errors: expected } = things.case(*api, version);
            let user = users.entry(needs).or_insert_with(|| user_for(things, needs));
            let reply = ask(&mut user.connect(), version);
            println!("{api:?} {version}: {reply:?}");
            if !reply.as_ref().is_ok_and(|reply| errors(reply) == expected) {
                differences.push(format!("{api:?} {version}: {reply:?}, not {expected:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
    things.assert_untouched();
}

#[test]
fn a_user_without_rights_is_refused_by_every_api() {
    walk(&mut Things::new(), |_, _| stage().user(&[]));
}

#[test]
fn every_other_right_is_no_substitute_for_the_one_that_an_api_needs() {
    walk(&mut Things::new(), |things, needs| stage().user(&things.all_but(needs)));
}

#[test]
fn before_authentication_every_api_but_two_closes_the_connection() {
    let (mut things, mut answered) = (Things::new(), Vec::new());
    for (api, versions) in advertised() {
        for version in versions.clone() {
            match (things.case(*api, version).ask)(&mut stage().stranger(), version) {
                Ok(reply) => answered.push((*api, errors(&reply))),
                Err(error) => assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "{api:?}"),
            }
        }
    }
    answered.dedup();
    assert_eq!(answered, [(ApiKey::SaslHandshake, vec![]), (ApiKey::ApiVersions, vec![])]);
    things.assert_untouched();
}
