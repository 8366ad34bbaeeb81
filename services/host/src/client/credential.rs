use std::{
    convert::Infallible,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::{FutureExt, future::BoxFuture};
use reqwest::header::HeaderValue;
use tokio::sync::Mutex;

use super::Failure;

type Supplier = dyn Fn() -> BoxFuture<'static, Result<String, Failure>> + Send + Sync;

/// The team's secret or a token. Clones share one value.
#[derive(Clone)]
pub struct Credential {
    supplier: Arc<Supplier>,
    held: Arc<Mutex<Option<HeaderValue>>>,
    is_expired: Arc<AtomicBool>,
}

impl Credential {
    pub fn fixed(secret: impl Into<String>) -> Self {
        let secret = secret.into();
        Self::renewable(move || std::future::ready(Ok::<_, Infallible>(secret.clone())))
    }

    /// Asks `supplier` on first use, and again whenever a gateway turns the last value down.
    pub fn renewable<F, E>(supplier: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let supplier =
            move || supplier().map(|fresh| fresh.map_err(|error| Failure::NoCredential(format!("{error:#}")))).boxed();
        Self { supplier: Arc::new(supplier), held: Arc::default(), is_expired: Arc::default() }
    }

    pub(super) fn expire(&self) {
        self.is_expired.store(true, Ordering::Relaxed);
    }

    /// The `Authorization` header. Callers that were refused the same value share one renewal.
    pub(super) async fn header(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, Failure> {
        let mut held = self.held.lock().await;
        held.take_if(|_| self.is_expired.swap(false, Ordering::Relaxed));
        if let Some(header) = held.as_ref().filter(|header| Some(*header) != refused) {
            return Ok(header.clone());
        }
        let fresh = (self.supplier)().await?;
        let mut header = HeaderValue::try_from(format!("Bearer {fresh}"))
            .map_err(|_| Failure::NoCredential("the secret must be one line without control characters".into()))?;
        header.set_sensitive(true);
        Ok(held.insert(header).clone())
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Credential(..)")
    }
}
