//! What an HTTP client may send, and for how long.

use std::io::{Read, Write};

use crate::harness::{Broker, Connection, eventually};

const MAX_CONNECTIONS: usize = 64;

/// All that comes back before the broker closes, which a reset may cut short.
fn exchange(broker: &Broker, request: &str) -> String {
    let (mut stream, mut reply) = (Connection::open(&broker.http_address()).stream, Vec::new());
    _ = stream.write_all(request.as_bytes());
    _ = stream.read_to_end(&mut reply);
    String::from_utf8(reply).unwrap()
}

fn status(broker: &Broker, request: &str) -> u16 {
    let reply = exchange(broker, request);
    reply.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or_else(|| panic!("{reply:?}"))
}

#[test]
fn only_its_pages_are_served_and_only_for_reading() {
    let broker = Broker::start(&[]);
    for path in [
        "/",
        "/metrics",
        "/metrics/kafka",
        "/metrics/clients",
        "/slow-requests",
        "/healthz",
        "/readyz",
    ] {
        assert_eq!(status(&broker, &format!("GET {path}?any=thing HTTP/1.1\r\n\r\n")), 200);
        let head = exchange(&broker, &format!("HEAD {path} HTTP/1.1\r\n\r\n"));
        assert!(head.starts_with("HTTP/1.1 200") && head.ends_with("\r\n\r\n"), "{head}");
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            // The answer does not wait for the body.
            let request = format!("{method} {path} HTTP/1.1\r\nContent-Length: 9000000000\r\n\r\n");
            assert_eq!(status(&broker, &request), 405);
        }
    }
    for path in ["/data/meta.properties", "/../data/meta.properties", "/metrics/"] {
        assert_eq!(status(&broker, &format!("GET {path} HTTP/1.1\r\n\r\n")), 404);
    }
    assert_eq!(status(&broker, "\0\0\0\n\0\u{12}\0\0\0\0\0\u{1}\0\0"), 400);
}

#[test]
fn a_head_beyond_16_kib_is_refused() {
    let broker = Broker::start(&[]);
    let with = |bytes| format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "c".repeat(bytes));
    assert_eq!(status(&broker, &with(16_000)), 200);
    assert_eq!(status(&broker, &with(17_000)), 431);
}

#[test]
fn a_connection_carries_one_request() {
    let broker = Broker::start(&[]);
    let reply = exchange(&broker, &"GET /healthz HTTP/1.1\r\n\r\n".repeat(2));
    assert_eq!(reply.matches("200 OK").count(), 1);
}

#[test]
fn a_request_that_trickles_in_for_ever_is_cut_off() {
    let broker = Broker::start(&[]);
    let mut connection = Connection::open(&broker.http_address());
    connection.write(b"GET /healthz HTTP/1.1\r\nCookie: ");
    eventually("the broker closes", || connection.stream.write_all(b"c").is_err());
}

#[test]
fn silent_connections_give_way_to_a_health_check() {
    let mut broker = Broker::new(&[]);
    broker.set_env("KRING_LOG", "kring::server::http=debug");
    broker.restart();
    let open = |_| Connection::open(&broker.http_address());
    let mut silent: Vec<_> = (0..MAX_CONNECTIONS + 10).map(open).collect();
    assert_eq!(broker.get("/healthz"), (200, "ok\n".into()));
    assert!(silent[..11].iter_mut().all(Connection::gets_closed));
    // On a slow machine the others may have run out of time, but these were closed to make room.
    assert!(silent[11..].iter_mut().all(Connection::gets_closed));
    assert!(broker.log().matches("time is up").count() < MAX_CONNECTIONS, "{}", broker.log());
}
