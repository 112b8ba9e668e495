//! `kopje build`.

use crate::project::selection::Selection;
use crate::tooling::terminal::Output;
use anyhow::Result;
use serde_json::json;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn build(Options { selection, output }: &Options) -> Result<()> {
    let file = selection.open()?.build()?;
    let size = file.metadata()?.len();
    output.show(&json!({"file": file, "bytes": size}), |_| {
        format!("Built {} ({})", file.display(), bytesize::ByteSize(size))
    });
    Ok(())
}
