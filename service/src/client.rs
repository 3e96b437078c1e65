//! The API client. Every request has a deadline, since a proxy can keep a connection open and forward nothing. It
//! waits out throttling, with jitter: kube's own policy would bring a whole fleet back in step.

use std::time::Duration;

use hyper::{Request, Response, StatusCode, header::RETRY_AFTER};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
    runtime::watcher,
};
use nodewright_api::time;
use tower::{BoxError, ServiceBuilder, retry::Policy};
use tower_http::timeout::ResponseBodyTimeoutLayer;

use crate::retry::jitter;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
const INSISTENT_WAIT: Duration = Duration::from_millis(100);
/// For an answer to begin.
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
/// Short enough for a leader to try again before its Lease runs out.
const INSISTENT_DEADLINE: Duration = Duration::from_secs(4);
/// The same, with all the tries that throttling takes.
const THROTTLED_DEADLINE: Duration = Duration::from_secs(30);
/// A watch is renewed this often. Nothing else tells a quiet one from a dead one.
const WATCH_SECONDS: u32 = 35;
/// For the next part of an answer. The watcher gives up 5 s after a watch should have ended, and goes first.
pub const SILENCE_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// Connections that died together are all gone after this long, and do not each cost a request its deadline.
const IDLE_CONNECTION: Duration = Duration::from_secs(30);

/// What every watch starts from.
pub fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

/// What to do when the API server says that it is too busy.
#[derive(Clone, Copy, PartialEq)]
pub enum Persistence {
    /// Take that for the answer, as it is from a PodDisruptionBudget.
    Once,
    /// Wait as long as it says, and longer each time.
    Polite,
    /// Ask again soon. Only for a trickle of requests that must get through, as a leader's renewals.
    Insistent,
}

pub fn client(config: Config, persistence: Persistence) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    // Otherwise the first request on a connection can wait 40 ms for the handshake's last acknowledgement.
    tcp.set_nodelay(true);
    let https = config.rustls_https_connector_with_connector(tcp)?;
    let mut pool = legacy::Client::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_CONNECTION);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(ResponseBodyTimeoutLayer::new(SILENCE_DEADLINE))
        .timeout(THROTTLED_DEADLINE)
        .retry(Throttled {
            persistence,
            refusals: 0,
        })
        .timeout(if persistence == Persistence::Insistent {
            INSISTENT_DEADLINE
        } else {
            ANSWER_DEADLINE
        })
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.build(https));
    Ok(Client::new(service, config.default_namespace))
}

#[derive(Clone)]
struct Throttled {
    persistence: Persistence,
    refusals: u32,
}

impl Throttled {
    fn wait(&mut self, asked: Duration) -> Option<Duration> {
        let least = match self.persistence {
            Persistence::Once => return None,
            Persistence::Polite => {
                time::backoff(FIRST_WAIT, self.refusals, LONGEST_WAIT).max(asked)
            }
            Persistence::Insistent => INSISTENT_WAIT,
        };
        self.refusals += 1;
        Some(jitter(least))
    }
}

impl<B> Policy<Request<Body>, Response<B>, BoxError> for Throttled {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        _: &mut Request<Body>,
        result: &mut Result<Response<B>, BoxError>,
    ) -> Option<Self::Future> {
        let response = result
            .as_ref()
            .ok()
            .filter(|it| it.status() == StatusCode::TOO_MANY_REQUESTS)?;
        let asked = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|it| it.to_str().ok()?.parse::<u8>().ok());
        self.wait(Duration::from_secs(asked.unwrap_or(0).into()))
            .map(tokio::time::sleep)
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        Policy::<_, Response<B>, _>::clone_request(&mut RetryPolicy::default(), request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_that_were_refused_together_come_back_apart_and_no_sooner_than_asked() {
        fastrand::seed(1);
        let waits = || {
            let mut policy = Throttled {
                persistence: Persistence::Polite,
                refusals: 0,
            };
            [(); 6].map(|()| policy.wait(Duration::from_secs(1)).unwrap().as_secs_f64())
        };
        let fleet: Vec<_> = (0..1000).map(|_| waits()).collect();
        for (attempt, least) in [1.0, 1.0, 2.0, 4.0, 8.0, 8.0].into_iter().enumerate() {
            assert!(
                fleet
                    .iter()
                    .all(|waits| (least..2.0 * least).contains(&waits[attempt]))
            );
            let in_first_tenth = fleet
                .iter()
                .filter(|waits| waits[attempt] < 1.1 * least)
                .count();
            assert!((50..150).contains(&in_first_tenth), "{in_first_tenth}");
        }
    }

    #[test]
    fn an_insistent_client_asks_again_soon_however_long_it_is_told_to_wait() {
        let mut policy = Throttled {
            persistence: Persistence::Insistent,
            refusals: 0,
        };
        let waits = [(); 20].map(|()| policy.wait(Duration::from_secs(32)).unwrap());
        assert!(
            waits
                .iter()
                .all(|wait| (100..=200).contains(&wait.as_millis())),
            "{waits:?}"
        );
    }
}
