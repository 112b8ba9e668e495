//! Turns bytes into a program.

use crate::cache::Cache;
use crate::compile::{self, Compiler};
use crate::cpu::CpuScheduler;
use crate::deadline::Ticker;
use crate::error::LoadError;
use crate::factory::Factory;
use crate::instance::{Host, VersionShared};
use crate::limits::Limits;
use crate::plugin_files::PluginFiles;
use crate::program::Program;
use crate::setup::Setup;
use crate::stdio::GuestLog;
use crate::{filesystem, inspect, v1};
use kopje_engine::Declaration;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use wasmtime::component::{Component, Linker};

/// What all plugins of a host share.
pub struct Sandbox {
    linker: Linker<Host>,
    compiler: Compiler,
    /// Compiling takes every core and much memory, so few run at once.
    compilations: tokio::sync::Semaphore,
    cache: Arc<Cache>,
    ticker: Arc<Ticker>,
    cpu: CpuScheduler,
    files_dir: PathBuf,
}

impl Sandbox {
    /// Compiled code is kept in any `cache_dir`, which only the host's own user may be able to
    /// write. The files that plugins bring are unpacked below `files_dir`.
    pub fn new(
        compiler: Compiler,
        cache_dir: Option<&Path>,
        files_dir: PathBuf,
    ) -> Result<Self, LoadError> {
        let unavailable = |error: wasmtime::Error| {
            LoadError::Unavailable(format!("the WebAssembly engine cannot start: {error:#}"))
        };
        let engine = wasmtime::Engine::new(&compile::config()).map_err(unavailable)?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)
            .and_then(|()| wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker))
            .and_then(|()| filesystem::link(&mut linker))
            .and_then(|()| v1::link(&mut linker))
            .map_err(unavailable)?;
        let cache = Arc::new(Cache::new(cache_dir, &engine));
        let ticker = Ticker::start(&engine).map_err(|e| unavailable(e.into()))?;
        Ok(Self {
            linker,
            compiler,
            compilations: tokio::sync::Semaphore::new(2),
            cache,
            ticker,
            cpu: CpuScheduler::new(),
            files_dir,
        })
    }

    /// Compiles, links and instantiates a component, and returns it with what its `register`
    /// declared.
    pub async fn load(
        &self,
        wasm: Arc<[u8]>,
        mut setup: Setup,
        log: GuestLog,
    ) -> Result<(Arc<Program>, Declaration), LoadError> {
        let template = self.link(wasm.clone(), setup.limits.compile).await?.1;
        let files = PluginFiles::unpack(wasm, &self.files_dir, &mut setup).await?;
        let shared = VersionShared::new(setup, files, self.cpu.queue());
        let factory = Factory::start(template, self.ticker.clone(), shared, log).await;
        let program = Program(factory.map_err(LoadError::Invalid)?);
        let declaration = program.declaration();
        Ok((Arc::new(program), declaration))
    }

    /// The names of what a plugin imports, and of what it exports. None of its code runs.
    pub async fn interfaces(&self, wasm: Arc<[u8]>) -> Result<[Vec<String>; 2], LoadError> {
        let component = self
            .link(wasm, Limits::default().compile)
            .await?
            .0
            .component_type();
        let engine = self.linker.engine();
        let imports = component
            .imports(engine)
            .map(|(name, _)| name.into())
            .collect();
        Ok([
            imports,
            component
                .exports(engine)
                .map(|(name, _)| name.into())
                .collect(),
        ])
    }

    async fn link(
        &self,
        wasm: Arc<[u8]>,
        time_limit: Duration,
    ) -> Result<(Component, v1::Template), LoadError> {
        inspect::check_component(&wasm)?;
        let code = match self.cache.clone().read(wasm.clone()).await {
            Some(component) => component,
            None => {
                let _turn = self.compilations.acquire().await;
                let compiled = self
                    .compiler
                    .compile(
                        self.linker.engine(),
                        wasm.clone(),
                        time_limit,
                        self.cache.dir.as_deref(),
                    )
                    .await?;
                self.cache.clone().write(wasm, compiled).await?
            }
        };
        let component = code.component.clone();
        let template = v1::Template::new(&self.linker, code).map_err(LoadError::Invalid)?;
        Ok((component, template))
    }
}
