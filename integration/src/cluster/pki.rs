//! The cluster's certificate authority, and a certificate and kubeconfig for each of its users.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};
use serde_json::json;

use crate::layout::{self, HUB_ADDRESS, SERVICE_ADDRESS};

pub fn file(name: &str) -> PathBuf {
    layout::state("pki").join(name)
}

pub fn create() -> Result<()> {
    fs::DirBuilder::new()
        .mode(0o700)
        .create(layout::state("pki"))?;
    let key = KeyPair::generate()?;
    fs::write(file("ca.crt"), authority().self_signed(&key)?.pem())?;
    fs::write(file("ca.key"), key.serialize_pem())?;

    let tokens = KeyPair::generate()?;
    fs::write(file("tokens.key"), tokens.serialize_pem())?;
    fs::write(file("tokens.pub"), tokens.public_key_pem())?;

    issue(
        "apiserver",
        "apiserver",
        None,
        &[HUB_ADDRESS, SERVICE_ADDRESS, "kubernetes.default.svc"],
    )?;
    issue("admin", "admin", Some("system:masters"), &[])?;
    issue(
        "kube-controller-manager",
        "system:kube-controller-manager",
        None,
        &[],
    )?;
    issue("kube-scheduler", "system:kube-scheduler", None, &[])
}

fn authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "nodewright-lab");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// Writes `<name>.crt`, `<name>.key` and the kubeconfig `<name>.conf`.
pub fn issue(name: &str, user: &str, group: Option<&str>, addresses: &[&str]) -> Result<()> {
    let issuer = Issuer::new(
        authority(),
        KeyPair::from_pem(&fs::read_to_string(file("ca.key"))?)?,
    );
    let mut params = CertificateParams::new(
        addresses
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
    )?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, user);
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    let key = KeyPair::generate()?;
    let (certificate, key) = (params.signed_by(&key, &issuer)?.pem(), key.serialize_pem());

    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
        "clusters": [{"name": "lab", "cluster": {
            "server": format!("https://{HUB_ADDRESS}"),
            "certificate-authority-data": BASE64_STANDARD.encode(fs::read(file("ca.crt"))?),
        }}],
        "users": [{"name": name, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(&certificate),
            "client-key-data": BASE64_STANDARD.encode(&key),
        }}],
    });
    fs::write(file(&format!("{name}.crt")), certificate)?;
    fs::write(file(&format!("{name}.key")), key)?;
    Ok(fs::write(layout::kubeconfig(name), kubeconfig.to_string())?)
}
