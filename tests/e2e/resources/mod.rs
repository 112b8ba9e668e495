//! `Plugin` and `ClusterPlugin` objects.

mod boundary;
mod guide;
mod lifecycle;
pub(crate) mod setup;
