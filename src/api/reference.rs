//! Writes the tables of `docs/apis.md`, and checks that they are current.

use std::{env, fs};

use kafka_protocol::messages::ApiKey::{self, *};

use super::api_versions::FEATURES;
use super::{Api, ON_CONTROLLERS};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/apis.md");
const COMMAND: &str = "KRING_WRITE_DOCS=1 cargo test -p kring --lib api::reference";

/// What an API that is not served belongs to.
fn purpose(api: ApiKey) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| format!("{api:?}").contains(word));
    match api {
        _ if mentions(&["Sasl", "Scram", "DelegationToken"]) => "Authentication",
        _ if mentions(&["Acls"]) => "Authorization",
        _ if mentions(&["Quotas"]) => "Quotas",
        _ if mentions(&["Streams"]) => "Streams groups",
        _ if mentions(&["Telemetry"]) => "Clients' metrics",
        _ if mentions(&["Quorum", "Vote", "Registration"]) => "Kafka's own nodes",
        AlterPartition | AllocateProducerIds | AssignReplicasToDirs | BrokerHeartbeat
        | Envelope | FetchSnapshot | UnregisterController => "Kafka's own nodes",
        UpdateFeatures => "Changing feature levels",
        _ => "Other",
    }
}

fn served_table() -> String {
    let rows = ApiKey::iter().filter_map(|key| {
        let versions = &Api::all().find(|api| api.key == key as i16)?.versions;
        let (oldest, newest) = (versions.start(), versions.end());
        let later = if newest > oldest { format!("-{newest}") } else { String::new() };
        let also = if ON_CONTROLLERS.contains(&key) { "yes" } else { "" };
        Some(format!("| {} | {key:?} | {oldest}{later} | {also} |\n", key as i16))
    });
    format!(
        "| Key | API | Versions | Also on a controller |\n|---|---|---|---|\n{}",
        rows.collect::<String>()
    )
}

fn feature_table() -> String {
    let rows = FEATURES.map(|(name, level, _)| format!("| `{name}` | {level} |\n"));
    format!("| Feature | Level |\n|---|---|\n{}", rows.concat())
}

fn unserved_table() -> String {
    let mut unserved: Vec<_> =
        ApiKey::iter().filter(|key| Api::all().all(|api| api.key != *key as i16)).collect();
    unserved.sort_by_key(|key| purpose(*key));
    let rows = unserved.chunk_by(|one, other| purpose(*one) == purpose(*other)).map(|keys| {
        let names: Vec<_> = keys.iter().map(|key| format!("{key:?}")).collect();
        format!("| {} | {} |\n", purpose(keys[0]), names.join(", "))
    });
    format!("| For | APIs |\n|---|---|\n{}", rows.collect::<String>())
}

#[test]
fn the_page_of_apis_is_current() {
    let marker = format!("<!-- The rest is written by: {COMMAND} -->\n");
    let (served, features, unserved) = (served_table(), feature_table(), unserved_table());
    let tables =
        format!("\n## Served\n\n{served}\n## Features\n\n{features}\n## Not served\n\n{unserved}");
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, written) = page.split_once(&marker).expect("the page has the marker");
    if env::var_os("KRING_WRITE_DOCS").is_some() {
        fs::write(PAGE, format!("{prose}{marker}{tables}")).unwrap();
    } else {
        assert!(written == tables, "docs/apis.md is out of date; run: {COMMAND}");
    }
}
