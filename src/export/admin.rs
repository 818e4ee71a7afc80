//! What `--listen` serves: `/metrics`, `/healthz` and `/readyz`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// The oldest connection makes way for a new one, so that slow clients cannot use up the descriptors.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// The loop turns at least once a second.
const STALLED_AFTER: Duration = Duration::from_secs(60);

/// The daemon's loop shows here that it is turning.
#[derive(Debug)]
pub struct Heartbeat {
    born: Instant,
    /// Milliseconds after `born`, plus one; zero before the first beat.
    last_beat: AtomicU64,
    can_save: AtomicBool,
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { born: Instant::now(), last_beat: AtomicU64::new(0), can_save: AtomicBool::new(true) }
    }

    /// A restart would free no disk, so this shows in `/readyz` and not in `/healthz`.
    pub fn set_can_save(&self, can_save: bool) {
        self.can_save.store(can_save, Ordering::Relaxed);
    }

    pub fn beat(&self) {
        self.last_beat.store(self.born.elapsed().as_millis() as u64 + 1, Ordering::Relaxed);
    }

    fn has_started(&self) -> bool {
        self.last_beat.load(Ordering::Relaxed) > 0
    }

    fn is_alive(&self) -> bool {
        self.born.elapsed() < Duration::from_millis(self.last_beat.load(Ordering::Relaxed)) + STALLED_AFTER
    }
}

pub async fn serve(listener: TcpListener, registry: Arc<Registry>, heartbeat: Arc<Heartbeat>) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let (registry, heartbeat) = (registry.clone(), heartbeat.clone());
        connections.push_back(tokio::spawn(async move {
            let service = service_fn(|request: http::Request<_>| {
                std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &registry, &heartbeat)))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), service);
            _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
        }));
        // Lets the connection that was dropped give back its descriptor.
        tokio::task::yield_now().await;
    }
}

fn respond(path: &str, registry: &Registry, heartbeat: &Heartbeat) -> Response<String> {
    let mut metrics = String::new();
    let (status, body) = match path {
        "/metrics" if prometheus_text::encode(&mut metrics, registry).is_ok() => (StatusCode::OK, &*metrics),
        "/healthz" if heartbeat.is_alive() => (StatusCode::OK, "ok\n"),
        "/readyz" if !heartbeat.can_save.load(Ordering::Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, "not ok: the state cannot be saved, so reading is paused\n")
        }
        "/readyz" if heartbeat.has_started() => (StatusCode::OK, "ok\n"),
        "/metrics" | "/healthz" | "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "not ok\n"),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
    };
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
