//! A change feed over a test's directory. A cursor is the number of a version.

use std::collections::BTreeMap;

use lobby_protocol::directory::{Changes, Removed};
use serde_json::Value;

/// JSON by name or id.
type Entries = BTreeMap<String, String>;

#[derive(Default, PartialEq)]
struct Version {
    hosts: Entries,
    channels: Entries,
}

#[derive(Default)]
pub struct Journal(Vec<Version>);

impl Journal {
    pub fn record<'a>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a Value>,
        channels: impl IntoIterator<Item = &'a Value>,
    ) {
        let by = |key: &'static str| move |entry: &Value| (entry[key].as_str().unwrap().to_owned(), entry.to_string());
        let (hosts, channels) = (hosts.into_iter().map(by("name")), channels.into_iter().map(by("id")));
        let version = Version { hosts: hosts.collect(), channels: channels.collect() };
        if self.0.last() != Some(&version) {
            self.0.push(version);
        }
    }

    /// The body, and whether it would end a wait: a row that only changed its `as_of` does not.
    pub fn answer(&self, since: Option<&str>) -> (String, bool) {
        let empty = Version::default();
        let at = |number: usize| number.checked_sub(1).map_or(&empty, |index| &self.0[index]);
        let (old, new) = (at(since.map_or(0, |since| since.parse().unwrap())), at(self.0.len()));
        let changes = Changes {
            cursor: self.0.len().to_string().into(),
            reset: since.is_none(),
            hosts: changed(&old.hosts, &new.hosts).collect(),
            channels: changed(&old.channels, &new.channels).collect(),
            removed: Removed {
                hosts: gone(&old.hosts, &new.hosts).map(Into::into).collect(),
                channels: gone(&old.channels, &new.channels).map(Into::into).collect(),
                shares: Vec::new(),
            },
            ..Changes::default()
        };
        (changes.to_json(), changes.reset || old.channels != new.channels || !old.hosts.keys().eq(new.hosts.keys()))
    }
}

fn changed<'a>(old: &Entries, new: &'a Entries) -> impl Iterator<Item = &'a str> {
    new.iter().filter(|(key, json)| old.get(*key) != Some(json)).map(|(_, json)| json.as_str())
}

fn gone<'a>(old: &'a Entries, new: &Entries) -> impl Iterator<Item = &'a str> {
    old.keys().filter(|key| !new.contains_key(*key)).map(String::as_str)
}
