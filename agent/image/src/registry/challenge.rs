//! Turns a registry's `WWW-Authenticate` and a login into an `Authorization` header.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::TryFutureExt;
use http_auth::ChallengeParser;
use reqwest::{
    Response, StatusCode, Url,
    header::{self, HeaderMap, HeaderValue},
};
use serde::Deserialize;

use super::Private;
use crate::{Error, ErrorKind, credentials::Login};

#[derive(Debug, PartialEq)]
pub enum Challenge {
    Basic,
    /// Get a token from the service that `realm` names.
    Bearer(BTreeMap<String, String>),
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let offers = headers
            .get_all(header::WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let bearer = offers
            .flat_map(ChallengeParser::new)
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else {
            return Self::Basic;
        };
        let parameters = bearer.params.iter();
        Self::Bearer(
            parameters
                .map(|(name, value)| (name.to_lowercase(), value.to_unescaped()))
                .collect(),
        )
    }

    /// `None` if this login, or having none, is refused.
    pub(super) async fn answer<F: Future<Output = Result<Response, Error>>>(
        &self,
        login: Option<&Login>,
        registry: &Url,
        repository: &str,
        send: impl FnOnce(Url, Private) -> F,
    ) -> Result<Option<HeaderValue>, Error> {
        if let Some(token) = login.and_then(Login::bearer_token) {
            return Ok(secret(format!("Bearer {token}")));
        }
        let basic = login
            .and_then(Login::basic)
            .map(|(user, password)| format!("{user}:{password}"));
        let basic =
            basic.and_then(|pair| secret(format!("Basic {}", BASE64_STANDARD.encode(pair))));
        let Self::Bearer(parameters) = self else {
            return Ok(basic);
        };
        let realm = parameters
            .get("realm")
            .and_then(|realm| registry.join(realm).ok());
        let mut realm = realm.ok_or_else(|| {
            Error::new(
                ErrorKind::Unreachable,
                "its challenge names no token service",
            )
        })?;
        let scope = parameters
            .get("scope")
            .cloned()
            .unwrap_or_else(|| format!("repository:{repository}:pull"));
        let mut fields = Vec::new();
        fields.extend(
            parameters
                .get("service")
                .map(|service| ("service", service.as_str())),
        );

        let mut private = Private::default();
        if let Some(token) = login.and_then(Login::refresh_token) {
            fields.push(("scope", &scope));
            fields.extend([
                ("grant_type", "refresh_token"),
                ("client_id", "nodewright"),
                ("refresh_token", token),
            ]);
            // A form is encoded as a query is.
            private.form = realm
                .clone()
                .query_pairs_mut()
                .clear()
                .extend_pairs(fields)
                .finish()
                .query()
                .map(Into::into);
        } else {
            // A query names each scope by itself, and a form all in one.
            realm
                .query_pairs_mut()
                .extend_pairs(fields)
                .extend_pairs(scope.split(' ').map(|scope| ("scope", scope)));
            private
                .headers
                .extend(basic.map(|value| (header::AUTHORIZATION, value)));
        }
        send(realm, private)
            .and_then(token)
            .await
            .map_err(|error| error.context("token service"))
    }
}

async fn token(response: Response) -> Result<Option<HeaderValue>, Error> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
    }
    if response.status().is_client_error() && response.status() != StatusCode::TOO_MANY_REQUESTS {
        return Ok(None);
    }
    let body = super::body(super::successful(response).await?).await?;
    let grant = serde_json::from_slice::<Grant>(&body).ok();
    let token = grant.and_then(|grant| {
        grant
            .token
            .filter(|token| !token.is_empty())
            .or(grant.access_token)
    });
    let token =
        token.ok_or_else(|| Error::new(ErrorKind::Unreachable, "its answer holds no token"))?;
    Ok(secret(format!("Bearer {token}")))
}

fn secret(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn quoted_parameters_arrive_unchanged(expected in btree_map("[a-z]{1,8}", "[ -~]{0,30}", 1..5)) {
            let quote = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
            let pairs: Vec<_> = expected.iter().map(|(name, value)| format!("{name}=\"{}\"", quote(value))).collect();
            let mut headers = HeaderMap::new();
            headers.append(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=x"));
            headers.append(header::WWW_AUTHENTICATE, format!("bearer {}", pairs.join(", ")).parse().unwrap());
            prop_assert_eq!(Challenge::of(&headers), Challenge::Bearer(expected));
        }
    }
}
