//! A proxy between the product and the API server, which can stop forwarding as a failed load balancer does.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Lab, must};
use crate::layout::HUB_ADDRESS;

pub struct Proxy {
    stalls: watch::Sender<()>,
    _serving: AbortOnDropHandle<()>,
}

impl Lab {
    /// Makes the agents and the controller use a new proxy.
    pub fn put_proxy_in_front(&self) -> Proxy {
        let listener = must(self.block_on(TcpListener::bind((HUB_ADDRESS, 0))));
        let (port, stalls) = (must(listener.local_addr()).port(), watch::Sender::new(()));
        let proxy = Proxy {
            stalls: stalls.clone(),
            _serving: self.spawn(serve(listener, stalls)),
        };
        self.set_values(&[
            &format!("apiServer.host={HUB_ADDRESS}"),
            &format!("apiServer.port={port}"),
        ]);
        proxy
    }
}

impl Proxy {
    /// The connections that are open now stay open, and carry nothing more. New ones work.
    pub fn stall(&self) {
        self.stalls.send_replace(());
    }
}

async fn serve(listener: TcpListener, stalls: watch::Sender<()>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let mut stalled = stalls.subscribe();
        connections.spawn(async move {
            let Ok(mut server) = TcpStream::connect((HUB_ADDRESS, 443)).await else {
                return;
            };
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                _ = stalled.changed() => std::future::pending().await,
            }
        });
    }
}
