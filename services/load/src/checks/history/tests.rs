use super::{Violation::*, *};

const GIVEN_UP: Seq = 1 << 32;

/// Two hosts in a new lobby, of which the first has sent `N` events. Events 0 and 1 share a channel.
fn sent<const N: usize>() -> (History, [EventId; N]) {
    let mut history = History::new(2);
    (0..2).for_each(|host| history.synced(host, None, 0, true));
    let ids = std::array::from_fn(|_| history.send(0));
    (history, ids)
}

fn deliver(history: &mut History, host: usize, epoch: &str, first: Seq, ids: &[EventId]) {
    ids.iter().zip(first..).for_each(|(id, seq)| history.received(host, epoch, seq, Some(*id)));
}

fn broadcast(history: &mut History, ids: &[EventId]) {
    (0..2).for_each(|host| deliver(history, host, "e", 1, ids));
}

fn audit(epoch: &str, since: Seq, ids: &[EventId]) -> Audit {
    let events = (since + 1..).zip(ids.iter().copied()).collect();
    Audit { epoch: Some(epoch.into()), last: since + ids.len() as Seq, since, events }
}

fn verdict(mut history: History, log: &[EventId]) -> Vec<Violation> {
    history.conclude(Some(&audit("e", 0, log)));
    history.violations
}

#[test]
fn a_faithful_history_passes_though_channels_interleave() {
    let (mut history, [a, b, c]) = sent();
    assert!(!history.is_settled(2));
    deliver(&mut history, 0, "e", 1, &[a, c, b]);
    assert!(history.is_settled(1) && !history.is_settled(2));
    deliver(&mut history, 1, "e", 1, &[a, c, b]);
    assert!(history.is_settled(2));
    assert_eq!(verdict(history, &[a, c, b]), []);
}

#[test]
fn an_echoed_event_that_left_the_log_is_lost() {
    let (mut history, [a, b]) = sent();
    broadcast(&mut history, &[a, b]);
    assert_eq!(verdict(history, &[a]), [LostFromLog { from: 2, count: 1 }]);
}

#[test]
fn an_event_that_was_called_a_repeat_but_never_stored_is_lost() {
    let (mut history, [a, b]) = sent();
    broadcast(&mut history, &[a]);
    history.echoed(b);
    assert_eq!(verdict(history, &[a]), [Lost(b)]);
}

#[test]
fn an_event_without_an_echo_is_lost() {
    let (mut history, [a, b]) = sent();
    broadcast(&mut history, &[a]);
    assert_eq!(verdict(history, &[a]), [NeverEchoed { first: b, count: 1 }]);
}

#[test]
fn an_event_that_is_stored_twice_is_doubled() {
    let (mut history, [a, b]) = sent();
    history.resend(a);
    broadcast(&mut history, &[a, b, a]);
    assert_eq!(verdict(history, &[a, b, a]), [Doubled { id: a, first: 1, second: 3 }]);
}

#[test]
fn an_event_that_is_delivered_twice_is_doubled() {
    let (mut history, [a]) = sent();
    broadcast(&mut history, &[a]);
    deliver(&mut history, 1, "e", 1, &[a]);
    assert_eq!(verdict(history, &[a]), [Redelivered { host: 1, cursor: 1, seq: 1 }]);
}

#[test]
fn swapped_events_of_one_channel_are_reordered_even_if_resent() {
    let (mut history, [a, b]) = sent();
    history.resend(a);
    broadcast(&mut history, &[b, a]);
    assert_eq!(verdict(history, &[b, a]), [Reordered { early: b, late: a }]);
}

#[test]
fn hosts_must_agree_with_each_other_and_with_the_log() {
    let (mut history, [a, b, c]) = sent();
    deliver(&mut history, 0, "e", 1, &[a, b, c]);
    deliver(&mut history, 1, "e", 1, &[c, b, c]);
    let expected = [Disagreement { seq: 1, one: a, other: c }, Disagreement { seq: 3, one: c, other: b }];
    assert_eq!(verdict(history, &[a, b, b]), expected);
}

#[test]
fn a_skipped_seq_is_a_gap_unless_a_resync_covers_it() {
    let skip = |announce: fn(&mut History)| {
        let (mut history, [a, b]) = sent();
        deliver(&mut history, 0, "e", 1, &[a, b]);
        announce(&mut history);
        deliver(&mut history, 1, "e", 2, &[b]);
        (history.resyncs, verdict(history, &[a, b]))
    };
    assert_eq!(skip(|_| ()), (0, vec![Gap { host: 1, cursor: 0, seq: 2 }]));
    assert_eq!(skip(|history| history.synced(1, Some("e"), 1, false)), (0, vec![Gap { host: 1, cursor: 0, seq: 1 }]));
    assert_eq!(skip(|history| history.synced(1, Some("e"), 1, true)), (1, vec![]));
}

#[test]
fn a_host_that_misses_the_last_event_is_behind() {
    let (mut history, [a, b]) = sent();
    deliver(&mut history, 0, "e", 1, &[a, b]);
    deliver(&mut history, 1, "e", 1, &[a]);
    assert_eq!(verdict(history, &[a, b]), [Behind { host: 1, cursor: 1, last: 2 }]);
}

#[test]
fn a_hole_in_the_log_is_found() {
    let (mut history, [a, b]) = sent();
    broadcast(&mut history, &[a, b]);
    let mut holed = audit("e", 0, &[a, b]);
    holed.events.remove(&1);
    history.conclude(Some(&holed));
    assert_eq!(history.violations, [Hole(1)]);
}

#[test]
fn a_log_that_starts_again_is_a_loss_unless_its_shard_was_given_up() {
    let restart = |floor: Seq| {
        let (mut history, [a, b]) = sent();
        broadcast(&mut history, &[a]);
        for host in 0..2 {
            history.synced(host, None, floor, true);
            deliver(&mut history, host, "f", floor + 1, &[b]);
        }
        history.conclude(Some(&audit("f", floor, &[b])));
        (history.logs_given_up, history.violations)
    };
    assert_eq!(restart(0), (0, vec![LostFromLog { from: 1, count: 1 }]));
    assert_eq!(restart(GIVEN_UP), (1, vec![]));
}

#[test]
fn a_change_of_epoch_needs_a_resync() {
    let (mut history, [a, b]) = sent();
    broadcast(&mut history, &[a]);
    deliver(&mut history, 1, "f", 2, &[b]);
    assert_eq!(history.violations, [OtherLog { host: 1 }]);
}

#[test]
fn an_event_that_nobody_sent_is_foreign_and_a_flood_of_them_is_only_counted() {
    let (mut history, []) = sent();
    deliver(&mut history, 1, "e", 1, &[EventId { host: 9, number: 0 }; 100]);
    assert_eq!((history.violation_count, history.violations), (100, vec![Foreign { host: 1 }; MOST_KEPT]));
}
