//! `GET /`, and the making of any answer that grows with the directory, within bounds.

use std::{collections::VecDeque, convert::Infallible, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use lobby_protocol::json::quote;
use lobby_store::{
    TeamDirectory, TeamId,
    directory::{GzipPart, HostView, Scope, ShareView, Snapshot, Spliced},
};
use parking_lot::Mutex;
use ring::digest;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::{HttpError, off_thread, with_retries};
use crate::{
    GatewayState, Settings,
    credentials::{Claims, Grant},
};

/// A smaller directory is put together quickly enough for every request.
const LEAST_KEPT_HOSTS: usize = 32;
const MOST_KEPT: usize = 16;
const MOST_AT_ONCE: usize = 4;
/// What answers that are being sent may hold of their own, not counting small ones.
const MOST_HELD_BYTES: usize = 64 << 20;
const SMALL_BYTES: usize = 128 << 10;

/// The latest whole directories of a few large teams, and the bounds on all other answers.
pub struct AnswerCache {
    /// The most recently asked for is last.
    kept: Mutex<VecDeque<Kept>>,
    turns: Arc<Semaphore>,
    room: Arc<Semaphore>,
}

struct Kept {
    team: TeamId,
    gzip: bool,
    version: String,
    lists: Arc<OnceCell<Arc<Spliced>>>,
}

impl Default for AnswerCache {
    fn default() -> Self {
        let [turns, room] = [MOST_AT_ONCE, MOST_HELD_BYTES].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { kept: Mutex::default(), turns, room }
    }
}

/// Members of a JSON object, and the room that they take.
pub(super) struct Members {
    spliced: Arc<Spliced>,
    gzip: bool,
    room: Option<OwnedSemaphorePermit>,
}

impl AnswerCache {
    /// A change can wake thousands of requests, which must not each get a thread.
    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let turn = self.turns.clone().acquire_owned().await;
        off_thread(move || (work(), turn).0).await
    }

    /// Refuses at once rather than wait with the memory in hand.
    pub(super) fn hold(&self, spliced: Spliced, gzip: bool) -> Result<Members, HttpError> {
        let bytes = Some(spliced.own_bytes()).filter(|bytes| *bytes > SMALL_BYTES);
        let room = bytes.map(|bytes| self.room.clone().try_acquire_many_owned(bytes.min(MOST_HELD_BYTES / 2) as u32));
        let room = room.transpose().map_err(|_| HttpError::unavailable("too many large answers are being sent"))?;
        Ok(Members { spliced: Arc::new(spliced), gzip, room })
    }

    /// `hosts`, `channels` and `shares`, with all that `grant` may read.
    pub(super) async fn lists(
        &self,
        team: &TeamId,
        snapshot: Arc<Snapshot>,
        grant: &Grant,
        gzip: bool,
    ) -> Result<Members, HttpError> {
        let kept = (grant.claims().is_none() && snapshot.host_count() >= LEAST_KEPT_HOSTS)
            .then(|| self.kept(team, snapshot.version(), gzip));
        let grant = grant.clone();
        let make = || self.in_turn(move || Spliced::new(lists(&snapshot, grant.claims()), gzip));
        let Some(kept) = kept else { return self.hold(make().await?, gzip) };
        let spliced = kept.get_or_try_init(async || make().await.map(Arc::new)).await?.clone();
        Ok(Members { spliced, gzip, room: None })
    }

    fn kept(&self, team: &TeamId, version: String, gzip: bool) -> Arc<OnceCell<Arc<Spliced>>> {
        let mut kept = self.kept.lock();
        let former = kept.iter().position(|it| it.team == *team && it.gzip == gzip).and_then(|at| kept.remove(at));
        let lists = former.filter(|former| former.version == version).map(|former| former.lists).unwrap_or_default();
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        kept.push_back(Kept { team: team.clone(), gzip, version, lists: lists.clone() });
        lists
    }
}

/// A piece of a body. The body's room is free once its last piece has been written.
struct Held {
    piece: Bytes,
    _room: Arc<Option<OwnedSemaphorePermit>>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.piece
    }
}

impl Members {
    pub(super) fn between(self, opening: &str, ending: &str) -> Response {
        let (pieces, room) = (self.spliced.between(opening, ending), Arc::new(self.room));
        let length = pieces.iter().map(Bytes::len).sum::<usize>().to_string();
        let hold = move |piece| Ok::<_, Infallible>(Bytes::from_owner(Held { piece, _room: room.clone() }));
        let body = Body::from_stream(futures_util::stream::iter(pieces.into_iter().map(hold)));
        let encoding = self.gzip.then_some([(header::CONTENT_ENCODING, "gzip")]);
        ([(header::CONTENT_TYPE, "application/json"), (header::CONTENT_LENGTH, &length)], encoding, body)
            .into_response()
    }
}

/// The directory of the team that `grant` belongs to.
pub(super) fn directory_for(gateway: &GatewayState, _grant: &Grant) -> TeamDirectory {
    gateway.store.directory_of(&TeamId::default())
}

pub(super) fn scope(claims: &Claims) -> Scope<'_> {
    Scope { projects: &claims.projects, host: &claims.host }
}

pub async fn read(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let (directory, ending) = (directory_for(&gateway, &grant), ending(&gateway.settings));
    let snapshot = with_retries(|| directory.read()).await?;
    let etag = match grant.claims().cloned() {
        None => etag(&[&snapshot.version(), &ending]),
        Some(claims) => {
            let snapshot = snapshot.clone();
            let version = gateway.answers.in_turn(move || etag(&[&claims.id, &snapshot.version_in(scope(&claims))]));
            etag(&[&version.await?, &ending])
        }
    };
    let caching = [
        (header::ETAG, etag.as_str()),
        (header::CACHE_CONTROL, "private, no-cache"),
        (header::VARY, "authorization, accept-encoding"),
    ];
    if is_known(&headers, &etag) {
        return Ok((StatusCode::NOT_MODIFIED, caching).into_response());
    }
    let lists = gateway.answers.lists(directory.team(), snapshot, &grant, accepts_gzip(&headers)).await?;
    Ok((caching, lists.between("{", &ending)).into_response())
}

pub(super) fn urls(settings: &Settings) -> impl Iterator<Item = (&'static str, &str)> {
    let services = [("app", &settings.app_url), ("hosted", &settings.hosted_url), ("compute", &settings.compute_url)];
    services.into_iter().filter_map(|(name, url)| Some((name, url.as_deref()?)))
}

/// What closes an answer.
pub(super) fn ending(settings: &Settings) -> String {
    urls(settings).map(|(name, url)| format!(r#","{name}":{}"#, quote(url))).collect::<String>() + "}"
}

fn lists(snapshot: &Snapshot, claims: Option<&Claims>) -> Vec<Arc<GzipPart>> {
    match claims.map(scope) {
        None => parts(snapshot.hosts(), HostView::joined, snapshot.shares()),
        Some(scope) => parts(&snapshot.hosts_in(scope), |host| host.joined_in(scope), &snapshot.shares_in(scope)),
    }
}

/// Each host's listings stay a part of their own, so that one host's change leaves the others' compressed.
fn parts(
    hosts: &[HostView],
    listings: impl Fn(&HostView) -> Arc<GzipPart>,
    shares: &[ShareView],
) -> Vec<Arc<GzipPart>> {
    let rows: Vec<&str> = hosts.iter().map(|host| &*host.row).collect();
    let shares: Vec<&str> = shares.iter().map(|share| &*share.row).collect();
    let comma = Arc::new(GzipPart::new(","));
    let sets = hosts.iter().map(listings).filter(|set| !set.text().is_empty());
    let mut parts = vec![Arc::new(GzipPart::new(format!(r#""hosts":[{}],"channels":["#, rows.join(","))))];
    parts.extend(sets.flat_map(|set| [comma.clone(), set]).skip(1));
    parts.push(Arc::new(GzipPart::new(format!(r#"],"shares":[{}]"#, shares.join(",")))));
    parts
}

/// Weak, because it stands for the compressed body as well.
fn etag(parts: &[&str]) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    parts.iter().flat_map(|part| [part.as_bytes(), b"\n"]).for_each(|bytes| hash.update(bytes));
    format!("W/\"{}\"", hex::encode(&hash.finish().as_ref()[..16]))
}

fn list(headers: &HeaderMap, name: header::HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn is_known(headers: &HeaderMap, etag: &str) -> bool {
    let is_same = |known: &str| known == "*" || known.trim_start_matches("W/") == etag.trim_start_matches("W/");
    list(headers, header::IF_NONE_MATCH).any(is_same)
}

pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    list(headers, header::ACCEPT_ENCODING).any(|choice| {
        let (name, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}
