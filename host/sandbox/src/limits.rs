//! What one call may use, and what all of a plugin's instances may use together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use wasmtime::ResourceLimiter;

const MOST_TABLE_ELEMENTS: usize = 1_000_000;

/// A plugin's limits.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes of memory for one instance.
    pub memory: usize,
    /// Bytes of memory for all instances.
    pub total_memory: usize,
    /// Processor time for one call, or between two waits of a daemon.
    pub cpu: Duration,
    /// Time for one call, its requests included. Daemons have none.
    pub wall: Duration,
    /// Bytes in all of its writable folders.
    pub folders: Option<u64>,
    /// Time to compile the component.
    pub compile: Duration,
    /// Connections that are open at once, in all instances.
    pub connections: usize,
    /// The instances of a resident plugin that run blocking handlers.
    pub instances: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 128 << 20,
            total_memory: 2 << 30,
            cpu: Duration::from_secs(5),
            wall: Duration::from_secs(60),
            folders: None,
            compile: Duration::from_secs(300),
            connections: 256,
            instances: 1,
        }
    }
}

impl Limits {
    /// The defaults for a kopf operator, which was written for a process with no limit on a call.
    pub fn for_kopf() -> Self {
        Self {
            memory: 1 << 30,
            cpu: Duration::from_secs(60),
            wall: Duration::from_secs(3600),
            ..Self::default()
        }
    }
}

/// Counts all of an instance's memories and tables together, since a component may have many.
pub(crate) struct MemoryLimiter {
    limits: Limits,
    pub(crate) memory: usize,
    /// Of all the version's instances.
    total: Arc<AtomicUsize>,
    elements: usize,
    /// By the host, for this instance.
    held: usize,
}

impl MemoryLimiter {
    pub(crate) fn new(limits: Limits, total: Arc<AtomicUsize>) -> Self {
        Self {
            limits,
            memory: 0,
            total,
            elements: 0,
            held: 0,
        }
    }

    /// Notes what the host now holds for the instance.
    pub(crate) fn set_held(&mut self, bytes: usize) -> wasmtime::Result<()> {
        let before = std::mem::replace(&mut self.held, bytes);
        self.total
            .fetch_sub(before.saturating_sub(bytes), Ordering::Relaxed);
        self.add_to_total(bytes.saturating_sub(before))
    }

    fn add_to_total(&self, growth: usize) -> wasmtime::Result<()> {
        if growth > 0
            && self.total.fetch_add(growth, Ordering::Relaxed) + growth > self.limits.total_memory
        {
            wasmtime::bail!(
                "its calls together need more than {} MiB of memory; raise limits.totalMemory in \
                 its YAML if that is meant",
                self.limits.total_memory >> 20
            );
        }
        Ok(())
    }
}

impl Drop for MemoryLimiter {
    fn drop(&mut self) {
        self.total.fetch_sub(
            self.memory + self.held + self.elements * size_of::<usize>(),
            Ordering::Relaxed,
        );
    }
}

impl ResourceLimiter for MemoryLimiter {
    // Traps rather than refuses: a guest that is refused memory aborts, without saying why.
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let memory = self.limits.memory;
        let growth = desired - current;
        if self.memory.saturating_add(growth) > memory {
            wasmtime::bail!(
                "it needs more than its {} MiB of memory; raise limits.memory in its YAML if that \
                 is meant",
                memory >> 20
            );
        }
        self.memory += growth;
        self.add_to_total(growth).map(|()| true)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let growth = desired - current;
        if self.elements.saturating_add(growth) > MOST_TABLE_ELEMENTS {
            return Ok(false);
        }
        self.elements += growth;
        self.add_to_total(growth * size_of::<usize>())
            .map(|()| true)
    }

    fn instances(&self) -> usize {
        256
    }

    fn memories(&self) -> usize {
        16
    }
}
