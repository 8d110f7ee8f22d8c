use super::*;
use crate::input::clients::Clients;
use crate::input::driver::Driver;

const SECRET: &str = "hunter2";
const SASL: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=";

fn read(common: &str) -> (Result<Clients>, Vec<String>) {
    let (text, mut warnings) =
        (format!("commonConfig: |\n  {}", common.replace('\n', "\n  ")), vec![]);
    (
        Driver::parse("d.yaml", &text, &Default::default(), &mut warnings)
            .map(|driver| driver.clients),
        warnings,
    )
}

#[track_caller]
fn assert_refused(common: &str, expected: &str) {
    let (clients, warnings) = read(common);
    let said = format!("{:#} {warnings:?}", clients.expect_err(common));
    assert!(said.starts_with("d.yaml:") && said.contains(expected), "{common}\n{said}");
    assert!(!said.contains(SECRET), "{said}");
}

#[test]
fn a_login_is_read_as_java_reads_it_and_is_not_recorded() {
    for (options, password) in [
        ("username=\"al\" password=\"hunter2\";", "hunter2"),
        ("\\\n  password = 'a \"b\"=;' \\\n  username=al ;", "a \"b\"=;"),
        (r#"username="al" password="\\\\\\"\u00e9";"#, "\\\"é"),
    ] {
        let clients = read(&format!("{SASL}a.b.PlainLoginModule required {options}")).0.unwrap();
        let login = clients.consumer.network.security.login.as_ref().unwrap();
        assert_eq!((&*login.user, login.password().unwrap().expose()), ("al", password));
        assert_eq!(clients.recorded["producer.sasl.mechanism"], "PLAIN");
        assert!(!format!("{clients:?}").contains(SECRET));
    }
}

#[test]
fn a_faulty_login_is_refused_without_being_quoted() {
    for (entry, expected) in [
        ("Krb5LoginModule required keyTab=hunter2;", "must name PlainLoginModule"),
        ("PlainLoginModule username=a password=hunter2;", "lacks `required`"),
        ("PlainLoginModule required username=a password=hunter2", "semicolon"),
        ("PlainLoginModule required\nusername=a\npassword=hunter2;", "semicolon"),
        ("PlainLoginModule required username=a password=\"hunter2;", "quote without an end"),
        ("PlainLoginModule required username=a password=b hunter2;", "needs quotes"),
        ("PlainLoginModule required username=a password=b; hunter2 optional;", "one entry"),
        ("PlainLoginModule required password=hunter2;", "needs a username"),
        ("ScramLoginModule required username=a password=hunter2 tokenauth=true;", "other than"),
    ] {
        assert_refused(&format!("{SASL}{entry}"), expected);
    }
}

#[test]
fn a_security_setting_that_java_would_act_on_is_served_or_refused() {
    let login = format!("{SASL}PlainLoginModule required username=a password=hunter2;");
    for (common, expected) in [
        ("security.providers=a".into(), "security.providers is not supported"),
        ("security.protocol=SASL_PLAINTEXT".into(), "SASL needs sasl.mechanism"),
        (format!("{login}\nsasl.login.class=a"), "sasl.login.class is not supported"),
        (format!("{login}\nsasl.mechanism=GSSAPI"), "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512"),
        (login.replace('\n', " "), "one key=value a line"),
        ("ssl.key.password=hunter2\nacks=1 retries=1".into(), "one key=value a line"),
    ] {
        assert_refused(&common, expected);
    }
    assert!(read("sasl.mechanism=\nssl.endpoint.identification.algorithm=").0.is_ok());

    let text = format!("producerConfig: |\n  {}", login.replace('\n', "\n  "));
    let error = Driver::parse("d.yaml", &text, &Default::default(), &mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("commonConfig"), "{error}");
}

#[test]
fn a_security_setting_that_java_passes_over_is_named_without_its_value() {
    let login = format!("{SASL}PlainLoginModule required username=a password=hunter2;");
    let (clients, warnings) = read(&format!("{login}\nssl.key.password=hunter2\nsasl.mechansm=a"));
    assert_eq!(clients.unwrap().producer.network.security.protocol(), "SASL_PLAINTEXT");
    assert_eq!(
        warnings,
        [
            "d.yaml:5: ssl.key.password has no effect with security.protocol=SASL_PLAINTEXT",
            "d.yaml:6: unknown setting \"sasl.mechansm\" is ignored; did you mean sasl.mechanism?"
        ]
    );
}

#[test]
fn a_store_that_cannot_be_used_is_refused_at_its_line() {
    for (more, expected) in [
        ("ssl.truststore.location=/nowhere", "d.yaml:3: ssl.truststore.location names /nowhere"),
        ("ssl.truststore.password=hunter2", "d.yaml:3: ssl.truststore.password needs"),
        ("ssl.keystore.type=PKCS11", "allowed: JKS, PKCS12, PEM"),
    ] {
        assert_refused(&format!("security.protocol=SSL\n{more}"), expected);
    }
}

#[test]
fn a_stray_line_of_a_key_is_not_quoted_in_its_warning() {
    for line in ["MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0whunter2", "MIGHAgEAMBMGByqGSMhunt=="] {
        let (_, warnings) = read(line);
        assert_eq!(warnings, ["d.yaml:2: this line does not begin with a setting, and is ignored"]);
    }
}
