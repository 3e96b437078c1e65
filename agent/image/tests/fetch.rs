//! The store against a small registry on loopback, for answers that a real registry does not give on demand.
#![allow(clippy::unwrap_used)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use nodewright_image::{Error, ErrorKind, Image, Settings, Source, Store};
use serde_json::json;
use sha2::{Digest, Sha256};

/// Serves each request, as text, to `answer`, and keeps them.
struct Server {
    host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(answer: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            host: listener.local_addr().unwrap().to_string(),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                // The attempt at TLS that comes before plain HTTP.
                if !reader
                    .fill_buf()
                    .unwrap_or_default()
                    .first()
                    .is_some_and(u8::is_ascii_uppercase)
                {
                    continue;
                }
                let lines = reader
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let mut head: String = lines.map(|line| line + "\n").collect();
                let length = head
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                reader
                    .take(length.unwrap_or(0))
                    .read_to_string(&mut head)
                    .unwrap();
                requests.lock().unwrap().push(head.clone());
                let _ = stream.write_all(&answer(&head));
            }
        });
        server
    }

    fn count(&self, text: &str) -> usize {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|head| head.contains(text))
            .count()
    }

    fn source(&self) -> Source {
        Source {
            repository: format!("{}/team/pkg", self.host),
            tag: "1.0.0".into(),
            digest: None,
        }
    }
}

fn reply(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

fn layer() -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_size(5);
    header.set_mode(0o644);
    let mut builder = tar::Builder::new(Vec::new());
    builder
        .append_data(&mut header, "skyhook-package/greeting", &b"hello"[..])
        .unwrap();
    builder.into_inner().unwrap()
}

fn wants_layer(head: &str) -> bool {
    head.contains(&digest(&layer()))
}

/// A well-behaved registry that holds one image.
fn registry(head: &str) -> Vec<u8> {
    let descriptor = |content: &[u8]| json!({ "digest": digest(content), "size": content.len() });
    let manifest = json!({ "config": descriptor(b"{}"), "layers": [descriptor(&layer())] })
        .to_string()
        .into_bytes();
    if head.contains("/manifests/1.0.0") {
        return reply(200, "", &manifest);
    }
    let found = [manifest, b"{}".to_vec(), layer()]
        .into_iter()
        .find(|content| head.contains(&digest(content)));
    found.map_or_else(|| reply(404, "", b""), |content| reply(200, "", &content))
}

struct Cache {
    store: Store,
    dir: tempfile::TempDir,
}

impl Cache {
    fn new(mirrors: BTreeMap<String, Vec<String>>) -> Self {
        #[allow(deprecated, reason = "ring is the provider that the programs use")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let dir = tempfile::tempdir().unwrap();
        Self {
            store: Store::new(Settings {
                cache: dir.path().into(),
                mirrors,
            }),
            dir,
        }
    }

    /// The server is its own mirror, which spares the attempt at TLS.
    fn of(server: &Server) -> Self {
        Self::new([(server.host.clone(), vec![format!("http://{}", server.host)])].into())
    }

    async fn fetch(&self, source: &Source, secrets: &[Vec<u8>]) -> Result<Image, Error> {
        let image = self.store.fetch(source, secrets).await?;
        assert_eq!(fs::read(image.dir.join("greeting")).unwrap(), b"hello");
        Ok(image)
    }

    fn entries(&self) -> usize {
        fs::read_dir(&self.dir).unwrap().count()
    }
}

#[tokio::test]
async fn concurrent_fetches_share_one_download_and_a_cached_digest_needs_no_request() {
    let server = Server::start(registry);
    let (cache, source) = (Cache::new(BTreeMap::new()), server.source());
    let images = futures::future::try_join_all((0..4).map(|_| cache.fetch(&source, &[])))
        .await
        .unwrap();
    assert_eq!(server.count(&digest(&layer())), 1);

    let before = server.count("GET");
    cache
        .fetch(
            &Source {
                digest: Some(images[0].digest.clone()),
                ..source
            },
            &[],
        )
        .await
        .unwrap();
    assert_eq!(server.count("GET"), before);
}

#[tokio::test]
async fn collection_keeps_only_the_named_digests() {
    let server = Server::start(registry);
    let cache = Cache::of(&server);
    let image = cache.fetch(&server.source(), &[]).await.unwrap();
    fs::create_dir(image.dir.with_extension("interrupted")).unwrap();
    cache.store.collect(&[image.digest].into()).await.unwrap();
    assert!(image.dir.is_dir() && cache.entries() == 1);
    cache.store.collect(&BTreeSet::new()).await.unwrap();
    assert_eq!(cache.entries(), 0);
}

#[tokio::test]
async fn the_login_that_works_buys_a_token_which_no_redirect_sees() {
    let storage = Server::start(registry);
    let location = format!("location: http://{}/{}\r\n", storage.host, digest(&layer()));
    let server = Server::start(move |head| match head {
        _ if head.starts_with("GET /token") && head.contains("Basic dTpyaWdodA==") => {
            reply(200, "", br#"{"token":"T"}"#)
        }
        _ if !head.contains("Bearer T") => {
            reply(401, "www-authenticate: Bearer realm=\"/token\"\r\n", b"")
        }
        _ if wants_layer(head) => reply(307, &location, b""),
        _ => registry(head),
    });
    let secret =
        |password| json!({ "auths": { &server.host: { "username": "u", "password": password } } });
    let secrets = ["wrong", "right"].map(|password| secret(password).to_string().into_bytes());
    Cache::of(&server)
        .fetch(&server.source(), &secrets)
        .await
        .unwrap();
    assert_eq!((storage.count("GET"), storage.count("Bearer")), (1, 0));
}

#[tokio::test]
async fn a_token_service_may_redirect_and_only_its_own_host_sees_the_login() {
    let logins = [
        (
            json!({ "username": "u", "password": "right" }),
            "Basic dTpyaWdodA==",
        ),
        (json!({ "identitytoken": "a&b" }), "refresh_token=a%26b"),
    ];
    for (login, sign) in logins {
        let elsewhere = Server::start(|_| reply(200, "", br#"{"access_token":"T"}"#));
        let location = format!("location: http://{}/token\r\n", elsewhere.host);
        let server = Server::start(move |head| match head {
            _ if head.contains(" /old") => reply(307, "location: /new\r\n", b""),
            _ if head.contains(" /new") && head.contains(sign) => reply(302, &location, b""),
            _ if !head.contains("Bearer T") => {
                reply(401, "www-authenticate: Bearer realm=\"/old\"\r\n", b"")
            }
            _ => registry(head),
        });
        let secret = json!({ "auths": { &server.host: login } })
            .to_string()
            .into_bytes();
        Cache::of(&server)
            .fetch(&server.source(), &[secret])
            .await
            .unwrap();
        assert_eq!((elsewhere.count("GET"), elsewhere.count(sign)), (1, 0));
        assert_eq!(
            server.count("scope=repository%3Ateam%2Fpkg%3Apull"),
            1 + usize::from(sign.contains("refresh"))
        );
    }
}

#[tokio::test]
async fn a_broken_download_resumes_whether_or_not_ranges_work() {
    for ranges in [true, false] {
        let server = Server::start(move |head| match head {
            _ if ranges && head.contains("bytes=514-") => reply(206, "", &layer()[514..]),
            _ if wants_layer(head) && !head.contains("bytes=") => {
                let whole = registry(head);
                whole[..whole.len() - layer().len() + 514].to_vec()
            }
            _ => registry(head),
        });
        Cache::of(&server)
            .fetch(&server.source(), &[])
            .await
            .unwrap();
        assert_eq!(server.count("bytes=514-"), 1);
    }
}

#[tokio::test]
async fn a_mirror_that_lacks_the_image_is_passed_over() {
    let (empty, full) = (
        Server::start(|_| reply(404, "", b"")),
        Server::start(registry),
    );
    let mirrors = [&empty, &full]
        .map(|server| format!("http://{}", server.host))
        .to_vec();
    Cache::new([(empty.host.clone(), mirrors)].into())
        .fetch(&empty.source(), &[])
        .await
        .unwrap();
    assert_eq!(full.count("?ns=127.0.0.1"), 3);
}

#[tokio::test]
async fn each_fault_has_its_own_kind_and_leaves_nothing_behind() {
    type Answer = fn(&str) -> Vec<u8>;
    let faults: [(ErrorKind, Answer); 7] = [
        (ErrorKind::NotFound, |_| reply(404, "", b"")),
        (ErrorKind::RateLimited, |_| reply(429, "", b"")),
        (ErrorKind::Unreachable, |_| reply(503, "", b"")),
        (ErrorKind::Unreachable, |_| reply(200, "", b"<html>")),
        (ErrorKind::InvalidImage, |_| reply(200, "", b"{\"layers\"")),
        (ErrorKind::TooLarge, |_| {
            reply(200, "", &vec![b' '; 9 << 20])
        }),
        (ErrorKind::DigestMismatch, |head| {
            if wants_layer(head) {
                reply(200, "", &[7; 600])
            } else {
                registry(head)
            }
        }),
    ];
    for (kind, answer) in faults {
        let server = Server::start(answer);
        let cache = Cache::of(&server);
        let error = cache.fetch(&server.source(), &[]).await.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
        assert!(error.message.contains("team/pkg:1.0.0"), "{error}");
        assert_eq!(cache.entries(), 0);
    }
}
