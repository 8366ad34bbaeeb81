//! The `lobby-host` crate, inside the test's own process.

use std::time::Instant;

use lobby_host::{
    Change, Client, Config, Credential, Host, HostName, Kind, Problem, ProjectId, Snapshot, Update, Updates,
};
use serde_json::json;
use tokio_tungstenite::tungstenite::http::Uri;

use super::teammate::{APP, kinds, listing};
use crate::harness::{Gateway, PATIENCE, SECRET, Stack, Store, within};

fn client(gateway: &Gateway) -> Client {
    Client::new(gateway.url().parse().unwrap(), Credential::fixed(SECRET)).unwrap()
}

/// A host without channels that is in [`APP`].
async fn start(gateway: &Gateway, name: &str) -> (Host, Updates) {
    let (host, mut updates) =
        Host::start(client(gateway), Config::new(HostName::new(name).unwrap(), name), None).unwrap();
    host.set_projects([APP.parse().unwrap()]);
    host.set_listings([]);
    until(&mut updates, |snapshot| snapshot.is_read() && snapshot.lobbies().len() == 1).await;
    within(PATIENCE, "the first sync", host.settled()).await;
    (host, updates)
}

fn list(host: &Host, channels: usize, name: &str) {
    host.set_listings((0..channels).map(|number| listing(&format!("c{number}"), name).to_string().parse().unwrap()));
}

/// The kinds of channel changes in each update, up to the snapshot that is wanted.
async fn until(updates: &mut Updates, is_wanted: impl Fn(&Snapshot) -> bool) -> Vec<Vec<Kind>> {
    let mut heard = Vec::new();
    loop {
        let update = within(PATIENCE, "an update", updates.next()).await;
        let Some(Update::Changed { snapshot, changes, .. }) = update else { panic!("{update:?}") };
        let kind = |change| if let Change::Channel { kind, .. } = change { Some(kind) } else { None };
        heard.push(changes.into_iter().filter_map(kind).collect());
        if is_wanted(&snapshot) {
            return heard;
        }
    }
}

#[tokio::test]
async fn three_hundred_creates_and_deletes_arrive_in_a_few_updates() {
    let stack = Stack::start(Store::Cluster, &[]).await;
    let ((ann, _), (_bob, mut updates)) = (start(stack.any(), "ann").await, start(stack.any(), "bob").await);
    for (channels, kind) in [(300, Kind::Created), (0, Kind::Deleted)] {
        let began = Instant::now();
        list(&ann, channels, "first");
        let heard = until(&mut updates, |snapshot| snapshot.directory().channels().len() == channels).await;
        assert_eq!(heard.concat(), [kind; 300]);
        // How many bursts there are depends on the machine; one update for each is the promise.
        assert!(heard.len() as u128 <= began.elapsed().as_millis() / 100 + 2, "{} updates", heard.len());
        within(PATIENCE, "the echoes", ann.settled()).await;
    }
    assert_eq!(stack.any().join(APP, "reader").await.synced["seq"], 600);
}

#[tokio::test]
async fn a_late_listener_hears_everything_and_a_slow_one_hears_it_merged() {
    let stack = Stack::start(Store::Embedded, &[]).await;
    let ((ann, _), (bob, mut slow)) = (start(stack.any(), "ann").await, start(stack.any(), "bob").await);
    let mut quick = bob.updates();
    for name in ["first", "second"] {
        list(&ann, 1, name);
        until(&mut quick, |snapshot| {
            snapshot.directory().channel("c0").is_some_and(|it| it.text("name").unwrap() == name)
        })
        .await;
    }
    assert_eq!(until(&mut bob.updates(), |_| true).await, [[Kind::Listed]]);
    bob.stop().await;
    assert_eq!(until(&mut slow, |_| true).await, [[Kind::Created]]);
    assert_eq!(slow.next().await, None);
}

#[tokio::test]
async fn an_event_over_the_limit_is_reported_and_dropped_whether_it_ends_the_socket_or_not() {
    let stack = Stack::start(Store::Embedded, &[]).await;
    let ((ann, mut updates), mut reader) = (start(stack.any(), "ann").await, stack.any().join(APP, "reader").await);
    for bytes in [100 << 10, 2 << 20] {
        list(&ann, 1, &"x".repeat(bytes));
        within(PATIENCE, "the refusal", async {
            while !matches!(updates.next().await.unwrap(), Update::Problem(Problem::Refused { code, .. }) if code == "too_large") {}
        })
        .await;
    }
    list(&ann, 1, "short");
    assert_eq!(kinds(&reader.events(1).await), ["renamed c0"]);
}

#[tokio::test]
async fn a_host_that_changes_directory_publishes_there_and_forgets_the_former() {
    let (former, next) = (Stack::start(Store::Embedded, &[]).await, Stack::start(Store::Embedded, &[]).await);
    former.any().publish("bob", json!([listing("theirs", "first")])).await;
    let ((ann, _), mut reader) = (start(former.any(), "ann").await, next.any().join(APP, "reader").await);
    list(&ann, 1, "first");
    ann.change_directory(client(next.any()));
    within(PATIENCE, "the move", ann.settled()).await;
    assert_eq!(Vec::from_iter(ann.snapshot().directory().channels().map(|listing| listing.id())), ["c0"]);
    assert_eq!(kinds(&reader.events(1).await), ["created c0"]);
}

#[tokio::test]
async fn the_longest_id_of_any_character_can_be_joined() {
    let stack = Stack::start(Store::Embedded, &[]).await;
    let client = client(stack.any());
    for character in ('\0'..='\u{80}').chain(['ë', '\u{2028}', '🙂']) {
        let id = |length| ProjectId::new(&character.to_string().repeat(length));
        let longest = id(1024).or_else(|_| id(1024 / 3)).unwrap();
        assert!(client.open(&longest).await.is_ok(), "{character:?}");
        // Only what no path segment can hold as it is may cost three characters.
        let is_taken_raw =
            format!("http://gateway/a{character}").parse::<Uri>().is_ok_and(|uri| uri.path().ends_with(character));
        assert_eq!(id(1024).is_ok(), is_taken_raw && !matches!(character, '%' | '/'), "{character:?}");
    }
}
