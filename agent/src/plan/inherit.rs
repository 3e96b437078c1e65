//! Taking over from upstream's operator: records for the stages that it has already run on this host.

use nodewright_api::{
    protocol::Inherited,
    protocol::{Pinned, Stage},
    spec::{Package, compare_versions},
    time::Timestamp,
};

use super::record::{Record, retarget};

/// The record that this host would have if we had run what `inherited` says of the package.
pub fn record(
    key: &str,
    wanted: &Pinned,
    inherited: &[Inherited],
    now: Timestamp,
) -> Option<Record> {
    let entries = || inherited.iter().filter(|it| it.name == key);
    let same = entries().find(|it| it.version == wanted.spec.version);
    let version = |version: &str| {
        let container_sha = wanted
            .spec
            .container_sha
            .clone()
            .filter(|_| version == wanted.spec.version);
        let image = wanted
            .spec
            .repository()
            .map(str::to_owned)
            .filter(|_| version != wanted.spec.version);
        let image = image.or(wanted.spec.image.clone());
        let spec = Package {
            version: version.into(),
            image,
            container_sha,
            ..wanted.spec.clone()
        };
        Record::installed(Pinned { spec, ..*wanted })
    };
    let last_stage = if wanted.spec.interrupt.is_some() {
        Stage::UninstallInterrupt
    } else {
        Stage::Uninstall
    };
    if wanted.spec.wants_uninstall() {
        let gone = |it: &&Inherited| it.done && it.stage == last_stage;
        return same
            .or(entries().next())
            .filter(|it| !gone(it))
            .map(|it| version(&it.version));
    }

    let is_configured =
        |it: &&Inherited| it.stage > Stage::Config || (it.stage == Stage::Config && it.done);
    let others = entries()
        .filter(is_configured)
        .filter(|it| it.version != wanted.spec.version);
    let earlier = others
        .max_by(|a, b| compare_versions(&a.version, &b.version))
        .map(|it| version(&it.version));
    // After half an uninstall nothing on the host can be counted on.
    let Some(same) = same.filter(|it| it.stage >= Stage::Apply) else {
        return earlier;
    };
    let earlier =
        earlier.filter(|it| compare_versions(&it.spec().version, &wanted.spec.version).is_lt());
    let mut record = retarget(earlier.as_ref(), Some(wanted))?;
    // `apply` and `upgrade` stand in each other's place.
    let rank = |stage: Stage| stage.max(Stage::Upgrade);
    while record.stage().is_some_and(|next| {
        rank(next) < rank(same.stage) || (rank(next) == rank(same.stage) && same.done)
    }) {
        record.advance(now);
    }
    (record.since, record.took) = Default::default();
    Some(record)
}

#[cfg(test)]
mod tests {
    use Stage::{Apply, Config, Interrupt, PostInterrupt, Uninstall, Upgrade};
    use serde_json::{Value, json};

    use super::*;

    fn left_to_do(spec: Value, upstream: &[(&str, Stage, bool)]) -> Vec<Stage> {
        let wanted = Pinned {
            generation: 1,
            spec: serde_json::from_value(spec).unwrap(),
        };
        let entry = |&(version, stage, done): &(&str, Stage, bool)| Inherited {
            name: "a".into(),
            version: version.into(),
            stage,
            done,
        };
        let record = record(
            "a",
            &wanted,
            &Vec::from_iter(upstream.iter().map(entry)),
            Timestamp::UNIX_EPOCH,
        );
        retarget(record.as_ref(), Some(&wanted))
            .map(|record| record.todo)
            .unwrap_or_default()
    }

    #[test]
    fn work_goes_on_where_upstream_left_it() {
        let plain = || json!({"version": "2"});
        assert_eq!(left_to_do(plain(), &[("2", Config, true)]), []);
        assert_eq!(left_to_do(plain(), &[("2", Config, false)]), [Config]);
        assert_eq!(left_to_do(plain(), &[("2", Upgrade, true)]), [Config]);
        assert_eq!(left_to_do(plain(), &[("2", Apply, false)]), [Apply, Config]);
        assert_eq!(
            left_to_do(plain(), &[("1", Config, true)]),
            [Upgrade, Config]
        );
        assert_eq!(
            left_to_do(plain(), &[("1", Config, true), ("2", Upgrade, false)]),
            [Upgrade, Config]
        );
        assert_eq!(
            left_to_do(plain(), &[("2", Uninstall, false)]),
            [Apply, Config]
        );

        let rebooting = || json!({"version": "2", "interrupt": {"type": "reboot"}});
        assert_eq!(left_to_do(rebooting(), &[("2", PostInterrupt, true)]), []);
        assert_eq!(
            left_to_do(rebooting(), &[("2", Interrupt, true)]),
            [PostInterrupt]
        );
        assert_eq!(
            left_to_do(rebooting(), &[("2", Config, true)]),
            [Interrupt, PostInterrupt]
        );
    }

    #[test]
    fn an_uninstall_runs_unless_upstream_has_finished_it() {
        let going = || json!({"version": "2", "uninstall": {"enabled": true, "apply": true}});
        assert_eq!(left_to_do(going(), &[("2", Config, true)]), [Uninstall]);
        assert_eq!(left_to_do(going(), &[("2", Uninstall, false)]), [Uninstall]);
        assert_eq!(left_to_do(going(), &[("2", Uninstall, true)]), []);
    }
}
