//! TLS and SASL against launched brokers, with stores that `openssl` makes.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustix::process::Signal;

use crate::lab::{Lab, fates, number};

const SECRET: &str = "hunter2";
const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer";
/// Requests and replies span several TLS records.
const WORKLOAD: &str = "messageSize: 40000\nwarmup: 0s\nlatenessLimit: 1h\nconsumerMode: assigned\n\
    producerRate: 50\nduration: 300ms\n";
const STORES: &str = "
    new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -subj /CN=$name -keyout $name.key -out $name.crt \"$@\"; cat $name.crt $name.key >$name.pem; }
    signed='-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE'
    new ca
    new stranger
    new broker $signed -addext subjectAltName=IP:127.0.0.1
    new nameless $signed
    new client $signed
    openssl pkcs8 -topk8 -v2 aes256 -in client.key -passout pass:hunter2 -out locked.key
    openssl pkcs12 -export -in client.crt -inkey client.key -passout pass:hunter2 -out client.p12
    openssl pkcs12 -export -nokeys -in ca.crt -passout pass:hunter2 -out ca.p12";
const PEM_FILES: &str = "ssl.truststore.location=ca.crt\nssl.keystore.location=client.pem";
const PKCS12: &str = "ssl.truststore.location=ca.p12\nssl.truststore.password=hunter2\n\
    ssl.keystore.location=client.p12\nssl.keystore.password=hunter2";

fn lab_with_stores() -> Lab {
    let lab = Lab::new();
    let made = Command::new("sh").args(["-ec", STORES]).current_dir(lab.path("")).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    lab.write("w.yaml", WORKLOAD);
    lab
}

fn write_broker_settings(lab: &Lab, name: &str, more: &str) {
    let (own, trusted) = (lab.path(format!("{name}.pem")), lab.path("ca.crt"));
    let stores = format!(
        "ssl.keystore.type=PEM\nssl.keystore.location={}\n\
         ssl.truststore.type=PEM\nssl.truststore.location={}",
        own.display(),
        trusted.display()
    );
    lab.write("server.properties", format!("{stores}\n{more}"));
}

fn write_driver(lab: &Lab, common: &str, consumer: &str) {
    let [common, consumer] = [common, consumer].map(|lines| lines.replace('\n', "\n  "));
    let common = format!("{common}\n  socket.connection.setup.timeout.ms=60000");
    lab.write("d.yaml", format!("commonConfig: |\n  {common}\nconsumerConfig: |\n  {consumer}\n"));
}

fn login(mechanism: &str, user: &str, password: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
    format!(
        "security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n\
         sasl.jaas.config=org.apache.kafka.common.security.{module}LoginModule required \\\n\
         username=\"{user}\" password=\"{password}\";"
    )
}

#[track_caller]
fn expect_a_healthy_run(lab: &Lab, flags: &str) {
    let run =
        lab.command(&format!("run w.yaml --driver d.yaml --output r.json --html r.html {flags}"));
    run.expect_health();
    let result = lab.json("r.json");
    let [acked, faults @ ..] = fates(&result);
    assert!(
        acked > 0 && faults == [0; 3] && number(&result, "/measured/delivered") == acked as f64
    );
    assert!(![run.output, lab.read("r.json"), lab.read("r.html")].concat().contains(SECRET));
}

#[track_caller]
fn expect_refusal(lab: &Lab, flags: &str, code: i32, text: &str) {
    let run = lab.command(&format!("run w.yaml --driver d.yaml --output r.json {flags}"));
    run.expect(code, text);
    assert!(![run.output, lab.read("r.json")].concat().contains(SECRET));
}

/// Gives its address. It hands out unsigned tokens until the test process ends.
fn start_issuer() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let [header, claims] = [r#"{"alg":"none"}"#, r#"{"sub":"di","exp":4102444800}"#]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let body = format!(r#"{{"access_token":"{header}.{claims}."}}"#);
    let length = body.len();
    let reply =
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            _ = socket.read(&mut [0]);
            _ = socket.write_all(reply.as_bytes());
            // Closing it with unread bytes would reset the connection.
            _ = io::copy(&mut socket, &mut io::sink());
        }
    });
    url
}

fn every_store_and_mechanism_gets_in(product: &str) {
    let lab = lab_with_stores();
    let listener = "listener.name.sasl_ssl";
    let modules = "sasl.jaas.config=org.apache.kafka.common.security";
    let settings = format!(
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER\n\
         {listener}.ssl.client.auth=required\n\
         {listener}.plain.{modules}.plain.PlainLoginModule required user_al=\"{SECRET}\";\n\
         {listener}.oauthbearer.{modules}.oauthbearer.OAuthBearerLoginModule required;\n\
         {listener}.oauthbearer.sasl.server.callback.handler.class={OAUTH}.internals.unsecured.\
         OAuthBearerUnsecuredValidatorCallbackHandler\n\
         {listener}.scram-sha-256.{modules}.scram.ScramLoginModule required;\n\
         {listener}.scram-sha-512.{modules}.scram.ScramLoginModule required;"
    );
    write_broker_settings(&lab, "broker", &settings);
    let [plain, short, long] =
        [("PLAIN", "al"), ("SCRAM-SHA-256", "b=o,b"), ("SCRAM-SHA-512", "cy")]
            .map(|(mechanism, user)| login(mechanism, user, SECRET));

    // This run has its two users created, and keeps the broker up for the others.
    write_driver(&lab, &format!("{PEM_FILES}\n{short}"), &long);
    lab.write(
        "host.yaml",
        "messageSize: 100\nwarmup: 0s\nconsumerMode: assigned\nproducerRate: 1\nduration: 1h\n\
         events: [{at: 0s, exec: echo $BOOTSTRAP_SERVERS > address; echo is $((0 + 1)) up}]",
    );
    let mut host = lab.start(&format!(
        "run host.yaml --driver d.yaml --launch {product}:1 --broker-config server.properties \
         --allow-exec --output host.json"
    ));
    host.await_text("is 1 up");
    let server = &format!("--bootstrap-server {}", lab.read("address").trim());

    let inline = |name| lab.read(name).trim().replace('\n', " \\\n");
    let inline = format!(
        "ssl.truststore.certificates={}\nssl.keystore.certificate.chain={}\nssl.keystore.key={}\n\
         ssl.key.password={SECRET}\nssl.enabled.protocols=TLSv1.2",
        inline("ca.crt"),
        inline("client.crt"),
        inline("locked.key")
    );
    let token = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n\
         sasl.jaas.config={OAUTH}.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=di;"
    );
    let token_from = |url: &str| {
        format!(
            "{token}\nsasl.login.callback.handler.class={OAUTH}.OAuthBearerLoginCallbackHandler\n\
             sasl.oauthbearer.client.credentials.client.id=di\n\
             sasl.oauthbearer.client.credentials.client.secret={SECRET}\n\
             sasl.oauthbearer.token.endpoint.url={url}"
        )
    };
    let (issued, without_issuer) = (token_from(&start_issuer()), token_from("file:/nowhere"));
    for (stores, producer, consumer) in
        [(PKCS12, &plain, &short), (&inline, &long, &token), (PEM_FILES, &issued, &issued)]
    {
        write_driver(&lab, &format!("{stores}\n{producer}"), consumer);
        expect_a_healthy_run(&lab, server);
    }

    for (change, code, text) in [
        (login("PLAIN", "al", "hunter22"), 1, "cannot log in as \"al\" with PLAIN"),
        (login("SCRAM-SHA-512", "cy", "hunter22"), 1, "SaslAuthenticationFailed"),
        (without_issuer, 1, "cannot get a token from /nowhere"),
        ("ssl.truststore.location=stranger.crt".into(), 1, "an issuer in the trust store"),
        ("ssl.keystore.location=".into(), 1, "cannot reach a broker"),
        (format!("{PKCS12}2"), 2, "ssl.keystore.password does not open"),
    ] {
        write_driver(&lab, &format!("{PEM_FILES}\n{plain}\n{change}"), "");
        expect_refusal(&lab, server, code, text);
    }
    host.signal(Signal::INT);
    let hosted = host.finish();
    hosted.expect(3, "interrupted");
    assert!(![hosted.output, lab.read("host.json")].concat().contains(SECRET));
}

#[test]
fn kafka_takes_every_store_and_mechanism() {
    every_store_and_mechanism_gets_in("kafka");
}

#[test]
fn kring_takes_every_store_and_mechanism() {
    every_store_and_mechanism_gets_in("kring");
}

#[test]
fn kring_is_trusted_by_its_issuer_or_by_itself_and_its_name_is_checked_unless_that_is_turned_off() {
    let lab = lab_with_stores();
    let launch = "--launch kring:1 --broker-config server.properties";
    for (own, trusted) in [("nameless", "ca.crt"), ("stranger", "stranger.crt")] {
        write_broker_settings(&lab, own, "");
        let common = format!("security.protocol=SSL\nssl.truststore.location={trusted}");
        write_driver(&lab, &common, "");
        expect_refusal(&lab, launch, 1, "subject alternative names");
        write_driver(&lab, &format!("{common}\nssl.endpoint.identification.algorithm="), "");
        expect_a_healthy_run(&lab, launch);
    }
    // Without the check of its name, a stranger is still refused.
    lab.write("d.yaml", lab.read("d.yaml").replace("stranger.crt", "ca.crt"));
    expect_refusal(&lab, launch, 1, "an issuer in the trust store");
    expect_refusal(&lab, "--launch kring:1", 2, "need their ssl.keystore settings");
}
