//! Stores as labs make them: by Java, around a certificate that `openssl x509 -req` has signed.

use std::fs;
use std::sync::LazyLock;

use kring_client::tls::{self, Settings};
use tempfile::TempDir;

use crate::harness::{Port, Program, Target, scratch_directory};

const CERTIFICATES: &str = "
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.crt
    openssl req -newkey rsa:2048 -nodes -subj /O=lab/CN=localhost -keyout own.key -out own.csr
    openssl x509 -req -in own.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out own.crt
    openssl pkcs12 -export -in own.crt -inkey own.key -certfile ca.crt -passout pass:a -out own.p12
    openssl pkcs8 -topk8 -v2 aes256 -in own.key -passout pass: | cat - own.crt >empty.pem";
/// Each store's file, type, password and key's password.
const STORES: [[&str; 4]; 5] = [
    ["same.jks", "JKS", "hünter2", "hünter2"],
    ["apart.jks", "JKS", "hunter2", "hunter3"],
    ["empty.jks", "JKS", "hunter2", ""],
    ["apart.p12", "PKCS12", "hunter2", "hunter3"],
    ["empty.p12", "PKCS12", "hunter2", ""],
];

fn path(name: &str) -> String {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        let folder = scratch_directory();
        Program::new("openssl", "sh").args(["-ec", CERTIFICATES]).current_dir(&folder).run();
        let java = Program::java("Restore").env("LC_ALL", "C.UTF-8").current_dir(&folder);
        java.args(["own.p12", "a"]).args(STORES.as_flattened()).run();
        folder
    });
    FOLDER.path().join(name).display().to_string()
}

fn open(file: &str, password: Option<&str>, key_password: Option<&str>) -> Result<(), String> {
    let settings = Settings::gather(|key| match key {
        "ssl.keystore.location" => Some(file),
        "ssl.keystore.password" => password,
        "ssl.key.password" => key_password,
        _ => None,
    });
    let identity = tls::identity(&settings).map_err(|it| format!("{} {}", it.key, it.complaint))?;
    identity.map(drop).ok_or("there is no key".into())
}

#[test]
fn a_key_opens_with_its_own_password_or_else_with_the_stores() {
    assert_eq!(open(&path("same.jks"), Some("hünter2"), None), Ok(()));
    assert_eq!(open(&path("empty.pem"), None, Some("")), Ok(()));
    for [name, _, password, own] in &STORES[1..] {
        let open = |password, own| open(&path(name), Some(password), own);
        assert_eq!(open(password, Some(own)), Ok(()), "{name}");
        for (password, own, expected) in [
            ("hunter4", Some(*own), "ssl.keystore.password does not open the store"),
            (password, Some("hunter4"), "ssl.key.password does not open the key"),
            (password, None, "ssl.key.password must be set: the key has its own"),
        ] {
            assert_eq!(open(password, own), Err(expected.into()), "{name}");
        }
    }
    assert!(open(&path("own.p12"), Some("a"), Some("")).unwrap_err().contains("is empty"));
}

#[test]
fn every_kind_of_key_from_keytool_opens() {
    let kinds = [
        ("JKS", "EC -groupname secp256r1"),
        ("PKCS12", "EC -groupname secp384r1"),
        ("JKS", "Ed25519"),
    ];
    for (index, (store, key)) in kinds.into_iter().enumerate() {
        let file = path(&format!("keytool-{index}"));
        let options = format!(
            "-genkeypair -storetype {store} -keyalg {key} -dname CN=own -storepass hunter2 -keypass hunter2"
        );
        Program::new("keytool", "keytool")
            .args(options.split(' '))
            .args(["-keystore", &file])
            .run();
        assert_eq!(open(&file, Some("hunter2"), None), Ok(()), "{key}");
    }
}

#[test]
fn a_jks_file_with_any_byte_changed_or_missing_is_refused() {
    let (sound, damaged) = (fs::read(path("apart.jks")).unwrap(), path("damaged.jks"));
    for index in 0..sound.len() {
        let mut changed = sound.clone();
        changed[index] ^= 0x80;
        for bytes in [&changed, &sound[..index]] {
            fs::write(&damaged, bytes).unwrap();
            assert!(open(&damaged, Some("hunter2"), Some("hunter3")).is_err(), "{index}");
        }
    }
}

/// Each store is declared as the other type, and the trust store in JKS gets no password.
#[test]
fn conformance_both_sides_show_and_accept_the_certificate_in_either_store() {
    let stores = |name, declared| {
        [
            format!("ssl.keystore.location={}", path(name)),
            format!("ssl.keystore.type={declared}"),
            "ssl.keystore.password=hunter2".into(),
            "ssl.key.password=hunter3".into(),
            format!("ssl.truststore.location={}", path("apart.jks")),
            "ssl.truststore.type=PKCS12".into(),
        ]
    };
    let port = Port::reserve();
    let address = format!("localhost:{}", port.number());
    let mut settings = Vec::from(stores("apart.p12", "JKS"));
    settings.extend([
        format!("listeners={{listeners}},SSL://{address}"),
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL".into(),
        "ssl.client.auth=required".into(),
    ]);
    let target = Target::single(&settings.iter().map(String::as_str).collect::<Vec<_>>());
    let topic = target.client().new_topic(2, &[]);
    let files = ["TLSv1.2", "TLSv1.3"].map(|version| {
        let client = format!(
            "security.protocol=SSL\nbootstrap.servers={address}\nssl.enabled.protocols={version}\n{}",
            stores("apart.jks", "PKCS12").join("\n")
        );
        fs::write(path(version), client).unwrap();
        path(version)
    });
    assert_eq!(Program::java("Secured").arg(&topic.name).args(&files).run(), "300\n300\n");
    for file in files {
        let status = ["balance", "status", "--bootstrap-server", &address, "--command-config"];
        Program::kring().args(status).arg(file).run();
    }
}
