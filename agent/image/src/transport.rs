//! HTTP clients, built on first use and kept: loading the host's authorities takes longer than a small fetch.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use reqwest::{Certificate, Client, ClientBuilder, Identity, NoProxy, Proxy, Url, redirect};

use crate::{Error, ErrorKind};

/// Short, because a dead mirror delays the next one by this much.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Silence, not total time: a large layer may take hours, and a pull-through cache is slow to start one.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// PEM contents rather than paths, so that a rotated certificate makes a new client.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    pub authorities: Vec<u8>,
    pub identity: Vec<u8>,
    pub skip_verify: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    except: Option<String>,
}

impl Proxies {
    /// `None` if the environment names no proxy.
    pub fn from_environment(environment: &BTreeMap<String, String>) -> Option<Self> {
        let get = |name: &str| {
            [name, &name.to_lowercase()]
                .iter()
                .filter_map(|name| environment.get(*name))
                .find(|v| !v.is_empty())
                .cloned()
        };
        let proxies = Self {
            http: get("HTTP_PROXY"),
            https: get("HTTPS_PROXY"),
            except: get("NO_PROXY"),
        };
        (proxies.http.is_some() || proxies.https.is_some()).then_some(proxies)
    }

    fn apply(&self, builder: ClientBuilder) -> reqwest::Result<ClientBuilder> {
        // As in Go, whose programs these variables were written for: loopback is direct, and `*.x` means `.x`.
        let except = self
            .except
            .as_deref()
            .unwrap_or_default()
            .replace("*.", ".");
        let except = NoProxy::from_string(&format!("localhost,127.0.0.0/8,::1,{except}"));
        let proxies = [
            self.http.as_ref().map(Proxy::http),
            self.https.as_ref().map(Proxy::https),
        ];
        let mut proxies = proxies.into_iter().flatten();
        proxies.try_fold(builder.no_proxy(), |builder, proxy| {
            Ok(builder.proxy(proxy?.no_proxy(except.clone())))
        })
    }
}

/// A client with no `Tls` speaks only plain HTTP.
type Key = (Option<Tls>, Proxies);

#[derive(Default)]
pub struct Clients(Mutex<HashMap<Key, Arc<tokio::sync::OnceCell<Client>>>>);

impl Clients {
    pub async fn get(&self, url: &Url, tls: &Tls, proxies: &Proxies) -> Result<Client, Error> {
        let secure = url.scheme() == "https"
            || proxies
                .http
                .as_ref()
                .is_some_and(|proxy| proxy.starts_with("https:"));
        let key = (secure.then(|| tls.clone()), proxies.clone());
        let cell = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key.clone())
            .or_default()
            .clone();
        let build = async || {
            tokio::task::spawn_blocking(move || build(&key))
                .await?
                .map_err(|error| {
                    Error::new(
                        ErrorKind::Io,
                        format!(
                            "unusable TLS or proxy settings: {}",
                            Error::unreachable(error)
                        ),
                    )
                })
        };
        cell.get_or_try_init(build).await.cloned()
    }

    /// Makes the next request read the host's authorities again; someone may be adding the missing one.
    pub fn forget(&self) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
    }
}

fn build((tls, proxies): &Key) -> reqwest::Result<Client> {
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("nodewright-agent/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            // A redirect may go from http to https, which takes another client.
            .redirect(redirect::Policy::none());
        let builder = proxies.apply(builder)?;
        match tls {
            Some(tls) if !tls.identity.is_empty() => {
                Ok(builder.identity(Identity::from_pem(&tls.identity)?))
            }
            _ => Ok::<_, reqwest::Error>(builder),
        }
    };
    let Some(tls) = tls else {
        return builder()?.tls_certs_only([]).build();
    };
    let authorities = Certificate::from_pem_bundle(&tls.authorities)?;
    let with_hosts = builder()?
        .tls_danger_accept_invalid_certs(tls.skip_verify)
        .tls_certs_merge(authorities.clone());
    // A host may have no bundle at all.
    with_hosts
        .build()
        .or_else(|_| builder()?.tls_certs_only(authorities).build())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_variable_names_no_proxy() {
        let read = |pairs: &[(&str, &str)]| {
            Proxies::from_environment(
                &pairs
                    .iter()
                    .map(|(k, v)| (k.to_string(), v.to_string()))
                    .collect(),
            )
        };
        assert!(read(&[("HTTP_PROXY", ""), ("NO_PROXY", "x")]).is_none());
        let found = read(&[("HTTPS_PROXY", ""), ("https_proxy", "http://p:1")]).unwrap();
        assert_eq!(found.https.as_deref(), Some("http://p:1"));
    }
}
