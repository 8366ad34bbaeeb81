//! What is on disk after a stop. The tests answer in place of a gateway, whose port never does.

use std::{fs, net::TcpListener};

use lobby_protocol::{Epoch, directory::Changes, down};
use tempfile::TempDir;

use super::*;
use crate::{
    Credential, HostName,
    machine::{Output, SocketId},
};

/// A host that has sent the publication of channel c1. Its driver has not run yet.
fn publishing(folder: &TempDir, port: &TcpListener) -> (Host, Updates) {
    let url = format!("http://{}", port.local_addr().unwrap()).parse().unwrap();
    let client = Client::new(url, Credential::fixed("secret")).unwrap();
    let config = Config::new(HostName::new("mac").unwrap(), "ann");
    let (host, updates) = Host::start(client, config, Some(folder.path())).unwrap();
    host.set_listings([r#"{"id":"c1","repo":"acme/app"}"#.parse().unwrap()]);
    let empty = Changes { reset: true, ..Changes::default() }.to_json();
    host.shared.tell(|machine, now| {
        let Some(Output::Follow { id, .. }) = machine.poll_output() else { panic!("it did not ask the feed") };
        machine.handle_changes(now, id, Ok(empty));
    });
    (host, updates)
}

fn saved(folder: &TempDir) -> serde_json::Value {
    fs::read_to_string(folder.path().join("mac.state")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_driver_that_sees_the_stop_saves_before_it_ends() {
    let (folder, port) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut host, mut updates) = publishing(&folder, &port);
    host.shared.tell(|machine, now| machine.handle_published(now, Ok(())));
    updates.next().await;
    let event = serde_json::json!({ "host": "mac", "channel": "c1", "at": saved(&folder)["events"][0]["at"] });
    let echo = down::lifecycle(1, &Epoch::from_random(0), &event.to_string());
    host.shared.tell(|machine, now| {
        machine.handle_opened(now, SocketId::default());
        machine.handle_frame(now, SocketId::default(), &echo);
    });
    // On another thread, the driver may run at this point of `stop`.
    host.shared.state.lock().is_stopping = true;
    (&mut host.driver).await.unwrap();
    assert_eq!(saved(&folder)["events"], serde_json::json!([]));
}

#[tokio::test]
async fn a_save_that_failed_is_made_at_the_stop() {
    let (folder, port) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let obstacle = folder.path().join("mac.state.new");
    fs::create_dir(&obstacle).unwrap();
    let (host, mut updates) = publishing(&folder, &port);
    while !matches!(updates.next().await.unwrap(), Update::Problem(Problem::Save(_))) {}
    fs::remove_dir(obstacle).unwrap();
    host.stop().await;
    assert_eq!(saved(&folder)["events"][0]["channel"], "c1");
}
