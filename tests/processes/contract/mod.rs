//! The wire contract, which the embedded store and a cluster keep alike.

/// Makes two tests of each `async fn(Store)`: `embedded::NAME` and `cluster::NAME`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {
        on_both_stores!(@on embedded, Embedded: $($name),+);
        on_both_stores!(@on cluster, Cluster: $($name),+);
    };
    (@on $module:ident, $store:ident: $($name:ident),+) => {
        mod $module {
            $(#[tokio::test]
            async fn $name() {
                super::$name(crate::harness::Store::$store).await;
            })+
        }
    };
}

mod access;
mod bad_input;
mod directory;
mod durability;
mod events;
mod limits;
mod presence;
mod released;
mod resuming;
mod sleeping;
mod starting;

const PROJECT: &str = "github:acme/app";
