//! Logs that give up their streams while they are idle. `contract::sleeping` has the plain story.

mod counts;
mod retention;
mod waking;

use crate::harness::*;

const PROJECT: &str = "project";

/// Two gateways whose logs sleep at once.
async fn sleepy(flags: &[&str]) -> Stack {
    Stack::start(Store::Cluster, &[&["--sleep-after", "300ms"], flags].concat()).await
}

/// Starts the gateways again with other flags.
async fn restart_with(stack: &mut Stack, flags: &[&str]) {
    let count = stack.gateways.drain(..).count();
    for _ in 0..count {
        stack.gateways.push(Gateway::start_program(Gateway::program(stack.file.flags()).args(flags)).await);
    }
}
