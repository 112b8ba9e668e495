//! The formats of what outlives the process. `docs/records.md` describes them, and they never
//! break.

pub(crate) mod finalizers;
pub(crate) mod footprint;

pub(crate) mod record;
pub(crate) mod reserved;

pub(crate) mod begun;
pub(crate) mod keys;
mod kopf;

pub(crate) mod record_draft;
