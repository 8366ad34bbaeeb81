//! The least permissions, as `docs/stores.md` gives them, and each of them missing.

use rustix::process::Signal;
use serde_json::json;

use super::{gateways_with, keys_of, logs, shard_with, share_a_lobby};
use crate::{doctor::Report, harness::*};

/// The page's block of code that starts so.
pub fn documented(start: &str) -> String {
    let mut blocks = include_str!("../../../docs/stores.md").split("```text\n");
    blocks.find(|block| block.starts_with(start)).unwrap().split("```").next().unwrap().into()
}

fn nats_user(permissions: &str) -> String {
    format!("authorization {{ users: [{{ user: lobby, password: p\n{permissions} }}] }}\nno_auth_user: lobby")
}

async fn redis_user(rules: &str) -> (Redis, String) {
    let redis = Redis::with(&rules.replace("PASSWORD", "p"), &[]).await;
    let url = format!("redis://lobby:p@{}/1", redis.port);
    (redis, url)
}

#[tokio::test]
async fn the_documented_permissions_suffice_for_everything() {
    let (user, rules) = (nats_user(&documented("permissions")), documented("user lobby"));
    let (one, two, (redis, url)) =
        tokio::join!(Nats::start(1, &user, ""), Nats::start(1, &user, ""), redis_user(&rules));
    let (file, mut gateways) = gateways_with(&keys_of(&one.url(), &url)).await;
    let hosts = share_a_lobby(&gateways, "project").await;
    // So many that a new gateway reads them through a consumer.
    for host in (0..40).chain([0]) {
        gateways[0]
            .publish(&format!("host-{host}"), json!([{ "id": host.to_string(), "at": fastrand::u32(..) }]))
            .await;
    }
    gateways[0].request("DELETE", "/hosts/host-1").send().await.expect(204);
    gateways[1].restart().await;
    assert_eq!(gateways[1].channel_ids().await.len(), 39);
    Request::new("GET", gateways[1].admin_url() + "/api/projects").bearer(SECRET).send().await.expect(200);
    drop(hosts);

    file.append(&format!("[[shard]]\nname = 'new'\n{}", keys_of(&two.url(), &url)));
    file.shards(&["add", "new"]).output().await;
    file.shards(&["drain", "only"]).output().await;
    assert_eq!(gateways[1].resume_from("project", "eve", 0).await.answer(), (vec![1], 1, false));
    assert_eq!(gateways[1].join("project", "eve").await.insist("d").await, 2);
    lobby(["export"]).args(file.flags()).output().await;

    assert!(Report::of_gateway(&file.flags()).await.is_ok());
    for nats in [&one, &two] {
        assert!(!nats.nodes[0].stderr().contains("Violation"), "{}", nats.nodes[0].stderr());
    }
    let refused = redis.cli(&["acl", "log"]).await;
    let mut commands = refused.split("object\n").skip(1).map(|rest| rest.lines().next().unwrap());
    assert!(commands.all(|command| command == "config|get"), "{refused}");
}

#[tokio::test]
async fn the_doctor_misses_each_documented_nats_permission() {
    let (permissions, redis) = (documented("permissions"), Redis::start().await);
    let subjects: Vec<_> = permissions.split('"').skip(1).step_by(2).collect();
    assert!(subjects.len() > 15);
    // Only an upgrade listens there.
    for subject in subjects.into_iter().filter(|subject| !subject.ends_with("lobby_meta")) {
        let nats = Nats::start(1, &nats_user(&permissions.replace(&format!("{subject:?}"), "\"other\"")), "").await;
        let report = Report::of_gateway(&["--nats", &nats.url(), "--redis", &redis.url()]).await;
        report.expect("nats.permissions", "failed", if subject == "lobby.>" { "lobby.log.>" } else { subject });
    }
}

#[tokio::test]
async fn a_refused_subscription_is_named_at_once_and_heals_when_it_is_allowed() {
    let user = nats_user("permissions { subscribe { deny: [\"lobby.live.>\"] } }");
    let (mut nats, redis) = tokio::join!(Nats::start(1, &user, ""), Redis::start());
    let (_file, gateways) = gateways_with(&keys_of(&nats.url(), &redis.url())).await;
    let (ann, mut bob) = (gateways[0].appear("project", "ann").await, gateways[1].appear("project", "bob").await);
    for gateway in &gateways {
        logs(gateway, "allow it to subscribe to lobby.live.>").await;
        eventually_eq("a failed check", 1.0, async || gateway.metric("lobby_shard_failed_checks").await).await;
    }

    nats.nodes[0].edit_settings(|settings| settings.replace("lobby.live.>", "other"));
    nats.nodes[0].signal(Signal::HUP);
    let subscriptions = async || nats.nodes[0].report("connz?subs=1").await.to_string().matches("lobby.live.").count();
    eventually("the subscriptions", async || subscriptions().await >= 2).await;
    for gateway in &gateways {
        eventually_eq("no failed check", 0.0, async || gateway.metric("lobby_shard_failed_checks").await).await;
    }
    ann.present(person("anna")).await;
    bob.sees(&["anna", "bob"]).await;
}

#[tokio::test]
async fn a_refused_request_says_which_permission_it_lacks() {
    let redis = Redis::start().await;
    for (denial, words) in [
        ("publish { deny: [\"$JS.API.>\"] }", "may not publish to $JS.API."),
        ("subscribe { deny: [\"_INBOX.>\"] }", "may not subscribe to _INBOX.>"),
    ] {
        let nats = Nats::start(1, &nats_user(&format!("permissions {{ {denial} }}")), "").await;
        let file = shard_with(&keys_of(&nats.url(), &redis.url()));
        let gateway = Gateway::spawn(Gateway::program(file.flags()));
        logs(&gateway, words).await;
        assert!(!gateway.stderr().contains("no answer in time"), "{}", gateway.stderr());
    }
}

#[tokio::test]
async fn a_refused_redis_command_is_named_at_once() {
    let (nats, rules) = (Nats::single().await, documented("user lobby"));
    for command in ["+eval", "+evalsha", "+scan", "+sadd", "+smembers", "+srem", "+get", "+del", "+pttl"] {
        assert!(rules.contains(&format!("{command} ")));
        let (_redis, url) = redis_user(&rules.replace(&format!("{command} "), "")).await;
        let gateway = Gateway::start(["--nats", &nats.url(), "--redis", &url]).await;
        logs(&gateway, &format!("give the user ~lobby:* {command}")).await;
    }
}
