//! Request bodies, bounded one by one and in sum.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::HttpError;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
/// So many bodies of the largest size may be held at once.
const BODIES_AT_ONCE: usize = 16;
const LEAST_BUDGET_BYTES: usize = 64 << 20;

/// What is left of a request's body. It outlives the handler, which may refuse without reading it.
#[derive(Clone)]
pub struct Unread(Arc<Mutex<Body>>);

impl Unread {
    pub fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }
}

pub struct BodyBudget {
    most_bytes: usize,
    bytes: Semaphore,
}

/// Keeps a body's share of the budget taken.
pub type Held<'a> = Vec<SemaphorePermit<'a>>;

impl BodyBudget {
    pub fn new(most_bytes: usize) -> Self {
        let budget = most_bytes.saturating_mul(BODIES_AT_ONCE).clamp(LEAST_BUDGET_BYTES, Semaphore::MAX_PERMITS);
        Self { most_bytes, bytes: Semaphore::new(budget) }
    }

    pub async fn read(&self, body: &Unread) -> Result<(Vec<u8>, Held<'_>), HttpError> {
        let late = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
        timeout(BODY_TIMEOUT, self.collect(&mut *body.0.lock().await)).await.map_err(late)?
    }

    async fn collect(&self, body: &mut Body) -> Result<(Vec<u8>, Held<'_>), HttpError> {
        let (mut bytes, mut held) = (Vec::new(), Held::new());
        loop {
            if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > self.most_bytes as u64 {
                let message = format!("a body holds at most {} bytes", self.most_bytes);
                return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            let Some(frame) = body.frame().await else { return Ok((bytes, held)) };
            let frame = frame.map_err(|_| HttpError::bad_request("the body was cut short"))?;
            let data = frame.into_data().unwrap_or_default();
            let permit = self.bytes.try_acquire_many(data.len() as u32);
            let permit = permit.map_err(|_| HttpError::unavailable("too many large requests at once; try again"))?;
            match held.first_mut() {
                Some(first) => first.merge(permit),
                None => held.push(permit),
            }
            bytes.extend_from_slice(&data);
        }
    }

    /// Reads away what a refused request has left. Many clients look for an answer only when they have sent
    /// everything, and would otherwise see a broken pipe.
    pub async fn discard(&self, body: &Unread) {
        let (mut body, mut left) = (body.0.lock().await, self.most_bytes.saturating_mul(2).max(LEAST_BUDGET_BYTES));
        let deadline = Instant::now() + BODY_TIMEOUT;
        while body.size_hint().lower() <= left as u64
            && Instant::now() < deadline
            && let Ok(Some(Ok(frame))) = timeout(DISCARD_TIMEOUT, body.frame()).await
            && let Some(rest) = left.checked_sub(frame.data_ref().map_or(0, |data| data.len()))
        {
            left = rest;
        }
    }
}
