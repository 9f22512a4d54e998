//! Reading a path or URL.

use std::path::{Component, Path as LocalPath, PathBuf};

use object_store::path::{Path, PathPart};
use percent_encoding::percent_decode_str;

use crate::{Error, Result};

pub(super) const FABRIC_DOMAIN: &str = "fabric.microsoft.com";
const AZURE_DOMAINS: [&str; 4] = ["core.windows.net", "core.chinacloudapi.cn", "core.usgovcloudapi.net", FABRIC_DOMAIN];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Provider {
    S3,
    Azure,
    Google,
}

impl Provider {
    /// What the full spelling of its options and environment variables starts with.
    pub(super) fn key_prefix(self) -> &'static str {
        match self {
            Self::S3 => "aws_",
            Self::Azure => "azure_",
            Self::Google => "google_",
        }
    }
}

/// A bucket or container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Bucket {
    pub(super) provider: Provider,
    pub(super) name: String,
    /// The Azure account, if the address names it.
    pub(super) account: Option<Account>,
}

/// What a host such as `NAME.dfs.DOMAIN` or `NAME.blob.DOMAIN` says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Account {
    pub(super) name: String,
    pub(super) domain: String,
}

impl Account {
    fn of_host(host: &str) -> Option<Self> {
        let host = host.to_lowercase();
        let (name, domain) = host.split_once(".dfs.").or_else(|| host.split_once(".blob."))?;
        let is_host_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let account = Self { name: name.to_owned(), domain: domain.to_owned() };
        (is_host_name && AZURE_DOMAINS.contains(&domain)).then_some(account)
    }
}

pub(super) enum Address {
    /// Absolute, without `.` or `..`.
    Local(PathBuf),
    /// The key is plain text.
    Cloud(Bucket, String),
}

impl Address {
    /// Reads what a user wrote. Only `file:` and `https:` URLs are percent-decoded: any other key is taken as the store's
    /// own tools show it.
    pub(super) fn parse(written: &str, base: &LocalPath) -> Result<Self> {
        if written.trim().is_empty() {
            return Err(Error::config("the path is empty"));
        }
        let Some((scheme, rest)) = split_scheme(written) else {
            let home = std::env::home_dir().zip(written.strip_prefix("~/"));
            let (base, written) = home.as_ref().map_or((base, written), |(home, rest)| (home, rest));
            let base = if base.as_os_str().is_empty() { ".".as_ref() } else { base };
            let absolute = std::path::absolute(base.join(written)).map_err(|error| Error::config(error).at(written))?;
            return Ok(Self::Local(normalize(PathBuf::new(), &absolute)));
        };
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let provider = match scheme.as_str() {
            "file" if authority.is_empty() || authority == "localhost" => {
                return Ok(Self::Local(normalize("/".into(), decode(key)?.as_ref())));
            }
            "file" => return Err(Error::config("a file: URL cannot name a host").with_hint("write file:///full/path")),
            "s3" | "s3a" => Provider::S3,
            "az" | "abfs" | "abfss" | "https" => Provider::Azure,
            "gs" => Provider::Google,
            _ => {
                return Err(Error::config(format!("a path cannot start with {scheme}://")).with_hint(
                    "use a local path, s3://, az://, abfss://, gs://, or the https:// address of Azure or OneLake",
                ));
            }
        };
        // A secret may hold a slash, so the colon before it is what gives it away.
        let signed = rest.split_once('?').is_some_and(|(_, query)| query.to_lowercase().contains("sig"));
        if authority.contains(':') || signed && rest.contains('=') {
            return Err(Error::config(format!("the {scheme}:// address holds credentials or a port"))
                .with_hint("give credentials and the endpoint under `storage_options`"));
        }
        if scheme == "https" {
            return azure_url(authority, key);
        }
        Ok(Self::Cloud(bucket(provider, authority)?, key.to_owned()))
    }

    /// Reads a percent-encoded URL, or an absolute local path.
    pub(super) fn parse_url(url: &str) -> Result<Self> {
        if url.starts_with('/') {
            return Self::parse(&decode(url)?, "/".as_ref());
        }
        let Some((scheme, _)) = split_scheme(url) else {
            return Err(Error::data(format!("`{url}` is not a full address")));
        };
        match Self::parse(url, "/".as_ref())? {
            Self::Cloud(bucket, key) if scheme != "https" => Ok(Self::Cloud(bucket, decode(&key)?)),
            decoded => Ok(decoded),
        }
    }

    pub(super) fn bucket(&self) -> Option<&Bucket> {
        match self {
            Self::Local(_) => None,
            Self::Cloud(bucket, _) => Some(bucket),
        }
    }

    /// The path in the store, and whether it could hold every character.
    pub(super) fn store_path(&self) -> (Path, bool) {
        let (text, mut exact) = match self {
            Self::Local(path) => (path.to_string_lossy(), path.to_str().is_some()),
            Self::Cloud(_, key) => (key.into(), true),
        };
        let mut parts = Vec::new();
        for name in text.split(['/', std::path::MAIN_SEPARATOR]) {
            match name {
                "" | "." => {}
                ".." => drop(parts.pop()),
                name => parts.push(PathPart::parse(name).unwrap_or_else(|_| {
                    exact = false;
                    name.into()
                })),
            }
        }
        (parts.into_iter().collect(), exact)
    }
}

/// The scheme in lower case, and what follows `://`. Hadoop writes `file:/path`.
fn split_scheme(written: &str) -> Option<(String, &str)> {
    let (scheme, rest) = written.split_once(':')?;
    let scheme = scheme.to_lowercase();
    let rest = rest.strip_prefix("//").or((scheme == "file" && rest.starts_with('/')).then_some(rest))?;
    (scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+')).then_some((scheme, rest))
}

fn bucket(provider: Provider, authority: &str) -> Result<Bucket> {
    let Some((name, host)) = authority.split_once('@') else {
        check_bucket_name(authority)?;
        return Ok(Bucket { provider, name: authority.to_owned(), account: None });
    };
    let account = Account::of_host(host);
    if account.is_none() || provider != Provider::Azure {
        return Err(unknown_host(host).with_hint("write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"));
    }
    check_bucket_name(name)?;
    Ok(Bucket { provider, name: name.to_owned(), account })
}

/// Reads `https://HOST/CONTAINER/KEY`, as Fabric and Azure's portal show an address.
fn azure_url(host: &str, path: &str) -> Result<Address> {
    let account = Account::of_host(host).ok_or_else(|| {
        // What comes before an `@` may be a token.
        unknown_host(host.rsplit('@').next().unwrap_or_default()).with_hint(
            "write https://onelake.dfs.fabric.microsoft.com/WORKSPACE/ITEM/PATH or \
             https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH; for other stores use s3:// or gs://",
        )
    })?;
    let (name, key) = path.split_once('/').unwrap_or((path, ""));
    let name = decode(name)?;
    if account.domain == FABRIC_DOMAIN {
        // Only in this form can a workspace's name have spaces.
        check_bucket_name(&name.replace(' ', ""))?;
    } else {
        check_bucket_name(&name)?;
    }
    Ok(Address::Cloud(Bucket { provider: Provider::Azure, name, account: Some(account) }, decode(key)?))
}

fn unknown_host(host: &str) -> Error {
    Error::config(format!("`{host}` is not the host of an Azure storage account or of OneLake"))
}

fn check_bucket_name(name: &str) -> Result<()> {
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.$".contains(c)) {
        return Err(Error::config(format!("`{name}` is not the name of a bucket or container")).with_hint(
            "for a OneLake workspace whose name has spaces, use its https:// address, or the GUIDs of the workspace and \
             the item",
        ));
    }
    Ok(())
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::config(format!("`{text}` is not percent-encoded UTF-8")))
}

pub(super) fn without_trailing_slash(written: &str) -> &str {
    match written.trim_end_matches('/') {
        "" => "/",
        trimmed => trimmed,
    }
}

/// One spelling for a local path: no `.` among its names, and no doubled slash. A URL only loses a trailing slash.
pub(super) fn tidy(written: &str) -> String {
    if split_scheme(written).is_some() || written.starts_with("./~") {
        return without_trailing_slash(written).to_owned();
    }
    let names = written.split('/').filter(|name| !matches!(*name, "" | ".")).collect::<Vec<_>>().join("/");
    match (written.starts_with('/'), names.is_empty()) {
        (true, _) => format!("/{names}"),
        (false, true) => ".".to_owned(),
        (false, false) => names,
    }
}

/// Appends `rest` to `path`, resolving `.` and `..` as the operating system would.
pub(super) fn normalize(mut path: PathBuf, rest: &LocalPath) -> PathBuf {
    for component in rest.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                // The parent of a link is that of its target.
                if path.is_symlink() {
                    path = path.canonicalize().unwrap_or(path);
                }
                path.pop();
            }
            other => path.push(other),
        }
    }
    path
}
