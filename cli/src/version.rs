//! `version`.

use anyhow::Result;
use serde_json::json;

use crate::{cluster::definitions, connection::Options, page::Format};

pub async fn run(cluster: Option<&Options>, format: Format) -> Result<()> {
    let image = async {
        let Some(options) = cluster else {
            return anyhow::Ok(None);
        };
        let deployment = definitions::controller(&options.connect().await?).await?;
        Ok(definitions::container(&deployment).and_then(|container| container.image.clone()))
    };
    let (plugin, image) = (env!("CARGO_PKG_VERSION"), image.await);
    let controller = image.as_ref().ok().and_then(Option::as_ref);
    format.show(
        &json!({"plugin": plugin, "controller": controller}),
        |page| {
            page.line(format!("plugin:     {plugin}"));
            controller
                .iter()
                .for_each(|image| page.line(format!("controller: {image}")));
        },
    )?;
    image.map(drop)
}
