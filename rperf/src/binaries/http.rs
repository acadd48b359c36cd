//! An HTTP and HTTPS client that works in a static binary.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{Certificate, TlsConfig};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Error};

/// `timeout` is for each wait, and `max_time` for a whole request. It trusts the system's
/// certificates, and uses the proxy that the environment names.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum keys, but cross-compiles with only a C compiler"
)]
pub fn client(timeout: Duration, max_time: Duration) -> Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into());
    let config = Config::builder()
        .tls_config(tls.build())
        .user_agent(concat!("rperf/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_per_read(Some(timeout))
        .timeout_global(Some(max_time));
    Agent::with_parts(config.build(), DefaultConnector::default(), Getent)
}

/// Asks `getent` for a host's addresses, as a static binary cannot load libc's NSS modules.
#[derive(Debug)]
struct Getent;

impl Resolver for Getent {
    fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        const MAX_ADDRESSES: usize = 8;
        let host = uri.host().ok_or(Error::HostNotFound)?.trim_matches(['[', ']']);
        let port =
            uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
        let mut addresses = Vec::from_iter(host.parse::<IpAddr>());
        if addresses.is_empty() {
            let answer = Command::new("getent").args(["ahosts", "--", host]).output()?.stdout;
            addresses.extend(
                String::from_utf8_lossy(&answer).split_whitespace().flat_map(str::parse::<IpAddr>),
            );
            addresses.dedup();
        }
        let mut found = self.empty();
        addresses.iter().take(MAX_ADDRESSES).for_each(|&ip| found.push(SocketAddr::new(ip, port)));
        if found.is_empty() { Err(Error::HostNotFound) } else { Ok(found) }
    }
}
