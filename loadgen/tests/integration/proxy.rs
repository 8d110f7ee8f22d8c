//! A proxy in front of a broker that mistreats chosen Produce requests, and notes commits.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::protocol::{Decodable, decode_request_header_from_buffer};
use kring_client::{Blocking, MAX_REPLY_BYTES};

use crate::broker::Broker;

#[derive(Clone, Copy)]
pub enum Fault {
    None,
    /// Acknowledges the request, and drops it.
    Lose,
    Duplicate,
    /// Acknowledges the request, and passes it on after the next.
    Reorder,
    /// Passes the request on, and closes the connection instead of answering.
    Cut,
    Delay(Duration),
}

/// Changes a request, or a reply. It is given the key of the API, and whether this is the reply.
pub type Forgery = fn(u8, bool, &mut Vec<u8>);

/// The offsets in each OffsetCommit request.
type Commits = Vec<Vec<i64>>;

pub struct Proxy {
    address: String,
    commits: Arc<Mutex<Commits>>,
    _broker: Broker,
}

impl Proxy {
    /// `choose` is given the number of each Produce request, from 0.
    pub fn start(choose: impl Fn(usize) -> Fault + Send + Sync + 'static) -> Self {
        Self::forging(|_, _, _| {}, choose)
    }

    pub fn forging(
        forge: Forgery,
        choose: impl Fn(usize) -> Fault + Send + Sync + 'static,
    ) -> Self {
        Self::before(Broker::advertising, forge, choose)
    }

    /// `start_broker` is given the address to advertise.
    pub fn before(
        start_broker: fn(Option<&str>) -> Broker,
        forge: Forgery,
        choose: impl Fn(usize) -> Fault + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let broker = start_broker(Some(&address));
        let (upstream, count) = (broker.address.clone(), AtomicUsize::new(0));
        let next_fault = Arc::new(move || choose(count.fetch_add(1, Ordering::Relaxed)));
        let commits = Arc::<Mutex<Commits>>::default();
        let noted = commits.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (upstream, next_fault, noted) =
                    (upstream.clone(), next_fault.clone(), noted.clone());
                std::thread::spawn(move || {
                    relay(client, TcpStream::connect(upstream)?, (forge, &*next_fault), &noted)
                });
            }
        });
        Self { address, commits, _broker: broker }
    }

    pub fn commits(&self) -> Commits {
        self.commits.lock().unwrap().clone()
    }

    pub fn flag(&self) -> String {
        format!("--bootstrap-server {}", self.address)
    }
}

fn relay(
    mut client: TcpStream,
    mut broker: TcpStream,
    (forge, next_fault): (Forgery, &dyn Fn() -> Fault),
    commits: &Mutex<Commits>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut reply, mut held) = (Vec::new(), None);
    loop {
        let mut request = read_frame(&mut client)?;
        let api = request[1];
        forge(api, false, &mut request);
        if request.starts_with(&[0, 8]) {
            commits.lock().unwrap().push(committed_offsets(request.clone().into()));
        }
        let is_produce = request.starts_with(&[0, 0]);
        let fault = if is_produce { next_fault() } else { Fault::None };
        match fault {
            // The last reply serves again, under this request's correlation id.
            Fault::Lose | Fault::Reorder => reply[..4].copy_from_slice(&request[4..8]),
            _ => reply = exchange(&mut broker, &request)?,
        }
        if let Some(overtaken) = held.take() as Option<Vec<u8>> {
            exchange(&mut broker, &overtaken)?;
        }
        match fault {
            Fault::Duplicate => reply = exchange(&mut broker, &request)?,
            Fault::Reorder => held = Some(request),
            Fault::Cut => return Ok(()),
            Fault::Delay(delay) => std::thread::sleep(delay),
            Fault::None | Fault::Lose => {}
        }
        forge(api, true, &mut reply);
        write_frame(&mut client, &reply)?;
    }
}

fn committed_offsets(mut frame: Bytes) -> Vec<i64> {
    let version = decode_request_header_from_buffer(&mut frame).unwrap().request_api_version;
    let topics = OffsetCommitRequest::decode(&mut frame, version).unwrap().topics;
    topics.iter().flat_map(|topic| &topic.partitions).map(|one| one.committed_offset).collect()
}

fn exchange(stream: &mut TcpStream, request: &[u8]) -> io::Result<Vec<u8>> {
    write_frame(stream, request)?;
    read_frame(stream)
}

fn write_frame(stream: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    Blocking(stream).read_frame(MAX_REPLY_BYTES).map(Vec::from)
}
