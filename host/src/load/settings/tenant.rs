//! What the spec of a `Plugin` may not say, since it is a tenant who writes it.

use super::scalars::{Account, Artifact};
use super::shape::{self, Settings};
use crate::options::TenantCaps;
use kopje_engine::Quotas;
use kopje_sandbox::Limits;
use serde_json::{Value, json};

/// That of a plugin's `/tmp`, which is its only writable folder.
const DEFAULT_FOLDER_SIZE: u64 = 64 << 20;

impl TenantCaps {
    fn limits(&self) -> Result<shape::Limits, String> {
        let pairs = self
            .tenant_limit
            .iter()
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let limits: Value = pairs.collect();
        let settings = Settings::parse(&json!({ "limits": limits }).to_string());
        let settings = settings.map_err(|why| {
            format!("--tenant-limit takes KEY=VALUE, such as memory=256Mi: {why}")
        })?;
        Ok(settings.limits.unwrap_or_default())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.limits().map(drop)
    }

    /// Lowers the defaults to the caps, and refuses what is `given` above them.
    pub(super) fn apply(
        &self,
        given: &shape::Limits,
        limits: &mut Limits,
        quotas: &mut Quotas,
    ) -> Result<(), String> {
        let (most, most_quotas) = self.limits()?.or_defaults(Limits::for_kopf());
        let size = |bytes: usize| bytesize::ByteSize(bytes as u64).to_string();
        let time = |length| humantime::format_duration(length).to_string();
        let count = |count: usize| count.to_string();
        let mut folders = limits.folders.unwrap_or(DEFAULT_FOLDER_SIZE) as usize;
        let most_folders = most.folders.unwrap_or(DEFAULT_FOLDER_SIZE) as usize;
        macro_rules! cap {
            ($($key:literal $field:ident: $value:expr, $most:expr, $show:ident;)*) => {
                // With no `..`, a new limit does not compile until it has a cap.
                let shape::Limits { $($field),* } = given;
                $(
                    if $field.is_some() && $value > $most {
                        return Err(format!(
                            "limits.{} is above this host's cap of {}; lower it, or ask the platform team for a higher --tenant-limit",
                            $key, $show($most)
                        ));
                    }
                    $value = $value.min($most);
                )*
            };
        }
        cap! {
            "memory" memory: limits.memory, most.memory, size;
            "totalMemory" total_memory: limits.total_memory, most.total_memory, size;
            "cpuTime" cpu_time: limits.cpu, most.cpu, time;
            "wallTime" wall_time: limits.wall, most.wall, time;
            "compileTime" compile_time: limits.compile, most.compile, time;
            "connections" connections: limits.connections, most.connections, count;
            "instances" instances: limits.instances, most.instances, count;
            "folderSize" folder_size: folders, most_folders, size;
            "concurrentCalls" concurrent_calls: quotas.concurrent_calls, most_quotas.concurrent_calls, count;
            "daemons" daemons: quotas.daemons, most_quotas.daemons, count;
            "requestsPerSecond" requests_per_second: quotas.requests_per_second, most_quotas.requests_per_second, count;
            "httpRequestsPerSecond" http_requests_per_second: quotas.http_requests_per_second, most_quotas.http_requests_per_second, count;
            "subscriptions" subscriptions: quotas.subscriptions, most_quotas.subscriptions, count;
            "watches" watches: quotas.watches, most_quotas.watches, count;
            "storeMemory" store_memory: quotas.store_memory, most_quotas.store_memory, size;
            "logPerSecond" log_per_second: quotas.log_per_second, most_quotas.log_per_second, size;
        }
        limits.folders = Some(folders as u64);
        Ok(())
    }
}

impl Settings {
    /// The CRD refuses some of this too, but it may have been changed.
    pub(super) fn check_for_tenant(
        &self,
        namespace: &str,
        caps: &TenantCaps,
    ) -> Result<(), String> {
        match &self.service_account {
            Some(Account(Some((other, _))))
                if other.as_ref().is_none_or(|other| other == namespace) => {}
            _ => {
                return Err(format!(
                    "a Plugin must run as a ServiceAccount of its namespace; name one of {namespace} in serviceAccount"
                ));
            }
        }
        if self.name.is_some() || self.folders.is_some() {
            return Err(
                "a Plugin has no name but its object's, and no folders; remove that key".into(),
            );
        }
        let registries = &caps.tenant_registry;
        if let Some(Artifact(source)) = &self.source
            && !registries.is_empty()
            && !registries.iter().any(|prefix| source.is_below(prefix))
        {
            return Err(format!(
                "this host pulls a Plugin only from {}; push it there",
                registries.join(", ")
            ));
        }
        let allowed = &caps.tenant_allowed_host;
        let mut hosts = self.allowed_hosts.iter().flatten().map(|host| &host.0);
        if let Some(host) = hosts.find(|host| !allowed.iter().any(|cap| host.is_within(cap))) {
            let allowed: Vec<String> = allowed.iter().map(ToString::to_string).collect();
            return Err(format!(
                "allowedHosts has {host}, and this host allows a Plugin only [{}]; remove it, or ask the platform team for a --tenant-allowed-host",
                allowed.join(", ")
            ));
        }
        Ok(())
    }
}
