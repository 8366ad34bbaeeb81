//! Logs of format 1: one stream under a fixed name, with no head.
//!
//! Until a deployment is upgraded, all its logs are so, and the first release's gateways and mover may be at work on
//! them. Afterwards each gets a head when it first sleeps or moves.

use super::{
    Logs,
    locate::{Pair, Side, Standing},
};
use crate::{
    StoreError,
    domain::log::{
        Retention,
        life::{Phase, Stream, StreamId, StreamLabel},
    },
};

fn is_in_use(stream: &Stream) -> bool {
    stream.phase == Phase::Open && !stream.is_unused()
}

impl Logs<'_> {
    /// The stream that is the lobby's log, with the pair turned towards it.
    pub(super) async fn original(self, pair: &Pair) -> Result<Option<(Pair, Standing)>, StoreError> {
        let is_format_1 = pair.map.format() == 1;
        let mut source = None;
        if let Some(former) = &pair.from {
            if is_format_1 {
                // From here on, a gateway that makes the log there learns of the move before it appends.
                self.0.storage(&former.shard, pair.map.version).await?;
            }
            source = original_on(pair, former).await?.filter(|stream| stream.phase != Phase::Copying);
        }
        let found =
            |pair: Pair, stream: Stream, takes_events| Some((pair, Standing::Original(Box::new(stream), takes_events)));
        if let Some(source) = source.take_if(|source| is_in_use(source)) {
            return Ok(found(pair.clone().turned(), source, true));
        }
        let mut own = original_on(pair, &pair.to).await?;
        if is_format_1 && own.as_ref().is_some_and(|own| !is_in_use(own)) {
            // Anything but a stream in use may be there only because this process's map is behind.
            self.0.exchange_maps(&pair.to.shard).await?;
        }
        if own.take_if(|own| own.phase == Phase::Copying).is_some() && is_format_1 && source.is_none() {
            return Err(StoreError::Unavailable("the project's log is being restored".into()));
        }
        Ok(match (source, own) {
            (_, Some(own)) if is_in_use(&own) => found(pair.clone(), own, true),
            (Some(source), Some(own)) if source.is_unused() && !own.is_unused() => found(pair.clone(), own, false),
            (Some(source), _) => found(pair.clone().turned(), source, false),
            // In format 2, only a head makes an unused stream the log.
            (None, Some(own)) => found(pair.clone(), own, is_format_1),
            (None, None) => None,
        })
    }

    /// Makes the stream of a vacant lobby, unless another gateway has just made it.
    pub(super) async fn make_original(
        self,
        pair: &Pair,
        standing: &Standing,
        retention: Retention,
    ) -> Result<(), StoreError> {
        if !matches!(standing, Standing::Vacant) {
            return Err(StoreError::Unavailable("the project's log is being moved".into()));
        }
        let (site, floor) = (&pair.to.site, pair.map.floor(&pair.lobby));
        let label = StreamLabel { lobby: pair.lobby.clone(), epoch: site.fresh_epoch(), floor, life: None };
        site.storage.create_stream(&label, retention, 1).await
    }
}

async fn original_on(pair: &Pair, side: &Side) -> Result<Option<Stream>, StoreError> {
    // Once a shard has given the log away, a stream that is still there is only waiting to be deleted.
    if !pair.lobby.team.is_default() || !pair.map.may_have_originals(&side.shard) || side.site.record.departed.is_some()
    {
        return Ok(None);
    }
    Ok(side.site.storage.stream(&side.site.key, StreamId::Original).await?.filter(|stream| stream.phase != Phase::Lost))
}
