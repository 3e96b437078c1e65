//! The chart's CRDs are generated from the Rust types. `UPDATE=1` rewrites them.

#[test]
fn the_charts_crds_match_the_types() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../daemonset/chart/files/crds.yaml");
    let mut generated = String::from("# Generated from the types in api/. See api/tests/crds.rs.\n");
    for definition in nodewright_api::crd::definitions() {
        generated += &format!("---\n{}", serde_saphyr::to_string(&definition).unwrap());
    }
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "stale: run this test again with UPDATE=1");
}
