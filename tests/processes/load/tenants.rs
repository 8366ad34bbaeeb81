//! The scenario for many teams.

use super::{Report, load};
use crate::harness::*;

const ADMIN: &str = "the-administrators-secret";
const SMALL: &str = "tenants --projects 4 --hosts 3 --rate 40 --duration 2s";

#[tokio::test]
async fn teams_with_the_same_names_stay_apart_and_their_followers_converge_over_two_gateways() {
    let shard = Shard::start("default").await;
    let gateway = || Gateway::start_program(Gateway::program(shard.flags()).env("LOBBY_ADMIN_SECRET", ADMIN));
    let (one, other) = tokio::join!(gateway(), gateway());
    let outcome = load(&format!("{},{}", one.url(), other.url()), SMALL).env("LOBBY_ADMIN_SECRET", ADMIN).run().await;
    let report = Report::of(&outcome).passed();
    assert_eq!(report.count("deliveries"), (report.count("sent") - 4) * 3);
    assert!(report.count("directory_reads") > 12 && report.count("audited") == report.count("sent"), "{:#}", report.0);
    let teams = one.request("GET", "/teams").bearer(ADMIN).send().await.json();
    assert_eq!(teams["teams"].as_array().unwrap().len(), 1, "only default is left: {teams}");
}

#[tokio::test]
async fn it_needs_the_administrators_secret() {
    let gateway = Gateway::start_program(Gateway::program([""; 0]).env("LOBBY_ADMIN_SECRET", ADMIN)).await;
    let run = || load(&gateway.url(), SMALL);
    for (program, cause) in [(run(), "set LOBBY_ADMIN_SECRET"), (run().env("LOBBY_ADMIN_SECRET", SECRET), "403")] {
        let outcome = program.run().await;
        assert!(outcome.code == Some(1) && outcome.stdout.is_empty() && outcome.stderr.contains(cause), "{outcome:?}");
    }
}
