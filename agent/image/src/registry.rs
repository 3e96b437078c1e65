//! Reads one repository through the OCI distribution API, trying each endpoint and each login in turn.

mod challenge;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use reqwest::{
    Response, StatusCode, Url,
    header::{self, HeaderMap, HeaderValue},
};

use crate::{
    Error, ErrorKind, containerd,
    credentials::{Keyring, Login},
    daemon::Daemon,
    digest::Digest,
    endpoint::{self, Endpoint},
    name::Name,
    provider::{self, NodeLogins},
    transport::{Clients, Proxies},
};
use challenge::Challenge;

const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";
/// Registries need not accept manifests above 4 MiB; image configs with long histories are larger.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;
const MAX_REDIRECTS: usize = 10;
const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Copy)]
pub enum Object<'a> {
    Tag(&'a str),
    Manifest(&'a Digest),
    Blob(&'a Digest),
}

struct Session {
    endpoint: Endpoint,
    /// What this endpoint last accepted.
    authorization: Option<HeaderValue>,
    /// Kept so that a dead mirror costs one time-out, not one for each layer.
    unreachable: Option<Error>,
}

/// What only the server that is first asked may see. Blobs are often served by an object store that it redirects to.
#[derive(Default)]
struct Private {
    headers: HeaderMap,
    /// To be posted.
    form: Option<String>,
}

pub struct Repository<'a> {
    name: Name,
    sessions: Vec<Session>,
    clients: &'a Clients,
    proxies: Proxies,
    containerd: containerd::Config,
    pull_secrets: &'a [Vec<u8>],
    node_logins: tokio::sync::OnceCell<NodeLogins>,
}

impl<'a> Repository<'a> {
    /// Reads the host's settings afresh, as containerd does for each pull: an earlier package may have changed them.
    pub async fn open(
        name: Name,
        mirrors: &Arc<BTreeMap<String, Vec<String>>>,
        clients: &'a Clients,
        pull_secrets: &'a [Vec<u8>],
    ) -> Result<Self, Error> {
        let (registry, mirrors) = (name.registry.clone(), mirrors.clone());
        let read = tokio::task::spawn_blocking(move || {
            let daemon = Daemon::find("containerd");
            let path = daemon
                .flag("--config")
                .or(daemon.flag("-c"))
                .unwrap_or("/etc/containerd/config.toml");
            let config = containerd::Config::load(Path::new(path))?;
            let ours = std::env::vars_os()
                .filter_map(|(k, v)| Some((k.into_string().ok()?, v.into_string().ok()?)));
            let proxies = [&ours.collect(), &daemon.environment]
                .into_iter()
                .find_map(Proxies::from_environment);
            let mirrors = mirrors.get(&registry).map_or(&[][..], Vec::as_slice);
            endpoint::discover(&registry, mirrors, &config)
                .map(|found| (found, proxies.unwrap_or_default(), config))
        });
        let (endpoints, proxies, containerd) = read.await??;
        let session = |endpoint| Session {
            endpoint,
            authorization: None,
            unreachable: None,
        };
        let sessions = endpoints.into_iter().map(session).collect();
        Ok(Self {
            name,
            sessions,
            clients,
            proxies,
            containerd,
            pull_secrets,
            node_logins: Default::default(),
        })
    }

    /// A manifest or an image config, checked against the digest that it was asked by.
    pub async fn document(&mut self, object: Object<'_>) -> Result<Vec<u8>, Error> {
        let content = body(self.get(object, 0).await?).await?;
        if let Object::Manifest(digest) | Object::Blob(digest) = object {
            digest.verify(&content)?;
        }
        Ok(content)
    }

    /// The first endpoint's answer that is a success. With an `offset` that is 206 if the range was honoured.
    pub async fn get(&mut self, object: Object<'_>, offset: u64) -> Result<Response, Error> {
        let mut failures = Vec::new();
        for index in 0..self.sessions.len() {
            let session = &self.sessions[index];
            let capable = if matches!(object, Object::Tag(_)) {
                session.endpoint.resolves
            } else {
                session.endpoint.pulls
            };
            if !capable {
                continue;
            }
            let outcome = match &session.unreachable {
                Some(error) => Err(error.clone()),
                None => self.ask(session, object, offset).await,
            };
            let session = &mut self.sessions[index];
            match outcome {
                Ok((response, authorization)) => {
                    session.authorization = authorization;
                    return Ok(response);
                }
                Err(error) => {
                    session.unreachable =
                        (error.kind == ErrorKind::Unreachable).then(|| error.clone());
                    failures
                        .push(error.context(session.endpoint.root.origin().ascii_serialization()));
                }
            }
        }
        Err(most_telling(failures))
    }

    async fn ask(
        &self,
        session: &Session,
        object: Object<'_>,
        offset: u64,
    ) -> Result<(Response, Option<HeaderValue>), Error> {
        let endpoint = &session.endpoint;
        let mut headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(ACCEPT))]);
        let range = (offset > 0)
            .then(|| HeaderValue::try_from(format!("bytes={offset}-")).expect("it is ASCII"));
        headers.extend(range.map(|range| (header::RANGE, range)));
        let send = async |authorization: Option<HeaderValue>| {
            let mut private = Private {
                headers: endpoint.headers.clone(),
                form: None,
            };
            private
                .headers
                .extend(authorization.map(|value| (header::AUTHORIZATION, value)));
            self.send(endpoint, self.url(endpoint, object), &headers, private)
                .await
        };
        let mut response = send(session.authorization.clone()).await?;
        if !is_refusal(response.status()) {
            return Ok((successful(response).await?, session.authorization.clone()));
        }

        let challenge = Challenge::of(response.headers());
        let mut problems = Vec::new();
        let mut tried = Vec::new();
        // Providers are slow and may call a cloud, so they are asked only once the pull secrets have failed.
        for from_node in [false, true] {
            let logins: Vec<_> = if from_node {
                let image = self.image(&self.name.registry);
                let node = self
                    .node_logins
                    .get_or_init(|| provider::node_logins(&image))
                    .await;
                problems.extend(node.problems.iter().cloned());
                node.logins
                    .iter()
                    .cloned()
                    .map(Some)
                    .chain([None])
                    .collect()
            } else {
                self.given_logins(endpoint, &mut problems)
                    .into_iter()
                    .map(Some)
                    .collect()
            };
            for login in logins {
                if tried.contains(&login) {
                    continue;
                }
                let authorization = self.authorize(endpoint, &challenge, login.as_ref()).await?;
                tried.push(login);
                if authorization.is_some() {
                    response = send(authorization.clone()).await?;
                    if !is_refusal(response.status()) {
                        return Ok((successful(response).await?, authorization));
                    }
                }
            }
        }
        problems.push(match tried.iter().flatten().count() {
            0 => "no pull secret or credential provider has a login for this image".to_owned(),
            count => format!("refused each of {count} login(s) for this image"),
        });
        Err(Error::new(
            ErrorKind::Unauthorized,
            format!("{}; {}", failure(response).await, problems.join("; ")),
        ))
    }

    fn image(&self, host: &str) -> String {
        format!("{host}/{}", self.name.repository)
    }

    /// As with containerd, a mirror is offered the image's logins too.
    fn given_logins(&self, endpoint: &Endpoint, problems: &mut Vec<String>) -> Vec<Login> {
        let images = [
            self.image(&endpoint.host()),
            self.image(&self.name.registry),
        ];
        let mut logins = Vec::new();
        for (index, secret) in self.pull_secrets.iter().enumerate() {
            match Keyring::parse(secret) {
                Some(keyring) => {
                    logins.extend(images.iter().flat_map(|image| keyring.lookup(image)))
                }
                None => problems.push(format!("pull secret {} is not a Docker config", index + 1)),
            }
        }
        logins.extend(self.containerd.login(&endpoint.host()).cloned());
        logins
    }

    async fn authorize(
        &self,
        endpoint: &Endpoint,
        challenge: &Challenge,
        login: Option<&Login>,
    ) -> Result<Option<HeaderValue>, Error> {
        let send = async |url: Url, private: Private| {
            self.send(endpoint, url, &HeaderMap::new(), private).await
        };
        challenge
            .answer(login, &endpoint.root, &self.name.repository, send)
            .await
    }

    fn url(&self, endpoint: &Endpoint, object: Object<'_>) -> Url {
        let tail = match object {
            Object::Tag(tag) => format!("manifests/{tag}"),
            Object::Manifest(digest) => format!("manifests/{digest}"),
            Object::Blob(digest) => format!("blobs/{digest}"),
        };
        let mut url = endpoint.root.clone();
        url.set_path(&format!(
            "{}/{}/{tail}",
            endpoint.root.path().trim_end_matches('/'),
            self.name.repository
        ));
        // Tells a mirror which registry it stands in for.
        let registry = self.name.registry.as_str();
        if endpoint.host() != registry && endpoint.host() != "registry-1.docker.io" {
            url.query_pairs_mut().append_pair("ns", registry);
        }
        url
    }

    /// Follows redirects.
    async fn send(
        &self,
        endpoint: &Endpoint,
        mut url: Url,
        headers: &HeaderMap,
        private: Private,
    ) -> Result<Response, Error> {
        let (home, nothing) = (url.origin(), Private::default());
        for _ in 0..MAX_REDIRECTS {
            let client = self.clients.get(&url, &endpoint.tls, &self.proxies).await?;
            let private = if url.origin() == home {
                &private
            } else {
                &nothing
            };
            let request = match &private.form {
                Some(form) => client
                    .post(url.clone())
                    .header(header::CONTENT_TYPE, FORM)
                    .body(form.clone()),
                None => client.get(url.clone()),
            };
            let request = request
                .headers(headers.clone())
                .headers(private.headers.clone());
            let response = request.send().await.map_err(Error::unreachable)?;
            let location = response
                .headers()
                .get(header::LOCATION)
                .filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            format!("more than {MAX_REDIRECTS} redirects"),
        ))
    }
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

async fn successful(response: Response) -> Result<Response, Error> {
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(failure(response).await)
    }
}

/// The status, with the registry's own words if it has any.
async fn failure(response: Response) -> Error {
    let status = response.status();
    let kind = match status {
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::TOO_MANY_REQUESTS => ErrorKind::RateLimited,
        _ if is_refusal(status) => ErrorKind::Unauthorized,
        _ => ErrorKind::Unreachable,
    };
    let json = body(response)
        .await
        .ok()
        .and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
    match json
        .as_ref()
        .and_then(|json| json.pointer("/errors/0/message")?.as_str())
    {
        Some(words) => Error::new(kind, format!("{status} ({words:.200})")),
        None => Error::new(kind, status.to_string()),
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Error::unreachable)? {
        if content.len() + chunk.len() > MAX_DOCUMENT_BYTES {
            let message = format!(
                "a manifest or config is over the limit of {} MiB",
                MAX_DOCUMENT_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}

/// A mirror's "not found" says less than the registry's "unauthorized", and more than a registry out of reach.
fn most_telling(failures: Vec<Error>) -> Error {
    let weight = |kind: &ErrorKind| match kind {
        ErrorKind::Unreachable => 0,
        ErrorKind::NotFound => 1,
        _ => 2,
    };
    let Some(kind) = failures
        .iter()
        .map(|failure| failure.kind)
        .max_by_key(weight)
    else {
        return Error::new(
            ErrorKind::Unreachable,
            "hosts.toml gives no host the `resolve` and `pull` capabilities",
        );
    };
    let mut messages: Vec<_> = failures
        .into_iter()
        .map(|failure| failure.message)
        .collect();
    messages.dedup();
    Error::new(kind, messages.join("; "))
}
