//! Turns the CRDs' schemas into Markdown: a table for each distinct object.

use std::collections::{BTreeMap, VecDeque};

use nodewright_api::time::GoDuration;
use serde_json::Value;

const HEAD: &str = include_str!("reference.md");

pub fn page(definitions: &[Value]) -> String {
    let (mut text, mut page) = (HEAD.to_owned(), Page::default());
    // The other group has the same schemas.
    for definition in definitions
        .iter()
        .filter(|it| it["spec"]["group"] == nodewright_api::keys::PREFIX)
    {
        let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
        let root = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        for (part, schema) in root["properties"].as_object().unwrap() {
            page.queue.push_back((format!("{kind} {part}"), schema));
            let mut sections = BTreeMap::new();
            while let Some((path, schema)) = page.queue.pop_front() {
                sections.insert(path.clone(), page.section(&path, schema));
            }
            text.extend(sections.into_values());
        }
    }
    text
}

#[derive(Default)]
struct Page<'a> {
    /// The fields of each object that has a section, and its heading.
    known: Vec<(&'a Value, String)>,
    queue: VecDeque<(String, &'a Value)>,
}

impl<'a> Page<'a> {
    fn section(&mut self, path: &str, schema: &'a Value) -> String {
        let level = if path.contains('.') { "###" } else { "##" };
        let mut text = format!(
            "\n{level} {path}\n\n| Field | Type | Default | Meaning |\n| --- | --- | --- | --- |\n"
        );
        for (name, field) in schema["properties"].as_object().unwrap() {
            let default = match &field["default"] {
                _ if path.contains(" status") => String::new(),
                _ if list(&schema["required"]).any(|it| it == name) => "required".into(),
                Value::String(text) if !text.is_empty() => format!("`{text}`"),
                value @ (Value::Bool(_) | Value::Number(_)) => format!("`{value}`"),
                _ => String::new(),
            };
            let meaning = field["description"]
                .as_str()
                .unwrap_or_else(|| panic!("{path}.{name} needs a doc comment"));
            let (kind, meaning) = (
                self.kind(&format!("{path}.{name}"), field),
                meaning.replace('\n', " "),
            );
            text += &format!(
                "| `{name}` | {kind} | {default} | {meaning}{} |\n",
                refusals(field, false)
            );
        }
        let refusals = refusals(schema, true);
        if !refusals.is_empty() {
            text += &format!("\n{refusals}\n");
        }
        text
    }

    fn kind(&mut self, path: &str, schema: &'a Value) -> String {
        let fields = &schema["properties"];
        if schema["items"].is_object() {
            format!("list of {}", self.kind(path, &schema["items"]))
        } else if schema["additionalProperties"].is_object() {
            format!(
                "map of {}",
                self.kind(path, &schema["additionalProperties"])
            )
        } else if fields["lastTransitionTime"].is_object() {
            "Kubernetes condition".into()
        } else if fields.is_object() {
            if !self.known.iter().any(|(known, _)| *known == fields) {
                self.known.push((fields, path.into()));
                self.queue.push_back((path.into(), schema));
            }
            let (_, heading) = self
                .known
                .iter()
                .find(|(known, _)| *known == fields)
                .unwrap();
            format!(
                "[object](#{})",
                heading.to_lowercase().replace(' ', "-").replace('.', "")
            )
        } else if schema["enum"].is_array() {
            let words = list(&schema["enum"])
                .filter_map(Value::as_str)
                .filter(|word| !word.is_empty());
            words
                .map(|word| format!("`{word}`"))
                .collect::<Vec<_>>()
                .join(", ")
        } else if schema["pattern"] == schemars::schema_for!(GoDuration).as_value()["pattern"] {
            "duration".into()
        } else {
            let kind = schema["type"].as_str().unwrap_or("quantity");
            match (schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
                (Some(least), Some(most)) if most < f64::from(i32::MAX) => {
                    format!("{kind}, {least} to {most}")
                }
                (Some(least), _) if least > 0.0 => format!("{kind}, from {least}"),
                _ => kind.into(),
            }
        }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// What the API server checks. An object's rules stand under its own table, and any other field's in its row.
fn refusals(schema: &Value, has_table: bool) -> String {
    let rules = list(&schema["x-kubernetes-validations"])
        .filter(|_| schema["properties"].is_object() == has_table);
    let rules: Vec<String> = rules
        .filter(|rule| rule["rule"] != "false")
        .map(|rule| {
            let field = rule["fieldPath"]
                .as_str()
                .map(|path| format!("`{}`: ", path.trim_start_matches('.')));
            format!(
                "{}{}",
                field.unwrap_or_default(),
                rule["message"].as_str().unwrap().replace("__", r"\_\_")
            )
        })
        .collect();
    match (rules.is_empty(), has_table) {
        (true, _) => String::new(),
        (false, true) => format!("Checked at apply:\n\n- {}", rules.join("\n- ")),
        (false, false) => format!(" Checked at apply: {}.", rules.join("; ")),
    }
}
