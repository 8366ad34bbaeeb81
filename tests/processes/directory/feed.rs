//! `GET /changes`.

use futures_util::FutureExt;

use super::*;

on_both_stores!(
    a_cursor_gives_exactly_what_changed_on_any_gateway_even_a_new_one,
    a_wait_ends_with_a_change_but_not_with_a_row_that_is_only_seen_again,
    a_cursor_of_no_use_gets_everything_and_a_bad_wait_is_refused,
);

async fn changes(gateway: &Gateway, credential: &str, after: &Value, wait: u64) -> Value {
    let path = format!("/changes?since={}&wait={wait}", after["cursor"].as_str().unwrap_or_default());
    gateway.request("GET", &path).bearer(credential).send().await.expect(200).json()
}

/// An answer with its rows cut down to names.
fn summary(answer: &Value) -> Value {
    let names =
        |list: &str, field: &str| Value::from_iter(answer[list].as_array().unwrap().iter().map(|it| it[field].clone()));
    json!([
        answer["reset"],
        names("hosts", "name"),
        names("channels", "id"),
        names("shares", "person"),
        answer["removed"]
    ])
}

fn removed(hosts: &[&str], channels: &[&str], shares: Value) -> Value {
    json!({ "hosts": hosts, "channels": channels, "shares": shares })
}

fn none() -> Value {
    removed(&[], &[], json!([]))
}

async fn set_share(gateway: &Gateway, project: &str, person: &str, shared: bool) {
    let share = json!({ "project": project, "person": person, "by": "ann", "shared": shared });
    gateway.request("POST", "/shares").json(&share).send().await.expect(204);
}

async fn a_cursor_gives_exactly_what_changed_on_any_gateway_even_a_new_one(store: Store) {
    let mut stack = Stack::start(store, &["--app-url", "https://app.test"]).await;
    stack.any().publish("mac", json!([{ "id": "same" }, { "id": "edited" }, { "id": "dropped" }])).await;
    stack.any().publish("pc", json!([{ "id": "\u{1f600}\"" }])).await;
    stack.any().publish("idle", json!([{ "id": "idle" }])).await;
    set_share(stack.any(), "p", "bob", true).await;
    let (first, whole) = (changes(stack.any(), SECRET, &json!({}), 55).await, stack.any().directory().await);
    assert_eq!(with(with(with(whole, "reset", true), "removed", none()), "cursor", first["cursor"].clone()), first);

    stack.any().publish("mac", json!([{ "id": "same" }, { "id": "edited", "state": "dormant" }])).await;
    stack.any().request("DELETE", "/hosts/pc").send().await.expect(204);
    set_share(stack.any(), "p", "bob", false).await;
    set_share(stack.any(), "p", "cy", true).await;
    stack.gateways[0].restart().await;
    let gone = removed(&["pc"], &["dropped", "\u{1f600}\""], json!([{ "project": "p", "person": "bob" }]));
    for gateway in &stack.gateways {
        let second = changes(gateway, SECRET, &first, 0).await;
        assert_eq!(summary(&second), json!([false, ["mac"], ["edited"], ["cy"], gone]));
        assert_eq!((&second["channels"][0]["state"], &second["app"]), (&json!("dormant"), &first["app"]));
        assert_eq!(summary(&changes(stack.any(), SECRET, &second, 0).await), json!([false, [], [], [], none()]));
    }
}

async fn a_wait_ends_with_a_change_but_not_with_a_row_that_is_only_seen_again(store: Store) {
    let stack = Stack::start(store, &[]).await;
    let (writer, reader) = (stack.any(), stack.any());
    writer.publish("mac", json!([{ "id": "a" }])).await;
    let first = changes(reader, SECRET, &json!({}), 0).await;
    let mut waiting = changes(reader, SECRET, &first, 55).boxed_local();
    let renew = async {
        writer.publish("mac", json!([{ "id": "a" }])).await;
        reader.directory().await;
        changes(reader, SECRET, &first, 1).await
    };
    tokio::select! {
        early = &mut waiting => panic!("woken by {early}"),
        renewed = renew => assert_eq!(summary(&renewed), json!([false, ["mac"], [], [], none()])),
    }
    writer.publish("pc", json!([{ "id": "b" }])).await;
    let second = within(Duration::from_secs(20), "the change", waiting).await;
    assert_eq!(summary(&second), json!([false, ["mac", "pc"], ["b"], [], none()]));
}

async fn a_cursor_of_no_use_gets_everything_and_a_bad_wait_is_refused(store: Store) {
    let (stack, other) = tokio::join!(Stack::start(store, &[]), Gateway::start([""; 0]));
    stack.any().publish("mac", json!([{ "id": "a" }])).await;
    let foreign = changes(&other, SECRET, &json!({}), 0).await;
    for after in [foreign, json!({ "cursor": "%ff-1-1-1" }), json!({ "cursor": "---" })] {
        assert_eq!(
            summary(&changes(stack.any(), SECRET, &after, 999).await),
            json!([true, ["mac"], ["a"], [], none()])
        );
    }
    for wait in ["-1", "soon", "1.5"] {
        stack.any().request("GET", &format!("/changes?wait={wait}")).send().await.expect(400);
    }
}

#[tokio::test]
async fn a_token_hears_only_of_its_projects_and_nothing_once_it_is_revoked() {
    let (gateway, ann) = (gateway_with_tokens([]).await, token("ann"));
    let (web, pay) = (|id| json!({ "id": id, "repo": "acme/web" }), |id| json!({ "id": id, "repo": "acme/pay" }));
    gateway.publish("pc", json!([web("leaves"), pay("enters"), pay("secret")])).await;
    gateway.publish("only", json!([web("taken")])).await;
    let first = changes(&gateway, &ann, &json!({}), 0).await;
    assert_eq!(summary(&first), json!([true, ["only", "pc"], ["taken", "leaves"], [], none()]));

    gateway.publish("pc", json!([pay("leaves"), web("enters")])).await;
    gateway.publish("vault", json!([pay("taken"), pay("hidden")])).await;
    gateway.request("DELETE", "/hosts/vault").send().await.expect(204);
    set_share(&gateway, "github:acme/web", "bob", true).await;
    set_share(&gateway, "github:acme/pay", "eve", true).await;
    set_share(&gateway, "github:acme/pay", "eve", false).await;
    let second = changes(&gateway, &ann, &first, 0).await;
    let gone = removed(&["only"], &["leaves", "taken"], json!([]));
    assert_eq!(summary(&second), json!([false, ["pc"], ["enters"], ["bob"], gone]));

    let path = format!("/changes?since={}&wait=55", second["cursor"].as_str().unwrap());
    let ending = async {
        gateway.publish("vault", json!([pay("more")])).await;
        assert_eq!(summary(&changes(&gateway, &ann, &second, 1).await), json!([false, [], [], [], none()]));
        revoke(&gateway, "ann").await;
    };
    let waiting = within(Duration::from_secs(30), "a refusal", gateway.request("GET", &path).bearer(&ann).send());
    tokio::join!(waiting, ending).0.expect(401);
}

#[tokio::test]
async fn beside_a_released_gateway_both_read_what_either_writes_and_a_follower_misses_nothing() {
    let shard = Shard::replicated("default").await;
    let old = Gateway::start_program(Gateway::program(shard.flags()).version(Version::Released)).await;
    let new = Gateway::start(shard.flags()).await;
    let (mut rng, mut copy, mut last) = (fastrand::Rng::with_seed(1), BTreeMap::new(), json!({}));
    for step in 0..60 {
        let (writer, host) = (if rng.u8(..3) == 0 { &old } else { &new }, ["mac", "pc"][rng.usize(..2)]);
        match rng.u8(..6) {
            0 => drop(writer.request("DELETE", &format!("/hosts/{host}")).send().await.expect(204)),
            1 => set_share(writer, "p", host, rng.bool()).await,
            _ => writer.publish(host, json!([{ "id": format!("c{}", rng.u8(..3)), "odd": rng.bool() }])).await,
        }
        let whole = old.directory().await;
        assert_eq!(new.directory().await, whole, "at step {step}");

        last = changes(&new, SECRET, &last, 0).await;
        copy.retain(|id: &String, _| {
            last["reset"] == false && !last["removed"]["channels"].as_array().unwrap().contains(&json!(id))
        });
        let by_id = |all: &Value| -> BTreeMap<_, _> {
            all["channels"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| (it["id"].as_str().unwrap().into(), it.clone()))
                .collect()
        };
        copy.extend(by_id(&last));
        assert_eq!(copy, by_id(&whole), "at step {step}");
    }
    let refusal = serve(&ShardFile::of([&shard])).await.teams().create("acme", None, Quotas::default()).await;
    assert!(refusal.unwrap_err().to_string().contains("lobby shards upgrade"));
}
