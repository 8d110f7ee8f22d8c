use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
};

use crate::groups::wire::Group;
use crate::harness::{eventually, target, text, versions};

fn plain(group: &Group) -> JoinGroupRequest {
    group.join_request(&[("range", b"metadata")]).with_protocol_type("custom".into())
}

/// A leader and a follower that have joined and not synced.
fn joined_pair(group: &mut Group) -> (JoinGroupResponse, JoinGroupResponse) {
    let first = group.settle(&plain(group), b"all");
    let mut other = group.again();
    let pending = other.connection.send(3, &plain(group));
    group.await_rebalance(&first);
    let leader = group.join(9, &plain(group).with_member_id(first.member_id));
    (leader, other.connection.receive(pending))
}

#[test]
fn a_member_joins_syncs_beats_and_leaves_in_every_version() {
    for version in versions::<JoinGroupRequest>() {
        let mut group = Group::new(&target());
        let joined = group.join(version, &plain(&group));
        assert_eq!((joined.error_code.err(), joined.generation_id), (None, 1));
        assert!(joined.member_id.starts_with("kring-tests-"));
        assert_eq!(joined.leader, joined.member_id);
        assert_eq!(joined.protocol_name.as_deref(), Some("range"));
        assert_eq!(joined.protocol_type.as_deref(), (version >= 7).then_some("custom"));
        assert_eq!((joined.members.len(), &joined.members[0].metadata[..]), (1, &b"metadata"[..]));

        let sync = group
            .sync_request(&joined, &[(&joined.member_id, b"mine")])
            .with_protocol_type(Some("custom".into()))
            .with_protocol_name(Some("range".into()));
        let synced = group.call(version.min(5), sync);
        assert_eq!((synced.error_code.err(), &synced.assignment[..]), (None, &b"mine"[..]));
        assert_eq!(synced.protocol_name.as_deref(), (version >= 5).then_some("range"));
        assert_eq!(
            group.call(version.min(4), group.heartbeat_request(&joined)).error_code.err(),
            None
        );

        let mut leave = LeaveGroupRequest::default().with_group_id(group.id.clone());
        match version {
            ..3 => leave.member_id = joined.member_id.clone(),
            _ => leave
                .members
                .push(MemberIdentity::default().with_member_id(joined.member_id.clone())),
        }
        assert_eq!(group.call(version.min(5), leave.clone()).error_code.err(), None);
        let again = group.call(version.min(5), leave);
        let code = if version < 3 { again.error_code } else { again.members[0].error_code };
        assert_eq!(code.err(), Some(UnknownMemberId));
        assert_eq!(group.state(), "classic Empty");
    }
}

#[test]
fn a_bad_join_gets_its_own_error() {
    let mut group = Group::new(&target());
    let good = plain(&group);
    let cases = [
        (good.clone().with_group_id(text("").into()), InvalidGroupId),
        (good.clone().with_session_timeout_ms(99), InvalidSessionTimeout),
        (good.clone().with_session_timeout_ms(1_800_001), InvalidSessionTimeout),
        (good.clone().with_member_id("nobody".into()), UnknownMemberId),
        (good.clone().with_protocol_type("".into()), InconsistentGroupProtocol),
        (good.clone().with_protocols(Vec::new()), InconsistentGroupProtocol),
    ];
    for (request, error) in cases {
        for version in [6, 9] {
            let refused = group.call(version, request.clone());
            assert_eq!((refused.error_code.err(), refused.generation_id), (Some(error), -1));
            assert_eq!(refused.member_id, request.member_id);
            assert!(version > 6 || refused.protocol_name.is_some(), "null before it is allowed");
        }
    }
    group.settle(&good, b"");
    let strangers = [
        (good.clone().with_member_id("nobody".into()), UnknownMemberId),
        (good.with_protocol_type("other".into()), InconsistentGroupProtocol),
        (
            group.join_request(&[("other", b"")]).with_protocol_type("custom".into()),
            InconsistentGroupProtocol,
        ),
    ];
    for (request, error) in strangers {
        assert_eq!(group.call(9, request).error_code.err(), Some(error));
    }
    assert_eq!(group.state(), "classic Stable");
}

#[test]
fn stale_members_and_generations_get_their_own_errors() {
    let mut group = Group::new(&target());
    let stranger =
        JoinGroupResponse::default().with_member_id("nobody".into()).with_generation_id(1);
    let both = |group: &mut Group, member: &JoinGroupResponse| {
        (group.heartbeat(member), group.call(3, group.sync_request(member, &[])).error_code.err())
    };
    assert_eq!(both(&mut group, &stranger), (Some(UnknownMemberId), Some(UnknownMemberId)));
    assert_eq!(group.leave(&[("nobody", None)]), [Some(UnknownMemberId)]);

    let member = group.settle(&plain(&group), b"");
    assert_eq!(both(&mut group, &stranger), (Some(UnknownMemberId), Some(UnknownMemberId)));
    let stale = member.clone().with_generation_id(0);
    assert_eq!(both(&mut group, &stale), (Some(IllegalGeneration), Some(IllegalGeneration)));

    let sync = group.sync_request(&member, &[]);
    let other = sync
        .clone()
        .with_protocol_type(Some("custom".into()))
        .with_protocol_name(Some("other".into()));
    assert_eq!(group.call(5, other).error_code.err(), Some(InconsistentGroupProtocol));
    assert_eq!(group.call(5, sync.clone()).error_code.err(), Some(InconsistentGroupProtocol));

    assert_eq!(
        group.call(3, sync.with_group_id(text("").into())).error_code.err(),
        Some(InvalidGroupId)
    );
    assert_eq!(group.call(4, HeartbeatRequest::default()).error_code.err(), Some(InvalidGroupId));
    assert_eq!(group.call(2, LeaveGroupRequest::default()).error_code.err(), Some(InvalidGroupId));
}

#[test]
fn only_the_leader_sees_the_members_and_a_follower_waits_for_its_assignment() {
    let mut group = Group::new(&target());
    let (leader, follower) = joined_pair(&mut group);
    assert_eq!((leader.generation_id, leader.members.len()), (2, 2));
    assert_eq!((follower.generation_id, follower.members.len()), (2, 0));
    assert_eq!(follower.leader, leader.member_id);
    assert_eq!(group.heartbeat(&follower), None);

    let mut other = group.again();
    let pending = other.connection.send(3, &group.sync_request(&follower, &[]));
    let own = group.call(3, group.sync_request(&leader, &[(&follower.member_id, b"yours")]));
    assert_eq!((own.error_code.err(), own.assignment.len()), (None, 0));
    assert_eq!(other.connection.receive(pending).assignment, &b"yours"[..]);
}

#[test]
fn a_join_starts_a_rebalance_only_for_the_leader_or_new_metadata() {
    let mut group = Group::new(&target());
    let (leader, follower) = joined_pair(&mut group);
    let rejoin = |group: &Group, member: &JoinGroupResponse| {
        plain(group).with_member_id(member.member_id.clone())
    };
    assert_eq!(group.join(9, &rejoin(&group, &leader)).members.len(), 2);
    group.call(3, group.sync_request(&leader, &[]));
    assert_eq!(group.join(9, &rejoin(&group, &follower)).generation_id, 2);
    assert_eq!(group.state(), "classic Stable");

    let mut other = group.again();
    let mut changed = rejoin(&group, &follower);
    changed.protocols[0].metadata = "new".into();
    let pending = other.connection.send(9, &changed);
    group.await_rebalance(&leader);
    assert_eq!(
        group.call(3, group.sync_request(&leader, &[])).error_code.err(),
        Some(RebalanceInProgress)
    );
    assert_eq!(group.leave(&[(&leader.member_id, None)]), [None]);
    let alone = other.connection.receive(pending);
    assert_eq!((alone.generation_id, &alone.leader), (3, &follower.member_id));

    group.call(3, group.sync_request(&alone, &[]));
    assert_eq!(group.join(9, &changed).generation_id, 4);
}

#[test]
fn the_group_takes_a_protocol_that_every_member_supports() {
    let mut group = Group::new(&target());
    let both =
        group.join_request(&[("new", b"n"), ("old", b"o")]).with_protocol_type("custom".into());
    let first = group.settle(&both, b"");
    assert_eq!(first.protocol_name.as_deref(), Some("new"));

    let mut other = group.again();
    let pending = other
        .connection
        .send(3, &group.join_request(&[("old", b"o")]).with_protocol_type("custom".into()));
    group.await_rebalance(&first);
    let leader = group.join(9, &both.with_member_id(first.member_id));
    assert!(leader.members.iter().all(|member| member.metadata == b"o"[..]));
    assert_eq!(other.connection.receive(pending).protocol_name.as_deref(), Some("old"));
}

#[test]
fn an_unused_member_id_holds_up_a_rebalance_until_it_expires() {
    let mut group = Group::new(&target());
    let member = group.settle(&plain(&group), b"");
    let invited = group.call(9, plain(&group).with_session_timeout_ms(300));
    assert_eq!(invited.error_code.err(), Some(MemberIdRequired));

    assert_eq!(group.join(9, &plain(&group).with_member_id(member.member_id)).members.len(), 1);
    let late = group.call(9, plain(&group).with_member_id(invited.member_id));
    assert_eq!(late.error_code.err(), Some(UnknownMemberId));
}

#[test]
fn a_silent_member_expires() {
    let mut group = Group::new(&target());
    let joined = group.join(3, &plain(&group).with_session_timeout_ms(100));
    eventually("the group is empty", || group.state() == "classic Empty");
    assert_eq!(group.heartbeat(&joined), Some(UnknownMemberId));
}

#[test]
fn a_member_waiting_to_join_does_not_expire() {
    let mut group = Group::new(&target());
    let first = group.settle(&plain(&group), b"");
    let mut other = group.again();
    let pending = other.connection.send(3, &plain(&group).with_session_timeout_ms(100));
    group.await_rebalance(&first);
    assert!(other.connection.is_silent_for(std::time::Duration::from_millis(500)));
    assert_eq!(group.join(9, &plain(&group).with_member_id(first.member_id)).members.len(), 2);
    assert_eq!(other.connection.receive(pending).error_code.err(), None);
}

#[test]
fn members_commit_while_a_rebalance_is_prepared_but_not_while_it_completes() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let first = group.settle(&plain(&group), b"");
    let mut other = group.again();
    other.connection.send(3, &plain(&group));
    group.await_rebalance(&first);
    assert_eq!(group.commit_as(&first.member_id, 1, &topic, 5), None);

    group.join(9, &plain(&group).with_member_id(first.member_id.clone()));
    assert_eq!(group.commit_as(&first.member_id, 1, &topic, 6), Some(IllegalGeneration));
    assert_eq!(group.commit_as(&first.member_id, 2, &topic, 6), Some(RebalanceInProgress));
    assert_eq!(group.commit_as("nobody", 2, &topic, 6), Some(UnknownMemberId));
    assert_eq!(group.commit_as("", -1, &topic, 6), Some(UnknownMemberId));
    assert_eq!(group.committed(&topic), 5);
}
