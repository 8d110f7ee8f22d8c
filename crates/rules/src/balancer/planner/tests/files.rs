use super::*;
use crate::balancer::Stale;

const SNAPSHOT: &str = r#"{"version": 1,
 "brokers": [{"id": 0, "rack": "a"}, {"id": 1, "rack": "é"}],
 "partitions": [{"topic": "t", "partition": 0, "replicas": [0, 1], "size_bytes": 1000,
                 "bytes_in_per_sec": 10, "bytes_out_per_sec": 0}]}"#;

#[test]
fn a_snapshot_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}\r\n", SNAPSHOT.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    let expected = cluster("aé", &[(&[0, 1], 10)]);
    for bytes in [
        SNAPSHOT.into(),
        SNAPSHOT.replace("1000", "1e3").replace("1,", "1.0,").replace("1]", "1.0]").into_bytes(),
        expected.to_json().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.into_bytes(),
    ] {
        assert_eq!(Snapshot::parse(&bytes).unwrap(), expected);
    }
    let unmarked = Snapshot::parse(&utf16(SNAPSHOT, u16::to_le_bytes));
    assert_eq!(unmarked.unwrap_err().to_string(), "not text: save it as UTF-8");
}

#[test]
fn a_malformed_snapshot_names_the_entry_and_the_fault() {
    for (good, bad, message) in [
        ("\"version\": 1", "\"version\": 2", "version: 2 is not 1"),
        ("\"id\": 1", "\"id\": 0", "brokers[1] (id 0): it is listed twice"),
        ("\"id\": 1", "\"id\": 1, \"disk_bytes\": 0", "brokers[1] (id 1): disk_bytes must be"),
        ("[0, 1]", "[0, 7]", "partitions[0] (t-0): replicas names broker 7, which is not"),
        ("[0, 1]", "[0, 0]", "partitions[0] (t-0): replicas names broker 0 twice"),
        ("[0, 1]", "[]", "partitions[0] (t-0): replicas must name 1 to 32 brokers"),
        ("1000", "\"big\"", "partitions[0] (t-0): size_bytes: invalid type: string \"big\""),
        ("\"size_bytes\": 1000,", "", "partitions[0] (t-0): missing field `size_bytes`"),
        (": 10,", ": -1,", "partitions[0] (t-0): bytes_in_per_sec is -1.0, not from 0"),
        ("\"t\", \"partition\": 0", "\"\\u001b\", \"partition\": -1", "partitions[0] (\\u{1b}--1)"),
        ("}]}", "}", "not a JSON object: EOF while parsing a list at line 4"),
    ] {
        let error =
            Snapshot::parse(SNAPSHOT.replace(good, bad).as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_plan_from_kafkas_tool_is_read_and_a_malformed_one_is_not() {
    let entry = r#"{"topic":"t","partition":0,"replicas":[2,1],"log_dirs":["any","any"]}"#;
    let parse = |entries: &str| {
        Plan::parse(format!(r#"{{"version":1,"partitions":[{entries}]}}"#).as_bytes())
    };
    assert_eq!(parse(entry).unwrap().moves[0].replicas, [BrokerId(2), BrokerId(1)]);
    let error = parse(&format!("{entry},{entry}")).unwrap_err();
    assert_eq!(error.to_string(), "partitions[1] (t-0): it is listed twice");
    let error = parse(&entry.replace(r#""any","#, "")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "partitions[0] (t-0): log_dirs has 1 entries, and replicas has 2"
    );
}

#[test]
fn a_plan_may_be_spelled_in_any_way_that_kafkas_tool_takes() {
    let moves =
        br#""partitions":[{"log_dirs":["any","\/b"],"replicas":[2,1],"partition":0,"topic":"t"}]"#;
    for (before, after, has_ignored_text) in [
        (&b"{"[..], &b"}\n"[..], false),
        (b"{\"version\":2,\"version\":1,", b"}", false),
        (b"{\"note\":\"caf\xe9\",", b"}", false),
        (b"{", b"}\n\nSave this to use as the --reassignment-json-file option", true),
    ] {
        let plan = Plan::parse(&[before, moves, after].concat()).unwrap();
        assert_eq!(Vec::from_iter(plan.moves[0].directories()), [(BrokerId(1), &"/b".to_owned())]);
        assert_eq!(plan.has_ignored_text, has_ignored_text);
    }
}

#[test]
fn a_plan_is_stale_once_the_placement_has_changed() {
    let snapshot = cluster("aa", &[(&[0], 30), (&[0], 10), (&[1], 20)]);
    let written = plan(&snapshot, &levelling("ingress")).unwrap().plan;
    let read = Plan::parse(written.to_json().as_bytes()).unwrap();
    assert_eq!(read, written);
    let check = |change: fn(&mut Vec<Partition>)| {
        let mut now = snapshot.partitions.clone();
        change(&mut now);
        read.check(now.iter().map(|entry| (&entry.topic[..], entry.partition, &entry.replicas[..])))
    };
    assert_eq!(check(|all| all.reverse()), Ok(()));
    assert_eq!(check(|all| all.push(Partition { topic: "new".into(), ..all[0].clone() })), Ok(()));
    assert!(matches!(
        check(|all| all[1].replicas[0].0 = 1),
        Err(Stale::Moved { partition: 1, .. })
    ));
    assert!(matches!(check(|all| all[2].replicas[0].0 = 0), Err(Stale::Changed { .. })));
    assert!(matches!(check(Vec::clear), Err(Stale::Gone { partition: 1, .. })));
}
