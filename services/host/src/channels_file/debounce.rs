//! When to believe a file that another program may be in the middle of writing.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::{BadFile, Edit, parse::Channels};

/// How long a fault, or a channel's absence from JSON Lines, must last to count.
const SETTLED_AFTER: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Debouncer {
    /// The ids in the last good listings. `None` before the first, when any id may be published already.
    ids: Option<HashSet<String>>,
    told: Option<Edit>,
    doubt: Option<(Doubt, Instant)>,
}

enum Doubt {
    Fault,
    /// Ids that the file no longer has.
    Missing(HashSet<String>),
    /// The number of listings in a first look.
    First(usize),
}

impl Debouncer {
    /// Whether it must see the file again, changed or not.
    pub fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Takes one look at the file, and returns what is new and certain.
    pub fn consider(&mut self, now: Instant, look: &Result<Channels, BadFile>) -> Option<Edit> {
        let former = self.doubt.take();
        let edit = look.clone().map(|channels| channels.listings);
        if self.told.as_ref() == Some(&edit) {
            return None;
        }
        if let Some(doubt) = self.doubt_in(look) {
            let since = former.filter(|(former, _)| doubt.continues(former)).map_or(now, |(_, since)| since);
            if now < since + SETTLED_AFTER {
                self.doubt = Some((doubt, since));
                return None;
            }
        }
        if let Ok(listings) = &edit {
            self.ids = Some(listings.iter().map(|listing| listing.id().to_owned()).collect());
        }
        self.told = Some(edit.clone());
        Some(edit)
    }

    fn doubt_in(&self, look: &Result<Channels, BadFile>) -> Option<Doubt> {
        match (look, &self.ids) {
            (Err(_), _) => Some(Doubt::Fault),
            (Ok(channels), _) if channels.is_array => None,
            (Ok(channels), None) => Some(Doubt::First(channels.listings.len())),
            (Ok(channels), Some(ids)) => {
                let mut missing = ids.clone();
                channels.listings.iter().for_each(|listing| _ = missing.remove(listing.id()));
                (!missing.is_empty()).then_some(Doubt::Missing(missing))
            }
        }
    }
}

impl Doubt {
    /// False when the file has grown since, which is what one that is being written does.
    fn continues(&self, former: &Self) -> bool {
        match (self, former) {
            (Self::Fault, Self::Fault) => true,
            (Self::Missing(missing), Self::Missing(former)) => missing.is_superset(former),
            (Self::First(count), Self::First(former)) => count <= former,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::parse_at, *};

    /// Shows the debouncer one text each 100 ms, in which `a` stands for a line with that id. Returns what it told.
    fn told(looks: &[(&str, u32)]) -> Vec<String> {
        let (mut debouncer, start) = (Debouncer::default(), Instant::now());
        let texts = looks.iter().flat_map(|(text, times)| (0..*times).map(move |_| *text));
        let edits = texts.zip(0..).filter_map(|(text, step)| {
            let line = |id: char| if id.is_alphabetic() { format!("{{\"id\":\"{id}\"}}\n") } else { id.into() };
            let look = parse_at("file".as_ref(), text.chars().map(line).collect::<String>().as_bytes());
            let edit = debouncer.consider(start + Duration::from_millis(100) * step, &look)?;
            Some(format!(
                "{step}:{}",
                edit.map_or("fault".into(), |all| String::from_iter(all.iter().map(|it| it.id())))
            ))
        });
        edits.collect()
    }

    #[test]
    fn arrays_and_added_lines_count_at_once() {
        assert_eq!(told(&[("[a,b]", 1), ("[a]", 2), ("ac", 2), ("[]", 1)]), ["0:ab", "1:a", "3:ac", "5:"]);
    }

    #[test]
    fn lines_rewritten_one_by_one_delete_nothing() {
        assert_eq!(told(&[("[a,b,c]", 1), ("", 3), ("a", 3), ("a{", 3), ("ab", 3), ("abcd", 1)]), ["0:abc", "13:abcd"]);
    }

    #[test]
    fn a_first_look_waits_until_the_lines_stop_growing() {
        assert_eq!(told(&[("a", 3), ("ab", 3), ("abc", 5)]), ["10:abc"]);
    }

    #[test]
    fn a_removed_line_counts_soon_even_while_others_change() {
        assert_eq!(told(&[("[a,b]", 1), ("bc", 2), ("bd", 2), ("e", 1)]), ["0:ab", "5:e"]);
    }

    #[test]
    fn a_fault_that_lasts_is_told_once_and_so_is_its_end() {
        assert_eq!(told(&[("[a]", 1), ("[a", 9), ("[a]", 2)]), ["0:a", "5:fault", "10:a"]);
    }
}
