//! A server in front of the lab's registry that can refuse requests, ask for TLS, or act as a proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use nodewright_integration::layout::{HUB_ADDRESS, REGISTRY};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

/// Starts a server, and returns its host and port. `rule` sees each request's head, and may answer in the registry's
/// place with a status and a body.
pub fn serve(
    tls: Option<Arc<ServerConfig>>,
    rule: impl Fn(&str) -> Option<(u16, &'static str)> + Send + 'static,
) -> String {
    let listener = TcpListener::bind((HUB_ADDRESS, 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A client that hangs up is the test's to notice.
            let _ = match &tls {
                Some(tls) => relay(
                    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream),
                    &rule,
                ),
                None => relay(stream, &rule),
            };
        }
    });
    address
}

fn relay(
    mut client: impl Read + Write,
    rule: impl Fn(&str) -> Option<(u16, &'static str)>,
) -> io::Result<()> {
    let mut head = String::new();
    let mut reader = BufReader::new(&mut client);
    while reader.read_line(&mut head)? > 2 {}
    if let Some((status, body)) = rule(&head) {
        let headers = format!(
            "connection: close\r\nwww-authenticate: Basic realm=lab\r\ncontent-length: {}",
            body.len()
        );
        write!(
            client,
            "HTTP/1.1 {status} Refused\r\n{headers}\r\n\r\n{body}"
        )?;
    } else {
        let mut registry = TcpStream::connect(REGISTRY)?;
        write!(registry, "{}\r\nconnection: close\r\n\r\n", head.trim_end())?;
        io::copy(&mut registry, &mut client)?;
    }
    client.flush()
}

/// A private authority, and a server that takes only clients with a certificate from it.
pub struct MutualTls {
    pub server: Arc<ServerConfig>,
    pub authority_pem: String,
    /// The certificate and its key.
    pub client_pem: String,
}

pub fn mutual_tls() -> MutualTls {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "private authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let issue = || {
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new([HUB_ADDRESS.into()])
                .unwrap()
                .signed_by(&key, &authority)
                .unwrap(),
            key,
        )
    };
    let ((server, server_key), (client, client_key)) = (issue(), issue());
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let provider = rustls::crypto::CryptoProvider::get_default().expect("the harness installs one");
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .unwrap();
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            vec![server.der().clone()],
            server_key.serialize_der().try_into().unwrap(),
        )
        .unwrap();
    MutualTls {
        server: server.into(),
        authority_pem: authority.pem(),
        client_pem: client.pem() + &client_key.serialize_pem(),
    }
}
