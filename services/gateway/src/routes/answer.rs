//! `GET /`: the directory as one JSON body, made once for each state that it is asked for in.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use lobby_protocol::json::quote;
use lobby_store::directory::{GzipPart, Snapshot};
use ring::digest;
use tokio::sync::Mutex;

use super::{HttpError, off_thread, read_directory};
use crate::{
    GatewayState, Settings,
    credentials::{Claims, Grant},
};

/// The team's latest body with its ETag, plain and compressed. A token's view is never kept.
#[derive(Default)]
pub struct AnswerCache([Mutex<Option<(String, Bytes)>>; 2]);

pub async fn read(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let (snapshot, ending, gzip) = (read_directory(&gateway).await?, ending(&gateway.settings), accepts_gzip(&headers));
    let (etag, body) = if let Grant::Token(claims) = grant {
        off_thread(move || {
            let view = GzipPart::new(view(&snapshot, &claims, &ending));
            (etag(&[&claims.id, view.text()]), encode(&[Arc::new(view)], gzip))
        })
        .await?
    } else {
        let etag = etag(&[&snapshot.version(), &ending]);
        let mut cached = gateway.answers.0[usize::from(gzip)].lock().await;
        let body = match &*cached {
            _ if is_known(&headers, &etag) => Bytes::new(),
            Some((cached_etag, body)) if *cached_etag == etag => body.clone(),
            _ => {
                let body = off_thread(move || encode(&whole(&snapshot, &ending), gzip)).await?;
                cached.insert((etag.clone(), body)).1.clone()
            }
        };
        (etag, body)
    };
    let caching = [
        (header::ETAG, etag.as_str()),
        (header::CACHE_CONTROL, "private, no-cache"),
        (header::VARY, "authorization, accept-encoding"),
    ];
    if is_known(&headers, &etag) {
        return Ok((StatusCode::NOT_MODIFIED, caching).into_response());
    }
    let encoding = gzip.then_some([(header::CONTENT_ENCODING, "gzip")]);
    Ok((caching, [(header::CONTENT_TYPE, "application/json")], encoding, body).into_response())
}

/// What follows the shares.
fn ending(settings: &Settings) -> String {
    let services = [("app", &settings.app_url), ("hosted", &settings.hosted_url), ("compute", &settings.compute_url)];
    let members = services.iter().filter_map(|(name, url)| Some(format!(r#","{name}":{}"#, quote(url.as_ref()?))));
    members.collect::<String>() + "}"
}

/// Each host's listings stay a part of their own, so that one host's change leaves the others' compressed.
fn whole(snapshot: &Snapshot, ending: &str) -> Vec<Arc<GzipPart>> {
    let rows: Vec<&str> = snapshot.hosts().iter().map(|host| &*host.row).collect();
    let shares: Vec<&str> = snapshot.shares().iter().map(|share| &*share.row).collect();
    let comma = Arc::new(GzipPart::new(","));
    let sets = snapshot.hosts().iter().map(|host| host.joined()).filter(|set| !set.text().is_empty());
    let mut parts = vec![Arc::new(GzipPart::new(format!(r#"{{"hosts":[{}],"channels":["#, rows.join(","))))];
    parts.extend(sets.flat_map(|set| [comma.clone(), set]).skip(1));
    parts.push(Arc::new(GzipPart::new(format!(r#"],"shares":[{}]{ending}"#, shares.join(",")))));
    parts
}

/// A token sees its projects' listings and shares, the hosts of those listings, and its own host.
fn view(snapshot: &Snapshot, claims: &Claims, ending: &str) -> String {
    let (mut rows, mut listings) = (Vec::new(), Vec::new());
    for host in snapshot.hosts() {
        let before = listings.len();
        let covered = host.listings().filter(|listing| claims.covers_listing(listing.project));
        listings.extend(covered.map(|listing| listing.json));
        if listings.len() > before || *host.name == *claims.host {
            rows.push(&*host.row);
        }
    }
    let shares = snapshot.shares().iter().filter(|share| claims.covers(&share.project));
    let shares = shares.map(|share| &*share.row).collect::<Vec<_>>().join(",");
    format!(r#"{{"hosts":[{}],"channels":[{}],"shares":[{shares}]{ending}"#, rows.join(","), listings.join(","))
}

fn encode(parts: &[Arc<GzipPart>], gzip: bool) -> Bytes {
    if gzip {
        return GzipPart::gzip(parts.iter().map(|part| &**part)).into();
    }
    parts.iter().map(|part| part.text()).collect::<Vec<_>>().concat().into()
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

fn accepts_gzip(headers: &HeaderMap) -> bool {
    list(headers, header::ACCEPT_ENCODING).any(|choice| {
        let (name, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}
