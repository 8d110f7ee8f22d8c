//! A request to ZooKeeper whose connection breaks on the way there, or on the way back.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::NO_TIMEOUTS;
use super::tree::Tree;
use crate::harness::{Cluster, ZooKeeper};

/// The write that creates the topic is the only request with this path.
const CREATION: &[u8] = b"/brokers/topics/t/partitions/0/state";

/// Relays to `server`, and cuts the client off at the first request with the mark.
fn start_relay(
    server: String,
    mark: &'static [u8],
    delivers: bool,
    has_cut: Arc<AtomicBool>,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, has_cut) = (TcpStream::connect(&server).unwrap(), has_cut.clone());
            let (mut replies, mut to_client) =
                (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut replies, &mut to_client));
            thread::spawn(move || relay_requests(client, server, mark, delivers, &has_cut));
        }
    });
    address
}

fn relay_requests(
    mut client: TcpStream,
    mut server: TcpStream,
    mark: &[u8],
    delivers: bool,
    has_cut: &AtomicBool,
) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        client.read_exact(&mut length)?;
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        client.read_exact(&mut request)?;
        let marked = request.windows(mark.len()).any(|window| window == mark);
        if marked && !has_cut.swap(true, Ordering::SeqCst) {
            client.shutdown(Shutdown::Both)?;
            if !delivers {
                return server.shutdown(Shutdown::Both);
            }
        }
        server.write_all(&[&length[..], &request].concat())?;
    }
}

#[test]
fn a_write_is_stored_once_whether_it_or_its_reply_was_lost() {
    for delivers in [false, true] {
        let connect = ZooKeeper::shared_chroot();
        let (server, chroot) = connect.split_once('/').unwrap();
        let has_cut = Arc::new(AtomicBool::new(false));
        let relay = start_relay(server.into(), CREATION, delivers, has_cut.clone());
        let cluster = Cluster::start_on(&format!("{relay}/{chroot}"), 1, &NO_TIMEOUTS);
        let tree = Tree::at(&connect);
        let fence = || tree.versions("/controller_epoch");
        let before = fence();

        let topic = cluster.client().create_topic("t", 1, 1, &[]);
        assert!(has_cut.load(Ordering::SeqCst));
        assert_ne!(fence(), before);
        assert_eq!(tree.controller_epoch(), 1);
        assert_eq!(cluster.client().partition(&topic, 0).leader_epoch, 0);
    }
}

#[test]
fn a_start_goes_on_when_its_connection_breaks() {
    for mark in [b"/cluster/id".as_slice(), b"/kring/sequence", b"/kring/claims/0"] {
        let connect = ZooKeeper::shared_chroot();
        let (server, chroot) = connect.split_once('/').unwrap();
        let has_cut = Arc::new(AtomicBool::new(false));
        let relay = start_relay(server.into(), mark, true, has_cut.clone());
        let cluster = Cluster::start_on(&format!("{relay}/{chroot}"), 1, &NO_TIMEOUTS);
        assert!(has_cut.load(Ordering::SeqCst));
        cluster.client().new_topic(1, &[]);
    }
}
