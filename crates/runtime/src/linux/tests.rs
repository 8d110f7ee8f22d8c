//! No event is lost between tasks, threads and sockets. A lost one makes a test hang.

use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::thread;

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use crate::*;

fn run<F: Future<Output = ()> + 'static>(main: impl FnOnce() -> F + Send + 'static) {
    start_executor("test".into(), Default::default(), main).unwrap().join().unwrap().unwrap();
}

fn connected() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

#[test]
fn two_executors_wake_each_other_however_their_sleeps_fall() {
    let ((there, mut asked), (back, mut answered)) = (mpsc::channel(1), mpsc::channel(1));
    let echo = start_executor("echo".into(), Default::default(), async move || {
        while let Some(number) = asked.recv().await {
            back.send(number).await.unwrap();
        }
    });
    run(async move || {
        for number in 0..5000 {
            there.send(number).await.unwrap();
            assert_eq!(answered.recv().await, Some(number));
        }
    });
    echo.unwrap().join().unwrap().unwrap();
}

#[test]
fn tasks_that_always_have_work_keep_no_socket_waiting() {
    let (mut peer, stream) = connected();
    let echo = thread::spawn(move || {
        let mut byte = [0];
        peer.read_exact(&mut byte).unwrap();
        peer.write_all(&byte).unwrap();
    });
    run(async move || {
        let is_done = Rc::new(Cell::new(false));
        let busy = async |is_done: Rc<Cell<bool>>| {
            while !is_done.get() {
                yield_if_needed().await;
            }
        };
        spawn(busy(Rc::clone(&is_done)));
        spawn_background(busy(Rc::clone(&is_done)));
        let (socket, mut buffer) = (Socket::adopt(stream).unwrap(), BytesMut::with_capacity(8));
        socket.send_all(&mut ["a".into()], false).await.unwrap();
        socket.expect_silence();
        socket.receive(&mut buffer, 8).await.unwrap();
        assert_eq!(buffer, "a");
        is_done.set(true);
    });
    echo.join().unwrap();
}

#[test]
fn the_end_of_a_stream_is_seen_although_it_came_with_the_last_bytes() {
    let (mut peer, stream) = connected();
    peer.write_all(b"last").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    run(async move || {
        let (socket, mut buffer) = (Socket::adopt(stream).unwrap(), BytesMut::with_capacity(8));
        socket.expect_silence();
        assert_eq!(socket.receive(&mut buffer, 8).await.unwrap(), 4);
        let end = socket.receive(&mut buffer, 8).await.unwrap_err();
        assert_eq!(end.kind(), ErrorKind::UnexpectedEof);
    });
}

#[test]
fn what_an_abandoned_connection_has_not_delivered_never_arrives() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    run(async move || {
        let socket = Socket::connect(address).await.unwrap();
        // The peer reads nothing, so the end of this stays in the sender's buffer.
        while socket.raw().send(&[0; 1 << 16]).is_ok() {}
    });
    let (mut peer, _) = listener.accept().unwrap();
    let end = peer.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(end.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn background_work_ends_with_the_wait_for_it() {
    run(async || {
        let (held, released) = oneshot::channel::<()>();
        let work = in_background(async move {
            let _held = held;
            std::future::pending::<()>().await;
        });
        assert_eq!(work.now_or_never(), None);
        assert!(released.await.is_err());
    });
}

#[test]
fn bytes_that_arrive_before_a_task_has_taken_the_last_are_seen() {
    let (mut peer, stream) = connected();
    peer.set_nodelay(true).unwrap();
    run(async move || {
        let (socket, mut buffer) = (Socket::adopt(stream).unwrap(), BytesMut::with_capacity(8));
        socket.expect_silence();
        let mut late = Box::pin(socket.receive(&mut buffer, 8));
        assert!(late.as_mut().now_or_never().is_none());
        for byte in [b"a", b"b"] {
            peer.write_all(byte).unwrap();
            for _ in 0..10 {
                next_pass().await;
            }
        }
        late.await.unwrap();
        while buffer.len() < 2 {
            socket.receive(&mut buffer, 8).await.unwrap();
        }
        assert_eq!(buffer, "ab");
    });
}
