//! The calls of JetStream's API that Lobby uses, and what their errors mean.

use std::time::Duration;

use async_nats::{
    HeaderMap, Message,
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{
        Error as ApiError, ErrorCode,
        message::StreamMessage,
        publish::PublishAck,
        response::Response,
        stream::{Config, Info, RawMessage},
    },
};
use bytes::Bytes;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::connection::{JetStream, REQUEST_TIMEOUT};
use crate::{StoreError, json::to_json};

/// Making or changing a stream waits for an election, and for other such calls before it.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// Writes queue behind one another's fsync.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(3);

/// The second is what a cluster says while another write to the subject is in flight.
const WRONG_LAST_SEQUENCE: [ErrorCode; 2] = [ErrorCode::STREAM_WRONG_LAST_SEQUENCE, ErrorCode(10164)];
const OUT_OF_ROOM: [ErrorCode; 5] = [
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::MAXIMUM_STREAMS_LIMIT,
    ErrorCode::MEMORY_RESOURCES_EXCEEDED,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
];

fn store_error(error: ApiError) -> StoreError {
    let said = format!("JetStream says: {error}");
    let signs = ["insufficient storage", "no space left", "maximum bytes exceeded", "resource limits exceeded"];
    let is_full = OUT_OF_ROOM.contains(&error.error_code()) || signs.iter().any(|sign| said.contains(sign));
    if is_full { StoreError::Full(said) } else { StoreError::Unavailable(said) }
}

/// `None` for the errors in `expected`.
fn parse<T: DeserializeOwned>(message: &Message, expected: &[ErrorCode]) -> Result<Option<T>, StoreError> {
    match serde_json::from_slice(&message.payload) {
        Ok(Response::Ok(answer)) => Ok(Some(answer)),
        Ok(Response::Err { error }) if expected.contains(&error.error_code()) => Ok(None),
        Ok(Response::Err { error }) => Err(store_error(error)),
        Err(error) => Err(StoreError::Unavailable(format!("cannot read JetStream's answer ({error})"))),
    }
}

impl JetStream {
    /// What every stream of Lobby's is made with.
    pub(super) fn stream_config(&self, name: &str, subject: String) -> Config {
        Config { name: name.into(), subjects: vec![subject], num_replicas: self.replicas, ..Config::default() }
    }

    /// `None` for the errors in `expected`.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
        limit: Duration,
        expected: &[ErrorCode],
    ) -> Result<Option<T>, StoreError> {
        let turn = tokio::time::timeout(CHANGE_TIMEOUT, self.api_turns.acquire()).await;
        let _turn = turn.map_err(|_| self.unavailable("too many requests are waiting"))?;
        let body = Some(to_json(body)).filter(|json| json != "null").unwrap_or_default();
        parse(&self.send(format!("$JS.API.{path}"), None, body.into(), limit).await?.arrival().await?, expected)
    }

    /// The stream as its leader sees it, or `None` if there is no such stream.
    pub(super) async fn stream_info(&self, stream: &str) -> Result<Option<Info>, StoreError> {
        let path = format!("STREAM.INFO.{stream}");
        let info: Option<Info> = self.call(&path, &(), REQUEST_TIMEOUT, &[ErrorCode::STREAM_NOT_FOUND]).await?;
        let has_leader = |info: &Info| {
            let leader = info.cluster.as_ref().and_then(|group| group.leader.as_deref());
            info.config.num_replicas == 1 || leader.is_some_and(|leader| !leader.is_empty())
        };
        match info {
            // A group without a leader may still answer, with a state that is behind.
            Some(info) if !has_leader(&info) => Err(self.unavailable("the stream has no leader")),
            info => Ok(info),
        }
    }

    /// Makes the stream, unless someone else has just made one of that name.
    pub(super) async fn create_stream(&self, config: &Config) -> Result<(), StoreError> {
        let taken = [ErrorCode::STREAM_NAME_EXIST, ErrorCode::STREAM_SUBJECT_OVERLAP];
        self.call::<IgnoredAny>(&format!("STREAM.CREATE.{}", config.name), config, CHANGE_TIMEOUT, &taken)
            .await
            .map(drop)
    }

    pub(super) async fn update_stream(&self, config: &Config) -> Result<(), StoreError> {
        self.call::<IgnoredAny>(&format!("STREAM.UPDATE.{}", config.name), config, CHANGE_TIMEOUT, &[]).await.map(drop)
    }

    pub(super) async fn delete_stream(&self, stream: &str) -> Result<(), StoreError> {
        let path = format!("STREAM.DELETE.{stream}");
        self.call::<IgnoredAny>(&path, &(), CHANGE_TIMEOUT, &[ErrorCode::STREAM_NOT_FOUND]).await.map(drop)
    }

    /// The names of the streams that take `subjects`, from `offset` on, and how many there are in all.
    pub(super) async fn stream_names(&self, subjects: &str, offset: usize) -> Result<(Vec<String>, usize), StoreError> {
        #[derive(Default, Deserialize)]
        struct Names {
            total: usize,
            streams: Option<Vec<String>>,
        }
        let request = json!({ "subject": subjects, "offset": offset });
        let names: Names = self.call("STREAM.NAMES", &request, CHANGE_TIMEOUT, &[]).await?.unwrap_or_default();
        Ok((names.streams.unwrap_or_default(), names.total))
    }

    /// Asks the stream's leader for a message. `None` if there is no such message, or no such stream.
    pub(super) async fn message(&self, stream: &str, which: &Value) -> Result<Option<StreamMessage>, StoreError> {
        #[derive(Deserialize)]
        struct Answer {
            message: RawMessage,
        }
        let absent = [ErrorCode::NO_MESSAGE_FOUND, ErrorCode::STREAM_NOT_FOUND];
        let answer: Option<Answer> =
            self.call(&format!("STREAM.MSG.GET.{stream}"), which, REQUEST_TIMEOUT, &absent).await?;
        answer.map(|answer| answer.message.try_into().map_err(|error| self.unavailable(error))).transpose()
    }

    pub(super) async fn delete_message(&self, stream: &str, seq: u64) -> Result<(), StoreError> {
        let (path, request) = (format!("STREAM.MSG.DELETE.{stream}"), json!({ "seq": seq, "no_erase": true }));
        let gone =
            [ErrorCode::NO_MESSAGE_FOUND, ErrorCode::SEQUENCE_NOT_FOUND, ErrorCode::STREAM_MESSAGE_DELETE_FAILED];
        self.call::<IgnoredAny>(&path, &request, REQUEST_TIMEOUT, &gone).await.map(drop)
    }

    /// Sends a message to a stream. The acknowledgement is `None` when an expected sequence did not hold.
    pub(super) async fn publish(
        &self,
        subject: String,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<impl Future<Output = Result<Option<PublishAck>, StoreError>> + use<>, StoreError> {
        let reply = self.send(subject, headers, payload, PUBLISH_TIMEOUT).await?;
        Ok(async move { parse(&reply.arrival().await?, &WRONG_LAST_SEQUENCE) })
    }

    /// Replaces the one message of `subject`, if its sequence is `expected` (zero for none).
    pub(super) async fn swap(
        &self,
        subject: String,
        payload: Bytes,
        expected: Option<u64>,
    ) -> Result<Option<u64>, StoreError> {
        let headers = expected.map(|expected| {
            let mut headers = HeaderMap::new();
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected.to_string());
            headers
        });
        Ok(self.publish(subject, headers, payload).await?.await?.map(|ack| ack.sequence))
    }
}
