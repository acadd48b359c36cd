//! The endpoints, and who may use them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{self, RawQuery, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::metrics::Metrics;
use super::{Address, Request};
use crate::pprof;

pub const MAX_SECONDS: u64 = 300;
/// As in Go's `net/http/pprof`.
const DEFAULT_SECONDS: u64 = 30;
const NO_TOKEN: &str = "over TCP, profiles need a token: start the agent with --token-file FILE and send \
                        that as the bearer token, or with --listen unix:PATH";
const MAX_PROFILES: usize = 8;
/// The collecting thread counts as stuck if it is this late with an answer.
const PATIENCE: Duration = Duration::from_secs(10);

struct Shared {
    requests: mpsc::Sender<Request>,
    metrics: Arc<Metrics>,
    token: Option<String>,
    is_tcp: bool,
    profiles: Semaphore,
}

/// Sent in the form that `go tool pprof` shows to its user.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, [("x-go-pprof", "1")], self.1 + "\n").into_response()
    }
}

pub(super) fn router(
    requests: mpsc::Sender<Request>,
    metrics: Arc<Metrics>,
    token: Option<String>,
    address: &Option<Address>,
) -> Router {
    let is_tcp = matches!(address, Some(Address::Tcp(_)));
    if is_tcp && token.is_none() {
        tracing::warn!("serving only /metrics and /healthz: {NO_TOKEN}");
    }
    let profiles = Semaphore::new(MAX_PROFILES);
    let shared = Arc::new(Shared { requests, metrics, token, is_tcp, profiles });
    let guarded = |rule: Rule| middleware::from_fn_with_state((Arc::clone(&shared), rule), guard);
    Router::new()
        .route("/debug/pprof/profile", get(profile).layer(guarded(profile_refusal)))
        .route("/metrics", get(scrape).layer(guarded(refusal)))
        .route("/healthz", get(health))
        .fallback(async || {
            let known = "rperf serves /debug/pprof/profile, /metrics and /healthz";
            Refusal(StatusCode::NOT_FOUND, known.to_owned())
        })
        .with_state(shared)
}

/// Gives the answer to a request that may not pass.
type Rule = fn(&Shared, &HeaderMap) -> Option<Response>;

async fn guard(
    State((shared, rule)): State<(Arc<Shared>, Rule)>,
    request: extract::Request,
    next: Next,
) -> Response {
    if let Some(refusal) = rule(&shared, request.headers()) {
        return refusal;
    }
    next.run(request).await
}

/// Profiles show every user's stacks, and any local user can reach a port on loopback.
fn profile_refusal(shared: &Shared, headers: &HeaderMap) -> Option<Response> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match &shared.token {
        None if shared.is_tcp => {
            Some(Refusal(StatusCode::FORBIDDEN, NO_TOKEN.to_owned()).into_response())
        }
        Some(token) if given.is_some_and(|given| has_password(given, token)) => None,
        _ => refusal(shared, headers),
    }
}

/// `go tool pprof` cannot send a bearer token, but it sends a password that is in its URL.
fn has_password(authorization: &str, token: &str) -> bool {
    let basic =
        authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    let pair = basic.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim()).ok());
    let password = pair.as_ref().and_then(|pair| pair.splitn(2, |&byte| byte == b':').nth(1));
    password.is_some_and(|password| password.ct_eq(token.as_bytes()).into())
}

fn refusal(shared: &Shared, headers: &HeaderMap) -> Option<Response> {
    let value = |name| headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    match &shared.token {
        Some(token) if !value(header::AUTHORIZATION).is_some_and(|given| bears(given, token)) => {
            let refusal = Refusal(StatusCode::UNAUTHORIZED, "send the bearer token".to_owned());
            Some(([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response())
        }
        // A web page can reach loopback through a name of its own that resolves to it.
        None if shared.is_tcp && !value(header::HOST).is_none_or(is_literal_host) => {
            let remedy = "without --token-file, ask for localhost or an IP address";
            Some(Refusal(StatusCode::FORBIDDEN, remedy.to_owned()).into_response())
        }
        _ => None,
    }
}

/// Without the byte-order mark of some editors, which a scraper that reads the same file sends too.
pub fn bare_token(text: &str) -> &str {
    text.trim().trim_start_matches('\u{feff}')
}

fn bears(authorization: &str, token: &str) -> bool {
    authorization.split_once(' ').is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && bare_token(given).as_bytes().ct_eq(token.as_bytes()).into()
    })
}

fn is_literal_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

impl Shared {
    async fn ask<T>(
        &self,
        takes: Duration,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        let exchange = async {
            self.requests.send(request(reply)).await.ok()?;
            answer.await.ok()
        };
        tokio::time::timeout(takes + PATIENCE, exchange).await.ok().flatten().ok_or_else(|| {
            Refusal(StatusCode::SERVICE_UNAVAILABLE, "the collector does not answer".to_owned())
        })
    }
}

/// As in Go, anything but a positive whole number means the default.
fn seconds(query: &str) -> u64 {
    let given = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
    given
        .and_then(|text| text.parse().ok())
        .filter(|&seconds| seconds > 0)
        .unwrap_or(DEFAULT_SECONDS)
}

async fn profile(
    State(shared): State<Arc<Shared>>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, Refusal> {
    let seconds = seconds(&query.unwrap_or_default());
    if seconds > MAX_SECONDS {
        return Err(Refusal(
            StatusCode::BAD_REQUEST,
            format!("ask for at most {MAX_SECONDS} seconds"),
        ));
    }
    let _place = shared.profiles.try_acquire().map_err(|_| {
        Refusal(StatusCode::TOO_MANY_REQUESTS, format!("{MAX_PROFILES} profiles are under way"))
    })?;
    let length = Duration::from_secs(seconds);
    let profile = shared.ask(length, |reply| Request::Profile(length, reply)).await?;
    let mut body = Vec::new();
    pprof::write(&mut body, &profile)
        .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let headers = [
        (header::CONTENT_DISPOSITION, "attachment; filename=\"profile\""),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, body))
}

async fn scrape(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Refusal> {
    shared.ask(Duration::ZERO, Request::Metrics).await?;
    Ok((
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        shared.metrics.text(),
    ))
}

async fn health(State(shared): State<Arc<Shared>>) -> Result<&'static str, Refusal> {
    shared.ask(Duration::ZERO, Request::Health).await.map(|()| "ok\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn seconds_are_read_as_go_reads_them() {
        let queries =
            ["seconds=14", "gc=1&seconds=2", "", "seconds=0", "seconds=-1", "seconds=1.5"];
        assert_eq!(queries.map(super::seconds), [14, 2, 30, 30, 30, 30]);
    }
}
