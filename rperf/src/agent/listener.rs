//! The server's socket and thread, and the bounds on its connections.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io, thread};

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::fs::Mode;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::routes::MAX_SECONDS;

pub const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 8192;
const HEAD_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(MAX_SECONDS + 30);

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some(path) =
            text.strip_prefix("unix:").or(text.starts_with(['/', '.']).then_some(text))
        {
            return Ok(Self::Unix(path.into()));
        }
        let address = match text.split_once(':') {
            None => format!("127.0.0.1:{text}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(_) => text.to_owned(),
        };
        let address = address.parse().ok().map(Self::Tcp);
        address.context("give an address and a port, such as 127.0.0.1:9464, or unix:PATH")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(formatter, "{address}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

/// Removed when it is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Only its owner can connect. Call it before other threads make files.
fn bind_private(path: &Path) -> io::Result<UnixListener> {
    let is_abandoned = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
    if is_abandoned {
        fs::remove_file(path)?;
    }
    let mask = rustix::process::umask(Mode::from_raw_mode(0o177));
    let listener = UnixListener::bind(path);
    rustix::process::umask(mask);
    listener
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self> {
        match address {
            Address::Tcp(address) => TcpListener::bind(address).map(Self::Tcp),
            Address::Unix(path) => {
                bind_private(path).map(|socket| Self::Unix(socket, SocketFile(path.clone())))
            }
        }
        .with_context(|| format!("cannot listen on {address}"))
    }

    /// Serves on a thread of its own for as long as the process lives.
    pub fn serve(self, router: Router) -> Result<Option<SocketFile>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (address, file) = {
            let _inside = runtime.enter();
            self.spawn(router)?
        };
        let thread = thread::Builder::new().name("rperf-http".to_owned());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        info!(%address, "listening");
        Ok(file)
    }

    fn spawn(self, router: Router) -> io::Result<(Address, Option<SocketFile>)> {
        match self {
            Self::Tcp(socket) => {
                socket.set_nonblocking(true)?;
                let socket = tokio::net::TcpListener::from_std(socket)?;
                let address = Address::Tcp(socket.local_addr()?);
                tokio::spawn(accept_all(move |context| socket.poll_accept(context), router));
                Ok((address, None))
            }
            Self::Unix(socket, file) => {
                socket.set_nonblocking(true)?;
                let socket = tokio::net::UnixListener::from_std(socket)?;
                tokio::spawn(accept_all(move |context| socket.poll_accept(context), router));
                Ok((Address::Unix(file.0.clone()), Some(file)))
            }
        }
    }
}

async fn accept_all<S: AsyncRead + AsyncWrite + Unpin + Send + 'static, Peer>(
    mut accept: impl FnMut(&mut std::task::Context) -> std::task::Poll<io::Result<(S, Peer)>>,
    router: Router,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
    http.max_buf_size(MAX_HEAD_BYTES).keep_alive(false);
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let accepted = std::future::poll_fn(&mut accept).await.map(|(stream, _)| stream);
        match accepted {
            Ok(stream) => {
                let service = TowerToHyperService::new(router.clone());
                let connection = http.serve_connection(TokioIo::new(stream), service);
                tokio::spawn(async move {
                    tokio::time::timeout(CONNECTION_TIME, connection).await.ok();
                    drop(place);
                });
            }
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
