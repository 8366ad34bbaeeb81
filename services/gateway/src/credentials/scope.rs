//! What a token's holder may do.

use lobby_protocol::{
    Presence, ProjectId,
    directory::{HostName, Share},
    json::{BadJson, Object},
    text::one_line,
};
use lobby_store::directory::Proposal;

use super::Claims;

/// Why a credential does not allow something, as a sentence for its holder that names nothing out of their scope.
#[derive(Debug, thiserror::Error)]
pub enum Forbidden {
    #[error("this token is read-only")]
    ReadOnly,
    #[error("this token is for another host")]
    OtherHost,
    #[error("this token does not cover that project")]
    OtherProject,
    #[error("login must be the token's")]
    RowLogin,
    #[error("by must be the token's login")]
    ShareLogin,
    #[error("presence.login must be the token's")]
    PresenceLogin,
    #[error("a listing's host must be the token's")]
    ListingHost,
    #[error("a listing is of a project that this token does not cover")]
    ListingProject,
    #[error("listing.id must be the event's channel")]
    ListingId,
    #[error("this host lists channels of a project that this token does not cover")]
    ReplacesOtherProjects,
    #[error("that channel belongs to a project that this token does not cover")]
    OtherProjectsChannel,
    #[error("this takes the administrator's secret, LOBBY_ADMIN_SECRET")]
    NotAdministrator,
    #[error("with tokens on, this takes LOBBY_ADMIN_SECRET, and the gateway was started without one")]
    NoAdministrator,
    #[error("channel {}: {cause}", one_line(.channel, 60))]
    InChannel { channel: String, cause: Box<Self> },
    #[error(transparent)]
    Unreadable(#[from] BadJson),
}

type Verdict = Result<(), Forbidden>;

fn require(condition: bool, refusal: Forbidden) -> Verdict {
    if condition { Ok(()) } else { Err(refusal) }
}

fn field_is(json: &str, name: &str, expected: &str) -> bool {
    Object::parse_at_any_depth(json).is_ok_and(|object| object.text(name).as_deref() == Some(expected))
}

impl Claims {
    pub(crate) fn covers(&self, project: &str) -> bool {
        self.projects.iter().any(|allowed| match allowed.strip_suffix('*') {
            Some(prefix) => project.starts_with(prefix),
            None => project == allowed && !project.is_empty(),
        })
    }

    /// A listing without a project is covered only by `*`.
    pub(crate) fn covers_listing(&self, project: Option<&ProjectId>) -> bool {
        self.covers(project.map_or("", ProjectId::as_str))
    }

    fn permit_writing(&self) -> Verdict {
        require(!self.read_only, Forbidden::ReadOnly)
    }

    pub(crate) fn permit_host(&self, host: &HostName) -> Verdict {
        self.permit_writing()?;
        require(host.as_str() == self.host, Forbidden::OtherHost)
    }

    pub(crate) fn permit_row(&self, row: &str) -> Verdict {
        require(field_is(row, "login", &self.login), Forbidden::RowLogin)
    }

    pub(crate) fn permit_listings(&self, proposal: &Proposal<'_>) -> Verdict {
        for listing in proposal.listings() {
            let fields = Object::parse_at_any_depth(listing.json)?;
            let is_free = proposal.current(listing.id).is_none_or(|listed| self.covers_listing(listed.project));
            let verdict = self.permit_listing(&fields).and_then(|()| require(is_free, Forbidden::OtherProjectsChannel));
            verdict.map_err(|cause| Forbidden::InChannel { channel: listing.id.into(), cause: cause.into() })?;
        }
        let is_whole = proposal.replaced().all(|listing| self.covers_listing(listing.project));
        require(is_whole, Forbidden::ReplacesOtherProjects)
    }

    fn permit_listing(&self, listing: &Object<'_>) -> Verdict {
        let is_own = listing.get("host").is_none() || listing.text("host").as_deref() == Some(&self.host);
        require(is_own, Forbidden::ListingHost)?;
        let project = ProjectId::of_listing(listing);
        require(self.covers_listing(project.as_ref()), Forbidden::ListingProject)
    }

    pub(crate) fn permit_share(&self, share: &Share) -> Verdict {
        self.permit_writing()?;
        require(self.covers(&share.project), Forbidden::OtherProject)?;
        require(share.row.as_ref().is_none_or(|row| field_is(row, "by", &self.login)), Forbidden::ShareLogin)
    }

    pub(crate) fn permit_presence(&self, presence: &Presence) -> Verdict {
        self.permit_writing()?;
        require(field_is(presence.json(), "login", &self.login), Forbidden::PresenceLogin)
    }

    /// `listed` is the project under which the directory has the event's channel, if it has it.
    pub(crate) fn permit_event(&self, event: &str, listed: Option<Option<ProjectId>>) -> Verdict {
        self.permit_writing()?;
        require(listed.is_none_or(|project| self.covers_listing(project.as_ref())), Forbidden::OtherProjectsChannel)?;
        let event = Object::parse_at_any_depth(event)?;
        let Some(listing) = event.object("listing") else { return Ok(()) };
        // Hosts file a listing under its own id, whatever the event's channel says.
        require(listing.identity("id") == event.identity("channel"), Forbidden::ListingId)?;
        if ["host", "repo"].iter().all(|field| listing.get(field).is_none()) {
            return Ok(());
        }
        self.permit_listing(&listing).or_else(|refusal| {
            // Without a project of its own, it is a listing of this lobby.
            let is_unplaced = ProjectId::of_listing(&listing).is_none() && listing.get("repo").is_none();
            require(is_unplaced && listing.text("host").as_deref() == Some(&self.host), refusal)
        })
    }
}
