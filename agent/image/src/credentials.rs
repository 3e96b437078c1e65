//! Registry logins in Docker's formats, matched to images by the kubelet's rules.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::Deserialize;
use wildmatch::WildMatch;

/// One entry of a Docker config, a credential provider's answer or containerd's settings. Not `Debug`, on purpose.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Login {
    username: Option<String>,
    password: Option<String>,
    auth: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

impl Login {
    pub fn basic(&self) -> Option<(String, String)> {
        let Some(auth) = filled(&self.auth) else {
            return Some((
                self.username.clone().unwrap_or_default(),
                filled(&self.password)?.to_owned(),
            ));
        };
        // `base64` wraps long lines, and some tools leave out the padding.
        let encoded: String = auth
            .chars()
            .filter(|c| !c.is_whitespace() && *c != '=')
            .collect();
        let decoded = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
        decoded
            .split_once(':')
            .map(|(user, password)| (user.to_owned(), password.to_owned()))
    }

    /// An OAuth refresh token, to be exchanged for a bearer token.
    pub fn refresh_token(&self) -> Option<&str> {
        filled(&self.identitytoken)
    }

    pub fn bearer_token(&self) -> Option<&str> {
        filled(&self.registrytoken)
    }
}

fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Image patterns and their logins.
#[derive(Default, Deserialize)]
pub struct Keyring(BTreeMap<String, Login>);

impl Keyring {
    /// Reads a `.dockerconfigjson` or a `.dockercfg`. There is no error to give: serde's would quote the secret.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let document: serde_json::Value = serde_json::from_slice(json).ok()?;
        Self::deserialize(document.get("auths").unwrap_or(&document)).ok()
    }

    /// The logins for `host/repository`, the most specific first.
    pub fn lookup(&self, image: &str) -> impl Iterator<Item = Login> {
        self.0
            .iter()
            .rev()
            .filter(move |(pattern, _)| matches(pattern, image))
            .map(|(_, login)| login.clone())
    }
}

/// A glob stands for one label of the host name, ports are equal, and the pattern's path is a prefix.
pub fn matches(pattern: &str, image: &str) -> bool {
    let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let (wanted_labels, wanted_port, prefix) = split(pattern);
    let (labels, port, path) = split(image);
    // `docker login` records the API's address.
    let prefix = prefix
        .strip_prefix("v1/")
        .or_else(|| prefix.strip_prefix("v2/"))
        .unwrap_or(prefix);
    wanted_port == port
        && path.starts_with(prefix)
        && wanted_labels.len() == labels.len()
        && wanted_labels
            .iter()
            .zip(labels)
            .all(|(glob, label)| WildMatch::new_case_insensitive(glob).matches(label))
}

fn split(name: &str) -> (Vec<&str>, &str, &str) {
    let (authority, path) = name.split_once('/').unwrap_or((name, ""));
    let (host, port) = authority.rsplit_once(':').unwrap_or((authority, ""));
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") {
        "docker.io"
    } else {
        host
    };
    (host.split('.').collect(), port, path)
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn patterns_follow_the_kubelets_rules() {
        for (pattern, image, expected) in [
            (
                "*.dkr.ecr.*.cloud.example",
                "123.dkr.ecr.eu-1.cloud.example/team/pkg",
                true,
            ),
            ("*.example", "a.b.example/pkg", false),
            ("r.example", "r.example:5000/pkg", false),
            ("r.example", "r.example.evil/pkg", false),
            ("https://r.example:5000/v2/", "r.example:5000/pkg", true),
            ("r.example/team", "r.example/team/pkg", true),
            ("r.example/team", "r.example/other/pkg", false),
            ("https://index.docker.io/v1/", "docker.io/library/pkg", true),
        ] {
            assert_eq!(
                matches(pattern, image),
                expected,
                "{pattern} against {image}"
            );
        }
    }

    #[test]
    fn the_most_specific_login_comes_first_in_both_formats() {
        let entries = r#"{"r.example": {"password": "wide"}, "r.example/team": {"password": "narrow", "auth": ""}}"#;
        for json in [
            entries.to_owned(),
            format!(r#"{{"auths": {entries}, "credsStore": "x"}}"#),
        ] {
            let keyring = Keyring::parse(json.as_bytes()).unwrap();
            let passwords: Vec<_> = keyring
                .lookup("r.example/team/pkg")
                .map(|l| l.basic().unwrap().1)
                .collect();
            assert_eq!(passwords, ["narrow", "wide"]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_password_survives_the_auth_field(user in "[^:]{0,20}", password in ".{0,80}") {
            let login = Login { auth: Some(BASE64_STANDARD.encode(format!("{user}:{password}"))), ..Login::default() };
            prop_assert_eq!(login.basic(), Some((user, password)));
        }
    }
}
