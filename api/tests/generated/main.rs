//! The chart's CRDs and the manual's API reference are generated from the Rust types. `UPDATE=1` rewrites them.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how a test fails, in its support code too"
)]

mod reference;

use nodewright_api::crd::definitions;

fn assert_current(file: &str, generated: &str) {
    let path = format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generated,
        "{file} is stale: run this test again with UPDATE=1"
    );
}

#[test]
fn the_charts_crds_match_the_types() {
    let mut generated =
        String::from("# Generated from the types in api/. See api/tests/generated/.\n");
    for definition in definitions() {
        generated += &format!("---\n{}", serde_saphyr::to_string(&definition).unwrap());
    }
    assert_current("daemonset/chart/files/crds.yaml", &generated);
}

#[test]
fn the_api_reference_matches_the_types_and_describes_every_field() {
    assert_current("docs/api.md", &reference::page(&definitions()));
}
