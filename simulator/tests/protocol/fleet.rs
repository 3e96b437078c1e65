//! What must hold at the end of every story. Budgets, order and drains are checked along the way.

use nodewright_api::{ledger::Mark, reason::Reason};

use crate::{setup::*, story::Story};

#[test]
fn budgets_and_order_hold_and_every_rollout_that_can_finish_does() {
    for seed in 0..std::env::var("FUZZ_STORIES").map_or(150, |stories| stories.parse().unwrap()) {
        let mut story = Story::new(seed);
        story.play(400);
        story.mend();
        let slots = &story.cluster.slots;
        for (uid, entry) in story.cluster.index(&story.manifests).nodes {
            let reasons: Vec<_> = entry
                .statuses
                .values()
                .map(|(status, _)| &status.reason)
                .collect();
            assert!(
                reasons.iter().all(|it| **it == Reason::Complete),
                "seed {seed}: {uid}: {reasons:?}\n{slots:?}"
            );
        }
        assert!(slots.slots.is_empty(), "seed {seed}: {slots:?}");
        for (machine, admin_cordon) in story.cluster.machines.iter().zip(&story.admin_cordons) {
            let node = &machine.node;
            assert!(
                node.has(&Mark::Cordon) == *admin_cordon
                    && node.taints.is_empty()
                    && node.annotations.is_empty(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_finished_resource_stays_complete_through_anothers_reboot_unless_it_must_run_again() {
    for reapply in [false, true] {
        let mut fleet = Fleet::new(1);
        fleet.edit(|manifests| manifests.settings.reapply_on_reboot = reapply);
        fleet.apply("base", plain("1"));
        fleet.hold(|step| step.stage == "interrupt");
        fleet.apply("kernel", rebooting("1"));
        fleet.on(0, |machine, now| {
            machine.silent_since = Some(now);
            machine.node.boot_id = "next".into();
        });
        assert_eq!(
            [fleet.is_complete("base"), fleet.is_complete("kernel")],
            [!reapply, false]
        );
    }
}
