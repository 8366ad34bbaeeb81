//! The directory under load: hosts that keep copies of it, and readers of a large one.

pub mod reads;
pub mod sync;

use futures_util::{StreamExt, stream};
use lobby_protocol::directory::HostName;

use crate::fleet::Fleet;

const REQUESTS_AT_ONCE: usize = 16;

/// Takes a run's hosts out of the directory, and says how many of them are still in it.
pub async fn withdraw(fleet: &Fleet, names: Vec<String>) -> usize {
    let remove = |name: String| async move {
        let Ok(name) = &HostName::new(&name) else { return true };
        fleet.retry(fleet.workload.settle, |client| client.remove(name)).await.is_ok()
    };
    let total = names.len();
    // Where one removal has run out of time, the rest would too.
    let removed = stream::iter(names).map(remove).buffer_unordered(REQUESTS_AT_ONCE);
    total - removed.take_while(|removed| std::future::ready(*removed)).count().await
}
