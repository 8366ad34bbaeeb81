//! The `directory` scenario: publish many listings, then read them all, over and over.

use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use lobby_host::Failure;
use lobby_protocol::directory::HostName;
use serde_json::json;

use super::REQUESTS_AT_ONCE;
use crate::{checks::violation::RunViolation, fleet::Fleet};

const LISTINGS_PER_HOST: usize = 50;
const WORDS: [&str; 12] =
    ["fix", "the", "flaky", "login", "test", "review", "release", "notes", "agent", "build", "cache", "timeout"];

pub fn host_names(fleet: &Fleet) -> Vec<String> {
    (0..fleet.workload.listings.div_ceil(LISTINGS_PER_HOST)).map(|host| fleet.host_name(host, 0)).collect()
}

/// Words rather than noise or one letter, so that it compresses about as a summary does.
fn prose(bytes: usize) -> String {
    let words = std::iter::repeat_with(|| WORDS[fastrand::usize(..WORDS.len())]);
    words.flat_map(|word| word.chars().chain([' '])).take(bytes).collect()
}

pub async fn publish(fleet: &Fleet) -> Result<(), Failure> {
    let publish = |(index, name): (usize, String)| async move {
        let listing = |channel| {
            let mut listing = json!({ "id": format!("{name}-{channel}"), "lobby_load": fleet.run, "summary": "" });
            listing["summary"] = prose(fleet.workload.event_bytes.saturating_sub(listing.to_string().len())).into();
            listing
        };
        let count = LISTINGS_PER_HOST.min(fleet.workload.listings - index * LISTINGS_PER_HOST);
        let body = json!({ "login": "load", "channels": (0..count).map(listing).collect::<Vec<_>>() }).to_string();
        let Ok(name) = HostName::new(&name) else { return Ok(()) };
        fleet.retry(fleet.workload.settle, |client| client.publish(&name, &body)).await
    };
    let publications = stream::iter(host_names(fleet).into_iter().enumerate()).map(publish);
    publications.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}

/// Reads the whole directory, then asks whether it changed, until the run stops.
pub async fn keep_reading(fleet: &Fleet, mut turn: usize) -> Result<(), RunViolation> {
    let (mark, published) = (format!(r#""lobby_load":"{}""#, fleet.run), fleet.workload.listings);
    loop {
        let (client, started) = (fleet.client(turn), Instant::now());
        let reading = client.read(None).await?.ok_or(RunViolation::UnaskedNotModified)?;
        let took = started.elapsed();
        let listed = reading.body.matches(&mark).count();
        if listed != published {
            return Err(RunViolation::WrongListings { listed, published });
        }
        let started = Instant::now();
        let is_unchanged = client.read(reading.etag.as_deref()).await?.is_none();
        fleet.recorder.read(took, reading.body.len(), is_unchanged.then(|| started.elapsed()));
        if fleet.has_stopped() {
            return Ok(());
        }
        turn += 1;
    }
}
