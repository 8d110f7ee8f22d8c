//! `config.providers`.

use std::fs;

use tempfile::TempDir;

use super::*;

const PROVIDERS: &str = "config.providers=file,dir,env
config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider
config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
";

/// `@` in the text stands for a directory with two secrets.
fn load_with_providers(text: &str) -> Result<Config, String> {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("all"), "rack=hunter1\nhours=4242").unwrap();
    fs::write(directory.path().join("password"), "hunter2\n").unwrap();
    let (file, folder) = (directory.path().join("server"), directory.path().to_str().unwrap());
    fs::write(&file, format!("{PROVIDERS}{}", text.replace('@', folder))).unwrap();
    let variables = [("WORD".into(), "hunter3".into())];
    Config::load_in(variables, Some(&file), &[]).map(|it| it.0).map_err(|it| it.to_string())
}

#[test]
fn each_provider_gives_its_value_and_no_listing_shows_it() {
    let config = load_with_providers(
        "broker.rack=${file:@/all:rack}-${env:WORD}\nlog.retention.hours=${file:@/all:hours}\n\
         ssl.key.password=${dir:@:password}",
    )
    .unwrap();
    assert_eq!(config.broker_rack.as_deref(), Some("hunter1-hunter3"));
    assert_eq!(config.topic(&Overrides::new()).retention_ms, 4242 * 3_600_000);
    assert_eq!(config.security().secret("ssl.key.password").unwrap().expose(), "hunter2");

    let described = (config.describe_broker(), config.describe_topic(&Overrides::new()));
    let listings = format!("{}{described:?}", config.to_properties());
    assert!(["hunter", "=4242", "\"4242", "15271200000"].iter().all(|it| !listings.contains(it)));
    assert!(listings.contains("-${env:WORD}") && listings.contains("EnvVarConfigProvider"));
}

#[test]
fn a_reference_that_cannot_be_resolved_stops_the_start_and_no_message_has_a_value() {
    for (text, part) in [
        ("broker.rack=${file:@/all:other}", "that file lacks the key"),
        ("broker.rack=${file:@/missing:rack}", "that file cannot be read"),
        ("broker.rack=${dir:@:../password}", "the key is no file's name"),
        ("ssl.key.password=${env:OTHER}", "that variable is not set"),
        ("broker.rack=${env:WORD}\nconfig.providers.env.param.allowlist.pattern=WOR", "not allow"),
        ("broker.rack=${dir:@:all}\nconfig.providers.dir.param.allowed.paths=/proc", "not allow"),
        ("config.providers.dir.param.allowed.path=/proc", "there is only param.allowed.paths"),
        ("config.providers.env.class=com.example.Vault", "and then FileConfigProvider"),
        ("ssl.key.password=${hunter:x}", "config.providers lacks that name"),
        ("config.providers=\nbroker.rack=${env:WORD}", "config.providers lacks that name"),
        ("config.providers=vault", "needs config.providers.vault.class"),
        ("num.partitions=${env:WORD}", "not what its provider gives"),
        ("inter.broker.listener.name=${env:WORD}", "cannot be used as its provider gives it"),
        (&format!("ssl.key.password={}", "${env:WORD}".repeat(200_000)), "gets over"),
    ] {
        let message = load_with_providers(text).unwrap_err();
        assert!(message.contains(part) && !message.contains("hunter"), "{message}");
    }
}
