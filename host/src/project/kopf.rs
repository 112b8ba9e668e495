//! A kopf operator, as the command line or its own manifests describe it.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};

/// With neither files nor modules, the build looks for those that have handlers.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KopfOperator {
    pub(super) files: Vec<PathBuf>,
    pub(super) modules: Vec<String>,
    pub(super) requirement_files: Vec<PathBuf>,
    /// Data that the code does not name.
    pub(super) includes: Vec<PathBuf>,
    pub(super) dependencies: Vec<String>,
    /// From its `pyproject.toml`.
    pub(super) name: Option<String>,
    pub(super) version: String,
}

impl KopfOperator {
    /// The operator that a folder holds, if its `pyproject.toml` or `requirements.txt` asks for kopf.
    pub(super) fn in_folder(dir: &Path) -> Result<Option<Self>> {
        let mut operator = Self::default();
        operator.read_manifest(dir)?;
        if operator.dependencies.iter().any(|line| is_kopf(line)) {
            return Ok(Some(operator));
        }
        let listed = fs::read(dir.join("requirements.txt")).unwrap_or_default();
        let has_kopf = String::from_utf8_lossy(&listed).lines().any(is_kopf);
        // A project that `kopje new` made may list kopf for its tests.
        Ok((has_kopf && !dir.join("sdk/kopje").exists()).then_some(operator))
    }

    /// Takes the name, the version and the dependencies from any `pyproject.toml`.
    pub(super) fn read_manifest(&mut self, dir: &Path) -> Result<()> {
        let path = dir.join("pyproject.toml");
        if !path.is_file() {
            return Ok(());
        }
        let read = || Ok::<Value, anyhow::Error>(toml::from_str(&fs::read_to_string(&path)?)?);
        let manifest = read().with_context(|| format!("{} cannot be read", path.display()))?;
        let (project, poetry) = (&manifest["project"], &manifest["tool"]["poetry"]);
        let text = |key: &str| {
            project[key]
                .as_str()
                .or(poetry[key].as_str())
                .map(String::from)
        };
        self.name = text("name");
        self.version = text("version").unwrap_or_default();
        let listed = project["dependencies"].as_array().into_iter().flatten();
        let of_poetry = poetry["dependencies"].as_object().into_iter().flatten();
        self.dependencies = listed
            .filter_map(|line| line.as_str().map(String::from))
            .chain(of_poetry.filter_map(|(name, wanted)| from_poetry(name, wanted)))
            .collect();
        Ok(())
    }
}

fn is_kopf(requirement: &str) -> bool {
    let mut words = requirement
        .trim()
        .split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
    words
        .next()
        .is_some_and(|name| name.eq_ignore_ascii_case("kopf"))
}

/// One of Poetry's dependencies, as pip writes it.
fn from_poetry(name: &str, wanted: &Value) -> Option<String> {
    if name == "python" || wanted["optional"] == true {
        return None;
    }
    let version = wanted
        .as_str()
        .or(wanted["version"].as_str())
        .unwrap_or("*");
    // `^` and `~` keep the parts up to the first that is not 0, and the first two.
    let range = |least: &str, kept: usize| {
        let start: Vec<_> = least.split('.').take(kept).collect();
        format!(">={least},=={}.*", start.join("."))
    };
    let constraint = match version.split_at_checked(1).unwrap_or_default() {
        ("^", least) => range(
            least,
            1 + least.split('.').take_while(|part| *part == "0").count(),
        ),
        ("~", least) if !least.starts_with('=') => range(least, 2),
        ("*" | "", _) => String::new(),
        _ if version.starts_with(|c: char| c.is_ascii_digit()) => format!("=={version}"),
        _ => version.into(),
    };
    let extras = wanted["extras"].as_array().into_iter().flatten();
    let extras: Vec<_> = extras.filter_map(Value::as_str).collect();
    Some(format!("{name}[{}]{constraint}", extras.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn poetrys_constraints_become_pips() {
        let read = |wanted: Value| from_poetry("a", &wanted).unwrap();
        assert_eq!(read(json!("^1.2.3")), "a[]>=1.2.3,==1.*");
        assert_eq!(read(json!("^0.2")), "a[]>=0.2,==0.2.*");
        assert_eq!(read(json!("~1.2.3")), "a[]>=1.2.3,==1.2.*");
        assert_eq!(
            read(json!({"version": "2.0", "extras": ["x"]})),
            "a[x]==2.0"
        );
        assert_eq!(read(json!("*")), "a[]");
        assert!(is_kopf(&from_poetry("kopf", &json!(">=1")).unwrap()) && !is_kopf("kopf-tools"));
    }
}
