//! The events that simulated hosts send, and a way to read them back without parsing JSON.

use std::fmt;

pub const LEAST_EVENT_BYTES: usize = 256;
pub const CHANNELS_PER_HOST: usize = 8;
const MARK: &str = r#""load":""#;

/// Which event of which of a project's hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId {
    pub host: u32,
    pub number: u32,
}

impl EventId {
    /// Neighbours share a channel, so that two events of one channel are often in flight together.
    pub fn channel(self) -> usize {
        self.number as usize / 2 % CHANNELS_PER_HOST
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "event {} of host {}", self.number, self.host)
    }
}

/// What an event says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventHeader {
    pub project: u32,
    pub id: EventId,
    /// When it was meant to be sent, in microseconds of the run.
    pub due: u64,
}

/// Writes events of one size, and recognises them.
pub struct EventCodec {
    first_at: u64,
    filler: String,
}

impl EventCodec {
    /// Every host's name must be as long as `host_name`.
    pub fn new(bytes: usize, host_name: &str, first_at: u64) -> Self {
        let mut events = Self { first_at, filler: String::new() };
        let bare =
            events.write(host_name, EventHeader { project: 0, id: EventId { host: 0, number: 0 }, due: 0 }).len();
        events.filler = std::iter::repeat_with(fastrand::alphanumeric).take(bytes.saturating_sub(bare)).collect();
        events
    }

    pub fn write(&self, host_name: &str, EventHeader { project, id, due }: EventHeader) -> String {
        let (EventId { host, number }, channel, filler) = (id, id.channel(), &self.filler);
        let at = self.first_at + u64::from(number);
        format!(
            r#"{{{MARK}{project:05x}{host:05x}{number:08x}{due:010x}{filler}","channel":"{host_name}-{channel}","kind":"ran","at":{at}}}"#
        )
    }

    /// `None` unless `event` is one of ours, with its filler intact.
    pub fn read(&self, event: &str) -> Option<EventHeader> {
        let marked = event.strip_prefix('{')?.strip_prefix(MARK).or_else(|| Some(event.split_once(MARK)?.1))?;
        let (digits, rest) = marked.split_at_checked(28)?;
        rest.strip_prefix(&self.filler)?.strip_prefix('"')?;
        let field = |range| u32::from_str_radix(digits.get(range)?, 16).ok();
        let id = EventId { host: field(5..10)?, number: field(10..18)? };
        Some(EventHeader { project: field(0..5)?, id, due: u64::from_str_radix(digits.get(18..)?, 16).ok()? })
    }
}

#[cfg(test)]
mod tests {
    use lobby_protocol::{Epoch, down};

    use super::*;

    const HEADER: EventHeader =
        EventHeader { project: 999_999, id: EventId { host: 99_999, number: 70_000 }, due: 86_400_000_000 };

    #[test]
    fn an_event_has_the_asked_size_and_is_read_back_from_a_gateways_frame() {
        let events = EventCodec::new(600, "mac", 1_790_000_000_000);
        let event = events.write("mac", HEADER);
        assert_eq!(event.len(), 600);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&event).unwrap()["channel"], "mac-0");
        let frame = down::lifecycle(7, &Epoch::new("e1").unwrap(), &event);
        assert_eq!(down::split_lifecycle(&frame), Some((7, "e1", &*event)));
        assert_eq!(events.read(&event.replacen('{', r#"{"host":"mac","#, 1)), Some(HEADER));
    }

    #[test]
    fn a_damaged_event_is_not_recognised() {
        let events = EventCodec::new(600, "mac", 0);
        let mut event = events.write("mac", HEADER);
        event.replace_range(300..301, "é");
        assert_eq!(events.read(&event), None);
        assert_eq!(events.read(r#"{"load":"é"}"#), None);
    }
}
