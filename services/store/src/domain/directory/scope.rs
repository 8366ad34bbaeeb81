use lobby_protocol::ProjectId;

use super::state::project_name;

/// What a token may read: its projects' listings and shares, the hosts of those listings, and its own host.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    /// Exact ids, or prefixes that end in `*`.
    pub projects: &'a [String],
    pub host: &'a str,
}

impl Scope<'_> {
    pub fn covers(&self, project: &str) -> bool {
        self.projects.iter().any(|pattern| matches(pattern, project))
    }

    /// A listing without a project is covered only by `*`.
    pub fn covers_listing(&self, project: Option<&ProjectId>) -> bool {
        self.covers(project_name(project))
    }

    /// Walks an index that is sorted by project. `from` starts at the first entry at or after its argument.
    pub(super) fn select<'a, T, Entries: Iterator<Item = (&'a str, T)>>(
        &self,
        from: impl Fn(&str) -> Entries,
    ) -> impl Iterator<Item = T> {
        self.projects.iter().flat_map(move |pattern| {
            let entries = from(pattern.strip_suffix('*').unwrap_or(pattern));
            entries.take_while(|(project, _)| matches(pattern, project)).map(|(_, entry)| entry)
        })
    }
}

fn matches(pattern: &str, project: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => project.starts_with(prefix),
        None => project == pattern && !project.is_empty(),
    }
}
