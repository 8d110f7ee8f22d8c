//! A GET without TLS.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub struct NoSuchPage;

impl std::fmt::Display for NoSuchPage {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("there is no such page")
    }
}

pub async fn get(address: &str, path: &str, patience: Duration) -> Result<Bytes> {
    let exchange = async {
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = http1::handshake(stream).await?;
        let request =
            Request::get(path).header(header::HOST, address).body(Empty::<Bytes>::new())?;
        let body = async move {
            let reply = sender.send_request(request).await?;
            ensure!(reply.status() != StatusCode::NOT_FOUND, NoSuchPage);
            ensure!(reply.status().is_success(), "it answers {}", reply.status());
            let body = Limited::new(reply.into_body(), MAX_BODY_BYTES).collect().await;
            Ok(body.map_err(|error| anyhow!(error))?.to_bytes())
        };
        // The connection ends once the sender is gone, and its failure is the body's too.
        tokio::join!(body, connection).0
    };
    timeout(patience, exchange).await.with_context(|| format!("no answer within {patience:?}"))?
}
