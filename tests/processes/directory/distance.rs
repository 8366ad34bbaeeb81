//! A gateway that is 80 ms from the directory's shard, each way.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::Instant;

use super::*;

const EACH_WAY: Duration = Duration::from_millis(80);

async fn far_from(shard: &Shard) -> Proxy {
    Proxy::delayed(shard.nats.nodes[0].port.address(), EACH_WAY).await
}

#[tokio::test(flavor = "multi_thread")]
async fn two_thousand_hosts_of_an_old_directory_load_in_a_few_requests() {
    let shard = Shard::start("default").await;
    let (near, proxy, default) = (serve(&ShardFile::of([&shard])).await, far_from(&shard).await, TeamId::default());
    let host = async |number: u32| {
        publish(&near, &default, &format!("h{number}"), json!([{ "id": format!("c{number}") }])).await
    };
    stream::iter(0..1000).for_each_concurrent(32, &host).await;
    // What a long life leaves: a wide gap between the records that are still there.
    let (client, stream) =
        (shard.nats.client().await, shard.nats.api("STREAM.INFO.lobby_directory", Value::Null).await);
    let subject = stream["config"]["subjects"][0].as_str().unwrap().replace('>', "barrier");
    for _ in 0..20 {
        stream::iter(0..1000).for_each(async |_| client.publish(subject.clone(), "{}".into()).await.unwrap()).await;
        client.request(subject.clone(), "{}".into()).await.unwrap();
    }
    stream::iter(1000..2000).for_each_concurrent(32, &host).await;
    drop(near);

    let mut requests = client.subscribe("$JS.API.*.*.*.lobby_directory").await.unwrap();
    client.flush().await.unwrap();
    let began = Instant::now();
    let far = Gateway::start(through(proxy.url("nats"), &shard)).await;
    eventually("the directory", async || far.request("GET", "/").send().await.status == 200).await;
    println!("started and loaded in {:?}", began.elapsed());
    assert_eq!(far.channel_ids().await.len(), 2000);
    requests.drain().await.unwrap();
    let single_reads = requests.count().await;
    assert!((1..100).contains(&single_reads), "{single_reads} records were asked for one by one");
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_stream_of_publications_far_reads_are_fresh_and_credentials_end_in_time() {
    let shard = Shard::start("default").await;
    let (near, proxy) = (serve(&ShardFile::of([&shard])).await, far_from(&shard).await);
    let far_store = serve(&ShardFile::new(&shard.table_through(&proxy.url("nats"), &shard.redis.url()))).await;
    let far = gateway_with_tokens(through(proxy.url("nats"), &shard)).await;
    let (acme, secret) = near.teams().create("acme", None, Quotas::default()).await.unwrap();
    let (teams, acknowledged) = ([TeamId::default(), acme.id], [(); 8].map(|()| AtomicU64::new(0)));
    let write = async |(host, acknowledged): (usize, &AtomicU64)| {
        let mut pace = tokio::time::interval(Duration::from_millis(16));
        for version in 1.. {
            pace.tick().await;
            let channels = json!([{ "id": host.to_string(), "version": version }]);
            publish(&near, &teams[host % 2], &format!("h{host}"), channels).await;
            acknowledged.store(version, Ordering::SeqCst);
        }
    };
    let watch = async {
        eventually("writes", async || acknowledged.iter().all(|it| it.load(Ordering::SeqCst) > 0)).await;
        let began = Instant::now();
        for round in 0..3 {
            let before = acknowledged.each_ref().map(|it| it.load(Ordering::SeqCst));
            let directory = far_store.directory_of(&teams[1]);
            let (of_default, of_acme) = tokio::join!(far.directory(), directory.read());
            let mut all = of_default["channels"].as_array().unwrap().clone();
            let of_acme = of_acme.unwrap();
            all.extend(of_acme.hosts().iter().map(|host| serde_json::from_str::<Value>(host.joined().text()).unwrap()));
            assert_eq!(all.len(), before.len());
            for listing in all {
                let host: usize = listing["id"].as_str().unwrap().parse().unwrap();
                assert!(listing["version"].as_u64() >= Some(before[host]), "{listing} after {before:?}");
            }

            let id = format!("token-{round}");
            assert_eq!(judge(&far, &token(&id)).await, 404);
            near.teams().revoke(&teams[0], &lobby_store::Revocation::Token { id: id.clone() }).await.unwrap();
            eventually_within(CREDENTIALS_END_WITHIN, "a 401", async || judge(&far, &token(&id)).await == 401).await;
        }
        let is_known = || far_store.teams().by_secret(&lobby_store::SecretDigest::of(secret.as_bytes())).is_some();
        assert!(is_known());
        near.teams().rotate("acme", None).await.unwrap();
        eventually_within(CREDENTIALS_END_WITHIN, "the secret's end", async || !is_known()).await;
        let written: u64 = acknowledged.iter().map(|it| it.load(Ordering::SeqCst)).sum();
        println!("{written} publications in {:?}", began.elapsed());
    };
    tokio::select! {
        _ = join_all(acknowledged.iter().enumerate().map(write)) => unreachable!(),
        () = watch => {}
    }
}
