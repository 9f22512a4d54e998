//! Telling a store's passing faults from refusals that no retry can mend.
//!
//! `object_store` gives most refusals, such as those of a listing, as a generic error whose status and body are private.
//! So they are read from the text of the innermost cause.

use crate::Error;

/// What comes before the status and body of an answer that is no success.
pub(super) const STATUS_PREFIX: &str = "Server returned non-2xx status code: ";
const REDIRECT_PREFIX: &str = "Received redirect without LOCATION";

/// The codes of S3, Azure and OneLake for a missing bucket or its like. Google uses S3's.
const NO_BUCKET: &[&str] =
    &["NoSuchBucket", "ContainerNotFound", "FilesystemNotFound", "WorkspaceNotFound", "ArtifactNotFound"];

/// The codes with which S3 and OAuth services refuse credentials under status 400.
const BAD_CREDENTIALS: &[&str] = &[
    "InvalidToken",
    "ExpiredToken",
    "AuthorizationHeaderMalformed",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
];

/// A store's error as ours.
pub(crate) fn explain(error: &object_store::Error) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let mut message = error.to_string();
    if !message.contains(&cause) {
        message = format!("{message}: {cause}");
    }
    match (cure(&cause), error) {
        (Some(cure), _) => Error::config(message).with_hint(cure),
        (None, object_store::Error::Generic { .. }) => Error::io(message).retryable(),
        (None, _) => Error::io(message),
    }
}

/// What the user must change, if the store's answer shows that the pipeline is at fault.
fn cure(cause: &str) -> Option<&'static str> {
    if cause.starts_with(REDIRECT_PREFIX) {
        return Some("set `aws_region` under `storage_options` to the bucket's region");
    }
    let (status, body) = cause.strip_prefix(STATUS_PREFIX)?.split_once(' ')?;
    let names = |codes: &[&str]| codes.iter().any(|code| body.contains(code));
    let credentials = "check the credentials under `storage_options` or in the environment, and what they may reach";
    match status {
        "401" | "403" => Some(credentials),
        "400" if names(BAD_CREDENTIALS) => Some(credentials),
        "404" if names(NO_BUCKET) => Some(
            "check the name of the bucket, container, workspace or item in `path`; highwater creates none of these",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn only_an_answer_that_blames_the_pipeline_ends_the_retries() {
        for (answer, kind) in [
            ("403 Forbidden: <Code>SignatureDoesNotMatch</Code>", ErrorKind::Config),
            ("401 Unauthorized: ", ErrorKind::Config),
            ("400 Bad Request: {\"error\":\"invalid_grant\"}", ErrorKind::Config),
            ("404 Not Found: <Code>NoSuchBucket</Code>", ErrorKind::Config),
            ("404 Not Found: <Code>NoSuchUpload</Code>", ErrorKind::Io),
            ("400 Bad Request: <Code>RequestTimeout</Code>", ErrorKind::Io),
            ("503 Service Unavailable: <Key>403 NoSuchBucket</Key>", ErrorKind::Io),
        ] {
            let source = format!("{STATUS_PREFIX}{answer}").into();

            let error = explain(&object_store::Error::Generic { store: "S3", source });

            assert_eq!((error.kind(), error.is_retryable()), (kind, kind == ErrorKind::Io), "{answer}");
        }
    }
}
