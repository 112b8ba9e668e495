//! Takes files as far as a host would before it starts them, for the commands that only look.

use super::listing::{Files, list};
use super::source::Source;
use crate::load::candidate::Candidate;
use crate::load::context::LoadContext;
use crate::load::error::LoadFailure;
use crate::load::settings::resolve::Resolved;
use crate::status::LoadWarning;
use anyhow::{Context, Result, ensure};

pub(crate) struct Examined {
    /// Without the extension.
    pub(crate) stem: String,
    /// The component, or the file at fault.
    pub(crate) file: String,
    pub(crate) result: Result<Candidate, String>,
    pub(crate) warnings: Vec<LoadWarning>,
}

/// The plugins in the context's directory, or the one whose files have this stem.
pub(crate) async fn examine(context: &LoadContext, only: Option<&str>) -> Result<Vec<Examined>> {
    let dir = &context.plugin_dir;
    let mut listing = list(dir).with_context(|| format!("{} cannot be read", dir.display()))?;
    listing.retain(|stem, _| only.is_none_or(|only| only == stem));
    ensure!(
        !listing.is_empty(),
        "{} holds no plugin; `kopje build` makes one",
        dir.display()
    );
    let mut examined = Vec::new();
    for (stem, files) in listing {
        let mut warnings = Vec::new();
        let result = prepare(context, &stem, &files, &mut warnings).await;
        examined.push(Examined {
            file: files.at_fault(&stem, result.as_ref().err()),
            stem,
            result: result.map_err(|failure| failure.message),
            warnings,
        });
    }
    Ok(examined)
}

async fn prepare(
    context: &LoadContext,
    stem: &str,
    files: &Files,
    warnings: &mut Vec<LoadWarning>,
) -> Result<Candidate, LoadFailure> {
    let bundle = Source::of(stem, files)
        .await?
        .fetch(context, async { None })
        .await?;
    *warnings = files.warnings(stem, bundle.yaml.as_deref());
    let settings = Resolved::of(context, stem, bundle.yaml.as_deref()).await;
    let settings = settings.map_err(|failure| failure.in_yaml(&files.yaml_name(stem)))?;
    Candidate::prepare(context, &bundle, settings, stem).await
}
