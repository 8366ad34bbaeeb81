use crate::{
    json::{Object, is_string},
    up::Refusal,
};

/// One seat's entry in a roster, as JSON, stamped with its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presence(String);

impl Presence {
    /// Drops trailing channels until the entry fits in `most_bytes`. `None` when it cannot fit.
    pub(crate) fn fit(sent: &Object<'_>, host_json: &str, most_bytes: usize) -> Result<Option<Self>, Refusal> {
        if !sent.get("login").is_some_and(is_string) {
            return Err(Refusal::invalid("presence.login must be a string"));
        }
        let channels = sent
            .array("channels")
            .filter(|channels| channels.iter().all(|channel| is_string(channel)))
            .ok_or_else(|| Refusal::invalid("presence.channels must be a list of strings"))?;
        let entry = |kept: &[&str]| {
            sent.rewritten(&[("host", Some(host_json)), ("channels", Some(&format!("[{}]", kept.join(","))))])
        };
        let Some(room) = most_bytes.checked_sub(entry(&[]).len()) else { return Ok(None) };
        let mut with_commas = 0;
        let fitting = channels.iter().map(|channel| channel.get()).take_while(|channel| {
            with_commas += channel.len() + 1;
            with_commas - 1 <= room
        });
        Ok(Some(Self(entry(&fitting.collect::<Vec<_>>()))))
    }

    pub fn json(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(most_bytes: usize) -> Option<String> {
        let sent = Object::parse(r#"{"login":"ann","channels":["a","b"],"host":"forged"}"#, 4).unwrap();
        Presence::fit(&sent, "\"h\"", most_bytes).unwrap().map(|presence| presence.0)
    }

    #[test]
    fn channels_are_dropped_from_the_end_and_no_more_than_needed() {
        let whole = r#"{"login":"ann","host":"h","channels":["a","b"]}"#;
        assert_eq!(fit(whole.len()).unwrap(), whole);
        assert_eq!(fit(whole.len() - 1).unwrap(), r#"{"login":"ann","host":"h","channels":["a"]}"#);
        assert_eq!(fit(whole.len() - 7).unwrap(), r#"{"login":"ann","host":"h","channels":[]}"#);
        assert_eq!(fit(whole.len() - 8), None);
    }
}
