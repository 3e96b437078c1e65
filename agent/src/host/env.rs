//! A package's `env`, resolved as the kubelet would for a container.

use std::collections::BTreeMap;

use kube::ResourceExt;
use nodewright_api::{
    protocol::{Failure, FailureReason, ValueKind, ValueRef},
    spec::{EnvVar, FieldPath},
};

use crate::values::Values;

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The kernel's limit for one variable. It also stops `$(VAR)` from doubling without end.
const VALUE_LIMIT: usize = 128 << 10;

#[derive(Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The values that came from Secrets.
    pub secrets: Vec<String>,
}

pub fn resolve(
    variables: &[EnvVar],
    values: &Values,
    host_ip: &str,
) -> Result<Environment, Failure> {
    let mut env = Environment::default();
    for EnvVar {
        name,
        value,
        value_from,
    } in variables
    {
        let problem =
            |what: String| Failure::new(FailureReason::ValueMissing, format!("env {name}: {what}"));
        let source = value_from.clone().unwrap_or_default();
        let value = match (
            ValueRef::of(&source),
            source.field_ref.map(|field| field.field_path),
        ) {
            (Some((reference, optional)), _) => {
                let bytes = match values.get(&reference)? {
                    Some(bytes) => bytes,
                    None if optional => continue,
                    None => return Err(problem(format!("{reference} does not exist"))),
                };
                let text = String::from_utf8(bytes)
                    .map_err(|_| problem(format!("{reference} is not UTF-8 text")))?;
                env.secrets
                    .extend((reference.parts().0 == ValueKind::Secret).then(|| text.clone()));
                text
            }
            (None, Some(FieldPath::NodeName)) => values.node.name_any(),
            (None, Some(FieldPath::HostIp)) => host_ip.to_owned(),
            (None, Some(FieldPath::Unsupported)) => {
                return Err(problem("its fieldRef is not supported".into()));
            }
            (None, None) => expand(value, |name| {
                let of_the_cluster =
                    ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].contains(&name);
                env.variables
                    .get(name)
                    .cloned()
                    .or_else(|| std::env::var(name).ok().filter(|_| of_the_cluster))
            }),
        };
        if value.len() + name.len() + 2 > VALUE_LIMIT || value.contains('\0') {
            return Err(problem(format!(
                "a variable holds at most {} KiB, and no NUL",
                VALUE_LIMIT >> 10
            )));
        }
        env.variables.insert(name.clone(), value);
    }
    Ok(env)
}

/// Kubernetes' expansion: `$(NAME)` is replaced if it is known, `$$` is `$`, and all else stays.
fn expand(mut text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once('$').filter(|_| out.len() <= VALUE_LIMIT) {
        out += before;
        match after
            .strip_prefix('(')
            .and_then(|rest| rest.split_once(')'))
        {
            Some((name, rest)) => {
                out += &lookup(name).unwrap_or_else(|| format!("$({name})"));
                text = rest;
            }
            None => {
                out.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    out + text
}

#[cfg(test)]
mod tests {
    #[test]
    fn expansion_is_kubernetes_own() {
        let expand = |text| super::expand(text, |name| (name == "A").then(|| "$(A)x".into()));
        let cases = ["$(A)-$(B)", "$$(A)", "$$$(A)", "$A ${A} $(A", "100%$"];
        assert_eq!(
            cases.map(expand),
            ["$(A)x-$(B)", "$(A)", "$$(A)x", "$A ${A} $(A", "100%$"]
        );
    }
}
