//! A host that follows `GET /changes`.

use super::bench::*;

fn named(name: &str) -> Value {
    theirs("t1", json!({ "name": name }))
}

fn own() -> Value {
    mine("c1", json!({}))
}

#[test]
fn a_host_reads_everything_once_and_when_idle_sends_only_heartbeats() {
    let mut bench = Bench::new();
    bench.tell(Machine::follow_changes);
    bench.list(&[own()]);
    assert_eq!(bench.requests(), ["reset", "PUT"]);
    bench.wait(24 * HOUR);
    assert_eq!(bench.requests(), ["seen"; 288]);
    assert!(bench.feed_requests < 24 * 3600 / 54, "{}", bench.feed_requests);
}

#[test]
fn changes_without_an_event_arrive_at_once_and_a_resync_reads_nothing_whole() {
    let mut bench = Bench::following(&[named("a")]);
    bench.listed = vec![theirs("t1", json!({ "state": "dormant" })), theirs("t2", json!({ "repo": "acme/web" }))];
    bench.wait(1);
    assert_eq!((bench.copy(), bench.joined()), (bench.listed.clone(), vec![APP, WEB]));
    bench.listed.clear();
    bench.synced(APP, true);
    bench.wait(1000);
    assert_eq!((bench.copy(), bench.requests()), (vec![], vec![]));
    bench.wait(300_000);
    assert_eq!(bench.joined(), [APP]);
}

#[test]
fn a_directory_that_never_rests_is_asked_ten_times_a_second() {
    let mut bench = Bench::following(&[]);
    for name in 0..999 {
        bench.listed = vec![named(&name.to_string())];
        bench.wait(1);
    }
    assert_eq!(bench.feed_requests, 10);
}

#[test]
fn an_answer_never_undoes_a_newer_event() {
    for (last, is_reset) in [("c", false), ("c", true), ("a", false)] {
        let mut bench = Bench::following(&[named("a")]);
        (bench.is_slow, bench.listed) = (true, vec![named("b")]);
        let (id, since, _) = bench.following.clone().unwrap();
        let (older, _) = bench.feed_answer(since.as_deref().filter(|_| !is_reset));
        bench.listed = vec![named(last)];
        bench.deliver(APP, &event("renamed", 1, &named("b")));
        bench.deliver(APP, &event("renamed", 2, &named(last)));
        bench.tell(|machine, now| machine.handle_changes(now, id, Ok(older.clone())));
        assert_eq!(bench.copy(), bench.listed);
        bench.is_slow = false;
        bench.wait(60_000);
        bench.tell(|machine, now| machine.handle_changes(now, id, Ok(older)));
        assert_eq!(bench.copy(), bench.listed);
    }
}

#[test]
fn a_gateway_whose_copy_lags_does_not_undo_an_event() {
    let mut bench = Bench::following(&[named("a")]);
    bench.deliver(APP, &event("renamed", 1, &named("b")));
    bench.deliver(APP, &event("renamed", 2, &named("a")));
    bench.wait(2000);
    // Other news ends the wait, so the next request begins long after the events.
    bench.rows.insert("pc", json!({ "name": "pc" }));
    bench.wait(1000);
    (bench.is_slow, bench.listed) = (true, vec![named("b")]);
    let (id, since, _) = bench.following.clone().unwrap();
    let (lagging, _) = bench.feed_answer(since.as_deref());
    bench.tell(|machine, now| machine.handle_changes(now, id, Ok(lagging)));
    assert_eq!(bench.copy(), [named("a")]);
}

#[test]
fn an_event_that_the_directory_does_not_bear_out_is_taken_back_within_a_second() {
    let mut bench = Bench::following(&[named("newer")]);
    bench.deliver(APP, &event("renamed", 1, &named("late")));
    assert_eq!(bench.copy(), [named("late")]);
    bench.wait(1000);
    assert_eq!((bench.copy(), bench.requests()), (vec![named("newer")], vec![]));
}

#[test]
fn an_event_that_the_feed_bears_out_costs_no_request_of_its_own() {
    let mut bench = Bench::following(&[named("a")]);
    bench.listed.splice(..1, [named("b")]);
    bench.deliver(APP, &event("renamed", 1, &named("b")));
    bench.wait(10_000);
    assert_eq!(bench.feed_requests, 1);
}

#[test]
fn an_outage_is_reported_once_and_the_host_goes_on_from_its_cursor() {
    let mut bench = Bench::following(&[own()]);
    bench.feed_failure = Some(refused(503));
    bench.wait(200_000);
    assert!(bench.feed_requests < 20);
    (bench.feed_failure, bench.listed) = (None, vec![own(), named("a")]);
    bench.synced(APP, false);
    bench.wait(100);
    assert_eq!((bench.copy(), bench.requests()), (bench.listed, vec![]));
    assert_eq!(bench.problems, [Problem::Read(refused(503))]);
}

#[test]
fn without_the_feed_a_host_syncs_as_ever_and_finds_it_after_an_upgrade() {
    let mut bench = Bench::new();
    bench.feed_failure = Some(refused(404));
    bench.tell(Machine::follow_changes);
    bench.list(&[own()]);
    bench.wait(1000);
    assert_eq!(bench.requests(), ["GET", "PUT", "GET"]);
    bench.wait(HOUR);
    assert_eq!(bench.requests(), ["PUT", "GET"].repeat(12));
    bench.feed_failure = None;
    bench.wait(30_000);
    assert_eq!(bench.requests(), ["reset"]);
    bench.wait(HOUR);
    assert_eq!((bench.requests(), bench.problems), (vec!["seen"; 12], vec![]));
}

#[test]
fn one_old_gateway_among_new_ones_causes_no_whole_read() {
    let mut bench = Bench::following(&[]);
    bench.feed_failure = Some(refused(404));
    bench.wait(1);
    (bench.feed_failure, bench.listed) = (None, vec![named("a")]);
    bench.wait(60_000);
    assert_eq!((bench.copy(), bench.requests()), (bench.listed, vec![]));
}

#[test]
fn a_refused_heartbeat_is_followed_by_the_listings_and_a_failed_one_is_not() {
    for (status, requests) in [(404, ["seen", "PUT"]), (503, ["seen", "seen"])] {
        let mut bench = Bench::following(&[own()]);
        bench.heartbeat_failure = Some(refused(status));
        bench.wait(330_000);
        assert_eq!(bench.requests(), requests);
    }
}

#[test]
fn a_host_that_the_directory_loses_publishes_at_once_but_only_once_a_tick() {
    let mut bench = Bench::following(&[own()]);
    for _ in 0..20 {
        (bench.listed, bench.rows) = Default::default();
        bench.wait(1000);
    }
    assert_eq!((bench.requests(), bench.kinds(APP)), (vec!["PUT"], vec!["created c1".into()]));
    bench.wait(10_000);
    assert_eq!(bench.listed, [own()]);
}

#[test]
fn a_late_put_that_overtook_a_newer_one_is_mended_at_once() {
    let mut bench = Bench::following(&[own()]);
    let older = (bench.listed.clone(), bench.rows.clone());
    bench.list(&[mine("c2", json!({}))]);
    (bench.listed, bench.rows) = older;
    bench.wait(1000);
    assert_eq!(bench.listed, [mine("c2", json!({}))]);
}

#[test]
fn a_rival_for_a_channel_or_the_name_is_reported_once_and_answered_only_every_five_minutes() {
    let channel = Problem::ChannelsInUse { host: "pc".into(), channels: vec!["c1".into()] };
    let name = Problem::NameInUse { name: HostName::new("mac").unwrap(), login: "bob".into() };
    for problem in [channel, name] {
        let mut bench = Bench::following(&[own()]);
        for _ in 0..600 {
            if matches!(problem, Problem::NameInUse { .. }) {
                bench.rows.insert("mac", json!({ "name": "mac", "login": "bob", "as_of": 1 }));
                bench.listed.clear();
            } else {
                bench.listed = vec![theirs("c1", json!({}))];
            }
            bench.wait(1000);
        }
        assert_eq!((bench.puts, bench.problems), (vec![300_000, 600_000], vec![problem]));
    }
}

#[test]
fn a_change_of_directory_drops_the_cursor_and_the_answer_under_way() {
    let mut bench = Bench::following(&[named("old")]);
    let (id, ..) = bench.following.clone().unwrap();
    let (former, _) = bench.feed_answer(None);
    bench.listed = vec![named("new")];
    bench.tell(|machine, now| {
        machine.change_directory(now);
        machine.handle_changes(now, id, Ok(former));
    });
    assert_eq!((bench.copy(), bench.requests()), (vec![named("new")], vec!["reset", "PUT"]));
}
