use lobby_protocol::directory::{Share, ShareId};
use serde_json::value::RawValue;

use super::{
    Directory,
    format::{self, FORMAT},
};
use crate::{
    StoreError,
    domain::{records::Freshness, teams::record::Entry},
    json::to_json,
};

impl Directory {
    /// Safe to repeat.
    pub async fn share(&self, share: &Share) -> Result<(), StoreError> {
        self.put_share(&share.project, &share.person, share.row.clone()).await
    }

    pub(crate) async fn put_share(&self, project: &str, person: &str, row: Option<String>) -> Result<(), StoreError> {
        let row = row.map(RawValue::from_string).transpose().map_err(|error| StoreError::damaged("a share", error))?;
        let epoch = self.shares.read(Freshness::Likely).await?.position.epoch;
        let key = |kind| format::key(kind, &[project, person]);
        if row.is_none() {
            let row = ShareId { project: project.into(), person: person.into() };
            self.shares.put(&epoch, &key(format::UNSHARE), to_json(&Entry { format: FORMAT, row }), None).await?;
        }
        let value = row.map(|row| to_json(&Entry { format: FORMAT, row })).unwrap_or_default();
        self.shares.put(&epoch, &key(format::SHARE), value, None).await?;
        self.announce(&self.shares).await;
        Ok(())
    }
}
