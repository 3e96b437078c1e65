//! Content digests. They become URLs and folder names, so only well-formed ones exist.

use std::fmt;

use sha2::{Digest as _, Sha256, Sha512};

use crate::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest(String);

impl Digest {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let is_hex = |hex: &str| hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':') {
            Some((name, hex))
                if matches!((name, hex.len()), ("sha256", 64) | ("sha512", 128)) && is_hex(hex) =>
            {
                Ok(Self(text.to_owned()))
            }
            _ => Err(Error::invalid(format!(
                "{text:.160?} is not a sha256 or sha512 digest"
            ))),
        }
    }

    pub fn of(content: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(Sha256::digest(content))))
    }

    /// No colon, which would split the folder's path in `PATH` and in mount options.
    pub fn folder_name(&self) -> String {
        self.0.replace(':', "-")
    }

    pub fn verifier(&self) -> Verifier {
        let hasher = if self.0.starts_with("sha512:") {
            Hasher::Sha512(Sha512::new())
        } else {
            Hasher::Sha256(Sha256::new())
        };
        Verifier {
            expected: self.clone(),
            hasher,
        }
    }

    pub fn verify(&self, content: &[u8]) -> Result<(), Error> {
        let mut verifier = self.verifier();
        verifier.update(content);
        verifier.finish()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

/// Checks a stream against a digest.
pub struct Verifier {
    expected: Digest,
    hasher: Hasher,
}

impl Verifier {
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(bytes),
            Hasher::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Result<(), Error> {
        let actual = match self.hasher {
            Hasher::Sha256(hasher) => format!("sha256:{}", hex::encode(hasher.finalize())),
            Hasher::Sha512(hasher) => format!("sha512:{}", hex::encode(hasher.finalize())),
        };
        if actual == self.expected.0 {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::DigestMismatch,
            format!("expected digest {}, but received {actual}", self.expected),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_cannot_name_a_path() {
        for text in [
            "",
            "sha256:",
            "md5:abcd",
            &format!("sha256:../{}", "a".repeat(61)),
            &"A".repeat(71),
        ] {
            assert!(Digest::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn other_content_is_a_mismatch() {
        let sha512 =
            Digest::parse(&format!("sha512:{}", hex::encode(Sha512::digest(b"a")))).unwrap();
        for digest in [Digest::of(b"a"), sha512] {
            digest.verify(b"a").unwrap();
            assert_eq!(
                digest.verify(b"b").unwrap_err().kind,
                ErrorKind::DigestMismatch
            );
        }
    }
}
