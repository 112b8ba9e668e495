//! A process that is measured, through `/proc`.

use crate::Bench;
use anyhow::{Context, Result};
use kopje_control_plane::wait_for;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Linux gives times in these, whatever its own tick is.
const MILLIS_PER_TICK: f64 = 10.0;

/// Killed when it is dropped.
pub(crate) struct Contender {
    child: Child,
    dir: PathBuf,
}

/// A file for the plugin directory: its name, and its content.
pub(crate) type PluginFile = (String, Vec<u8>);

impl Bench {
    pub(crate) fn plugin(&self, name: &str, build: &str, config: Value) -> Result<Vec<PluginFile>> {
        let settings = json!({"name": name, "config": config}).to_string();
        Ok(vec![
            (format!("{name}.yaml"), settings.into()),
            (format!("{name}.wasm"), fs::read(self.target.join(build))?),
        ])
    }

    pub(crate) fn echo(&self, build: &str) -> Result<Vec<PluginFile>> {
        Ok(vec![(
            "echo.wasm".into(),
            fs::read(self.target.join(format!("plugins/{build}.wasm")))?,
        )])
    }

    pub(crate) fn mirror(
        &self,
        plural: &str,
        version: &str,
        durable: bool,
    ) -> Result<Vec<PluginFile>> {
        let config = json!({"resource": format!("{plural}.examples.kopje.dev"), "version": version, "durable": durable});
        self.plugin(plural, "fixtures/mirror.wasm", config)
    }

    fn new_dir(&self) -> Result<PathBuf> {
        let dir = self
            .plane
            .dir()
            .join(format!("contender-{}", fastrand::u64(..)));
        fs::create_dir_all(dir.join("plugins"))?;
        Ok(dir)
    }

    fn spawn(&self, dir: PathBuf, mut command: Command) -> Result<Contender> {
        let log = File::create(dir.join("log"))?;
        command
            .env("KUBECONFIG", self.plane.kubeconfig())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(Contender {
            child: command
                .spawn()
                .with_context(|| format!("{command:?} cannot be started"))?,
            dir,
        })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.target.join(program));
        command.env_clear();
        command
    }

    /// With one of the files in `peers`, on one kind.
    pub(crate) fn start_kopf(&self, file: &str, plural: &str) -> Result<Contender> {
        let path = crate::root().join("tests/bench/peers").join(file);
        // kopf imports every client that is installed, at a cost of tens of MiB.
        let unused = match fs::read_to_string(&path)?.contains("import kubernetes") {
            true => "pykube=None",
            false => "pykube=None, kubernetes=None",
        };
        let mut command = self.command("python/bin/python3");
        command
            .arg("-c")
            .arg(format!(
                "import sys; sys.modules.update({unused}); from kopf.cli import main; main()"
            ))
            .args(["run", "--quiet", "--standalone", "--all-namespaces"])
            .arg(path)
            .envs([("PLURAL", plural), ("PYTHONDONTWRITEBYTECODE", "1")]);
        self.spawn(self.new_dir()?, command)
    }

    pub(crate) fn start_peer(&self, program: &str, arguments: &[&str]) -> Result<Contender> {
        let mut command = self.command(program);
        command.args(arguments).current_dir(crate::root());
        self.spawn(self.new_dir()?, command)
    }

    /// With its default flags and log level. All hosts of a run share their compiled code.
    pub(crate) fn start_kopje(&self, files: &[PluginFile]) -> Result<Contender> {
        self.start_kopje_with(files, &[])
    }

    pub(crate) fn start_kopje_with(
        &self,
        files: &[PluginFile],
        flags: &[&str],
    ) -> Result<Contender> {
        let dir = self.new_dir()?;
        for (name, content) in files {
            fs::write(dir.join("plugins").join(name), content)?;
            // As they would be at a restart, since a YAML that was just written is waited for.
            File::open(dir.join("plugins").join(name))?.set_modified(std::time::UNIX_EPOCH)?;
        }
        let mut command = self.command("release/kopje");
        command
            .arg("run")
            .args(flags)
            .arg("--plugins")
            .arg(dir.join("plugins"))
            .arg("--state-dir")
            .arg(self.plane.dir().join("state"));
        self.spawn(dir, command)
    }

    /// Has a host compile the plugins, so that running is measured apart from that. There must be
    /// no objects yet.
    pub(crate) fn compile(&self, files: &[PluginFile]) -> Result<Contender> {
        let host = self.start_kopje(files)?;
        host.await_lines(
            "loaded",
            files
                .iter()
                .filter(|(name, _)| name.ends_with(".wasm"))
                .count(),
        )?;
        Ok(host)
    }
}

/// The same plugin as another build, by a custom section at its start.
pub(crate) fn distinct(wasm: &[u8]) -> Vec<u8> {
    [
        &wasm[..8],
        &[0, 9, 8],
        format!("{:08x}", fastrand::u32(..)).as_bytes(),
        &wasm[8..],
    ]
    .concat()
}

fn mebibytes(process: &Path, file: &str, key: &str) -> Result<f64> {
    let text = fs::read_to_string(process.join(file))?;
    let kibibytes = text.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    });
    Ok(kibibytes.context("the process has ended")? / 1024.0)
}

/// The resident memory of the benchmark itself.
pub(crate) fn own_memory() -> Result<f64> {
    mebibytes(Path::new("/proc/self"), "status", "VmRSS:")
}

impl Contender {
    fn process(&self) -> PathBuf {
        format!("/proc/{}", self.child.id()).into()
    }

    /// Sums a figure over the process and its living children.
    fn memory(&self, file: &str, key: &str) -> Result<f64> {
        let threads = fs::read_dir(self.process().join("task"))?.flatten();
        let children: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        let theirs = children
            .split_whitespace()
            .filter_map(|id| mebibytes(&Path::new("/proc").join(id), file, key).ok());
        Ok(mebibytes(&self.process(), file, key)? + theirs.sum::<f64>())
    }

    pub(crate) fn resident(&self) -> Result<f64> {
        self.memory("status", "VmRSS:")
    }

    pub(crate) fn peak(&self) -> Result<f64> {
        self.memory("status", "VmHWM:")
    }

    pub(crate) fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(self.process().join("clear_refs"), "5")?)
    }

    /// Pages that processes share are divided among them.
    pub(crate) fn proportional(&self) -> Result<f64> {
        self.memory("smaps_rollup", "Pss:")
    }

    /// User and system time, with that of the children that have ended.
    pub(crate) fn cpu_millis(&self) -> Result<f64> {
        let stat = fs::read_to_string(self.process().join("stat"))?;
        let ticks = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .skip(11)
            .take(4);
        Ok(ticks
            .filter_map(|ticks| ticks.parse::<f64>().ok())
            .sum::<f64>()
            * MILLIS_PER_TICK)
    }

    /// Replaces a plugin's file in one step, and says when.
    pub(crate) fn replace(&self, name: &str, content: &[u8]) -> Result<jiff::Timestamp> {
        fs::write(self.dir.join("staged"), content)?;
        let now = jiff::Timestamp::now();
        fs::rename(self.dir.join("staged"), self.dir.join("plugins").join(name))?;
        Ok(now)
    }

    pub(crate) fn lines(&self, text: &str) -> Result<Vec<String>> {
        Ok(fs::read_to_string(self.dir.join("log"))?
            .lines()
            .filter(|line| line.contains(text))
            .map(Into::into)
            .collect())
    }

    /// For as long as more keep coming.
    pub(crate) fn await_lines(&self, text: &str, count: usize) -> Result<()> {
        let mut seen = 0;
        while seen < count {
            seen = wait_for(&format!("{text:?} in the log"), || {
                Ok(Some(self.lines(text)?.len()).filter(|now| *now > seen))
            })?;
        }
        Ok(())
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
