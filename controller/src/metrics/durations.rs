//! How long stages take: the one metric that has a memory.

use std::{collections::BTreeMap, fmt};

use nodewright_api::{
    id::ResourceUid,
    protocol::{Report, Stage},
};
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{MetricType, histogram::Histogram},
};

use super::{NAME, Registry};
use crate::catalog::{Catalog, Resource};

/// In seconds: from a sysctl, past a reboot, to a driver's build.
const BUCKETS: [f64; 11] = [
    0.1, 0.5, 1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0,
];

/// By resource, package and stage.
#[derive(Default)]
pub struct Durations(BTreeMap<(ResourceUid, String, Stage), Histogram>);

fn has_package(resource: &Resource, key: &str) -> bool {
    resource
        .revisions
        .values()
        .any(|summary| summary.versions.contains_key(key))
}

fn owner<'a>(catalog: &'a Catalog, uid: &ResourceUid, key: &str) -> Option<&'a Resource> {
    catalog
        .get(uid)
        .filter(|resource| has_package(resource, key))
}

impl Durations {
    /// Takes the times that are in a node's new report and were not in its last one.
    pub fn observe(&mut self, catalog: &Catalog, old: Option<&Report>, new: &Report) {
        for resource in &catalog.resources {
            let packages = |report| {
                Report::resource(report, &resource.name, &resource.uid).map(|it| &it.packages)
            };
            for (key, package) in packages(new)
                .into_iter()
                .flatten()
                .filter(|(key, _)| has_package(resource, key))
            {
                let before = old
                    .and_then(packages)
                    .and_then(|packages| packages.get(key));
                for (stage, took) in &package.took {
                    if before.is_none_or(|before| before.took.get(stage) != Some(took)) {
                        self.of(catalog, (resource.uid.clone(), key.clone(), *stage))
                            .observe(f64::from(*took) / 1e3);
                    }
                }
            }
        }
    }

    fn of(&mut self, catalog: &Catalog, id: (ResourceUid, String, Stage)) -> &Histogram {
        // Room is made only when it is needed, which keeps it out of the work for each report.
        if !self.0.contains_key(&id) {
            self.0
                .retain(|(uid, key, _), _| owner(catalog, uid, key).is_some());
        }
        self.0.entry(id).or_insert_with(|| Histogram::new(BUCKETS))
    }

    pub(super) fn measure(&self, registry: &mut Registry, catalog: &Catalog) {
        let series = self.0.iter().filter_map(|((uid, key, stage), histogram)| {
            let name = owner(catalog, uid, key)?.name.clone();
            Some((
                [
                    (NAME, name),
                    ("package_name", key.clone()),
                    ("stage", stage.as_str().into()),
                ],
                histogram.clone(),
            ))
        });
        registry.register(
            "stage_duration_seconds",
            "How long finished stages took",
            Series(series.collect()),
        );
    }
}

/// The library's `Family` cannot take in histograms that exist already.
#[derive(Debug)]
struct Series(Vec<([(&'static str, String); 3], Histogram)>);

impl EncodeMetric for Series {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(labels, histogram)| histogram.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
