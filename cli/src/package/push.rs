//! `package push`.

use anyhow::{Context, Result, bail, ensure};
use docker_credential::{CredentialRetrievalError as Lookup, DockerCredential};
use nodewright_api::spec::VERSION;
use nodewright_image::push::{Bundle, Image, Layer, Reference, RegistryAuth, Target};
use regex::Regex;
use serde_json::json;

use crate::arguments::{Flags, Push};

pub async fn run(push: &Push, flags: Flags) -> Result<()> {
    let manifest = super::validate::read(&push.folder)?;
    let (repository, version) = split(&push.image, &manifest.package_version)?;
    // A tag cannot hold a `+`; the agent looks for this spelling.
    let reference = format!("{repository}:{}", version.replace('+', "_"));
    let reference: Reference = reference
        .parse()
        .with_context(|| format!("{} is not an image's name", push.image))?;

    let layer = Layer::of_folder(&push.folder, "skyhook-package")?;
    let image = |architecture: &String| Image {
        architecture: architecture.clone(),
        ..Image::new(vec![layer.clone()])
    };
    let bundle = Bundle::index(&push.arch.iter().map(image).collect::<Vec<_>>());
    let (digest, login) = (bundle.digest(), login(reference.registry())?);
    let anonymous = login == RegistryAuth::Anonymous;
    let failed = |error: anyhow::Error| {
        let text = format!("{error:#}").to_lowercase();
        let hint = match () {
            // What rustls makes of an answer in plain HTTP.
            () if text.contains("invalidcontenttype") => {
                " (the registry does not speak TLS; add --plain-http)"
            }
            () if anonymous && !text.contains("error sending request") => {
                " (your Docker config has no login for it)"
            }
            () => "",
        };
        error.context(format!("cannot push {reference}{hint}"))
    };
    let target = Target::new(reference.clone(), login, push.plain_http)?;
    let published = target.digest().await.map_err(failed)?;
    ensure!(
        push.force
            || published
                .as_ref()
                .is_none_or(|published| *published == digest),
        "{reference} is published with other content, and hosts that have that version would not fetch it again; \
        raise the version, or add --force and rerun the package"
    );
    let unchanged = published.as_ref() == Some(&digest);
    if !flags.dry_run && !unchanged {
        target.push(bundle).await.map_err(failed)?;
    }

    flags.output.show(
        &json!({"image": repository, "version": version, "containerSHA": digest}),
        |page| {
            let verb = if unchanged { "unchanged" } else { "pushed" };
            page.line(format!(
                "{verb} {reference}@{digest}{}",
                if flags.dry_run { " (dry run)" } else { "" }
            ));
            let key = Some(manifest.package_name.as_str())
                .filter(|name| super::init::is_key(name))
                .unwrap_or("NAME");
            page.line(format!(
                "\nIn a NodeWright's spec:\n  packages:\n    {key}:"
            ));
            page.put(
                6,
                crate::page::PLAIN,
                format!("image: {repository}\nversion: {version:?}"),
            );
        },
    )
}

/// The repository and the version.
fn split<'a>(image: &'a str, default_version: &'a str) -> Result<(&'a str, &'a str)> {
    ensure!(
        !image.contains('@') && !image.contains("://"),
        "give the image as REGISTRY/REPOSITORY[:VERSION]"
    );
    let (repository, version) = image
        .rsplit_once(':')
        .filter(|it| !it.1.contains('/'))
        .unwrap_or((image, default_version));
    // Without this, a slip of the hand would publish on Docker Hub.
    let has_registry = repository
        .split_once('/')
        .is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
    ensure!(
        has_registry,
        "{repository} names no registry; for Docker Hub, start with docker.io/"
    );
    ensure!(
        Regex::new(VERSION)?.is_match(version),
        "{version:?} is not a semantic version, so no resource could name it"
    );
    Ok((repository, version))
}

fn login(registry: &str) -> Result<RegistryAuth> {
    let server = if registry == "docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!(
                "the login for {registry} is an identity token, which is not supported; log in with a user and password"
            )
        }
        Err(Lookup::NoCredentialConfigured | Lookup::ConfigNotFound) => Ok(RegistryAuth::Anonymous),
        Err(Lookup::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(RegistryAuth::Anonymous)
        }
        // The library does not tell a missing file from a broken one.
        Err(Lookup::ConfigReadError) if !has_docker_config() => Ok(RegistryAuth::Anonymous),
        Err(error) => Err(error).with_context(|| {
            format!("cannot get the login for {registry} from your Docker config")
        }),
    }
}

fn has_docker_config() -> bool {
    let folder = std::env::var_os("DOCKER_CONFIG")
        .map(Into::into)
        .or(std::env::home_dir().map(|it| it.join(".docker")));
    folder.is_some_and(|folder| folder.join("config.json").exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_needs_a_registry_and_a_version_that_a_resource_can_name() {
        assert_eq!(
            split("r.example:5000/a/b", "1.2").unwrap(),
            ("r.example:5000/a/b", "1.2")
        );
        assert_eq!(
            split("localhost/a:2.0.0+x", "1").unwrap(),
            ("localhost/a", "2.0.0+x")
        );
        for (image, cause) in [
            ("team/a", "no registry"),
            ("r.example/a:latest", "semantic"),
            ("r.example/a@sha256:0", "give"),
        ] {
            assert!(
                split(image, "1").unwrap_err().to_string().contains(cause),
                "{image}"
            );
        }
    }
}
