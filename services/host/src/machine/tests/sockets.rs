//! Hello, pings and retries.

use super::bench::*;

fn waits(bench: &Bench) -> Vec<u64> {
    bench.opens.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Reconnects, and returns the hello's `since` and `epoch`.
fn resume(bench: &mut Bench, code: u16) -> Value {
    bench.close(APP, code);
    bench.wait(999);
    let hello = bench.take(APP, "hello").pop().expect("no hello within a second");
    assert_eq!((&hello["host"], &hello["deltas"]), (&json!("mac"), &json!(true)));
    json!([hello["since"], hello["epoch"]])
}

fn lifecycle(seq: u64, epoch: &str, name: &str) -> Value {
    let event = with(event("renamed", 0, &theirs("t1", json!({ "name": name }))), json!({ "at": null }));
    json!({ "kind": "lifecycle", "seq": seq, "epoch": epoch, "event": event })
}

#[test]
fn hello_carries_the_last_seq_applied_and_its_epoch() {
    let mut bench = Bench::settled(&[]);
    bench.frame(APP, json!({ "kind": "synced", "seq": 0, "resync": true }));
    assert_eq!(resume(&mut bench, 1012), json!([0, null]));
    bench.frame(APP, json!({ "kind": "synced", "seq": 40, "epoch": "e2", "resync": true }));
    bench.frame(APP, lifecycle(41, "e2", "a"));
    bench.frame(APP, with(lifecycle(99, "e2", "a"), json!({ "repeat": true })));
    assert_eq!(resume(&mut bench, 1012), json!([41, "e2"]));
}

#[test]
fn a_repeated_seq_is_not_applied_twice() {
    let mut bench = Bench::settled(&[]);
    [(1, "a"), (2, "b"), (1, "a")].into_iter().for_each(|(seq, name)| bench.frame(APP, lifecycle(seq, "e1", name)));
    assert_eq!(bench.copy()[0]["name"], "b");
}

#[test]
fn a_gap_or_another_log_causes_a_read() {
    let skipping = json!({ "kind": "synced", "seq": 5, "epoch": "e1", "resync": false });
    for frame in [lifecycle(3, "e1", "a"), lifecycle(1, "e2", "a"), lifecycle(3, "e2", "a"), skipping] {
        let mut bench = Bench::settled(&[]);
        bench.frame(APP, lifecycle(1, "e1", "first"));
        bench.frame(APP, frame);
        bench.wait(100);
        assert_eq!(bench.requests(), ["GET"]);
    }
}

#[test]
fn a_restored_log_that_goes_on_under_a_new_epoch_causes_no_read() {
    let synced = json!({ "kind": "synced", "seq": 1, "epoch": "e2", "resync": false });
    for (frame, seq, name) in [(lifecycle(2, "e2", "b"), 2, "b"), (synced, 1, "a")] {
        let mut bench = Bench::settled(&[]);
        bench.frame(APP, lifecycle(1, "e1", "a"));
        bench.frame(APP, frame);
        bench.wait(1000);
        assert_eq!((bench.requests(), &bench.copy()[0]["name"]), (vec![], &json!(name)));
        assert_eq!(resume(&mut bench, 1012), json!([seq, "e2"]));
    }
}

#[test]
fn a_socket_is_pinged_every_30_s() {
    let mut bench = Bench::settled(&[]);
    bench.wait(28_999);
    assert!(bench.sent.is_empty());
    bench.wait(1 + 9 * 30_000);
    assert_eq!((bench.take(APP, "ping").len(), bench.opens.len()), (10, 0));
}

#[test]
fn a_socket_is_dead_after_65_s_without_a_frame() {
    let mut bench = Bench::settled(&[]);
    bench.answers_pings = false;
    bench.wait(20_000);
    bench.frame(APP, r#"{"kind":"anything"}"#);
    bench.wait(64_999);
    assert_eq!(bench.joined(), [APP]);
    bench.wait(1);
    assert!(bench.joined().is_empty());
    assert_eq!(bench.problems, [Problem::Lobby { project: project(APP), ending: Ending::Silent }]);
    bench.wait(1000);
    assert_eq!(bench.joined(), [APP]);
}

#[test]
fn a_directory_without_lobbies_is_reported_once_and_retried_from_5_s_to_10_min_while_the_poll_goes_on() {
    let mut bench = Bench::new();
    bench.open_failure = Some(refused(404));
    bench.list(&[mine("c1", json!({}))]);
    bench.wait(HOUR);
    assert_eq!(waits(&bench)[..9], [5, 10, 20, 40, 80, 160, 320, 600, 600].map(|seconds| seconds * 1000));
    assert_eq!((bench.puts.len(), &bench.problems[..]), (121, &[Problem::NoLobby(project(APP))][..]));
    bench.open_failure = None;
    bench.wait(600_000);
    assert_eq!(bench.kinds(APP), ["created c1"]);
}

#[test]
fn other_failures_back_off_with_jitter_up_to_30_s_and_are_reported_once() {
    let mut bench = Bench::new();
    bench.open_failure = Some(refused(503));
    bench.open(&[APP]);
    bench.wait(HOUR);
    let waits = waits(&bench);
    assert!(waits[0] <= 500 && waits[..6].is_sorted(), "{waits:?}");
    let (shortest, longest) = (waits[6..].iter().min().unwrap(), waits.iter().max().unwrap());
    assert!((15_000..17_000).contains(shortest) && (28_000..=30_000).contains(longest), "{waits:?}");
    assert_eq!(bench.problems, [Problem::Lobby { project: project(APP), ending: refused(503).into() }]);
}

#[test]
fn a_flapping_gateway_is_backed_off_from_but_1012_reconnects_within_a_second() {
    let mut bench = Bench::settled(&[]);
    for _ in 0..8 {
        bench.close(APP, 1013);
        while bench.joined().is_empty() {
            bench.wait(100);
        }
    }
    assert!(waits(&bench)[6] >= 15_000);
    bench.problems.clear();
    assert_eq!((resume(&mut bench, 1012), bench.problems), (json!([0, "e1"]), vec![]));
}

#[test]
fn an_expired_or_revoked_token_is_renewed_once_and_every_lobby_resumes() {
    let mut bench = Bench::settled(&[theirs("t1", json!({ "repo": "acme/web" }))]);
    bench.deliver(APP, &event("created", 1, &theirs("t2", json!({}))));
    for (renewals, code) in [(1, 4001), (2, 4003)] {
        bench.close(WEB, code);
        assert_eq!(resume(&mut bench, code), json!([1, "e1"]));
        assert_eq!((bench.renewals, bench.joined()), (renewals, vec![APP, WEB]));
    }
    assert!(bench.requests().is_empty());
}

#[test]
fn news_of_a_former_socket_is_ignored() {
    let mut bench = Bench::settled(&[]);
    let former = bench.sockets[APP];
    resume(&mut bench, 1012);
    bench.tell(|machine, now| {
        machine.handle_frame(now, former, &lifecycle(1, "e1", "a").to_string());
        machine.handle_ended(now, former, Ending::Silent);
    });
    assert_eq!((bench.copy(), bench.joined()), (vec![], vec![APP]));
}
