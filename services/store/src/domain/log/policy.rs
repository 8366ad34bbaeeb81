//! When a log sleeps, and when it gets a new stream.

use std::{str::FromStr, time::Duration};

use super::life::{Phase, Stream};

const AUTO_IDLE: Duration = Duration::from_secs(15 * 60);
/// What a stream may waste on top of its live bytes. Without it, a short log would be renewed every few events.
const SLACK_BYTES: u64 = 256 << 10;
const LONGEST_ROUND: Duration = Duration::from_secs(10);
const SHORTEST_ROUND: Duration = Duration::from_millis(250);

/// When a log that takes no events gives up its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SleepAfter {
    /// Once its events have all expired, or after 15 minutes on a shard that holds half its capacity.
    #[default]
    Auto,
    Never,
    Idle(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write auto, never, or a time such as 90s or 15m")]
pub struct BadSleepAfter;

impl FromStr for SleepAfter {
    type Err = BadSleepAfter;

    fn from_str(text: &str) -> Result<Self, BadSleepAfter> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "never" => Ok(Self::Never),
            _ => {
                humantime::parse_duration(text).ok().filter(|idle| !idle.is_zero()).map(Self::Idle).ok_or(BadSleepAfter)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    Sleep,
    /// A sleep and a wake.
    Renew,
}

impl SleepAfter {
    /// How often a shard's streams are looked at.
    pub(crate) fn round(self) -> Duration {
        if let Self::Idle(idle) = self { (idle / 2).clamp(SHORTEST_ROUND, LONGEST_ROUND) } else { LONGEST_ROUND }
    }

    /// What a live stream is due for. A shard is crowded from half its capacity.
    pub(crate) fn chore(self, stream: &Stream, is_crowded: bool, now_ms: u64) -> Option<Chore> {
        let idle = Duration::from_millis(now_ms.saturating_sub(stream.active_ms));
        let has_expired = idle >= stream.retention.age;
        let sleeps = match self {
            Self::Auto => has_expired || is_crowded && idle >= AUTO_IDLE,
            Self::Idle(limit) => has_expired || idle >= limit,
            Self::Never => false,
        };
        // A stream that is not open was left in the middle of a sleep.
        let is_abandoned = stream.phase != Phase::Open;
        // Only packing the log again drops the segments before a live stream.
        let is_old = Duration::from_millis(now_ms.saturating_sub(stream.created_ms)) >= stream.retention.age;
        let has_expired_prefix = is_old && stream.label.life.as_ref().is_some_and(|life| life.packed_bytes > 0);
        let renews = has_expired_prefix || is_wasteful(stream);
        (sleeps || is_abandoned).then_some(Chore::Sleep).or(renews.then_some(Chore::Renew))
    }
}

/// Whether the log takes over twice its live bytes. JetStream keeps dropped events on disk, and in memory while it
/// appends, until their whole block of 8 MiB has been dropped.
fn is_wasteful(stream: &Stream) -> bool {
    let (kept, dropped) = (
        stream.last + 1 - stream.first,
        stream.first - 1 - stream.label.base().max(stream.label.floor).min(stream.first - 1),
    );
    let outlived_prefix = stream.label.life.as_ref().map_or(0, |life| life.packed_bytes);
    let dropped_bytes = dropped.saturating_mul(stream.bytes / kept.max(1));
    dropped > 0 && kept > 0 && dropped_bytes.saturating_add(outlived_prefix) > stream.bytes + SLACK_BYTES
}

#[cfg(test)]
mod tests {
    use lobby_protocol::{Epoch, ProjectId};

    use super::{
        super::{
            Retention,
            life::{Id, Life, StreamLabel},
        },
        *,
    };

    const MINUTE: u64 = 60_000;

    /// It has events of 750 bytes, the last of which came at time zero.
    fn stream(first: u64, last: u64) -> Stream {
        let lobby = (&ProjectId::new("p").unwrap()).into();
        let label = StreamLabel { lobby, epoch: Epoch::from_random(0), floor: 0, life: None };
        let (retention, bytes) = (Retention::default(), (last + 1 - first) * 750);
        Stream { label, phase: Phase::Open, first, last, retention, replicas: 1, bytes, created_ms: 0, active_ms: 0 }
    }

    #[test]
    fn auto_keeps_every_stream_until_the_shard_is_crowded_or_the_events_have_expired() {
        let chore = |is_crowded, minutes| SleepAfter::Auto.chore(&stream(1, 5), is_crowded, minutes * MINUTE);
        assert_eq!([chore(false, 29 * 24 * 60), chore(true, 14)], [None; 2]);
        assert_eq!([chore(false, 30 * 24 * 60), chore(true, 15)], [Some(Chore::Sleep); 2]);
    }

    #[test]
    fn a_time_counts_on_any_shard_and_never_means_never() {
        let chore =
            |text: &str, minutes| text.parse::<SleepAfter>().unwrap().chore(&stream(1, 5), false, minutes * MINUTE);
        assert_eq!([chore("2m", 1), chore("2m", 2), chore("Never", 1 << 30)], [None, Some(Chore::Sleep), None]);
        assert_eq!(["0s", "15", "soon"].map(str::parse::<SleepAfter>), [Err(BadSleepAfter); 3]);
    }

    #[test]
    fn a_log_that_keeps_taking_events_is_renewed_once_its_packed_ones_have_expired() {
        let (mut woken, month) = (stream(1, 5), 30 * 24 * 60 * MINUTE);
        woken.label.life = Some(Life { id: Id(1), base: 0, revision: 1, tenure: 0, packed_bytes: 100 });
        woken.active_ms = month - MINUTE;
        assert_eq!(
            [month - 1, month].map(|now| SleepAfter::Auto.chore(&woken, false, now)),
            [None, Some(Chore::Renew)]
        );
    }

    #[test]
    fn a_stream_is_renewed_once_it_has_dropped_more_than_it_keeps() {
        let chore = |last| SleepAfter::Never.chore(&stream(last - 1999, last), false, 0);
        assert_eq!([2000, 4300, 4400].map(chore), [None, None, Some(Chore::Renew)]);
    }
}
