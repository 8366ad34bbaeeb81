//! The answer to `GET /changes`: a gateway writes it, and a host reads it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::{BadJson, Object, quote};

/// The longest `wait` of `GET /changes`, in seconds. It is under the minute for which balancers let a request idle.
pub const MOST_WAIT_SECONDS: u64 = 55;

const URL_NAMES: [&str; 3] = ["app", "hosted", "compute"];

/// What changed in a directory after a cursor. Each row, listing and share is a whole JSON object, byte for byte.
///
/// Nothing is both listed and removed. A removed host's listings are each named in [`Removed::channels`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes<'a> {
    /// The `since` of the next request.
    pub cursor: Cow<'a, str>,
    /// This is the whole directory: forget everything else.
    pub reset: bool,
    pub hosts: Vec<&'a str>,
    pub channels: Vec<&'a str>,
    pub shares: Vec<&'a str>,
    pub removed: Removed<'a>,
    /// Those of `app`, `hosted` and `compute` that are set, by name. Every answer has them, as `GET /` does: they are
    /// a gateway's settings, so no cursor tells when they change.
    pub urls: Vec<(&'a str, Cow<'a, str>)>,
}

/// What left the directory, or the reader's view of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Removed<'a> {
    pub hosts: Vec<Cow<'a, str>>,
    /// Ids as [`Object::identity`] gives them.
    pub channels: Vec<Cow<'a, str>>,
    pub shares: Vec<ShareId>,
}

/// Names a share: `{"project":"github:acme/app","person":"bob"}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShareId {
    pub project: String,
    pub person: String,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BadChanges {
    #[error("it {0}")]
    Json(#[from] BadJson),
    #[error("its \"{0}\" is missing or malformed")]
    Member(&'static str),
}

impl<'a> Changes<'a> {
    pub fn to_json(&self) -> String {
        let Removed { hosts, channels, shares } = &self.removed;
        let share = |id: &ShareId| format!(r#"{{"project":{},"person":{}}}"#, quote(&id.project), quote(&id.person));
        let mut json = format!(r#"{{"cursor":{},"reset":{}"#, quote(&self.cursor), self.reset);
        push_list(&mut json, r#","hosts":"#, &self.hosts);
        push_list(&mut json, r#","channels":"#, &self.channels);
        push_list(&mut json, r#","shares":"#, &self.shares);
        push_list(&mut json, r#","removed":{"hosts":"#, hosts.iter().map(|name| quote(name)));
        push_list(&mut json, r#","channels":"#, channels.iter().map(|id| quote_identity(id)));
        push_list(&mut json, r#","shares":"#, shares.iter().map(share));
        json.push('}');
        for (name, url) in &self.urls {
            json.extend([",", &quote(name), ":", &quote(url)]);
        }
        json + "}"
    }

    /// Refuses an answer of which any part is unreadable, since its cursor would skip that part for good.
    pub fn parse(body: &'a str) -> Result<Self, BadChanges> {
        let body = Object::parse_at_any_depth(body)?;
        let cursor = body.text("cursor").ok_or(BadChanges::Member("cursor"))?;
        let removed = body.object("removed").ok_or(BadChanges::Member("removed"))?;
        let as_written = |name| list(&body, name, |entry| Some(entry.get()));
        Ok(Self {
            cursor,
            reset: body.get("reset").and_then(|reset| reset.get().parse().ok()).ok_or(BadChanges::Member("reset"))?,
            hosts: as_written("hosts")?,
            channels: as_written("channels")?,
            shares: as_written("shares")?,
            removed: Removed {
                hosts: list(&removed, "hosts", identity)?,
                channels: list(&removed, "channels", identity)?,
                shares: list(&removed, "shares", |id| serde_json::from_str(id.get()).ok())?,
            },
            urls: URL_NAMES.into_iter().filter_map(|name| Some((name, body.text(name)?))).collect(),
        })
    }

    /// Whether it tells a reader nothing but a cursor.
    pub fn is_empty(&self) -> bool {
        let lists_nothing = self.hosts.is_empty() && self.channels.is_empty() && self.shares.is_empty();
        !self.reset && lists_nothing && self.removed == Removed::default()
    }
}

/// [`Object::identity`] for a string that is no member.
fn identity(string: &RawValue) -> Option<Cow<'static, str>> {
    let member = format!(r#"{{"id":{}}}"#, string.get());
    Some(Object::parse_at_any_depth(&member).ok()?.identity("id")?.into_owned().into())
}

fn quote_identity(id: &str) -> String {
    id.strip_prefix('\0').map_or_else(|| quote(id), str::to_owned)
}

fn push_list(json: &mut String, key: &str, entries: impl IntoIterator<Item: AsRef<str>>) {
    json.extend([key, "["]);
    for (index, entry) in entries.into_iter().enumerate() {
        json.extend([if index == 0 { "" } else { "," }, entry.as_ref()]);
    }
    json.push(']');
}

fn list<'a, T>(
    object: &Object<'a>,
    name: &'static str,
    read: impl Fn(&'a RawValue) -> Option<T>,
) -> Result<Vec<T>, BadChanges> {
    object.array(name).and_then(|entries| entries.into_iter().map(read).collect()).ok_or(BadChanges::Member(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_read_and_written_byte_for_byte() {
        let json = concat!(
            r#"{"cursor":"k3-7","reset":false,"hosts":[{"name":"mac"}],"#,
            r#""channels":[{ "id" : "c2", "n":18446744073709551617 },{"id":"\ud83e"}],"shares":[],"#,
            r#""removed":{"hosts":["pc"],"channels":["c1","\ud83d"],"shares":[{"project":"p","person":"bob"}]},"#,
            r#""app":"https://example.com"}"#
        );
        let changes = Changes::parse(json).unwrap();
        assert_eq!(changes.to_json(), json);
        let listing = Object::parse(r#"{"id":"\ud83d"}"#, 1).unwrap();
        assert_eq!(changes.removed.channels, ["c1".into(), listing.identity("id").unwrap()]);
        assert!(!changes.is_empty() && Changes::parse(&Changes::default().to_json()).unwrap().is_empty());
    }

    #[test]
    fn a_partly_unreadable_answer_is_refused() {
        let json = Changes::default().to_json();
        for (good, bad) in [("cursor", "x"), ("false", "0"), (r#"{"hosts":[]"#, r#"{"hosts":[7]"#), ("shares", "x")] {
            assert!(matches!(Changes::parse(&json.replace(good, bad)), Err(BadChanges::Member(_))), "{good}");
        }
    }
}
