//! Seeded property tests. A failure names its seed, which gives the same input again.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::{
    Epoch, Head, Limits, ProjectId, Resume, Seq, down, resume,
    up::{self, ErrorCode, Up},
};

pub(crate) fn for_each_seed(property: impl Fn(u64, &mut Rng)) {
    (0..3000).for_each(|seed| property(seed, &mut Rng::with_seed(seed)));
}

/// Rich in the characters that mean something to JSON.
pub(crate) fn text(rng: &mut Rng) -> String {
    const CHARACTERS: &[char] = &['a', 'ë', '🙂', '"', '\\', '[', ']', '{', '}', ',', ':', ' ', '\n', '\0', '\u{2028}'];
    (0..rng.usize(..8)).filter_map(|_| rng.choice(CHARACTERS)).collect()
}

fn value(rng: &mut Rng, levels: usize) -> Value {
    match rng.u8(..if levels == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => text(rng).into(),
        4 => (0..rng.usize(..3)).map(|_| value(rng, levels - 1)).collect(),
        _ => members(rng, levels - 1),
    }
}

fn members(rng: &mut Rng, levels: usize) -> Value {
    let key = |rng: &mut Rng| if rng.u8(..6) == 0 { "host".into() } else { text(rng) };
    (0..rng.usize(..4)).map(|_| (key(rng), value(rng, levels))).collect::<Map<_, _>>().into()
}

pub(crate) fn event(rng: &mut Rng) -> Value {
    let mut event = members(rng, 4);
    (event["channel"], event["kind"], event["at"]) = (text(rng).into(), text(rng).into(), value(rng, 0));
    event
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn spelled(rng: &mut Rng, frame: &Value) -> String {
    if rng.bool() { format!("{frame:#}") } else { frame.to_string() }
}

#[test]
fn an_event_is_refused_only_for_its_depth_and_otherwise_changes_only_in_its_host() {
    for_each_seed(|seed, rng| {
        let (mut sent, host) = (event(rng), text(rng));
        let frame = json!({ "op": "lifecycle", "event": sent });
        let limits = Limits { json_depth: rng.usize(2..7), ..Limits::default() };
        match up::parse(&spelled(rng, &frame), &host, &limits) {
            Ok(Up::Lifecycle(event)) if depth(&frame) <= limits.json_depth => {
                sent["host"] = host.into();
                assert_eq!(serde_json::from_str::<Value>(&event.json).unwrap(), sent, "seed {seed}");
                assert_eq!(event.has_at, !sent["at"].is_null(), "seed {seed}");
            }
            Err(refusal) if depth(&frame) > limits.json_depth => {
                assert_eq!(refusal.code, ErrorCode::Invalid, "seed {seed}");
                assert_eq!(refusal.channel, Some(sent["channel"].to_string()), "seed {seed}");
            }
            other => panic!("seed {seed}: {other:?}"),
        }
    });
}

#[test]
fn presence_keeps_the_longest_run_of_channels_that_fits() {
    for_each_seed(|seed, rng| {
        let channels: Vec<_> = (0..rng.usize(..12)).map(|_| text(rng)).collect();
        let (login, limits) = (text(rng), Limits { presence_bytes: rng.usize(30..160), ..Limits::default() });
        let entry = |kept: usize| json!({ "login": login, "host": "h", "channels": channels[..kept] });
        let expected = (0..=channels.len()).rev().map(entry).find(|it| it.to_string().len() <= limits.presence_bytes);
        let frame = json!({ "op": "presence", "presence": { "login": login, "channels": channels } });
        let Ok(Up::Presence(found)) = up::parse(&spelled(rng, &frame), "h", &limits) else { panic!("seed {seed}") };
        assert_eq!(found.map(|entry| serde_json::from_str::<Value>(entry.json()).unwrap()), expected, "seed {seed}");
    });
}

/// Any other text from a gateway would crash a host.
#[test]
fn whatever_a_damaged_frame_is_answered_with_is_json() {
    const PIECES: &[&str] = &["\"", "\\", "{", "}", "[", "]", ",", ":", "null", "1e999", "-", "\\ud83d", "\\u00", "ë"];
    for_each_seed(|seed, rng| {
        let whole = match rng.u8(..3) {
            0 => json!({ "op": "hello", "host": text(rng), "process": value(rng, 1), "since": value(rng, 1) }),
            1 => json!({ "op": "presence", "presence": { "login": text(rng), "channels": [value(rng, 0)] } }),
            _ => json!({ "op": "lifecycle", "event": event(rng) }),
        };
        let mut frame = spelled(rng, &whole);
        for _ in 0..rng.usize(1..3) {
            let start = frame.floor_char_boundary(rng.usize(..frame.len()));
            let end = frame.ceil_char_boundary(start + rng.usize(..3));
            frame.replace_range(start..end, rng.choice(PIECES).unwrap());
        }
        let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let (limits, parsed) = (Limits::default(), up::parse(&frame, "h", &Limits::default()));
        match up::parse_hello(&frame, &limits) {
            Ok(hello) => assert!(is_json(&frame) && !hello.host.is_empty(), "seed {seed}"),
            Err(close) => assert_eq!(close.code(), 1008, "seed {seed}"),
        }
        assert!(is_json(&frame) || parsed.is_err(), "seed {seed}");
        let answer = match parsed {
            Ok(Up::Lifecycle(event)) => down::lifecycle(1, &Epoch::from_random(seed), &event.json),
            Ok(Up::Presence(entry)) => down::presence(entry.iter().map(|entry| entry.json())),
            Err(refusal) => down::error(&refusal),
        };
        assert!(is_json(&answer), "seed {seed}: {answer}");
    });
}

#[test]
fn a_host_is_replayed_exactly_what_it_missed_or_is_told_to_resync() {
    for_each_seed(|seed, rng| {
        let floor: Seq = rng.choice([0, 1 << 32]).unwrap();
        let written: Vec<Seq> = (floor + 1..=floor + rng.u64(..8)).collect();
        let kept = &written[rng.usize(..=written.len())..];
        let last = floor + written.len() as Seq;
        let own_epoch = (!written.is_empty()).then_some("ours");
        let head = Head { epoch: own_epoch.and_then(Epoch::new), first: *kept.first().unwrap_or(&(last + 1)), last };
        let near = floor + rng.u64(..10);
        let since = rng.choice([None, Some(0), Some(Seq::MAX), Some(near), Some(near), Some(near)]).unwrap();
        let epoch = rng.choice([None, Some("ours"), Some("ours"), Some("another")]).unwrap();

        let is_of_this_log = |since: &Seq| (floor..=last).contains(since) && (epoch.is_none() || epoch == own_epoch);
        let missed = |since| written.iter().copied().filter(|seq| *seq > since).collect::<Vec<_>>();
        let owed = since.filter(is_of_this_log).map(missed).filter(|seqs| seqs.iter().all(|seq| kept.contains(seq)));
        let given = match resume(since, epoch, &head) {
            Resume::Replay(seqs) => Some(seqs.collect()),
            Resume::Resync => None,
        };
        assert_eq!(given, owed, "seed {seed}: {since:?} {epoch:?} {head:?}");
    });
}

/// Around the limit in one spelling or another.
fn long_id(rng: &mut Rng) -> String {
    let characters = ['a', ':', '"', 'ë', '🙂', '/', ' ', '%', '?', '\n'];
    let characters = &characters[..rng.usize(1..=characters.len())];
    (0..rng.usize(1..=1024)).filter_map(|_| rng.choice(characters)).collect()
}

#[test]
fn a_new_id_survives_the_wire_and_any_stored_id_can_be_read() {
    for seed in 0..500 {
        let id = long_id(&mut Rng::with_seed(seed));
        let stored: ProjectId = serde_json::from_value(id.clone().into()).unwrap();
        assert_eq!(stored.as_str(), id, "seed {seed}");
        assert_eq!(ProjectId::new(&id), ProjectId::from_path(&stored.to_path()), "seed {seed}");
        let escapes = id.matches(['/', ' ', '%', '?', '\n']).count();
        let fits = id.chars().count() + 2 * escapes <= 1024;
        assert_eq!(ProjectId::new(&id).ok(), fits.then_some(stored), "seed {seed}");
    }
}
