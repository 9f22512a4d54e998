//! Merging `storage_options` with the environment, and deciding whether there are credentials.

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use super::Options;
use super::address::Provider;
use crate::config::nearest;
use crate::{Error, Result};

const PROVIDERS: [Provider; 3] = [Provider::S3, Provider::Azure, Provider::Google];

/// The keys to suggest after a slip.
const USUAL_KEYS: &[&str] = &[
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_region",
    "aws_endpoint",
    "aws_skip_signature",
    "azure_storage_account_name",
    "azure_storage_account_key",
    "azure_storage_sas_token",
    "azure_storage_token",
    "azure_storage_endpoint",
    "azure_client_id",
    "azure_client_secret",
    "azure_tenant_id",
    "azure_use_azure_cli",
    "google_service_account",
    "google_service_account_key",
    "google_application_credentials",
    "allow_http",
    "proxy_url",
    "timeout",
];

impl Provider {
    /// The one spelling of an option that has several.
    fn canonical(self, key: &str) -> Option<String> {
        match self {
            Self::S3 => key.parse::<AmazonS3ConfigKey>().ok().map(|key| key.as_ref().to_owned()),
            Self::Azure => key.parse::<AzureConfigKey>().ok().map(|key| key.as_ref().to_owned()),
            Self::Google => key.parse::<GoogleConfigKey>().ok().map(|key| key.as_ref().to_owned()),
        }
    }

    /// The sets of options that each let the client sign in without asking the machine's metadata service.
    fn sign_ins(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::S3 => &[
                &["aws_access_key_id", "aws_secret_access_key"],
                &["aws_web_identity_token_file", "aws_role_arn"],
                &["aws_container_credentials_relative_uri"],
                &["aws_container_credentials_full_uri", "aws_container_authorization_token_file"],
                &["aws_skip_signature"],
            ],
            Self::Azure => &[
                &["account_key"],
                &["sas_key"],
                &["bearer_token"],
                &["client_id", "tenant_id", "client_secret"],
                &["client_id", "tenant_id", "federated_token_file"],
                &[
                    "fabric_token_service_url",
                    "fabric_workload_host",
                    "fabric_session_token",
                    "fabric_cluster_identifier",
                ],
                &["use_azure_cli"],
                &["use_emulator"],
                &["msi_endpoint"],
                &["skip_signature"],
            ],
            Self::Google => {
                &[&["service_account"], &["service_account_key"], &["application_credentials"], &["skip_signature"]]
            }
        }
    }
}

/// Refuses a key that the provider lacks. A local path ignores its options, so it may have those of any provider.
pub(super) fn check_keys(provider: Option<Provider>, options: &Options) -> Result<()> {
    let known = |key: &str| match provider {
        Some(provider) => provider.canonical(key).is_some(),
        None => PROVIDERS.iter().any(|provider| provider.canonical(key).is_some()),
    };
    let Some(unknown) = options.keys().find(|key| !known(key)) else { return Ok(()) };
    let error = Error::config(format!("`storage_options` has no key `{unknown}` for this kind of path"));
    Err(match nearest(unknown, USUAL_KEYS.iter().copied().filter(|key| known(key))) {
        Some(key) => error.with_hint(format!("did you mean `{key}`?")),
        None => error,
    })
}

/// The options in force, in their canonical spelling.
pub(super) struct Settings {
    provider: Provider,
    values: Options,
}

impl Settings {
    /// `options` override `environment`. If they sign in by themselves, no credential is taken from the environment.
    pub(super) fn new(provider: Provider, options: &Options, environment: &Options) -> Self {
        let mut settings = Self { provider, values: Options::new() };
        options.iter().for_each(|(key, value)| settings.set(key, value));
        let mut kept_out: Vec<&str> = Vec::new();
        if settings.signs_in() {
            kept_out.extend(provider.sign_ins().iter().copied().flatten());
            kept_out.push("aws_session_token");
        }
        if settings.get("aws_endpoint").is_some() {
            kept_out.push("aws_endpoint_url_s3");
        }
        let kept_out: Vec<_> = kept_out.into_iter().filter_map(|key| provider.canonical(key)).collect();
        for (name, value) in environment {
            let name = if name == "IDENTITY_ENDPOINT" { "azure_msi_endpoint".to_owned() } else { name.to_lowercase() };
            let wanted = provider.canonical(&name).is_some_and(|key| !kept_out.contains(&key));
            if wanted && name.starts_with(provider.key_prefix()) {
                settings.set_default(&name, value);
            }
        }
        settings
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(&self.provider.canonical(key)?).map(String::as_str)
    }

    /// Whether the option is set, and not to false.
    pub(super) fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !is_false(value))
    }

    /// An empty value counts as unset.
    pub(super) fn set(&mut self, key: &str, value: &str) {
        if let Some(key) = self.provider.canonical(key)
            && !value.trim().is_empty()
        {
            self.values.insert(key, value.trim().to_owned());
        }
    }

    pub(super) fn set_default(&mut self, key: &str, value: &str) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    pub(super) fn endpoint(&self) -> Option<&str> {
        ["aws_endpoint_url_s3", "endpoint", "base_url"].iter().find_map(|key| self.get(key))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.values.iter()
    }

    fn signs_in(&self) -> bool {
        self.provider.sign_ins().iter().any(|keys| keys.iter().all(|key| self.is_on(key)))
    }

    /// Fails if the client would fall back on the machine's metadata service where that cannot be meant.
    pub(super) fn require_credentials(&self, environment: &Options) -> Result<()> {
        let gcloud_login = |home: &String| {
            std::path::Path::new(home).join(".config/gcloud/application_default_credentials.json").exists()
        };
        if self.signs_in() || self.provider == Provider::Google && environment.get("HOME").is_some_and(gcloud_login) {
            return Ok(());
        }
        let disabled = environment.get("AWS_EC2_METADATA_DISABLED").is_some_and(|value| !is_false(value));
        let reason = match (disabled, self.endpoint()) {
            (true, _) => "AWS_EC2_METADATA_DISABLED is set",
            (false, Some(_)) if self.get("aws_metadata_endpoint").is_none() => "a custom endpoint is set",
            _ => return Ok(()),
        };
        let keys = match self.provider {
            Provider::S3 => "aws_access_key_id and aws_secret_access_key",
            Provider::Azure => "azure_storage_account_key, azure_storage_sas_token or azure_storage_token",
            Provider::Google => "google_service_account",
        };
        Err(Error::config(format!("no credentials are given, and the machine's own are not tried because {reason}"))
            .with_hint(format!(
                "set {keys} under `storage_options`, or in upper case in the environment; for public data set \
                 skip_signature: true"
            )))
    }
}

fn is_false(value: &str) -> bool {
    matches!(value.trim().to_lowercase().as_str(), "" | "0" | "false" | "off" | "no" | "n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&str, &str)]) -> Options {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn keys_in_options_are_not_mixed_with_a_token_from_the_environment() {
        let environment = map(&[("AWS_SESSION_TOKEN", "t"), ("AWS_ACCESS_KEY_ID", "e"), ("AWS_REGION", "eu-west-1")]);
        let options = map(&[("access_key_id", "a"), ("aws_secret_access_key", "s")]);

        let settings = Settings::new(Provider::S3, &options, &environment);

        assert_eq!(settings.get("aws_access_key_id"), Some("a"));
        assert_eq!(settings.get("token"), None);
        assert_eq!(settings.get("region"), Some("eu-west-1"));
    }

    #[test]
    fn the_metadata_service_is_ruled_out_by_an_endpoint_or_the_variable() {
        let disabled = map(&[("AWS_EC2_METADATA_DISABLED", "true")]);
        for (provider, key) in PROVIDERS.into_iter().zip(["endpoint", "endpoint", "base_url"]) {
            let check = |options: &[(&str, &str)], environment: &Options| {
                Settings::new(provider, &map(options), environment).require_credentials(environment)
            };
            assert!(check(&[], &disabled).is_err());
            assert!(check(&[("skip_signature", "false")], &disabled).is_err());
            assert!(check(&[(key, "http://127.0.0.1:1")], &Options::new()).is_err());
            assert!(check(&[("skip_signature", "true")], &disabled).is_ok());
            assert!(check(&[], &Options::new()).is_ok());
        }
    }

    #[test]
    fn every_key_named_here_is_one_that_the_client_knows() {
        for provider in PROVIDERS {
            for key in provider.sign_ins().iter().copied().flatten() {
                let canonical = provider.canonical(key).unwrap_or_else(|| panic!("{key}"));
                assert_eq!(provider.canonical(&canonical), Some(canonical));
            }
        }
        assert!(USUAL_KEYS.iter().all(|key| check_keys(None, &map(&[(key, "x")])).is_ok()));
    }
}
