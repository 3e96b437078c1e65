//! Image names, by Docker's rules. `oci-client` has a parser, but its one regular expression keeps 12 MiB resident.

use std::net::Ipv6Addr;

use crate::Error;

const HUB: &str = "docker.io";

#[derive(Debug, PartialEq)]
pub struct Name {
    /// A host, and perhaps a port.
    pub registry: String,
    pub repository: String,
}

impl Name {
    /// `text` has no tag and no digest. Each part goes into URLs, and the registry into paths, so none can be `..`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = text
            .split_once('/')
            .filter(|(first, _)| is_host(first))
            .unwrap_or((HUB, text));
        let (host, port) = registry
            .rsplit_once(':')
            .filter(|_| !registry.ends_with(']'))
            .unwrap_or((registry, "0"));
        let is_address = || {
            Some(
                host.strip_prefix('[')?
                    .strip_suffix(']')?
                    .parse::<Ipv6Addr>()
                    .is_ok(),
            )
        };
        let is_made_of = |part: &str, edge: fn(char) -> bool, inner: &str| {
            part.starts_with(edge)
                && part.ends_with(edge)
                && part.chars().all(|c| edge(c) || inner.contains(c))
        };
        let is_name = host
            .split('.')
            .all(|label| is_made_of(label, |c| c.is_ascii_alphanumeric(), "-"));
        if !(is_name || is_address() == Some(true)) || port.parse::<u16>().is_err() {
            return Err(Error::invalid(format!(
                "not an image name: {registry:.255} is no host"
            )));
        }
        if !path.split('/').all(|part| {
            is_made_of(
                part,
                |c| c.is_ascii_lowercase() || c.is_ascii_digit(),
                "._-",
            )
        }) {
            return Err(Error::invalid(
                "not an image name: a repository has lower-case letters, digits and ._-/",
            ));
        }
        let registry = if registry == "index.docker.io" {
            HUB
        } else {
            registry
        };
        let official = if registry == HUB && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        Ok(Self {
            registry: registry.into(),
            repository: format!("{official}{path}"),
        })
    }
}

pub fn check_tag(tag: &str) -> Result<(), Error> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_tag = tag.len() <= 128
        && tag.starts_with(is_word)
        && tag.chars().all(|c| is_word(c) || ".-".contains(c));
    is_tag.then_some(()).ok_or_else(|| {
        Error::invalid("not an image name: a tag has up to 128 letters, digits and ._-")
    })
}

#[cfg(test)]
mod tests {
    use oci_client::Reference;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_registry_may_be_an_ipv6_address() {
        for registry in ["[fd00::1]", "[fd00::1]:5000"] {
            assert_eq!(
                Name::parse(&format!("{registry}/p")).unwrap().registry,
                registry
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

        #[test]
        fn names_read_as_in_oci_client_and_none_leads_elsewhere(
            text in r"((localhost|index\.docker\.io|a-B\.c|\.\.|a_b\.c)(:5000|:x)?/)?([a-c0-1]{1,2}[-._/]?|[/.?A%]){1,5}",
        ) {
            match (Name::parse(&text), format!("{text}:1").parse::<Reference>()) {
                (Ok(ours), Ok(theirs)) => {
                    prop_assert_eq!((&*ours.registry, &*ours.repository), (theirs.registry(), theirs.repository()));
                }
                // The registry refuses the few that we let through, such as `a._b`.
                (Ok(ours), Err(_)) => prop_assert!(!ours.repository.split('/').any(|part| part.starts_with('.') || part.contains(['?', '%']))),
                // It takes some that no registry has, such as `A/b` and `a_b.c/d`.
                (Err(error), Ok(theirs)) => {
                    prop_assert!(theirs.registry().contains('_') || theirs.repository().contains('A'), "{error}");
                }
                (Err(_), Err(_)) => {}
            }
        }
    }
}
