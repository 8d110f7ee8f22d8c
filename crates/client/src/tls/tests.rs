use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use super::*;

const SECRET: &str = "hunter2";

/// A certificate and its key, each on one line as a properties file leaves them.
fn pem(last_year: i32) -> (String, String) {
    let (key, mut parameters) = (KeyPair::generate().unwrap(), CertificateParams::default());
    parameters.not_after = date_time_ymd(last_year, 1, 1);
    let certificate = parameters.self_signed(&key).unwrap().pem();
    (certificate.replace('\n', " "), key.serialize_pem().replace('\n', " "))
}

fn read(lines: &str) -> Result<ClientConfig, Fault> {
    let given: BTreeMap<_, _> = lines.lines().filter_map(|line| line.split_once('=')).collect();
    client_config(&Settings::gather(|key| given.get(key).copied()))
}

#[test]
fn a_store_that_cannot_be_used_says_what_to_do() {
    let ((certificate, key), (_, other_key), expired) = (pem(2100), pem(2100), pem(2020));
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, contents: &[u8]| {
        std::fs::write(folder.path().join(name), contents).unwrap();
        folder.path().join(name).display().to_string()
    };
    let store = |name, contents: &[u8]| format!("{KEY_STORE}={}", file(name, contents));
    let base = format!("{TRUST_STORE}={}\n", file("trusted", certificate.as_bytes()));
    let sound = store("sound", format!("{certificate}{key}").as_bytes());
    let inline_trust = |text: &str| format!("{TRUST_STORE}=\nssl.truststore.certificates={text}");
    assert!(read(&format!("{base}{sound}")).is_ok());
    assert!(read(&format!("{base}{sound}\nssl.key.password=")).is_ok());
    for (more, expected) in [
        (store("jks", b"\xfe\xed\xfe\xed\0\0\0\x02"), "is a damaged JKS file"),
        (store("jceks", b"\xce\xce\xce\xce"), "keytool -importkeystore"),
        (store("empty", b""), "cannot be read as PEM, JKS or PKCS#12"),
        (store("keyless", certificate.as_bytes()), "holds no private key"),
        (store("bare", key.as_bytes()), "holds no certificate"),
        (store("mixed", format!("{certificate}{other_key}").as_bytes()), "not its first"),
        (store("old", format!("{}{}", expired.0, expired.1).as_bytes()), "2020-01-01T00:00:00Z"),
        (format!("{sound}\nssl.key.password={SECRET}"), "not encrypted"),
        (format!("{KEY_STORE}=/nowhere"), "names /nowhere, which cannot be read"),
        (format!("{KEY_STORE}=-----BEGIN {SECRET}"), "takes a path"),
        (format!("ssl.keystore.password={SECRET}"), "needs a JKS or PKCS#12 file"),
        (format!("ssl.keystore.key={key}"), "needs ssl.keystore.certificate.chain"),
        (format!("ssl.truststore.certificates={certificate}"), "cannot be set beside"),
        (inline_trust(&certificate[..100]), "no end"),
        (inline_trust("-----BEGIN CERTIFICATE----- AAAA -----END "), "damaged"),
        (format!("ssl.truststore.password={SECRET}"), "is PEM"),
        ("ssl.enabled.protocols=TLSv1,TLSv1.1".into(), "TLSv1.2 or TLSv1.3"),
        ("ssl.protocol=TLSv1.2\nssl.enabled.protocols=TLSv1.3".into(), "up to ssl.protocol"),
        ("ssl.protocol=TLSv1.2\nssl.cipher.suites=TLS_AES_128_GCM_SHA256".into(), "a suite for it"),
        ("ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA".into(), "TLS_AES_256_GCM_SHA384"),
    ] {
        let complaint = read(&format!("{base}{more}")).expect_err(&more).complaint;
        assert!(complaint.contains(expected) && !complaint.contains(SECRET), "{more}: {complaint}");
    }
}

#[test]
fn suites_are_offered_in_the_order_given_without_those_that_only_java_has() {
    let list = "TLS_RSA_WITH_AES_128_CBC_SHA, tls_aes_128_gcm_sha256, TLS_AES_256_GCM_SHA384";
    let settings = Settings::gather(|key| (key == "ssl.cipher.suites").then_some(list));
    let offer = Offer::read(&settings).unwrap();
    let names = offer.provider.cipher_suites.iter().map(|it| format!("{:?}", it.suite()));
    assert!(names.eq(["TLS13_AES_128_GCM_SHA256", "TLS13_AES_256_GCM_SHA384"]));
}
