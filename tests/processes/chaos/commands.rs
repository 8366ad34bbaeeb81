//! Two operators who do not know of each other.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tokio::time::sleep;

use super::deployment::SHARD_NAMES;
use crate::harness::*;

const CHANGES: [(&str, usize); 4] = [("add", 2), ("drain", 1), ("add", 1), ("drain", 2)];

async fn run_to_its_end(command: &mut Process) -> Outcome {
    eventually_within(PATIENCE * 4, "a shard command to end", async || command.exited().is_some()).await;
    let outcome = command.outcome().await;
    assert!(matches!(outcome.code, Some(0 | 1)) && !outcome.stderr.contains("--wipe"), "{outcome:?}");
    if outcome.code == Some(1) {
        println!("          it gave up: {}", outcome.stderr.lines().last().unwrap_or_default());
    }
    outcome
}

/// Runs the command until it succeeds: a fault or the other operator may make it give up.
pub async fn reshard(file: &ShardFile, arguments: [&str; 2], started: Instant) {
    println!("{:6.1} s  shards {}", started.elapsed().as_secs_f64(), arguments.join(" "));
    eventually_within(PATIENCE * 4, &arguments.join(" "), async || {
        let outcome = run_to_its_end(&mut file.shards(&arguments).spawn()).await;
        if outcome.stderr.contains("an earlier change has not finished") {
            run_to_its_end(&mut file.shards(&["cancel"]).spawn()).await;
        } else if outcome.code != Some(0) {
            // This keeps the attempts from taking the cores while the fault lasts.
            sleep(Duration::from_millis(500)).await;
        }
        outcome.code == Some(0)
    })
    .await;
}

/// Swaps the two small shards until the faults are over. Some commands are first killed midway.
pub async fn keep_resharding(file: &ShardFile, seed: u64, is_over: &Cell<bool>, started: Instant) {
    let mut random = fastrand::Rng::with_seed(!seed);
    for (verb, shard) in CHANGES.into_iter().cycle().take_while(|_| !is_over.get()) {
        let arguments = [verb, SHARD_NAMES[shard]];
        sleep(Duration::from_millis(random.u64(..1500))).await;
        if random.bool() {
            let _killed_when_dropped = file.shards(&arguments).spawn();
            sleep(Duration::from_millis(random.u64(50..1500))).await;
        }
        reshard(file, arguments, started).await;
    }
}

/// Starts any command, pauses it midway, and lets it go on in a deployment that has changed since.
pub async fn keep_meddling(file: &ShardFile, seed: u64, is_over: &Cell<bool>, started: Instant) {
    let mut random = fastrand::Rng::with_seed(seed.rotate_left(32));
    while !is_over.get() {
        let change = CHANGES.get(random.usize(..CHANGES.len() + 2));
        let arguments = change.map_or(vec!["cancel"], |(verb, shard)| vec![verb, SHARD_NAMES[*shard]]);
        let (head_start, pause) = (random.u64(50..1000), random.u64(500..5000));
        println!("{:6.1} s  shards {}, paused for {pause} ms", started.elapsed().as_secs_f64(), arguments.join(" "));
        let mut command = file.shards(&arguments).spawn();
        sleep(Duration::from_millis(head_start)).await;
        command.signal_if_running(Signal::STOP);
        sleep(Duration::from_millis(pause)).await;
        command.signal_if_running(Signal::CONT);
        run_to_its_end(&mut command).await;
    }
}
