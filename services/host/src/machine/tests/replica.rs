//! How teammates' events patch the copy, and what listeners hear of it.

use super::bench::*;

fn named(name: &str) -> Value {
    theirs("t1", json!({ "name": name }))
}

/// Channel changes as (kind, own).
fn heard(bench: &mut Bench) -> Vec<(Kind, bool)> {
    bench.wait(100);
    let channel = |change| if let Change::Channel { kind, own, .. } = change { Some((kind, own)) } else { None };
    bench.changes().into_iter().filter_map(channel).collect()
}

#[test]
fn events_patch_the_copy_at_once_and_cause_no_request() {
    let mut bench = Bench::settled(&[]);
    for (at, kind, copy) in [(1, "created", vec![named("a")]), (2, "starred", vec![named("b")]), (3, "deleted", vec![])]
    {
        bench.deliver(APP, &event(kind, at, copy.first().unwrap_or(&named(""))));
        assert_eq!(bench.copy(), copy);
    }
    bench.wait(60_000);
    assert!(bench.requests().is_empty());
}

#[test]
fn three_hundred_events_in_150_ms_give_two_updates() {
    let mut bench = Bench::settled(&[]);
    for number in 0..300 {
        bench.deliver(APP, &event("created", number, &theirs(&format!("t{number}"), json!({}))));
        bench.wait(number % 2);
    }
    bench.wait(1000);
    assert_eq!(bench.snapshots.len() - 1, 2);
    assert_eq!(heard(&mut bench), [(Kind::Created, false); 300]);
}

#[test]
fn listeners_hear_a_change_once_whether_a_read_or_its_event_comes_first() {
    let mut bench = Bench::new();
    bench.snapshots.push(Snapshot::default());
    bench.listed = vec![named("a")];
    bench.list(&[mine("c1", json!({}))]);
    assert_eq!(heard(&mut bench), [(Kind::Listed, true), (Kind::Listed, false)]);
    bench.listed[0] = named("b");
    bench.list(&[]);
    assert_eq!(heard(&mut bench), [(Kind::Renamed, false), (Kind::Deleted, true)]);
    bench.deliver(APP, &event("renamed", 1, &named("b")));
    assert_eq!(heard(&mut bench), []);
    bench.listed[0]["busy"] = json!(true);
    bench.tell(Machine::refresh);
    assert_eq!(heard(&mut bench), [(Kind::Updated, false)]);
}

#[test]
fn an_earlier_processs_channels_are_own_also_when_the_first_read_precedes_the_listings() {
    let mut bench = Bench::new();
    bench.snapshots.push(Snapshot::default());
    bench.listed = vec![mine("c1", json!({})), named("a")];
    bench.wait(1000);
    assert_eq!(heard(&mut bench), [(Kind::Listed, true), (Kind::Listed, false)]);
    bench.list(&[]);
    assert_eq!(heard(&mut bench), [(Kind::Deleted, true)]);
}

#[test]
fn a_teammate_without_as_of_whose_events_share_an_at_is_caught_up_with_by_one_read() {
    let mut bench = Bench::settled(&[named("a")]);
    bench.listed = vec![named("c")];
    ["b", "c"].into_iter().for_each(|name| bench.deliver(APP, &event("renamed", 20, &named(name))));
    bench.wait(1000);
    assert_eq!((bench.copy(), bench.requests()), (vec![named("c")], vec!["GET"]));
}

#[test]
fn a_late_event_never_undoes_a_newer_one() {
    let mut bench = Bench::settled(&[named("a")]);
    bench.deliver(APP, &event("renamed", 20, &named("c")));
    bench.deliver(APP, &event("renamed", 10, &named("b")));
    bench.deliver(APP, &event("deleted", 15, &named("b")));
    assert_eq!(bench.copy(), [named("c")]);
    bench.deliver(APP, &event("deleted", 30, &named("c")));
    bench.deliver(APP, &event("created", 5, &named("a")));
    assert!(bench.copy().is_empty());
}

#[test]
fn a_late_event_never_undoes_a_read_that_included_it() {
    let mut bench = Bench::settled(&[named("a")]);
    (bench.listed, bench.is_slow) = (vec![named("d")], true);
    bench.rows.insert("pc", json!({ "name": "pc", "as_of": 30 }));
    bench.tell(Machine::refresh);
    bench.answer();
    bench.deliver(APP, &event("renamed", 10, &named("b")));
    bench.hurry();
    bench.deliver(APP, &event("renamed", 20, &named("c")));
    assert_eq!(bench.copy(), [named("d")]);
    bench.deliver(APP, &event("renamed", 31, &named("e")));
    assert_eq!(bench.copy(), [named("e")]);
}

#[test]
fn a_teammate_whose_clock_went_back_is_caught_up_with_by_one_read() {
    let mut bench = Bench::settled(&[named("a")]);
    bench.deliver(APP, &event("renamed", 20, &named("b")));
    bench.listed = vec![named("c")];
    (1..10).for_each(|at| bench.deliver(APP, &event("renamed", at, &named("c"))));
    bench.wait(1000);
    assert_eq!((bench.copy(), bench.requests()), (vec![named("c")], vec!["GET"]));
}

#[test]
fn a_former_owner_neither_removes_nor_renames_another_hosts_channel() {
    let taken = [theirs("t1", json!({ "host": "server" }))];
    let mut by_event = Bench::settled(&[named("a")]);
    by_event.deliver(APP, &event("created", 10, &taken[0]));
    for mut bench in [by_event, Bench::settled(&taken)] {
        bench.deliver(APP, &event("renamed", 20, &named("b")));
        bench.deliver(APP, &event("deleted", 30, &named("b")));
        assert_eq!(bench.copy(), taken);
    }
}

#[test]
fn a_former_owners_late_creation_does_not_take_the_channel_back() {
    let (mut bench, taken) = (Bench::settled(&[]), [theirs("t1", json!({ "host": "server" }))]);
    bench.deliver(APP, &event("created", 20, &taken[0]));
    bench.deliver(APP, &event("created", 10, &named("a")));
    assert_eq!(bench.copy(), taken);
}

#[test]
fn two_processes_with_one_host_name_hear_each_other() {
    let mut bench = Bench::settled(&[mine("c1", json!({}))]);
    let others = [mine("c1", json!({ "name": "second" })), mine("c2", json!({}))];
    bench.deliver(APP, &event("renamed", bench.now.unix_ms, &others[0]));
    bench.deliver(APP, &event("created", bench.now.unix_ms + 1, &others[1]));
    assert_eq!(bench.copy(), others);
    assert_eq!(heard(&mut bench), [(Kind::Renamed, false), (Kind::Created, false)]);
}

#[test]
fn events_during_a_get_are_applied_again_to_its_answer() {
    let mut bench = Bench::settled(&[named("a"), theirs("t2", json!({}))]);
    bench.is_slow = true;
    bench.tell(Machine::refresh);
    bench.answer();
    bench.deliver(APP, &event("renamed", 1, &named("b")));
    bench.deliver(APP, &event("deleted", 2, &theirs("t2", json!({}))));
    bench.answer();
    assert_eq!(bench.copy(), [named("b")]);
}

#[test]
fn a_deletion_during_a_get_spares_the_owner_that_the_answer_names() {
    let mut bench = Bench::settled(&[named("a")]);
    bench.listed = vec![theirs("t1", json!({ "host": "server" }))];
    bench.is_slow = true;
    bench.tell(Machine::refresh);
    bench.answer();
    bench.deliver(APP, &event("deleted", 1, &named("a")));
    bench.answer();
    assert_eq!(bench.copy(), bench.listed);
}

#[test]
fn a_read_takes_back_an_event_that_the_directory_never_had_even_when_it_is_304() {
    let mut bench = Bench::settled(&[]);
    bench.deliver(APP, &event("created", 1, &named("a")));
    bench.tell(Machine::refresh);
    assert!(bench.copy().is_empty());
}

#[test]
fn malformed_events_and_frames_change_nothing() {
    let mut bench = Bench::settled(&[named("a")]);
    for wrong in [json!({ "listing": null }), json!({ "listing": 7 }), json!({ "channel": "t2" }), json!({ "host": 7 })]
    {
        bench.deliver(APP, &with(event("renamed", 1, &named("b")), wrong));
    }
    bench.deliver(APP, &json!("text"));
    for frame in ["", "{", "[]", r#"{"kind":"later"}"#, r#"{"kind":"synced"}"#] {
        bench.frame(APP, frame);
    }
    bench.wait(1000);
    assert_eq!((bench.copy(), bench.changes(), bench.requests()), (vec![named("a")], vec![], vec![]));
}
