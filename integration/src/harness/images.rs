//! Package images for tests.

use serde_json::{Map, Value, json};

use super::{Lab, must};
use crate::registry::{Image, Layer, Pushed, Registry};

/// A layer that holds a whole package, with one step for each `(mode, script)`. A mode given no check gets `true`.
pub fn package_layer(name: &str, version: &str, steps: &[(&str, &str)]) -> Layer {
    let mut scripts: Vec<_> = steps
        .iter()
        .map(|(mode, script)| (mode.to_string(), *script))
        .collect();
    for check in steps
        .iter()
        .filter(|(mode, _)| !mode.ends_with("-check"))
        .map(|(mode, _)| format!("{mode}-check"))
    {
        if scripts.iter().all(|(mode, _)| *mode != check) {
            scripts.push((check, "true"));
        }
    }
    let (mut modes, mut files) = (Map::new(), Vec::new());
    for (mode, script) in scripts {
        let path = format!("{mode}.sh");
        let step = json!({
            "name": mode, "path": path, "arguments": [], "returncodes": [0],
            "on_host": true, "idempotence": false, "upgrade_step": mode.starts_with("upgrade"),
        });
        files.push((
            format!("skyhook-package/skyhook_dir/{path}"),
            format!("#!/bin/bash\nset -eu\n{script}\n"),
        ));
        modes.insert(mode, json!([step]));
    }
    let config = json!({
        "schema_version": "v1", "package_name": name, "package_version": version,
        "expected_config_files": [], "modes": modes,
    });
    files.push(("skyhook-package/config.json".into(), config.to_string()));
    must(Layer::of_files(&files))
}

impl Lab {
    /// Publishes a package made by [`package_layer`], and returns its entry for a resource's `packages`.
    pub fn push_package(&self, name: &str, version: &str, steps: &[(&str, &str)]) -> Value {
        let pushed = self.push(
            &format!("{name}:{version}"),
            vec![package_layer(name, version, steps)],
        );
        json!({"version": version, "image": pushed.repository})
    }

    #[track_caller]
    pub fn push(&self, name_and_tag: &str, layers: Vec<Layer>) -> Pushed {
        must(self.block_on(Registry::default().push(name_and_tag, &Image::new(layers))))
    }

    /// Publishes a multi-architecture index.
    #[track_caller]
    pub fn push_index(&self, name_and_tag: &str, images: &[Image]) -> Pushed {
        must(self.block_on(Registry::default().push_index(name_and_tag, images)))
    }
}
