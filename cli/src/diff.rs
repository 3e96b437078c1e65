//! What an edit changes in a resource, for people.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::spec::Package;
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use crate::page::{DIM, PLAIN, Page, colour};

/// One field, or one file of a `configMap`.
#[derive(Serialize)]
pub struct Difference {
    /// As `packages.driver.configMap.apply.sh`.
    pub path: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// Each leaf by its path. A list counts as one, with a line for each item.
fn leaves(path: String, value: &Value, all: &mut BTreeMap<String, String>) {
    let text = match value {
        Value::Null => return,
        Value::Array(items) if items.is_empty() => return,
        Value::Object(fields) => {
            for (key, field) in fields {
                leaves(
                    if path.is_empty() {
                        key.clone()
                    } else {
                        format!("{path}.{key}")
                    },
                    field,
                    all,
                );
            }
            return;
        }
        Value::Array(items) => items.iter().map(|item| format!("{item}\n")).collect(),
        Value::String(text) => text.clone(),
        value => value.to_string(),
    };
    all.insert(path, text);
}

pub fn between(old: &Value, new: &Value) -> Vec<Difference> {
    let [old, new] = [old, new].map(|value| {
        let mut all = BTreeMap::new();
        leaves(String::new(), value, &mut all);
        all
    });
    let paths: BTreeSet<&String> = old
        .keys()
        .chain(new.keys())
        .filter(|path| old.get(*path) != new.get(*path))
        .collect();
    let difference = |path: &String| Difference {
        path: path.clone(),
        old: old.get(path).cloned(),
        new: new.get(path).cloned(),
    };
    paths.into_iter().map(difference).collect()
}

/// One line: each package that was added, removed or changed.
pub fn summary(old: &BTreeMap<String, Package>, new: &BTreeMap<String, Package>) -> String {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let changes = keys
        .into_iter()
        .filter_map(|key| match (old.get(key), new.get(key)) {
            (None, Some(new)) => Some(format!("{key} {} added", new.version)),
            (Some(_), None) => Some(format!("{key} removed")),
            (Some(old), Some(new)) if old != new => {
                let fields = between(&serde_json::json!(old), &serde_json::json!(new))
                    .into_iter()
                    .map(|it| match it.path.as_str() {
                        "version" => format!("{} to {}", old.version, new.version),
                        path => path.trim_start_matches("configMap.").to_owned(),
                    });
                Some(format!("{key}: {}", fields.collect::<Vec<_>>().join(", ")))
            }
            _ => None,
        });
    changes.collect::<Vec<_>>().join("; ")
}

pub fn write(page: &mut Page, indent: usize, differences: &[Difference]) {
    for Difference { path, old, new } in differences {
        if [old, new]
            .into_iter()
            .flatten()
            .all(|text| !text.contains('\n') && text.len() <= 60)
        {
            let [old, new] = [old, new].map(|it| it.as_deref().unwrap_or("(none)"));
            page.put(indent, PLAIN, format!("{path}: {old} -> {new}"));
            continue;
        }
        page.put(indent, PLAIN, format!("{path}:"));
        let diff = TextDiff::from_lines(
            old.as_deref().unwrap_or_default(),
            new.as_deref().unwrap_or_default(),
        );
        for line in diff
            .unified_diff()
            .missing_newline_hint(false)
            .to_string()
            .lines()
        {
            let style = match line.chars().next() {
                Some('+') => colour(nodewright_api::status::State::Complete),
                Some('-') => colour(nodewright_api::status::State::Erroring),
                _ => DIM,
            };
            page.put(indent + 2, style, line);
        }
    }
}
