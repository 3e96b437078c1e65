//! Why a fetch failed.

use std::{fmt::Display, io};

/// Causes that need different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The registry has no such repository, tag or digest.
    NotFound,
    /// The registry took none of the credentials that we have.
    Unauthorized,
    /// The registry answered 429.
    RateLimited,
    /// The image has no variant for this host.
    WrongArchitecture,
    /// Content does not hash to the digest that names it.
    DigestMismatch,
    /// The cache's file system has no room.
    DiskFull,
    /// The image is over one of our limits.
    TooLarge,
    /// The reference, a manifest or a layer is malformed, or the image is not a package.
    InvalidImage,
    /// No registry or mirror gave a usable answer.
    Unreachable,
    /// The host failed us: its disk, or its registry settings.
    Io,
}

/// A failed fetch. The message never holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidImage, message)
    }

    pub(crate) fn context(self, subject: impl Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }

    /// HTTP errors keep the useful part ("connection refused", "unknown issuer") at the end of their chain.
    pub(crate) fn unreachable(error: reqwest::Error) -> Self {
        // Redirects to object stores carry signatures in the URL.
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Self::new(ErrorKind::Unreachable, cause.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::DiskFull,
            io::ErrorKind::FileTooLarge => ErrorKind::TooLarge,
            // The layer asked for something that no file system can hold.
            io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename => {
                ErrorKind::InvalidImage
            }
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::Io,
            // With no errno it came from a decoder, not from the disk.
            _ if error.raw_os_error().is_none() => ErrorKind::InvalidImage,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}
