/// Why a store did not do what was asked. No message holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Out of reach for now. A write may still have happened, so repeat only the same one.
    #[error("{0}")]
    Unavailable(String),
    /// There is no room. Nothing was stored.
    #[error("the store is full ({0})")]
    Full(String),
    /// The store takes no message this large. Nothing was stored.
    #[error("the store takes no message over {0} bytes")]
    TooLarge(usize),
    /// Trying again will not help: an operator must act.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    /// Whether the same call may succeed soon, with nobody doing anything about it.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    pub(crate) fn newer_format(what: &str, found: u32, known: u32) -> Self {
        Self::Refused(format!("{what} has format {found}, and this lobby reads up to {known}; upgrade lobby"))
    }

    pub(crate) fn damaged(what: &str, cause: impl std::fmt::Display) -> Self {
        Self::Refused(format!("cannot read {what} ({cause})"))
    }
}
