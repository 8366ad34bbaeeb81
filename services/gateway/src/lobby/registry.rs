//! The gateway's live lobbies.

use std::{collections::HashMap, sync::Arc, task::Waker, time::Instant};

use lobby_protocol::up::Hello;
use lobby_store::{Claim, HelloTime, LobbyId, SeatId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Cursor, Lobby, State, driver,
    machine::{Machine, Resources},
};
use crate::{GatewayState, Settings, metrics::Metrics};

pub struct Lobbies {
    live: Mutex<HashMap<LobbyId, Arc<Lobby>>>,
    resources: Arc<Resources>,
}

impl Lobbies {
    pub fn new(settings: Arc<Settings>, metrics: Arc<Metrics>) -> Self {
        Self { live: Mutex::default(), resources: Arc::new(Resources::new(settings, metrics, Instant::now())) }
    }

    /// Seats a member. `waker` is woken whenever the cursor has something for it.
    pub fn join(gateway: &Arc<GatewayState>, id: &LobbyId, hello: &Hello, waker: Waker) -> (Arc<Lobby>, Cursor) {
        let (seat, now) = (SeatId::new(&hello.host, &hello.process), Instant::now());
        // Held until the member is seated, so that the lobby cannot retire in between.
        let mut live = gateway.lobbies.live.lock();
        let lobby = live.entry(id.clone()).or_insert_with(|| start(gateway, id, now)).clone();
        let cursor = lobby.update(|machine| {
            let claim = Claim { seat, stamp: HelloTime::after(machine.latest_hello(seat)) };
            machine.handle_join(claim, hello, waker, now)
        });
        (lobby, cursor)
    }

    /// Forgets a lobby that is finished, unless somebody has joined it meanwhile.
    pub(super) fn retire(&self, lobby: &Lobby, now: Instant) -> bool {
        let mut live = self.live.lock();
        lobby.inspect(|machine| machine.is_finished(now)) && live.remove(&lobby.id).is_some()
    }

    pub fn count(&self) -> usize {
        self.live.lock().len()
    }

    pub fn tail_bytes(&self) -> usize {
        self.resources.tail_bytes()
    }

    pub fn ids(&self) -> Vec<LobbyId> {
        self.live.lock().keys().cloned().collect()
    }

    /// How many members here hold a seat.
    pub fn seat_count(&self) -> usize {
        let live: Vec<_> = self.live.lock().values().cloned().collect();
        live.iter().map(|lobby| lobby.inspect(Machine::member_count)).sum()
    }

    /// The roster that this gateway's members are shown.
    pub fn people(&self, id: &LobbyId) -> Vec<Arc<str>> {
        let lobby = self.live.lock().get(id).cloned();
        lobby.map(|lobby| lobby.inspect(Machine::people)).unwrap_or_default()
    }
}

fn start(gateway: &Arc<GatewayState>, id: &LobbyId, now: Instant) -> Arc<Lobby> {
    let log = gateway.store.log(id);
    let is_shared = gateway.store.presence(id).is_some();
    let machine = Machine::new(gateway.lobbies.resources.clone(), is_shared, fastrand::f64(), now);
    let (state, rearm) = (Mutex::new(State { machine, alarm: None }), Notify::new());
    let lobby = Arc::new(Lobby { id: id.clone(), log, gateway: gateway.clone(), state, rearm });
    tokio::spawn(driver::run(lobby.clone()));
    lobby
}
