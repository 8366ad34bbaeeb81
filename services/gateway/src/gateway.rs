use std::{sync::Arc, time::Duration};

use lobby_store::{Store, StoreError};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Credentials, Settings, admin,
    console::LogCache,
    listen::Server,
    lobby::Lobbies,
    metrics::{self, Metrics},
    routes::{self, AnswerCache, BodyBudget},
    socket::Sockets,
    telemetry::Telemetry,
};

/// Files kept for stores, logs and the admin port.
const OWN_FILES: usize = 128;
const MOST_ADMIN_CONNECTIONS: usize = 1024;
/// What a drain may take beyond its period: the last appends, close frames and requests.
const DRAIN_GRACE: Duration = Duration::from_secs(5);

/// What every request and socket of a gateway can reach.
pub(crate) struct GatewayState {
    pub settings: Arc<Settings>,
    pub credentials: Credentials,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub traces: bool,
    pub sockets: Sockets,
    pub lobbies: Lobbies,
    pub answers: AnswerCache,
    pub logs: LogCache,
    pub bodies: BodyBudget,
    warned: Mutex<Option<Instant>>,
}

impl GatewayState {
    /// True at most ten times a second, for a warning that a fault could cause for every event.
    pub fn may_warn(&self) -> bool {
        let mut warned = self.warned.lock();
        warned.take_if(|last| last.elapsed() >= Duration::from_millis(100));
        warned.is_none().then(|| *warned = Some(Instant::now())).is_some()
    }
}

/// Serves lobbies and the directory from one store.
pub struct Gateway {
    state: Arc<GatewayState>,
    telemetry: Arc<Telemetry>,
    most_requests: usize,
}

impl Gateway {
    /// The socket limit is lowered to what the process's file limit allows.
    pub fn new(mut settings: Settings, credentials: Credentials, store: Store, telemetry: Arc<Telemetry>) -> Self {
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
        let files = files.saturating_sub(OWN_FILES).max(32);
        let most_sockets = files - (files / 16).min(4096);
        if settings.max_sockets > most_sockets {
            tracing::info!(most_sockets, "the limit on open files allows fewer sockets than --max-sockets");
            settings.max_sockets = most_sockets;
        }
        // Connections that are not sockets yet may use every file that sockets leave.
        let most_requests = files.min(16_384);
        let (settings, metrics) = (Arc::new(settings), Arc::new(Metrics::new()));
        let state = Arc::new(GatewayState {
            lobbies: Lobbies::new(settings.clone(), metrics.clone()),
            bodies: BodyBudget::new(settings.limits.body_bytes),
            settings,
            credentials,
            store,
            metrics,
            traces: telemetry.traces(),
            sockets: Sockets::default(),
            answers: AnswerCache::default(),
            logs: LogCache::default(),
            warned: Mutex::default(),
        });
        metrics::observe(&state);
        Self { state, telemetry, most_requests }
    }

    /// Serves until `shutdown` gives the period over which to drain. Fails when the store turns out to be one that
    /// this process must not serve.
    pub async fn serve(
        self,
        hosts: TcpListener,
        admin: TcpListener,
        shutdown: impl Future<Output = Duration>,
    ) -> Result<(), StoreError> {
        let Self { state, telemetry, most_requests } = self;
        let (stop, header_timeout) = (CancellationToken::new(), state.settings.header_timeout);
        let _stop_on_return = stop.clone().drop_guard();
        let start = |listener, router, most_connections| {
            tokio::spawn(Server { listener, router, header_timeout, most_connections }.serve(stop.clone()))
        };
        let requests = start(hosts, routes::router(state.clone()), most_requests);
        start(admin, admin::router(state.clone(), telemetry), MOST_ADMIN_CONNECTIONS);

        let draining = async {
            let period = shutdown.await;
            tracing::info!(sockets = state.sockets.count(), "draining");
            state.sockets.drain(period);
            let emptying = async {
                while state.sockets.count() + state.lobbies.count() > 0 {
                    sleep(Duration::from_millis(20)).await;
                }
                stop.cancel();
                requests.await
            };
            let _ = timeout(period + DRAIN_GRACE, emptying).await;
        };
        tokio::select! {
            () = draining => Ok(()),
            refusal = state.store.refusal() => Err(refusal),
            never = pass_on_revocations(&state) => match never {},
        }
    }
}

async fn pass_on_revocations(state: &GatewayState) -> std::convert::Infallible {
    let mut revocations = state.store.directory().revocations();
    while revocations.changed().await.is_ok() {
        state.sockets.wake_all();
    }
    std::future::pending().await
}
