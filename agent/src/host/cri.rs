//! The one call of the Container Runtime Interface that the health check makes: `Status`, as the kubelet asks it.

use anyhow::{Context, Result, bail};
use prost::{Message, bytes::Bytes};
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

/// A host can have a containerd that serves only Docker, beside the kubelet's runtime.
const SOCKETS: [&str; 4] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
];
/// gRPC puts a flag and a length before each message. The request is empty.
const PREFIX: [u8; 5] = [0; 5];

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<RuntimeStatus>,
}

#[derive(Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
}

#[derive(Message)]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(bool, tag = "2")]
    pub status: bool,
    #[prost(string, tag = "4")]
    pub message: String,
}

pub async fn conditions() -> Result<Vec<Condition>> {
    for socket in SOCKETS {
        if let Ok(stream) = UnixStream::connect(socket).await {
            return status(stream).await.context(socket);
        }
    }
    bail!("no runtime listens on its socket")
}

async fn status(stream: UnixStream) -> Result<Vec<Condition>> {
    let (client, connection) = h2::client::handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = http::Request::post("http://localhost/runtime.v1.RuntimeService/Status")
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (response, mut body) = client
        .ready()
        .await?
        .send_request(request.body(())?, false)?;
    body.send_data(Bytes::from_static(&PREFIX), true)?;

    let (head, mut body) = response.await?.into_parts();
    if let Some(message) = head.headers.get("grpc-message") {
        bail!("{}", message.to_str()?);
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await {
        bytes.extend(chunk?);
    }
    let response =
        StatusResponse::decode(bytes.get(PREFIX.len()..).context("its answer is empty")?)?;
    Ok(response
        .status
        .context("its answer has no status")?
        .conditions)
}
