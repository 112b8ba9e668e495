//! `Plugin` and `ClusterPlugin` objects.

mod boundary;
mod guide;
mod lifecycle;
mod setup;
