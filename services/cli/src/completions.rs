//! `lobby completions`.

use clap_complete::Shell;

use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> anyhow::Result<()> {
    // clap_complete panics when its reader has gone away.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "lobby", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(())
}
