//! Kubernetes quantities, as far as CPU and memory need them.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Number(i64),
    Text(String),
}

impl Quantity {
    /// In cores or bytes; `None` for zero, which means unset.
    pub fn value(&self) -> Option<f64> {
        let value = match self {
            Self::Number(number) => *number as f64,
            Self::Text(text) => {
                let binary = (1..)
                    .zip(["Ki", "Mi", "Gi", "Ti", "Pi"])
                    .map(|(n, unit)| (unit, 1024_f64.powi(n)));
                let decimal = (-1..)
                    .zip(["m", "", "k", "M", "G", "T", "P"])
                    .map(|(n, unit)| (unit, 1e3_f64.powi(n)));
                binary.chain(decimal).find_map(|(unit, scale)| {
                    Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale)
                })?
            }
        };
        (value > 0.0).then_some(value)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "minimum": 0,
            "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP]|[eE][0-9]{1,2})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale() {
        let value = |text: &str| Quantity::Text(text.into()).value();
        assert_eq!(
            ["500m", "2", "1Ki", "1.5M", "1e3"].map(value),
            [0.5, 2.0, 1024.0, 1.5e6, 1e3].map(Some)
        );
        assert_eq!(value("0"), None);
    }
}
