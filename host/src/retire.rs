//! `kopje retire`.

use crate::cli::RetireOptions;
use crate::discovery::Rediscovery;
use crate::footprints::Footprints;
use crate::logging::on_one_line;
use crate::orphans::Orphans;
use crate::state_dir::StateDir;
use crate::world::World;
use anyhow::{Result, anyhow, ensure};
use kopje_cluster::{Client, Discovery};
use std::io::Write;

pub(crate) async fn retire(RetireOptions { name, dry_run, state }: RetireOptions) -> Result<()> {
    let client = Client::from_environment().await?;
    let catalog = Discovery::new(client.clone()).read().await?;
    let footprints = Footprints::new(&client, &state, &StateDir::locate(state.state_dir.clone())?);
    let world = World::new(client, footprints, Rediscovery::new().0);
    let mut orphans = Orphans::find(&world, &catalog, &name).await.map_err(|why| anyhow!(why))?;
    let mut out = std::io::stdout();
    if !orphans.has_footprint {
        let place = world.footprints.describe(&name);
        eprintln!("No records of {name:?} are noted in {place}.");
        eprintln!("If it has some, check the name, and give the host's --state-namespace and --state-dir.");
    }
    if !dry_run {
        orphans.release().await;
    }
    let done = if dry_run { "would release" } else { "released" };
    for marked in &orphans.marked {
        let what = if marked.has_finalizer() { "record and finalizer" } else { "record" };
        writeln!(out, "{done} {} ({what})", on_one_line(&marked.reference().to_string()))?;
    }
    writeln!(out, "{done} {} objects of plugin {name}", orphans.marked.len())?;
    orphans.failures.iter().for_each(|failure| eprintln!("{}", on_one_line(failure)));
    ensure!(orphans.failures.is_empty(), "not everything could be reached; mend the above, and run it again");
    Ok(())
}
