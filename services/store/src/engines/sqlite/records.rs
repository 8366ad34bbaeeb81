//! The directory's records as SQL.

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
    domain::directory::records::{Changes, Position, Record, Records, Revision},
};

#[async_trait]
impl Records for Sqlite {
    async fn changes(&self, since: Option<Position>) -> Result<Changes, StoreError> {
        self.worker
            .read(move |database| {
                let (epoch, revision) = database
                    .prepare_cached(
                        "SELECT epoch, ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'records'), 0)
                         FROM directory",
                    )?
                    .query_row([], |row| Ok((row.get::<_, String>(0)?, unsigned(row, 1)?)))?;
                let records = database
                    .prepare_cached("SELECT revision, key, value FROM records WHERE revision > ? ORDER BY revision")?
                    .query_map([since.as_ref().map_or(0, |since| since.revision) as i64], |row| {
                        let value = row.get::<_, Vec<u8>>(2)?.into();
                        Ok(Record { revision: unsigned(row, 0)?, key: row.get(1)?, value })
                    })?
                    .collect::<Result<_, _>>()?;
                let reached = Position { epoch: parse_epoch(&epoch)?, revision };
                Ok(Changes { from_start: since.is_none(), records, reached, whole: true })
            })
            .await
    }

    async fn put(
        &self,
        _: &Epoch,
        key: &str,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        let key = key.to_owned();
        self.worker
            .write(move |database| {
                let mut current = database.prepare_cached("SELECT revision FROM records WHERE key = ?")?;
                let current = current.query_row([&key], |row| unsigned(row, 0)).optional()?.unwrap_or(0);
                if expected.is_some_and(|expected| expected != current) {
                    return Ok(None);
                }
                let mut insert =
                    database.prepare_cached("INSERT OR REPLACE INTO records (key, value) VALUES (?, ?)")?;
                Ok(Some(insert.insert(params![key, &value[..]])?.unsigned_abs()))
            })
            .await
    }

    async fn remove(&self, record: &Position) -> Result<(), StoreError> {
        let revision = record.revision as i64;
        self.worker
            .write(move |database| {
                database.prepare_cached("DELETE FROM records WHERE revision = ?")?.execute([revision])?;
                Ok(())
            })
            .await
    }
}
