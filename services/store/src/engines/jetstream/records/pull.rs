//! Many records in two round trips, through a consumer that is made for one pull.

use std::time::Duration;

use async_nats::{Message, StatusCode};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{JetStream, REQUEST_TIMEOUT, Subjects, walk::Page};
use crate::{
    StoreError,
    domain::records::{PAGE_BYTES, Record, Revision},
};

/// Under what a subscription can hold.
const MOST_MESSAGES: usize = 16_000;
/// For the server to delete a consumer whose reader is gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// What a message's reply subject says of it.
struct Delivery {
    revision: Revision,
    /// Counts the consumer's messages from one.
    number: usize,
    pending: u64,
}

impl JetStream {
    /// The page is whole if the server ran out of records, having sent one at or past `end`. It is then exact even
    /// while writers replace records faster than a round trip, since the server sends faster than they write.
    pub(super) async fn pull(&self, of: &Subjects, since: Revision, end: Revision) -> Result<Page, StoreError> {
        #[derive(Deserialize)]
        struct Consumer {
            name: String,
        }
        let _turn = self.turn(&self.readers.pulls, of.is_urgent).await?;
        let config = json!({
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": since + 1,
            "filter_subject": if of.is_whole_stream { "" } else { &of.filter },
            "ack_policy": "none",
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": ABANDONED_AFTER.as_nanos() as u64,
        });
        let request = json!({ "stream_name": of.stream.name, "config": config });
        let made = self.ask("CONSUMER.CREATE", of.stream, &request, &[]).await?;
        let Some(Consumer { name }) = made else { return Ok(Page::default()) };
        let consumer = format!("{}.{name}", of.stream.name);
        let page = self.drain(of, &consumer, end).await;
        // The answer is of no interest, but the server ignores a request that asks for none.
        let _ =
            self.send(format!("$JS.API.CONSUMER.DELETE.{consumer}"), None, Default::default(), REQUEST_TIMEOUT).await;
        page
    }

    async fn drain(&self, of: &Subjects, consumer: &str, end: Revision) -> Result<Page, StoreError> {
        let request = json!({ "batch": MOST_MESSAGES, "max_bytes": PAGE_BYTES, "no_wait": true }).to_string();
        let mut messages = self.request_many(format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}"), request.into()).await?;
        let (mut page, mut is_at_end) = (Page::default(), false);
        while page.records.len() < MOST_MESSAGES
            && let Ok(Some(message)) = timeout(REQUEST_TIMEOUT, messages.next()).await
        {
            if let Some(status) = message.status {
                page.is_whole = is_at_end && [StatusCode::NOT_FOUND, StatusCode::TIMEOUT].contains(&status);
                break;
            }
            // What follows a lost message is of no use, and neither is a later life of the stream.
            let is_next =
                |it: &Delivery| it.number == page.records.len() + 1 && message.subject.starts_with(&of.prefix);
            let Some(Delivery { revision, pending, .. }) = delivery(&message).filter(is_next) else { break };
            // The status is the same after a failure to read, which only the count tells. NATS 2.9 miscounts records
            // that were replaced, and would never be done while hosts publish.
            is_at_end = revision >= end && (pending == 0 || self.is_before_2_10());
            page.records.push(Record { key: of.key(&message.subject), revision, value: message.payload });
        }
        Ok(page)
    }
}

/// `$JS.ACK.<stream>.<consumer>.<attempt>.<seq>.<number>.<time>.<pending>`, or with a domain and an account first.
fn delivery(message: &Message) -> Option<Delivery> {
    let tokens: Vec<&str> = message.reply.as_ref()?.split('.').collect();
    let [revision, number, _, pending, ..] = tokens.get(if tokens.len() == 9 { 5 } else { 7 }..)? else { return None };
    Some(Delivery { revision: revision.parse().ok()?, number: number.parse().ok()?, pending: pending.parse().ok()? })
}
