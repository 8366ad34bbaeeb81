//! `lobby doctor`, its route, and `lobby completions`.

mod gateway;
mod host;

use serde_json::Value;

use crate::harness::*;

/// What `lobby doctor --json` printed.
pub struct Report(Value);

impl Report {
    pub async fn of_gateway(flags: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        Self::of(gateway_doctor().args(flags).env("LOBBY_SECRET", SECRET)).await
    }

    /// Also requires that the exit code agrees with the report.
    async fn of(doctor: Program) -> Self {
        let outcome = doctor.arg("--json").run().await;
        let report = Self(serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}")));
        assert_eq!(outcome.code, Some(i32::from(report.0["ok"] != true)), "{outcome:?}");
        assert!(!outcome.stdout.contains(SECRET));
        report
    }

    pub fn is_ok(&self) -> bool {
        println!("{:#}", self.0);
        self.0["ok"] == true
    }

    #[track_caller]
    pub fn expect(&self, name: &str, status: &str, words: &str) -> &Self {
        let is_it = |check: &Value| {
            check["name"] == name && check["status"] == status && check["message"].as_str().unwrap().contains(words)
        };
        assert!(
            self.0["checks"].as_array().unwrap().iter().any(is_it),
            "no {status} {name} with {words:?}: {:#}",
            self.0
        );
        self
    }
}

fn gateway_doctor() -> Program {
    lobby(["doctor", "gateway"]).env("LOBBY_LISTEN", "127.0.0.1:0").env("LOBBY_ADMIN_LISTEN", "127.0.0.1:0")
}

#[tokio::test]
async fn completions_complete_a_command_and_a_flag_in_bash_and_exist_for_other_shells() {
    let script = lobby(["completions", "bash"]).output().await;
    let script = ShardFile::new(&script);
    for (words, completed) in [("lobby doc", "doctor"), ("lobby serve --retain-e", "--retain-events")] {
        let ask = "source \"$0\"; COMP_WORDS=(\"$@\"); COMP_CWORD=$(($# - 1))\n\
                   _lobby lobby \"${COMP_WORDS[COMP_CWORD]}\" \"${COMP_WORDS[COMP_CWORD - 1]}\"; echo \"${COMPREPLY[@]}\"";
        let answer = Program::new("bash").args(["-c", ask, &script.path]).args(words.split(' ')).output().await;
        assert_eq!(answer.trim(), completed);
    }
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(lobby(["completions", shell]).output().await.contains("retain-events"), "{shell}");
    }
}
