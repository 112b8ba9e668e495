//! `kopje dev`.

use crate::blocking::blocking;
use crate::options::{ClusterOptions, RunOptions};
use crate::project::layout::Project;
use crate::project::scenario::host::LOCAL_WEBHOOKS;
use crate::project::scenario::objects::Objects;
use crate::project::selection::Selection;
use crate::serve::serve;
use crate::tooling::files::publish;
use crate::tooling::local::user_state;
use crate::tooling::log_format::start_log;
use crate::tooling::process::{compiler, stop_on_signals};
use crate::tooling::terminal::{Progress, printable};
use anyhow::Result;
use kopje_control_plane::{Binaries, ControlPlane, read_manifests};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Use the cluster of this kubeconfig instead. The variable KUBECONFIG alone never chooses one
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use the cluster of this context instead
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Further flags for the host, as `run` takes them
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<OsString>,
}

pub(crate) async fn dev(
    Options {
        selection,
        kubeconfig,
        context,
        flags,
    }: Options,
) -> Result<()> {
    let project = selection.open()?;
    let options_with = |first: Vec<OsString>| {
        RunOptions::from_flags(
            [
                vec!["--plugins".into(), project.dist().into()],
                first,
                flags.clone(),
            ]
            .concat(),
        )
    };
    let is_local = kubeconfig.is_none() && context.is_none();
    let mut options = options_with(if is_local {
        LOCAL_WEBHOOKS.map(Into::into).into()
    } else {
        Vec::new()
    })?;
    let is_misplaced = options.cluster.kubeconfig.is_some() || options.cluster.context.is_some();
    anyhow::ensure!(
        !is_misplaced,
        "put --kubeconfig and --context before the `--`"
    );
    options.state.state_dir = options
        .state
        .state_dir
        .or(Some(user_state()?.path().into()));
    let plane = is_local.then(|| start_plane(&project)).transpose()?;
    options.cluster = ClusterOptions {
        kubeconfig: plane.as_ref().map(ControlPlane::kubeconfig).or(kubeconfig),
        context,
    };
    let objects = Objects::new(options.cluster.connect().await?);

    std::fs::create_dir_all(project.dist())?;
    start_log(options.log_format);
    let stop = stop_on_signals()?;
    let mut sources = project.sources();
    // The host must not run the build of some earlier day, even if this one fails.
    project.clear_dist(None);
    if stop
        .asked
        .run_until_cancelled(refresh(&project, &objects, true))
        .await
        .is_none()
    {
        return Ok(());
    }
    let saves = async {
        loop {
            tokio::time::sleep(POLL).await;
            let before = std::mem::replace(&mut sources, project.sources());
            let mut saved = sources
                .iter()
                .filter(|file| !before.contains(file))
                .chain(before.iter().filter(|file| !sources.contains(file)));
            if sources != before {
                refresh(
                    &project,
                    &objects,
                    saved.any(|(path, _)| !path.ends_with("crds.yaml")),
                )
                .await;
            }
        }
    };
    tokio::select! {
        result = serve(options, compiler()?, stop) => result,
        () = saves => Ok(()),
    }
}

fn start_plane(project: &Project) -> Result<ControlPlane> {
    let binaries = Binaries::find_or_install()?;
    let progress = Progress::show("Starting a local control plane");
    // The garbage collector is slow to learn of CRDs that come after it. A mistake in them is
    // reported later.
    let crds = read_manifests(&project.dir.join("crds.yaml")).unwrap_or_default();
    let plane = ControlPlane::start(&binaries, &crds).or_else(|error| {
        if crds.is_empty() {
            Err(error)
        } else {
            ControlPlane::start(&binaries, &[])
        }
    })?;
    drop(progress);

    let kubeconfig = project.scratch().join("kubeconfig");
    let bin = project.scratch().join("bin");
    std::fs::create_dir_all(&bin)?;
    link(&plane.kubeconfig(), &kubeconfig)?;
    if let Some(kubectl) = &binaries.kubectl {
        link(kubectl, &bin.join("kubectl"))?;
    }
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    publish(
        &project.scratch().join("env"),
        format!(
            "export KUBECONFIG={}\nexport PATH=\"$PATH\":{}\n",
            quoted(&kubeconfig),
            quoted(&bin)
        )
        .as_bytes(),
    )?;
    let env = project.scratch().join("env");
    eprintln!(
        "The control plane is up, and has no nodes. For kubectl, in another terminal in this \
         project:\n\n    . {}\n",
        env.strip_prefix(&project.dir).unwrap_or(&env).display()
    );
    Ok(plane)
}

fn link(target: &Path, link: &Path) -> Result<()> {
    _ = std::fs::remove_file(link);
    Ok(std::os::unix::fs::symlink(target, link)?)
}

async fn refresh(project: &Project, objects: &Objects, has_new_code: bool) {
    let crds = project.dir.join("crds.yaml");
    let applied = async {
        for crd in if crds.exists() {
            read_manifests(&crds)?
        } else {
            Vec::new()
        } {
            objects.apply(&crd).await?;
        }
        Ok::<_, anyhow::Error>(())
    };
    if let Err(error) = applied.await {
        eprintln!(
            "error: crds.yaml is not applied: {}",
            printable(&format!("{error:#}"))
        );
    }
    let project = project.clone();
    match blocking(move || has_new_code.then(|| project.build())).await {
        Some(Ok(_)) => eprintln!("Built. Waiting for a save; Ctrl-C stops."),
        Some(Err(error)) => {
            eprintln!("error: {error:#}\nAny version that was running goes on. Waiting for a save.")
        }
        None => eprintln!("Waiting for a save."),
    }
}
