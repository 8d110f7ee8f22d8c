//! Waiting for work that runs in an executor's low-share queue.

use tokio::sync::oneshot;

use crate::spawn_background;

/// Runs `task` in the low-share queue, and cancels it if the returned future is dropped.
pub async fn in_background<F: Future + 'static>(task: F) -> F::Output {
    let (mut sender, output) = oneshot::channel();
    spawn_background(async move {
        tokio::select! {
            biased;
            () = sender.closed() => {}
            output = task => drop(sender.send(output)),
        }
    });
    output.await.expect("a task runs for as long as its executor")
}
