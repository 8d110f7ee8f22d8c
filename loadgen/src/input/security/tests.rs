use super::*;
use crate::input::clients::Clients;
use crate::input::driver::Driver;

const SECRET: &str = "hunter2";
const SASL: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=";

fn read(common: &str) -> (Result<Clients>, Vec<String>) {
    let (text, mut warnings) =
        (format!("commonConfig: |\n  {}", common.replace('\n', "\n  ")), vec![]);
    (Driver::parse("d.yaml", &text, &mut warnings).map(|driver| driver.clients), warnings)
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
        assert_eq!((&*login.user, &*login.password), ("al", password));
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
        ("PlainLoginModule required username=a password=\"hunter2;", "not closed"),
        ("PlainLoginModule required username=a password=b hunter2;", "needs quotes"),
        ("PlainLoginModule required username=a password=b; hunter2", "goes on"),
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
    let error = Driver::parse("d.yaml", &text, &mut Vec::new()).unwrap_err();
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
fn a_store_that_cannot_be_used_says_what_to_do() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, contents: &[u8]| {
        std::fs::write(folder.path().join(name), contents).unwrap();
        folder.path().join(name).display().to_string()
    };
    let trusted = file("trusted", certificate.as_bytes());
    let store = |name, contents: &[u8]| format!("ssl.keystore.location={}", file(name, contents));
    let (sound, inline) = (format!("{certificate}{key}"), key.replace('\n', " "));
    let base = format!("security.protocol=SSL\nssl.truststore.location={trusted}\n");
    assert!(read(&format!("{base}{}", store("sound", sound.as_bytes()))).0.is_ok());
    for (more, expected) in [
        (store("jks", b"\xfe\xed\xfe\xed\0\0\0\x02"), "keytool -importkeystore"),
        (store("empty", b""), "neither PEM nor PKCS#12"),
        (store("der", made.cert.der()), "export it as PEM"),
        (store("keyless", certificate.as_bytes()), "no private key"),
        (store("mixed", format!("{certificate}{other_key}").as_bytes()), "with its key"),
        (store("open", sound.as_bytes()) + "\nssl.key.password=hunter2", "not encrypted"),
        ("ssl.keystore.location=/nonexistent".into(), "cannot read /nonexistent"),
        ("ssl.keystore.location=-----BEGIN hunter2".into(), "takes a path"),
        ("ssl.keystore.password=hunter2".into(), "needs the location"),
        ("ssl.keystore.type=PKCS11".into(), "allowed: JKS, PKCS12, PEM"),
        (format!("ssl.keystore.key={inline}"), "needs ssl.keystore.certificate.chain"),
        (format!("ssl.truststore.certificates={certificate}"), "both set"),
        (format!("ssl.truststore.location=\nssl.truststore.certificates={certificate}"), "no end"),
        ("ssl.truststore.password=hunter2".into(), "remove ssl.truststore.password"),
        ("ssl.enabled.protocols=TLSv1,TLSv1.1".into(), "TLSv1.2 and TLSv1.3"),
        ("ssl.protocol=TLSv1.2\nssl.enabled.protocols=TLSv1.3".into(), "up to ssl.protocol"),
        (
            "ssl.protocol=TLSv1.2\nssl.cipher.suites=TLS_AES_128_GCM_SHA256".into(),
            "enabled protocol",
        ),
        ("ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA".into(), "TLS_AES_256_GCM_SHA384"),
    ] {
        assert_refused(&format!("{base}{more}"), expected);
    }
}

#[test]
fn a_stray_line_of_a_key_is_not_quoted_in_its_warning() {
    for line in ["MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0whunter2", "MIGHAgEAMBMGByqGSMhunt=="] {
        let (_, warnings) = read(line);
        assert_eq!(warnings, ["d.yaml:2: this line does not begin with a setting, and is ignored"]);
    }
}
