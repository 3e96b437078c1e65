//! Streams a layer into the unpacker: one thread receives and hashes while another inflates and writes.

use std::io;

use bytes::Bytes;
use reqwest::StatusCode;
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{
    Error, ErrorKind,
    layer::Unpacker,
    manifest::Layer,
    registry::{Object, Repository},
};

/// Chunks are at most about 400 KiB, so this bounds what a fetch holds in memory.
const CHUNKS_IN_FLIGHT: usize = 8;
/// How often one layer's broken connection is picked up where it stopped.
const MAX_RESUMES: usize = 5;

/// The layer is unpacked before its digest is known to be right, so on an error the unpacker and its folder are gone.
pub async fn apply(
    repository: &mut Repository<'_>,
    layer: &Layer,
    mut unpacker: Unpacker,
) -> Result<Unpacker, Error> {
    let (sender, mut receiver) = mpsc::channel::<io::Result<Bytes>>(CHUNKS_IN_FLIGHT);
    let chunks = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
    let mut reader = SyncIoBridge::new(StreamReader::new(chunks));
    let unpacking = tokio::task::spawn_blocking(move || {
        let outcome = unpacker.apply(&mut reader);
        // Only the digest can tell a layer that was built wrong from one that was damaged on the way.
        if outcome
            .as_ref()
            .err()
            .is_none_or(|error| error.kind == ErrorKind::InvalidImage)
        {
            io::copy(&mut reader, &mut io::sink())?;
        }
        outcome.map(|()| unpacker)
    });
    let received = receive(repository, layer, sender).await;
    let unpacked = unpacking.await?;
    if let Err(error) = received {
        tokio::task::spawn_blocking(|| drop(unpacked)).await?;
        return Err(error);
    }
    unpacked
}

async fn receive(
    repository: &mut Repository<'_>,
    layer: &Layer,
    sender: mpsc::Sender<io::Result<Bytes>>,
) -> Result<(), Error> {
    let mut verifier = layer.digest.verifier();
    let mut received = 0;
    let mut resumes = 0;
    loop {
        let mut response = repository
            .get(Object::Blob(&layer.digest), received)
            .await?;
        // A server that ignores the range starts again from the top.
        let mut position = if response.status() == StatusCode::PARTIAL_CONTENT {
            received
        } else {
            0
        };
        let broken = loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return verifier.finish(),
                Err(error) => break error,
            };
            let seen = (received - position).min(chunk.len() as u64) as usize;
            position += chunk.len() as u64;
            received = received.max(position);
            if received > layer.size {
                let message = format!(
                    "it is longer than the {} bytes that the manifest says",
                    layer.size
                );
                return Err(Error::new(ErrorKind::DigestMismatch, message));
            }
            verifier.update(&chunk[seen..]);
            if sender.send(Ok(chunk.slice(seen..))).await.is_err() {
                // The unpacker hangs up only when it has failed, and it has the reason.
                return Ok(());
            }
        };
        resumes += 1;
        if resumes > MAX_RESUMES {
            return Err(Error::unreachable(broken)
                .context(format!("broke off at byte {received} of {}", layer.size)));
        }
    }
}
