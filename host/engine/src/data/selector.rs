//! Label selectors, in kubectl's syntax or as a `LabelSelector`.

use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct LabelSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

impl Selector {
    /// Joins selectors, each a string in kubectl's syntax or a `LabelSelector`.
    pub(crate) fn all_of<'a>(
        selectors: impl IntoIterator<Item = &'a Value>,
    ) -> Result<Self, String> {
        let mut requirements = Vec::new();
        for selector in selectors {
            let parsed = match selector {
                Value::String(text) => from_text(text),
                Value::Object(_) => from_structure(selector),
                _ => Err("it must be a string or a LabelSelector ({} selects everything)".into()),
            };
            requirements.extend(
                parsed.map_err(|why| format!("label selector {selector} is invalid: {why}"))?,
            );
        }
        Ok(Self(requirements))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.first_unmet(label).is_none()
    }

    /// The key of the first requirement that the labels fail.
    pub(crate) fn first_unmet<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> Option<&str> {
        let is_met = |Requirement { key, test }: &Requirement| {
            let value = label(key);
            let among = |values: &[String]| values.iter().any(|v| Some(v.as_str()) == value);
            match test {
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists => value.is_some(),
                Test::DoesNotExist => value.is_none(),
            }
        };
        self.0
            .iter()
            .find(|requirement| !is_met(requirement))
            .map(|requirement| requirement.key.as_str())
    }

    /// As the `matchExpressions` of a `LabelSelector`.
    pub(crate) fn expressions(&self) -> Vec<Value> {
        let expression = |Requirement { key, test }: &Requirement| match test {
            Test::In(values) => json!({"key": key, "operator": "In", "values": values}),
            Test::NotIn(values) => json!({"key": key, "operator": "NotIn", "values": values}),
            Test::Exists => json!({"key": key, "operator": "Exists"}),
            Test::DoesNotExist => json!({"key": key, "operator": "DoesNotExist"}),
        };
        self.0.iter().map(expression).collect()
    }

    /// The labels of which every match has one, for each requirement that says so. An empty list
    /// of values stands for any value.
    pub(crate) fn required_labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0
            .iter()
            .filter_map(|Requirement { key, test }| match test {
                Test::In(values) => Some((key.as_str(), values.as_slice())),
                Test::Exists => Some((key.as_str(), &[][..])),
                Test::NotIn(_) | Test::DoesNotExist => None,
            })
    }
}

fn from_text(text: &str) -> Result<Vec<Requirement>, String> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut in_set = false;
    text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    })
    .map(|term| term_of(term.trim()))
    .collect()
}

fn term_of(term: &str) -> Result<Requirement, String> {
    let one = |value: &str| vec![value.trim().to_owned()];
    let (key, test) = if let Some((head, set)) = term.split_once('(') {
        let set = set.strip_suffix(')').ok_or("a set lacks its `)`")?;
        let values = set
            .split(',')
            .map(|value| value.trim().to_owned())
            .collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Test::In(values)),
            [key, "notin"] => (key, Test::NotIn(values)),
            _ => return Err("write a set as `key in (a,b)` or `key notin (a,b)`".into()),
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Test::NotIn(one(value)))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Test::In(one(value)))
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Test::DoesNotExist)
    } else {
        (term, Test::Exists)
    };
    checked(key.trim().to_owned(), test)
}

fn from_structure(selector: &Value) -> Result<Vec<Requirement>, String> {
    let selector = LabelSelector::deserialize(selector).map_err(|error| error.to_string())?;
    let labels = selector
        .match_labels
        .into_iter()
        .flatten()
        .map(|(key, value)| checked(key, Test::In(vec![value])));
    let expressions = selector.match_expressions.into_iter().flatten().map(
        |Expression {
             key,
             operator,
             values,
         }| {
            let values = values.unwrap_or_default();
            let test = match (operator.as_str(), values.is_empty()) {
                ("In", false) => Test::In(values),
                ("NotIn", false) => Test::NotIn(values),
                ("Exists", true) => Test::Exists,
                ("DoesNotExist", true) => Test::DoesNotExist,
                ("In" | "NotIn", true) => return Err(format!("{operator} needs values")),
                ("Exists" | "DoesNotExist", false) => {
                    return Err(format!("{operator} takes no values"));
                }
                _ => {
                    return Err(format!(
                        "{operator:?} is not one of In, NotIn, Exists and DoesNotExist"
                    ));
                }
            };
            checked(key, test)
        },
    );
    labels.chain(expressions).collect()
}

fn checked(key: String, mut test: Test) -> Result<Requirement, String> {
    let (prefix, name) = key.split_once('/').unwrap_or(("-", &key));
    let prefix_is_valid = (1..=253).contains(&prefix.len())
        && prefix
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b));
    if !prefix_is_valid || !is_label_name(name) {
        return Err(format!("{key:?} is not a label key"));
    }
    if let Test::In(values) | Test::NotIn(values) = &mut test {
        if let Some(value) = values
            .iter()
            .find(|value| !value.is_empty() && !is_label_name(value))
        {
            return Err(format!("{value:?} is not a label value"));
        }
        values.sort();
        values.dedup();
    }
    Ok(Requirement { key, test })
}

fn is_label_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text
            .chars()
            .all(|c| is_edge(c) || matches!(c, '-' | '_' | '.'))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match test {
                Test::In(values) => write!(f, "{key} in ({})", values.join(","))?,
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(","))?,
                Test::Exists => f.write_str(key)?,
                Test::DoesNotExist => write!(f, "!{key}")?,
            }
        }
        Ok(())
    }
}

/// Fails unless the text is a label selector, as kubectl takes it.
pub fn check_selector(text: &str) -> Result<(), String> {
    Selector::all_of(&[text.into()]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn selects(selector: Value) -> bool {
        let labels = [("app", "web"), ("example.com/tier", "1")];
        let selector = Selector::all_of([&selector]).unwrap();
        assert_eq!(
            Selector::all_of([&json!(selector.to_string())]).unwrap(),
            selector
        );
        selector.matches(|key| labels.iter().find(|(k, _)| *k == key).map(|(_, v)| *v))
    }

    #[test]
    fn every_operator_works_in_both_forms() {
        for text in [
            "",
            "app=web",
            "app == web, !old",
            "app in (db, web),example.com/tier",
            "x!=y,x notin (z)",
        ] {
            assert!(selects(json!(text)), "{text}");
        }
        for text in ["app=db", "app!=web", "!app", "old", "app notin (web,db)"] {
            assert!(!selects(json!(text)), "{text}");
        }
        assert!(selects(json!({})));
        assert!(selects(
            json!({"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "x", "operator": "DoesNotExist"}]})
        ));
        assert!(!selects(
            json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]})
        ));
    }

    #[test]
    fn a_malformed_selector_never_selects_everything() {
        let structures = [
            json!(null),
            json!({"app": "web"}),
            json!({"matchExpressions": [{"key": "a", "operator": "In"}]}),
        ];
        for selector in ["a,", "a in (b", "a of (b)", "a=b c", "=b", "a/b/c"]
            .map(Value::from)
            .into_iter()
            .chain(structures)
        {
            assert!(Selector::all_of([&selector]).is_err(), "{selector}");
        }
    }
}
