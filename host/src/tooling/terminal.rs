//! What commands print. Data goes to standard output, and progress to standard error.

use crate::logging::on_one_line;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use std::io::{IsTerminal, Write};
use std::time::Duration;

#[derive(Args)]
pub(crate) struct Output {
    /// How to print the result
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// For people
    Text,
    /// For programs
    Json,
}

impl Output {
    pub(crate) fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    pub(crate) fn show<T: Serialize>(&self, data: &T, as_text: impl FnOnce(&T) -> String) {
        print(&if self.is_json() {
            serde_json::to_string_pretty(data).unwrap_or_default()
        } else {
            printable(&as_text(data))
        });
    }

    /// For `kubectl apply`: as YAML documents, or as one `List` in JSON.
    pub(crate) fn show_objects(&self, objects: &[serde_json::Value]) {
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.show(&list, |_| {
            objects
                .iter()
                .map(|object| format!("---\n{}", yaml(object)))
                .collect()
        });
    }
}

/// A reader that has gone, as `head` does, is no failure.
pub(crate) fn print(text: &str) {
    if !text.is_empty() {
        _ = writeln!(std::io::stdout(), "{}", text.trim_end());
    }
}

/// Keeps the lines, and escapes all else that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    text.lines().map(on_one_line).collect::<Vec<_>>().join("\n")
}

/// Empty if there are no rows, and otherwise followed by an empty line.
pub(crate) fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cell = |text: String| {
        if text.is_empty() {
            "-".into()
        } else {
            on_one_line(&text)
        }
    };
    let rows: Vec<[String; N]> = [head.map(String::from)]
        .into_iter()
        .chain(rows.into_iter().map(|row| row.map(cell)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|n| {
        rows.iter()
            .map(|row| row[n].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(text, width)| format!("{text:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    if rows.len() == 1 {
        String::new()
    } else {
        rows.iter().map(line).collect::<String>() + "\n"
    }
}

pub(crate) fn yaml(value: &serde_json::Value) -> String {
    if value.is_null() {
        String::new()
    } else {
        serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
    }
}

/// A unified diff of two documents as YAML.
pub(crate) fn difference(
    names: [&str; 2],
    before: &serde_json::Value,
    after: &serde_json::Value,
) -> String {
    similar::TextDiff::from_lines(yaml(before), yaml(after))
        .unified_diff()
        .context_radius(6)
        .header(names[0], names[1])
        .to_string()
}

/// Shows that something is going on, for as long as it lives: as a spinner on a terminal, and else
/// as a line.
pub(crate) struct Progress(Option<ProgressBar>);

impl Progress {
    pub(crate) fn show(doing: &str) -> Self {
        if !std::io::stderr().is_terminal() {
            eprintln!("{doing}...");
            return Self(None);
        }
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_message(doing.to_owned());
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self(Some(spinner))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(spinner) = &self.0 {
            spinner.finish_and_clear();
        }
    }
}

/// As `5s ago` or `in 2m 3s`.
pub(crate) fn relative(time: jiff::Timestamp) -> String {
    let distance = time.duration_since(jiff::Timestamp::now());
    let words = humantime::format_duration(Duration::from_secs(distance.as_secs().unsigned_abs()))
        .to_string();
    let words = words.split(' ').take(2).collect::<Vec<_>>().join(" ");
    if distance.is_negative() {
        format!("{words} ago")
    } else {
        format!("in {words}")
    }
}
