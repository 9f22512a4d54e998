//! Opening the ports of a scheduler or an executor.

use std::net::{IpAddr, SocketAddr};

use highwater_core::{Error, Result};
use tokio::net::TcpListener;

/// The socket address of `HOST:PORT`, or of `HOST` with `default_port`.
pub(crate) async fn resolve(address: &str, default_port: u16) -> Result<SocketAddr> {
    let found = match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => return Ok((ip, default_port).into()),
        Err(_) if address.contains(':') => tokio::net::lookup_host(address).await.map(Vec::from_iter),
        Err(_) => tokio::net::lookup_host((address, default_port)).await.map(Vec::from_iter),
    };
    let found = found.and_then(|all| all.into_iter().min().ok_or_else(|| std::io::Error::other("it has no address")));
    found.map_err(|error| {
        Error::config(format!("cannot listen on `{address}`: {error}"))
            .with_hint("write HOST:PORT, like 127.0.0.1:50050")
    })
}

pub(crate) async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        Error::io(format!("cannot listen on {address}: {error}"))
            .with_hint("choose an address of this machine and a free port with `--bind`")
    })
}

/// Warns of a socket that other machines can reach.
pub(crate) fn warn_if_exposed(address: SocketAddr) {
    if !address.ip().is_loopback() {
        tracing::warn!("{address} takes work from anyone who can reach it: keep it on a private network");
    }
}
