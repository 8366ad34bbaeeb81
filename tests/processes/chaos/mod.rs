//! `lobby load mix` and its history checker, under seeded faults and resharding.
//!
//! `CHAOS_SEED` and `CHAOS_SECONDS` choose the run. A seed fixes the faults, but not how they fall among the events.
//! The sleeps here are that schedule: how long a fault lasts, and when a command starts or is killed.

mod deployment;
mod schedule;

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use self::{
    deployment::{Deployment, SHARD_NAMES},
    schedule::{Step, schedule},
};
use crate::{harness::*, load};

const PROJECTS: usize = 30;
const RETAINED: u64 = 2000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

async fn disturb(deployment: &mut Deployment, steps: &[Step], started: Instant) {
    for Step { faults, hold, calm } in steps {
        println!("{:6.1} s  {faults:?} for {hold:?}", started.elapsed().as_secs_f64());
        faults.iter().for_each(|&(target, harm)| deployment.inflict(target, harm));
        sleep(*hold).await;
        faults.iter().for_each(|&(target, harm)| deployment.mend(target, harm));
        sleep(*calm).await;
    }
}

/// Runs the command, perhaps killing it midway, and again until it succeeds: a fault may make it give up.
async fn reshard(file: &ShardFile, arguments: [&str; 2], random: &mut fastrand::Rng, started: Instant) {
    println!("{:6.1} s  shards {}", started.elapsed().as_secs_f64(), arguments.join(" "));
    let command = file.shards(&arguments);
    if random.bool() {
        let _killed_when_dropped = command.spawn();
        sleep(Duration::from_millis(random.u64(50..1500))).await;
    }
    let mut attempt = command.spawn();
    eventually_within(PATIENCE * 4, &arguments.join(" "), async || match attempt.exited() {
        Some(status) if !status.success() => {
            println!("          it gave up: {}", attempt.stderr().lines().last().unwrap_or_default());
            // The pause between attempts, which keeps them from taking the cores while the fault lasts.
            sleep(Duration::from_millis(500)).await;
            attempt = command.spawn();
            false
        }
        status => status.is_some(),
    })
    .await;
}

/// Swaps the two small shards at least once, and until the faults are over. Returns the one left outside the ring.
async fn keep_resharding(file: &ShardFile, seed: u64, is_over: &Cell<bool>, started: Instant) -> Option<usize> {
    let (mut random, mut has_drained) = (fastrand::Rng::with_seed(!seed), false);
    for (verb, shard) in [("add", 2), ("drain", 1), ("add", 1), ("drain", 2)].into_iter().cycle() {
        sleep(Duration::from_millis(random.u64(..1500))).await;
        reshard(file, [verb, SHARD_NAMES[shard]], &mut random, started).await;
        has_drained |= verb == "drain";
        if is_over.get() && has_drained {
            return (verb == "drain").then_some(shard);
        }
    }
    unreachable!("a cycle has no end")
}

#[tokio::test]
async fn faults_and_resharding_lose_double_and_reorder_nothing() {
    let (seed, seconds) = (setting("CHAOS_SEED", 1), setting("CHAOS_SECONDS", 15));
    println!("CHAOS_SEED={seed} CHAOS_SECONDS={seconds}");
    let mut deployment = Deployment::start().await;
    let file = ShardFile::of(&deployment.shards);
    let mix = format!("mix --projects {PROJECTS} --hosts 3 --rate 100 --settle 90s --seed {seed}");
    let mix = load::start(&deployment.urls(), &mix).await;

    let (started, is_over) = (Instant::now(), Cell::new(false));
    let faults = async {
        disturb(&mut deployment, &schedule(seed, Duration::from_secs(seconds)), started).await;
        is_over.set(true);
    };
    let ((), drained) = tokio::join!(faults, keep_resharding(&file, seed, &is_over, started));

    let report = load::finish(mix).await.passed();
    println!("{:#}", report.0);
    // No fault here destroys a log, and none lasts for the 2,000 events that one keeps.
    assert_eq!((report.count("resyncs"), report.count("logs_given_up"), report.count("unsent")), (0, 0, 0));
    assert!(report.count("echoed") >= 50 * seconds.max(1) && report.count("audited") >= PROJECTS as u64);
    assert!(!report.0["setbacks"].as_object().unwrap().is_empty(), "no host noticed any fault");
    eventually_eq("one log a project, and none on a drained shard", (PROJECTS, 0), async || {
        let mut logs = Vec::new();
        for shard in &deployment.shards {
            logs.push(shard.nats.logs().await.len());
        }
        (logs.iter().sum(), drained.map_or(0, |shard| logs[shard]))
    })
    .await;
    // Asked of NATS itself, since a gateway may have answered the checker from its memory.
    eventually_eq("events ever stored, and those missing from the streams", (report.count("sent"), 0), async || {
        let (mut stored, mut missing) = (0, 0);
        for shard in &deployment.shards {
            for log in shard.nats.logs().await {
                let [last, held] = ["last_seq", "messages"].map(|field| log["state"][field].as_u64().unwrap());
                stored += last;
                missing += last.min(RETAINED).saturating_sub(held);
            }
        }
        (stored, missing)
    })
    .await;
    for gateway in &mut deployment.gateways {
        gateway.ready().await;
        assert!(!gateway.stderr().contains("panicked"));
    }
}
