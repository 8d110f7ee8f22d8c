//! `KAFKA_*` variables.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;

use super::*;

fn load_in(variables: &[(&str, &str)]) -> Result<(Config, Vec<String>), String> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    let (config, warnings) = Config::load_in(variables, None, &[]).map_err(|it| it.to_string())?;
    Ok((config, warnings.iter().map(Warning::to_string).collect()))
}

#[test]
fn a_variable_wins_over_the_file_and_yields_to_the_command_line() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"num.partitions=2\nbroker.rack=file\nnode.id=5\nlog.dirs=a").unwrap();
    let variables = [("KAFKA_NUM_PARTITIONS", " 3"), ("KAFKA_BROKER_RACK", "variable")];
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let (config, warnings) =
        Config::load_in(variables, Some(file.path()), &["broker.rack=argument".into()]).unwrap();
    assert_eq!((config.node_id.0, config.num_partitions), (5, 3));
    assert_eq!((config.broker_rack.as_deref(), warnings.len()), (Some("argument"), 0));
}

#[test]
fn one_underscore_is_a_dot_two_are_an_underscore_and_three_a_dash() {
    let (_, warnings) = load_in(&[("KAFKA_A_B__C___D____E", "secret")]).unwrap();
    let expected = r#"KAFKA_A_B__C___D____E: "a.b_c-d-.e" is not a known key, and is ignored"#;
    assert_eq!(warnings, [expected]);
    assert_eq!(load_in(&[("KAFKA_KRING_SHARDS", "7")]).unwrap().0.shards, 7);
}

#[test]
fn the_variables_of_kafkas_scripts_are_no_settings() {
    let names = ["KAFKA_HOME", "KAFKA_OPTS", "KAFKA_HEAP_OPTS", "KAFKA_VERSION", "NUM_PARTITIONS"];
    assert_eq!(load_in(&names.map(|name| (name, "x"))), Ok((Config::default(), Vec::new())));
}

#[test]
fn a_bad_value_names_its_variable() {
    let message = load_in(&[("KAFKA_NUM_PARTITIONS", "")]).unwrap_err();
    assert!(message.starts_with("KAFKA_NUM_PARTITIONS: num.partitions must be"), "{message}");
    let not_text = |name: &str| [(name.into(), OsString::from_vec(vec![0xff]))];
    let message = Config::load_in(not_text("KAFKA_LOG_DIRS"), None, &[]).unwrap_err().to_string();
    assert_eq!(message, "KAFKA_LOG_DIRS: this is not text in UTF-8");
    assert!(Config::load_in(not_text("LANG"), None, &[]).is_ok());
}

#[test]
fn advertised_listeners_alone_are_bound_on_every_interface() {
    let advertised = ("KAFKA_ADVERTISED_LISTENERS", "A://kafka:19092,PLAINTEXT://localhost:29092");
    let map = ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "A:PLAINTEXT");
    let bound = |variables: &[_]| {
        Vec::from_iter(load_in(variables).unwrap().0.listeners.iter().map(Listener::to_string))
    };
    assert_eq!(bound(&[advertised, map]), ["A://0.0.0.0:19092", "PLAINTEXT://0.0.0.0:29092"]);
    let own = ("KAFKA_LISTENERS", "A://a:1,PLAINTEXT://b:2");
    assert_eq!(bound(&[advertised, map, own]), ["A://a:1", "PLAINTEXT://b:2"]);
}

#[test]
fn the_images_variables_name_files_among_its_secrets() {
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "hunter2\n").unwrap();
    let (config, _) = load_in(&[
        ("KAFKA_SSL_KEYSTORE_FILENAME", "kafka.p12"),
        ("KAFKA_SSL_KEYSTORE_LOCATION", "overruled.p12"),
        ("KAFKA_SSL_KEYSTORE_CREDENTIALS", password.path().to_str().unwrap()),
        ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", ""),
    ])
    .unwrap();
    assert!(config.to_properties().contains("keystore.location=/etc/kafka/secrets/kafka.p12\n"));
    assert_eq!(config.security().secret("ssl.keystore.password").unwrap().expose(), "hunter2");
    let message = load_in(&[("KAFKA_SSL_KEY_CREDENTIALS", "hunter2")]).unwrap_err();
    assert!(message.starts_with("KAFKA_SSL_KEY_CREDENTIALS: this must name a file in /etc/kafka"));
    assert!(!message.contains("hunter2"));
}

#[test]
fn a_cluster_id_is_any_short_word() {
    for id in ["MkU3OEVBNTcwNTJENDM2Qk", "ciWo7IWazngRchmPES6q5A==", "lab-7"] {
        assert_eq!(load_in(&[("CLUSTER_ID", id)]).unwrap().0.cluster_id.unwrap().to_string(), id);
    }
    for id in ["two words", "\"quoted\"", &"x".repeat(65)] {
        let message = load_in(&[("CLUSTER_ID", id)]).unwrap_err();
        assert!(message.starts_with("CLUSTER_ID: kring.cluster.id must be"), "{message}");
    }
}
