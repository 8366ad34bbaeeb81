//! Both versions in one deployment, as during a rolling upgrade.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_released_gateway_and_todays_serve_one_lobby_until_the_old_one_is_upgraded() {
    let shard = Shard::start("default").await;
    let start = async |version| Gateway::start_program(Gateway::program(shard.flags()).version(version)).await;
    let mut gateways = [start(Version::Released).await, start(Version::Current).await];
    let traffic = Traffic::start(&gateways, ["busy"]).await;

    let [old, new] = &gateways;
    let (mut ann, mut bob) = (old.appear("project", "ann").await, new.appear("project", "bob").await);
    assert_eq!(ann.sees(&["ann", "bob"]).await, bob.sees(&["ann", "bob"]).await);
    assert_eq!(ann.emit(numbered(1..=3)).await, bob.events(3).await);
    assert_eq!(bob.emit(numbered(4..=6)).await, ann.events(3).await);

    old.publish("mac", json!([{ "id": "from-old" }])).await;
    new.publish("pc", json!([{ "id": "from-new" }])).await;
    for gateway in &gateways {
        assert_eq!(gateway.channel_ids().await, ["from-new", "from-old"]);
    }

    gateways[0].restart_as(Version::Current).await;
    traffic.finish().await.is_stored(&mut gateways[0]).await;
}
