//! Turns a registry's `WWW-Authenticate` and a login into an `Authorization` header.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{
    Client, StatusCode, Url,
    header::{self, HeaderMap, HeaderValue},
};
use serde::Deserialize;

use crate::{Error, ErrorKind, credentials::Login};

#[derive(Debug, PartialEq)]
pub enum Challenge {
    Basic,
    /// Get a token from the service that `realm` names.
    Bearer(BTreeMap<String, String>),
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let offers = headers.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut schemes = offers.filter_map(|offer| offer.split_once(' '));
        let bearer = schemes.find(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        bearer.map_or(Self::Basic, |(_, rest)| Self::Bearer(parameters(rest)))
    }

    /// `None` if this login, or having none, is refused.
    pub async fn answer<F: Future<Output = Result<Client, Error>>>(
        &self,
        login: Option<&Login>,
        registry: &Url,
        repository: &str,
        client: impl FnOnce(Url) -> F,
    ) -> Result<Option<HeaderValue>, Error> {
        if let Some(token) = login.and_then(Login::bearer_token) {
            return Ok(secret(format!("Bearer {token}")));
        }
        let basic = login.and_then(Login::basic);
        let Self::Bearer(parameters) = self else {
            let encoded = basic.map(|(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}")));
            return Ok(encoded.and_then(|encoded| secret(format!("Basic {encoded}"))));
        };
        let realm = parameters.get("realm").and_then(|realm| registry.join(realm).ok());
        let mut realm =
            realm.ok_or_else(|| Error::new(ErrorKind::Unreachable, "its challenge names no token service"))?;
        let scope = parameters.get("scope").cloned().unwrap_or_else(|| format!("repository:{repository}:pull"));
        let mut fields = Vec::new();
        fields.extend(parameters.get("service").map(|service| ("service", service.as_str())));

        let client = client(realm.clone()).await?;
        let request = if let Some(token) = login.and_then(Login::refresh_token) {
            fields.push(("scope", &scope));
            fields.extend([("grant_type", "refresh_token"), ("client_id", "nodewright"), ("refresh_token", token)]);
            let request = client.post(realm.clone()).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
            // A form is encoded as a query is.
            realm.query_pairs_mut().clear().extend_pairs(fields);
            request.body(realm.query().unwrap_or_default().to_owned())
        } else {
            // A query names each scope by itself, and a form all in one.
            fields.extend(scope.split(' ').map(|scope| ("scope", scope)));
            let request = client.get(realm).query(&fields);
            match basic {
                Some((user, password)) => request.basic_auth(user, Some(password)),
                None => request,
            }
        };
        token(request).await.map_err(|error| error.context("token service"))
    }
}

async fn token(request: reqwest::RequestBuilder) -> Result<Option<HeaderValue>, Error> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
    }
    let response = request.send().await.map_err(Error::unreachable)?;
    if response.status().is_client_error() && response.status() != StatusCode::TOO_MANY_REQUESTS {
        return Ok(None);
    }
    let body = super::body(super::successful(response).await?).await?;
    let grant = serde_json::from_slice::<Grant>(&body).ok();
    let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
    let token = token.ok_or_else(|| Error::new(ErrorKind::Unreachable, "its answer holds no token"))?;
    Ok(secret(format!("Bearer {token}")))
}

fn secret(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// `a="x,y",b=z`: commas split only outside quotes.
fn parameters(text: &str) -> BTreeMap<String, String> {
    let mut pairs = vec![String::new()];
    let mut quoted = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let last = pairs.len() - 1;
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => pairs[last].extend(characters.next()),
            ',' if !quoted => pairs.push(String::new()),
            ' ' | '\t' if !quoted => {}
            _ => pairs[last].push(character),
        }
    }
    pairs.iter().filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.to_lowercase(), v.to_owned())).collect()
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
