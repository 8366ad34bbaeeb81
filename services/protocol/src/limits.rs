/// How much one frame or request may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Characters in the host or process name of a hello.
    pub name_chars: usize,
    pub event_bytes: usize,
    pub presence_bytes: usize,
    pub frame_bytes: usize,
    pub body_bytes: usize,
    /// Levels of arrays and objects in a frame or body, the outermost included.
    pub json_depth: usize,
    /// Members of one object in the three outer levels of a frame or body, which are the ones that a gateway reads.
    pub json_members: usize,
    /// Listings in one publication.
    pub listings: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            name_chars: 256,
            event_bytes: 64 << 10,
            presence_bytes: 2 << 10,
            frame_bytes: 1 << 20,
            body_bytes: 16 << 20,
            json_depth: 64,
            json_members: 10_000,
            listings: 20_000,
        }
    }
}
