//! On whose behalf a write is sent, and what led to it.

use super::key::{Priority, TrackKey};

/// The pass or call that makes a write.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) plugin: &'a str,
    /// The object that the pass or call is for.
    pub(crate) key: &'a TrackKey,
    /// Whether it is a pass's write of its own object's status or record, which none of its
    /// handlers follows.
    pub(crate) needs_no_pass: bool,
    /// The revisions that led to it.
    pub(crate) causes: &'a [u64],
    pub(crate) priority: Priority,
}
