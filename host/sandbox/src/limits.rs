//! What one call may use.

use std::time::Duration;
use wasmtime::ResourceLimiter;

const MOST_TABLE_ELEMENTS: usize = 1_000_000;

/// A plugin's limits.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes of memory for one instance.
    pub memory: usize,
    /// Processor time for one call, or between two waits of a daemon.
    pub cpu: Duration,
    /// Time for one call, its requests included. Daemons have none.
    pub wall: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 128 * 1024 * 1024, cpu: Duration::from_secs(5), wall: Duration::from_secs(60) }
    }
}

/// Counts all of an instance's memories and tables together, since a component may have many.
pub(crate) struct Allowance {
    limit: usize,
    pub(crate) memory: usize,
    elements: usize,
}

impl Allowance {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, memory: 0, elements: 0 }
    }
}

impl ResourceLimiter for Allowance {
    // Traps rather than refuses: a guest that is refused memory aborts, without saying why.
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(desired - current);
        if self.memory > self.limit {
            wasmtime::bail!(
                "it needs more than its {} MiB of memory; raise limits.memory in its YAML if that is meant",
                self.limit >> 20
            );
        }
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.elements = self.elements.saturating_add(desired - current);
        Ok(self.elements <= MOST_TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        256
    }

    fn memories(&self) -> usize {
        16
    }
}
