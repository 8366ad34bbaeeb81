//! Teams' directories follow the ring while hosts publish.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, future::join_all};

use super::*;

const TEAMS: usize = 8;

/// Two stores on "home", with "other" listed but not in the ring. Each team has a share, and hosts that are silent.
struct Deployment {
    home: Shard,
    other: Shard,
    file: ShardFile,
    stores: [Library; 2],
    teams: Vec<TeamId>,
}

impl Deployment {
    /// The team "t0" is pinned to "other" once the file is applied.
    async fn start() -> Self {
        let (home, other) = tokio::join!(Shard::start("home"), Shard::start("other"));
        let file = ShardFile::of([&home]);
        let first = serve(&file).await;
        file.append(&(other.table() + "region = 'eu'\n"));
        let stores = [first, serve(&file).await];
        eventually("the file to be read again", async || stores[0].health().shards.len() == 2).await;
        let mut teams = Vec::new();
        for number in 0..TEAMS {
            let team = create(&stores[0], &format!("t{number}")).await;
            share(&stores[0], &team, "bob").await;
            publish(&stores[0], &team, "old", json!([{ "id": "taken", "by": "old" }, { "id": "dropped" }])).await;
            publish(&stores[0], &team, "new", json!([{ "id": "taken", "by": "new" }, { "id": "dropped" }])).await;
            publish(&stores[0], &team, "new", json!([{ "id": "taken", "by": "new" }])).await;
            teams.push(team);
        }
        Self { home, other, file, stores, teams }
    }

    async fn pin_first_team_to_other(&self) {
        self.file.append("[[pin]]\nteam = 't0'\nregion = 'eu'\n");
        self.file.shards(&["apply"]).output().await;
    }

    async fn places(&self) -> Vec<String> {
        self.stores[0].teams().refresh().await.unwrap();
        self.teams.iter().map(|team| self.stores[0].teams().shard_of(team).unwrap()).collect()
    }

    /// Runs `change` while each team's new hosts publish through one store, and the other store must see them all.
    async fn under_writes(&self, change: impl Future<Output = ()>) {
        let acknowledged = [(); TEAMS].map(|()| AtomicU64::new(0));
        let check = async |team: &TeamId, reader: &Library, count: u64| {
            let listed = listings(reader, team).await;
            assert!((0..count).all(|number| listed.contains_key(&number.to_string())), "{count} in {listed:?}");
            assert!(listed["taken"]["by"] == "new" && !listed.contains_key("dropped"), "{listed:?}");
        };
        let write = async |(team, acknowledged): (&TeamId, &AtomicU64)| {
            let mut pace = tokio::time::interval(Duration::from_millis(100));
            for number in 0.. {
                pace.tick().await;
                let [writer, reader] = [number, number + 1].map(|turn| &self.stores[turn as usize % 2]);
                publish(writer, team, &format!("h{number}"), json!([{ "id": number.to_string() }])).await;
                acknowledged.store(number + 1, Ordering::SeqCst);
                check(team, reader, number + 1).await;
            }
        };
        let counts = || acknowledged.iter().map(|count| count.load(Ordering::SeqCst));
        let every_team_writes = async || {
            let before: Vec<_> = counts().collect();
            eventually("every team to write", async || counts().zip(&before).all(|(now, was)| now > was + 1)).await;
        };
        tokio::select! {
            _ = join_all(self.teams.iter().zip(&acknowledged).map(write)) => unreachable!(),
            () = async { every_team_writes().await; change.await; every_team_writes().await } => {}
        }
        let fresh = serve(&self.file).await;
        for (team, count) in self.teams.iter().zip(counts()) {
            check(team, &fresh, count).await;
        }
    }
}

async fn host_records(shard: &Shard, team: &TeamId) -> usize {
    let filter = json!({ "subjects_filter": format!("lobby.teamdir.*.{team}.*.*.host.*") });
    let info = shard.nats.api("STREAM.INFO.lobby_team_directories", filter).await;
    info["state"]["subjects"].as_object().map_or(0, |subjects| subjects.len())
}

#[tokio::test(flavor = "multi_thread")]
async fn adding_pinning_and_draining_lose_no_publication_even_when_run_twice_at_once() {
    let it = Deployment::start().await;
    it.under_writes(async {
        it.file.shards(&["add", "other"]).output().await;
        it.pin_first_team_to_other().await;
        assert_eq!(it.places().await[0], "other");
        assert_eq!(host_records(&it.home, &it.teams[0]).await, 0);

        let drain = it.file.shards(&["drain", "home"]);
        tokio::join!(drain.output(), drain.output());
        assert_eq!(it.places().await, ["other"; TEAMS]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_whose_command_stops_is_finished_by_the_writers_and_can_be_called_off() {
    let it = Deployment::start().await;
    let client = it.home.nats.client().await;
    let mut seals = client.subscribe("lobby.teamdir.*.*.*.*.seal").await.unwrap();
    client.flush().await.unwrap();
    // What the command sends to the new shard arrives late, so it is still at work when it is stopped.
    let slow = Proxy::delayed(it.other.nats.nodes[0].port.address(), Duration::from_millis(150)).await;
    let far_table = it.other.table_through(&slow.url("nats"), &it.other.redis.url());
    let far_file = ShardFile::new(&(it.home.table() + &far_table + "weight = 1000000\n"));

    it.under_writes(async {
        let mut command = far_file.shards(&["add", "other"]).spawn();
        within(PATIENCE, "a seal", seals.next()).await;
        command.pause();
        eventually("a writer to finish a move", async || it.places().await.contains(&"other".into())).await;
        it.file.shards(&["cancel"]).output().await;
        assert_eq!(it.places().await, ["home"; TEAMS]);

        command.resume();
        assert_eq!(command.outcome().await.code, Some(1));
        assert_eq!(it.places().await, ["home"; TEAMS]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publication_that_reaches_the_former_shard_after_the_move_is_made_again_on_the_new_one() {
    let it = Deployment::start().await;
    it.file.shards(&["add", "other"]).output().await;
    it.pin_first_team_to_other().await;
    let link = Proxy::delayed(it.other.nats.nodes[0].port.address(), Duration::from_millis(100)).await;
    let late_file =
        ShardFile::new(&(it.home.table() + &it.other.table_through(&link.url("nats"), &it.other.redis.url())));
    let (late, team, client) = (serve(&late_file).await, &it.teams[0], it.other.nats.client().await);
    let mut chunks = client.subscribe(format!("lobby.teamdir.*.{team}.*.*.chunk.*")).await.unwrap();
    client.flush().await.unwrap();
    let move_meanwhile = async {
        within(PATIENCE, "the chunk", chunks.next()).await;
        // The manifest follows the chunk's acknowledgement, and is held up on its way.
        link.hold_requests();
        it.file.write(
            &(it.home.table() + "region = 'eu'\n" + &it.other.table() + "[[pin]]\nteam = 't0'\nregion = 'eu'\n"),
        );
        it.file.shards(&["apply"]).output().await;
        link.heal();
    };
    tokio::join!(publish(&late, team, "late", json!([{ "id": "late" }])), move_meanwhile);
    assert_eq!(it.places().await[0], "home");
    assert_eq!(Vec::from_iter(listings(&it.stores[1], team).await.into_keys()), ["late", "taken"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_evacuated_team_keeps_its_shares_starts_without_hosts_and_never_gets_its_old_ones_back() {
    let mut it = Deployment::start().await;
    it.file.shards(&["add", "other"]).output().await;
    it.pin_first_team_to_other().await;
    let team = it.teams[0].clone();
    let directory = it.stores[0].directory_of(&team);
    let cursor = directory.read().await.unwrap().cursor();

    it.other.nats.kill();
    it.file.shards(&["evacuate", "other", "--yes"]).output().await;
    let snapshot = within(PATIENCE, "a follower to be woken", directory.news_after(&cursor)).await;
    assert!(snapshot.changes(&cursor, None).is_none());
    assert_eq!((snapshot.host_count(), snapshot.shares().len()), (0, 1));
    publish(&it.stores[1], &team, "mac", json!([{ "id": "since" }])).await;

    it.other.nats.restart().await;
    assert_eq!(host_records(&it.other, &team).await, 2);
    it.file.shards(&["add", "other", "--wipe"]).output().await;
    it.file.shards(&["apply"]).output().await;
    assert_eq!(it.places().await[0], "other");
    assert_eq!(Vec::from_iter(listings(&it.stores[0], &team).await.into_keys()), ["since"]);
    assert_eq!(host_records(&it.other, &team).await, 1);
}
