//! What `build` and `dev` are asked to build.

use super::kopf::KopfOperator;
use super::layout::Project;
use crate::options::dns_label;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(super) struct Selection {
    /// The project, or the files of a kopf operator, as `kopf run` takes them [default: .]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A module of a kopf operator, as `kopf run` takes it; repeatable
    #[arg(long, short, value_name = "NAME")]
    module: Vec<String>,
    /// A kopf operator's requirements; repeatable [default: those of its folder]
    #[arg(long, short, value_name = "FILE")]
    requirements: Vec<PathBuf>,
    /// A file or folder that a kopf operator reads without naming it in its code; repeatable
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// A kopf operator's name, which its records and finalizers carry [default: its project's, or
    /// its first file's]
    #[arg(long, value_parser = dns_label)]
    name: Option<String>,
    /// The folder for the plugin [default: dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Selection {
    pub(super) fn open(&self) -> Result<Project> {
        let mut project = match &self.paths[..] {
            [] if self.module.is_empty() => Project::open(Path::new("."))?,
            [dir] if self.module.is_empty() && dir.is_dir() => Project::open(dir)?,
            _ => self.open_files()?,
        };
        project.out = self.out.as_deref().map(std::path::absolute).transpose()?;
        let Some(operator) = &mut project.operator else {
            ensure!(
                self.name.is_none() && self.requirements.is_empty() && self.include.is_empty(),
                "--name, --requirements and --include are for a kopf operator, and {} does not \
                 depend on kopf; name the operator's files",
                project.dir.display()
            );
            return Ok(project);
        };
        operator.name = self.name.clone().or(operator.name.take());
        operator.requirement_files = existing(&self.requirements)?;
        operator.includes = existing(&self.include)?;
        Ok(project)
    }

    fn open_files(&self) -> Result<Project> {
        let (dirs, files): (Vec<_>, Vec<_>) = existing(&self.paths)?
            .into_iter()
            .partition(|path| path.is_dir());
        ensure!(
            dirs.is_empty() || (dirs.len() == 1 && files.is_empty()),
            "name one project, or Python files, but not both"
        );
        // The operator runs where `kopf run` would have, unless its files are elsewhere.
        let here = std::env::current_dir()?.canonicalize()?;
        let is_root = |dir: &&Path| files.iter().all(|file| file.starts_with(dir));
        let root = dirs
            .first()
            .or(Some(&here))
            .map(PathBuf::as_path)
            .filter(|dir| is_root(dir) && dir.parent().is_some());
        let root = root
            .or_else(|| files.first()?.ancestors().skip(1).find(is_root))
            .unwrap_or(&here)
            .to_owned();

        let mut operator = KopfOperator::default();
        operator.read_manifest(&root)?;
        let stem = files.first().and_then(|file| file.file_stem()?.to_str());
        let first = stem.or(self.module.first().map(String::as_str));
        operator.name = operator.name.or(first.map(String::from));
        operator.modules.clone_from(&self.module);
        operator.files = files;
        Project::of_operator(root, operator)
    }
}

fn existing(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let find = |path: &PathBuf| {
        path.canonicalize()
            .with_context(|| format!("{} cannot be read", path.display()))
    };
    paths.iter().map(find).collect()
}
