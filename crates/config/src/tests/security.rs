use kring_client::sasl::Mechanism;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use super::*;

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const SASL: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:1\nsasl.enabled.mechanisms=PLAIN\n";
const UNSIGNED: &str = "sasl.server.callback.handler.class=org.apache.kafka.common.security.\
    oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler\n";
const TLS: &str = "listeners=SSL://127.0.0.1:1\n";
const CLUSTER: &str = "\nbroker.id=1\nzookeeper.connect=127.0.0.1:2\n";

/// A key and a certificate for this host, each on one line as a properties file leaves them.
fn pem(host: &str, last_year: i32) -> (String, String) {
    let (key, mut parameters) =
        (KeyPair::generate().unwrap(), CertificateParams::new([host.into()]).unwrap());
    parameters.not_after = date_time_ymd(last_year, 1, 1);
    let certificate = parameters.self_signed(&key).unwrap().pem();
    (key.serialize_pem().replace('\n', " "), certificate.replace('\n', " "))
}

fn inline((key, chain): &(String, String)) -> String {
    format!("{TLS}ssl.keystore.key={key}\nssl.keystore.certificate.chain={chain}\n")
}

#[track_caller]
fn assert_mentions(cases: &[(String, &str)]) {
    for (text, part) in cases {
        let message = refusal(text);
        assert!(message.contains(part) && !message.contains("hunter2"), "{part}: {message}");
    }
}

#[test]
fn a_bad_certificate_or_store_stops_the_start() {
    let (good, other) = (pem("127.0.0.1", 2100), pem("127.0.0.1", 2100));
    assert_eq!(warnings(&inline(&good)), [""; 0]);
    assert_mentions(&[
        (inline(&(other.0, good.1.clone())), "a key that is not its first certificate's"),
        (format!("{TLS}ssl.keystore.location=/nowhere"), "names /nowhere, which cannot be read"),
        (
            inline(&good) + "ssl.client.auth=required",
            "ssl.truststore.location of listener SSL must",
        ),
        (inline(&good) + "ssl.cipher.suites=TLS_RSA_WITH_RC4_128_MD5", "TLS_AES_128_GCM_SHA256"),
        (inline(&good) + "ssl.enabled.protocols=TLSv1.1", "must have TLSv1.2 or TLSv1.3"),
    ]);
}

#[test]
fn brokers_that_would_refuse_each_other_do_not_start() {
    let (right, elsewhere) = (pem("127.0.0.1", 2100), pem("other.example", 2100));
    let trusting = |own, trusted: &str| {
        format!("{}{CLUSTER}ssl.truststore.certificates={trusted}\n", inline(own))
    };
    let any_host = "ssl.endpoint.identification.algorithm=";
    load(&(trusting(&right, &right.1) + "ssl.client.auth=required"));
    load(&(trusting(&elsewhere, &elsewhere.1) + any_host));
    let plain = format!("{SASL}{CLUSTER}sasl.jaas.config={PLAIN} user_a=\"hunter2\";\n");
    assert_mentions(&[
        (trusting(&elsewhere, &elsewhere.1), "would not let brokers connect"),
        (trusting(&elsewhere, &right.1) + any_host, "would not let brokers connect"),
        (plain.clone(), "sasl.mechanism.inter.broker.protocol of listener SASL_PLAINTEXT must be"),
        (plain + "sasl.mechanism.inter.broker.protocol=PLAIN", "username=\"NAME\""),
    ]);
}

#[test]
fn a_security_setting_is_never_ignored() {
    assert_mentions(&[
        ("ssl.client.auht=required".into(), "did you mean ssl.client.auth?"),
        ("listener.name.ssl.ssl.client.auht=required".into(), "is never ignored"),
        ("listener.name.extrenal.ssl.client.auth=required".into(), "which is no listener's name"),
        ("listener.name.ssl.principal.builder.class=a.B".into(), "Java plug-ins"),
        ("security.inter.broker.protocol=SSL".into(), "must keep to the names in listeners"),
        ("kring.scram.first.password=hunter2".into(), "needs kring.scram.first.user"),
        ("listeners=SASL_PLAINTEXT://:1".into(), "SCRAM-SHA-512, not \"GSSAPI\""),
        (format!("{SASL}sasl.enabled.mechanisms=OAUTHBEARER"), "to accept unsigned tokens"),
        ("sasl.server.callback.handler.class=a.B".into(), "Java plug-ins"),
        (format!("{SASL}listener.name.sasl_plaintext.plain.{UNSIGNED}"), "and not for PLAIN"),
        (SASL.into(), "user_NAME=\"PASSWORD\";"),
        (format!("{SASL}sasl.jaas.config=a.Ldap required x=\"hunter2\";"), "names a Java plug-in"),
        (format!("{SASL}sasl.jaas.config={PLAIN} user_a=\"hunter2\""), "must have entries like"),
    ]);
    let idle = "line 1: ssl.client.auth has no effect. It reaches no listener with TLS.";
    assert_eq!(warnings("ssl.client.auth=required"), [idle]);
    let plain = format!("sasl.oauthbearer.scope=a\n{SASL}sasl.jaas.config={PLAIN} user_a=b;");
    let idle = "line 1: sasl.oauthbearer.scope has no effect. No listener has OAUTHBEARER.";
    assert_eq!(warnings(&plain), [idle]);
    let idle = "line 1: kring.scram.first.user has no effect. No listener has SCRAM.";
    assert_eq!(warnings("kring.scram.first.user=a\nkring.scram.first.password=b"), [idle]);
}

#[test]
fn a_listener_that_takes_unsigned_tokens_is_warned_of() {
    let settings =
        format!("listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=OAUTHBEARER\n{UNSIGNED}");
    assert!(warnings(&settings)[0].contains("whoever reaches it can be any user"));
}

#[test]
fn tls_towards_zookeeper_is_served_as_it_is_set_or_refused() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(pem("127.0.0.1", 2100).1.as_bytes()).unwrap();
    let trust = format!("zookeeper.ssl.truststore.location={}{CLUSTER}", file.path().display());
    assert!(warnings(&trust)[0].contains("has no effect without zookeeper.ssl.client.enable"));
    let with = |more: &str| format!("{trust}zookeeper.ssl.client.enable=true\n{more}");
    let versions = |more| {
        let config = load(&with(more));
        let suites = &config.security().zookeeper.tls.as_ref().unwrap().provider.cipher_suites;
        let mut versions: Vec<_> = suites.iter().map(|it| format!("{:?}", it.version())).collect();
        versions.dedup();
        versions
    };
    assert_eq!(versions(""), ["TLSv1_2"]);
    assert_eq!(versions("zookeeper.ssl.protocol=TLSv1.3"), ["TLSv1_3", "TLSv1_2"]);
    assert_eq!(versions("zookeeper.ssl.enabled.protocols=TLSv1.3"), ["TLSv1_3"]);
    assert_mentions(&[
        (with("zookeeper.ssl.crl.enable=true"), "no check for revoked"),
        (with("zookeeper.ssl.cipher.suites=TLS_AES_128_GCM_SHA256"), "a suite for it"),
        (
            with("zookeeper.ssl.keystore.password=hunter2"),
            "file in zookeeper.ssl.keystore.location",
        ),
        (with("zookeeper.set.acl=true"), "or zookeeper.ssl.keystore.location"),
    ]);
}

#[test]
fn a_certificate_that_is_no_authoritys_is_trusted_towards_zookeeper_only_if_it_names_a_server() {
    let [server, user] = ["127.0.0.1", "user.example"].map(|host| pem(host, 2100).1);
    let store = |certificates: &str| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(certificates.as_bytes()).unwrap();
        let location = format!("zookeeper.ssl.truststore.location={}", file.path().display());
        (file, format!("{location}{CLUSTER}zookeeper.ssl.client.enable=true\n"))
    };
    let trusted =
        |settings: &str| load(settings).security().zookeeper.tls.as_ref().unwrap().trusted.clone();
    let (of_server, of_user, of_both) = (store(&server), store(&user), store(&(user + &server)));
    assert_eq!(trusted(&of_both.1), trusted(&of_server.1));
    assert_mentions(&[(of_user.1, "holds no authority's certificate")]);
    let unchecked = of_both.1 + "zookeeper.ssl.endpoint.identification.algorithm=";
    assert_eq!(trusted(&unchecked).matches("BEGIN").count(), 2);
}

#[test]
fn a_jaas_file_is_checked_although_no_listener_reads_it() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"Client { a.Digest required password=\"hunter2\"; };").unwrap();
    let naming = |path: &str| format!("java.security.auth.login.config={path}{CLUSTER}");
    assert_mentions(&[
        (naming(file.path().to_str().unwrap()), "must have in its section Client"),
        (naming("/nowhere"), "names /nowhere, which cannot be read"),
    ]);
}

#[test]
fn the_narrowest_jaas_entry_decides_and_no_listing_shows_it() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let section = |name, user| format!("{name} {{ {PLAIN} user_{user}=\"hunter2\"; }};\n");
    let sections = section("KafkaServer", "shared") + &section("b.KafkaServer", "filed");
    file.write_all(sections.as_bytes()).unwrap();
    let settings = [
        "listeners=A://:1,B://:2,C://:3".to_owned(),
        "listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT,C:SASL_PLAINTEXT".into(),
        "sasl.enabled.mechanisms=PLAIN".into(),
        "listener.name.c.plain.connections.max.reauth.ms=7".into(),
        format!("listener.name.c.plain.sasl.jaas.config={PLAIN} user_own=\"hunter2\";"),
    ];
    let options = format!("-Xmx1G -Djava.security.auth.login.config={}", file.path().display());
    let (config, _) =
        Config::load_in([("KAFKA_OPTS".into(), options.into())], None, &settings).unwrap();
    for (listener, user, session_ms) in [("A", "shared", 0), ("B", "filed", 0), ("C", "own", 7)] {
        let sasl = config.security().listener(listener).unwrap().sasl.as_ref().unwrap();
        assert!(sasl.plain_users.keys().eq([user]));
        assert_eq!(sasl.session_ms(Mechanism::Plain), Some(session_ms));
    }
    let shown = format!("{config:?}{:?}{}", config.describe_broker(), config.to_properties());
    assert!(shown.contains("listener.name.c.plain.connections.max.reauth.ms=7\n"));
    assert!(!shown.contains("hunter2"));
}

#[test]
fn new_tls_settings_keep_the_issuers_keys_and_new_sasl_settings_do_not() {
    let config = load(&[
        "listeners=PLAINTEXT://127.0.0.1:1,CLIENTS://127.0.0.1:2",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CLIENTS:SASL_PLAINTEXT",
        "listener.name.clients.sasl.enabled.mechanisms=OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url=http://127.0.0.1:3/keys",
        "sasl.oauthbearer.expected.audience=kafka",
        "sasl.oauthbearer.expected.issuer=lab",
        "listener.name.clients.oauthbearer.sasl.server.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
    ].join("\n"));
    let validator = || {
        config
            .current_security()
            .listener("CLIENTS")
            .unwrap()
            .sasl
            .as_ref()
            .unwrap()
            .validator
            .clone()
            .unwrap()
    };
    let first = validator();
    for (key, value, keeps) in [
        ("ssl.client.auth", "none", true),
        ("listener.name.clients.sasl.enabled.mechanisms", "OAUTHBEARER", false),
    ] {
        config.renew_security(Some(overrides(&[(key, value)]))).unwrap();
        assert_eq!(std::sync::Arc::ptr_eq(&validator(), &first), keeps, "{key}");
    }
}

#[test]
fn nodes_keep_the_passwords_of_their_start_when_the_login_file_changes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |password: &str| {
        let users = format!("username=\"node\" password=\"{password}\" user_node=\"{password}\"");
        std::fs::write(&file, format!("KafkaServer {{ {PLAIN} {users}; }};")).unwrap();
    };
    write("old");
    let config = load(&format!(
        "{SASL}{CLUSTER}security.inter.broker.protocol=SASL_PLAINTEXT\n\
         sasl.mechanism.inter.broker.protocol=PLAIN\njava.security.auth.login.config={}",
        file.path().display()
    ));
    write("new");
    config.renew_security(Some(overrides(&[("ssl.client.auth", "none")]))).unwrap();
    let security = config.current_security();
    let users = &security.listener("SASL_PLAINTEXT").unwrap().sasl.as_ref().unwrap().plain_users;
    let shown = security.inter_broker.login.as_ref().unwrap().password().unwrap();
    assert_eq!([users["node"].expose(), shown.expose()], ["old"; 2]);
}
