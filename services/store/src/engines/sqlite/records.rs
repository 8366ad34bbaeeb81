//! Records as SQL. With one process and one shard, every read is fresh and nothing moves.

use async_trait::async_trait;
use bytes::Bytes;
use lobby_protocol::Epoch;
use rusqlite::{OptionalExtension, params};

use super::{
    Sqlite,
    logs::{parse_epoch, unsigned},
};
use crate::{
    StoreError,
    domain::{
        records::{Batch, Freshness, PAGE_BYTES, Partition, Position, Record, Records, Revision},
        team::TeamId,
    },
};

/// The column `part`. This is a stored format.
fn part(partition: &Partition) -> String {
    match partition {
        Partition::Default | Partition::DefaultRevocations => "default".into(),
        Partition::Registry => "teams".into(),
        Partition::Shares(team) => format!("{team}/shares"),
        Partition::Listings(team, _) => format!("{team}/listings"),
    }
}

#[async_trait]
impl Records for Sqlite {
    async fn changes(&self, of: &Partition, since: Option<Position>, _: Freshness) -> Result<Batch, StoreError> {
        let (part, keys) = (part(of), if *of == Partition::DefaultRevocations { "revocation.*" } else { "*" });
        self.worker
            .read(move |database| {
                let (epoch, mut revision) = database
                    .prepare_cached(
                        "SELECT epoch, ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'records'), 0)
                         FROM directory",
                    )?
                    .query_row([], |row| Ok((row.get::<_, String>(0)?, unsigned(row, 1)?)))?;
                let mut newer = database.prepare_cached(
                    "SELECT revision, key, value FROM records INDEXED BY records_in_order
                     WHERE part = ? AND revision > ? AND key GLOB ? ORDER BY revision",
                )?;
                let mut rows = newer.query(params![part, since.as_ref().map_or(0, |it| it.revision) as i64, keys])?;
                let (mut records, mut bytes, mut whole) = (Vec::new(), 0, true);
                while whole && let Some(row) = rows.next()? {
                    let value: Bytes = row.get::<_, Vec<u8>>(2)?.into();
                    bytes += value.len();
                    records.push(Record { revision: unsigned(row, 0)?, key: row.get(1)?, value });
                    if bytes > PAGE_BYTES {
                        (revision, whole) = (unsigned(row, 0)?, false);
                    }
                }
                let reached = Position { epoch: parse_epoch(&epoch)?, revision };
                Ok(Batch { from_start: since.is_none(), records, reached, whole })
            })
            .await
    }

    async fn put(
        &self,
        into: &Partition,
        _: &Epoch,
        key: &str,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        let (part, key) = (part(into), key.to_owned());
        self.worker
            .write(move |database| {
                let mut current = database.prepare_cached("SELECT revision FROM records WHERE part = ? AND key = ?")?;
                let current = current.query_row([&part, &key], |row| unsigned(row, 0)).optional()?.unwrap_or(0);
                if expected.is_some_and(|expected| expected != current) {
                    return Ok(None);
                }
                let mut insert =
                    database.prepare_cached("INSERT OR REPLACE INTO records (part, key, value) VALUES (?, ?, ?)")?;
                Ok(Some(insert.insert(params![part, key, &value[..]])?.unsigned_abs()))
            })
            .await
    }

    async fn remove(&self, _: &Partition, record: &Position) -> Result<(), StoreError> {
        let revision = record.revision as i64;
        self.worker
            .write(move |database| {
                database.prepare_cached("DELETE FROM records WHERE revision = ?")?.execute([revision])?;
                Ok(())
            })
            .await
    }

    async fn erase_team(&self, team: &TeamId) -> Result<(), StoreError> {
        let parts = format!("{team}/*");
        self.worker
            .write(move |database| Ok(database.execute("DELETE FROM records WHERE part GLOB ?", [&parts]).map(drop)?))
            .await
    }
}
