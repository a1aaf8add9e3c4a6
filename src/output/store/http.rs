//! Posting uploads to a URL, and interpreting the responses.

use std::env;
use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use ureq::http::{Response, StatusCode, Uri, header};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::credentials::{Authorization, Secret};
use super::proxy::{host_of, proxy_for};
use super::{Failure, Scope, Transport, Upload, otlp};
use crate::base::text::{shortened, single_line};
use crate::output::store::Log;

/// Pyroscope answers only when it flushes, twice a second. So this many requests at once store 250 profiles a second.
const MOST_REQUESTS: usize = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Pyroscope refuses a profile that is older than an hour.
const MAX_AGE: Duration = Duration::from_secs(55 * 60);
/// We pause for no longer than this, whatever a store asks for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);
const LONGEST_RESPONSE: u64 = 64 << 10;
/// Each connection has two buffers, and a head must fit in one.
const BUFFER_SIZE: usize = 64 << 10;
const LONGEST_REASON: usize = 500;
const TENANT_HEADER: &str = "X-Scope-OrgID";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Pyroscope,
    Otlp,
}

impl Protocol {
    fn path(self) -> &'static str {
        match self {
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Otlp => "/v1development/profiles",
        }
    }

    /// What a status is about, if it is one to retry after. A 429 can be for one service's quota, or for new series.
    fn scope_of(self, status: StatusCode) -> Option<Scope> {
        match (self, status.as_u16()) {
            (_, 429) => Some(Scope::Series),
            (Self::Pyroscope, 408 | 500..=599) | (Self::Otlp, 502..=504) => Some(Scope::Store),
            // OTLP has no retry after this, but Pyroscope gives it for passing faults.
            (Self::Otlp, 500) => Some(Scope::Upload),
            _ => None,
        }
    }

    fn remedy(self, status: StatusCode) -> &'static str {
        match (self, status.as_u16()) {
            (_, 401 | 403) => ". Check the credentials and --tenant",
            (_, 407) => ". Check the credentials in the proxy's variable",
            (_, 300..=399 | 404 | 405 | 415) => ". Check the URL and --protocol",
            (Self::Otlp, 400 | 500) => {
                ". OTLP needs a collector from 0.148 on, or Pyroscope from 1.20 on"
            }
            _ => "",
        }
    }
}

#[derive(Clone)]
pub struct UrlSettings {
    /// The URL has a scheme and a host, and neither credentials nor a query.
    pub url: Uri,
    pub protocol: Protocol,
    /// The tenant is a valid header value.
    pub tenant: Option<String>,
    pub authorization: Option<Authorization>,
}

pub struct HttpTransport {
    agent: Agent,
    url: String,
    settings: UrlSettings,
}

impl HttpTransport {
    pub fn new(settings: &UrlSettings, log: Log) -> Result<Self> {
        let is_encrypted = settings.url.scheme_str() == Some("https");
        if let Some(authorization) = &settings.authorization {
            authorization.read()?;
            if !is_encrypted && !is_local(&settings.url) {
                log("warning: the credentials cross the network in the clear. Use an https URL");
            }
        }
        let config = Agent::config_builder()
            .http_status_as_error(false)
            // A redirection could lead the credentials anywhere.
            .max_redirects(0)
            .proxy(choose_proxy(settings, log)?)
            .max_idle_connections(MOST_REQUESTS)
            .max_idle_connections_per_host(MOST_REQUESTS)
            .input_buffer_size(BUFFER_SIZE)
            .output_buffer_size(BUFFER_SIZE)
            .timeout_global(Some(REQUEST_TIMEOUT))
            .user_agent(concat!("jitprof/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls_config(is_encrypted)?);

        let path = settings.protocol.path();
        let url = settings.url.to_string();
        let base = url.trim_end_matches('/').trim_end_matches(path);
        Ok(Self {
            agent: config.build().new_agent(),
            url: format!("{base}{path}"),
            settings: settings.clone(),
        })
    }

    fn post(&self, body: &[u8], secret: Option<&Secret>) -> Result<Response<Body>, ureq::Error> {
        let mut request = self.agent.post(&self.url);
        request = match self.settings.protocol {
            Protocol::Pyroscope => request
                .content_type("application/proto")
                .header("Connect-Protocol-Version", "1"),
            Protocol::Otlp => request
                .content_type("application/x-protobuf")
                .header(header::CONTENT_ENCODING, "gzip"),
        };
        if let Some(tenant) = &self.settings.tenant {
            request = request.header(TENANT_HEADER, tenant);
        }
        if let Some(secret) = secret {
            request = request.header(header::AUTHORIZATION, secret.header_value());
        }
        request.send(body)
    }

    /// The store's error message for an upload that it has not stored. `None` on success.
    fn error_in(&self, status: StatusCode, body: &[u8]) -> Option<String> {
        if status.is_success() {
            return otlp::rejection_in(body).filter(|_| self.settings.protocol == Protocol::Otlp);
        }
        let stated = match self.settings.protocol {
            Protocol::Pyroscope => message_in_json(body),
            Protocol::Otlp => otlp::reason_in(body),
        };
        Some(stated.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned()))
    }
}

impl Transport for HttpTransport {
    fn name(&self) -> String {
        self.url.clone()
    }

    fn send(&self, upload: &Upload) -> Result<(), Failure> {
        let temporary = |reason: String| Failure::Temporary {
            reason,
            pause: Duration::ZERO,
            scope: Scope::Store,
        };
        let secret = self
            .settings
            .authorization
            .as_ref()
            .map(Authorization::read);
        let secret = secret
            .transpose()
            .map_err(|error| temporary(format!("{error:#}")))?;
        let posted = self.post(&upload.body, secret.as_ref());
        let mut response = posted.map_err(|error| temporary(error.to_string()))?;

        let status = response.status();
        let mut body = Vec::new();
        // The status decides, even if the body is cut off.
        let _ = response
            .body_mut()
            .as_reader()
            .take(LONGEST_RESPONSE)
            .read_to_end(&mut body);
        let Some(mut message) = self.error_in(status, &body) else {
            return Ok(());
        };
        if let Some(secret) = &secret {
            message = secret.hide_in(&message);
        }
        let message = single_line(message.trim());
        let reason = format!(
            "{status}: {}{}",
            shortened(&message, LONGEST_REASON),
            self.settings.protocol.remedy(status)
        );
        let Some(scope) = self.settings.protocol.scope_of(status) else {
            return Err(Failure::Refused(reason));
        };
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let pause = retry_after.and_then(|value| parse_retry_after(value.to_str().ok()?));
        Err(Failure::Temporary {
            reason,
            pause: pause.unwrap_or_default().min(LONGEST_RETRY_AFTER),
            scope,
        })
    }

    fn most_at_once(&self) -> usize {
        MOST_REQUESTS
    }

    fn max_age(&self) -> Duration {
        MAX_AGE
    }
}

fn choose_proxy(settings: &UrlSettings, log: Log) -> Result<Option<Proxy>> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let Some((name, value)) = proxy_for(&settings.url, variable) else {
        return Ok(None);
    };
    // Whoever sends credentials in the clear to this very machine counts on their staying here.
    if settings.authorization.is_some()
        && settings.url.scheme_str() == Some("http")
        && is_local(&settings.url)
    {
        return Ok(None);
    }
    // No message repeats the value, which may hold a password.
    let proxy = Proxy::new(&value).map_err(|_| {
        anyhow!("{name} is no proxy that can be used. Expected one such as http://host:3128")
    })?;
    log(&format!(
        "sending through the proxy {}:{}, as {name} says",
        proxy.host(),
        proxy.port()
    ));
    Ok(Some(proxy))
}

/// We trust the authorities that the machine trusts.
fn tls_config(is_needed: bool) -> Result<TlsConfig> {
    let mut roots = Vec::new();
    if is_needed {
        let found = rustls_native_certs::load_native_certs().certs;
        roots.extend(
            found
                .iter()
                .map(|root| Certificate::from_der(root).to_owned()),
        );
        ensure!(
            !roots.is_empty(),
            "this machine trusts no certificates. Install ca-certificates, or set SSL_CERT_FILE to \
             a PEM file with the store's authority"
        );
    }
    // The other provider adds post-quantum key exchange, and a large C library to every build.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let config = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Ok(config.build())
}

fn is_local(url: &Uri) -> bool {
    let host = host_of(url);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

fn message_in_json(body: &[u8]) -> Option<String> {
    let error: serde_json::Value = serde_json::from_slice(body).ok()?;
    Some(error.get("message")?.as_str()?.to_owned())
}

/// Parses `Retry-After`, which is a number of seconds, or a date.
pub fn parse_retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
    date.duration_since(Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_can_ask_for_a_pause_in_two_ways() {
        assert_eq!(parse_retry_after("7"), Some(Duration::from_secs(7)));
        let in_a_minute = Timestamp::now() + Duration::from_secs(60);
        let date = in_a_minute
            .strftime("%a, %d %b %Y %H:%M:%S GMT")
            .to_string();
        assert!((30..=60).contains(&parse_retry_after(&date).unwrap().as_secs()));
        assert_eq!(parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), None);
    }
}
