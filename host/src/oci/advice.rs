//! What a registry's failure means, and what to do about it.

use super::direct::Refusal;
use super::location::Location;
use anyhow::anyhow;
use oci_client::errors::{OciDistributionError, OciErrorCode};

#[derive(PartialEq)]
pub(super) enum FailureKind {
    Absent,
    Unauthorized,
    /// Throttling, or a failure of the server's.
    Temporary,
    Unreachable,
    /// Such as content that is not what it should be.
    Other,
}

impl FailureKind {
    pub(super) fn of(error: &anyhow::Error) -> Self {
        use OciErrorCode::{
            BlobUnknown, Denied, ManifestUnknown, NameUnknown, NotFound, Unauthorized,
        };
        let of_status = |status: u16| match status {
            404 => Self::Absent,
            401 | 403 => Self::Unauthorized,
            408 | 429 | 500.. => Self::Temporary,
            _ => Self::Other,
        };
        match (
            error.downcast_ref(),
            error.downcast_ref::<Refusal>(),
            error.downcast_ref::<reqwest::Error>(),
        ) {
            (Some(OciDistributionError::ServerError { code, .. }), ..) => of_status(*code),
            (
                Some(
                    OciDistributionError::UnauthorizedError { .. }
                    | OciDistributionError::AuthenticationFailure(_),
                ),
                ..,
            ) => Self::Unauthorized,
            (Some(OciDistributionError::ImageManifestNotFoundError(_)), ..) => Self::Absent,
            // The library keeps the body of such an answer, and not its status.
            (Some(OciDistributionError::RegistryError { envelope, .. }), ..) => {
                match envelope.errors.first().map(|first| &first.code) {
                    Some(ManifestUnknown | NameUnknown | BlobUnknown | NotFound) => Self::Absent,
                    Some(Unauthorized | Denied) => Self::Unauthorized,
                    Some(OciErrorCode::Toomanyrequests | OciErrorCode::Other(_)) | None => {
                        Self::Temporary
                    }
                    Some(_) => Self::Other,
                }
            }
            (Some(OciDistributionError::RequestError(error)), ..) | (.., Some(error)) => error
                .status()
                .map_or(Self::Unreachable, |status| of_status(status.as_u16())),
            (_, Some(refusal), _) => of_status(refusal.status.as_u16()),
            _ if error.is::<std::io::Error>() => Self::Unreachable,
            _ => Self::Other,
        }
    }
}

pub(super) fn explain(
    location: &Location,
    done: &str,
    error: &anyhow::Error,
    has_pull_secrets: bool,
) -> anyhow::Error {
    let fix = match FailureKind::of(error) {
        FailureKind::Absent => "; check its name and tag",
        FailureKind::Unauthorized if has_pull_secrets => {
            "; name a Secret with its login in imagePullSecrets"
        }
        FailureKind::Unauthorized => &format!(
            "; log in with `docker login {}`, or point DOCKER_CONFIG at a folder with a \
             config.json",
            location.0.registry()
        ),
        FailureKind::Temporary => "; the server is busy or failing, so try again later",
        FailureKind::Unreachable => {
            "; check that the registry is up, and name one without TLS in --plain-http"
        }
        FailureKind::Other => "",
    };
    let cause = error.root_cause().to_string();
    anyhow!(
        "{location} cannot be {done}: {}{fix}",
        &cause[..cause.floor_char_boundary(500)]
    )
}
