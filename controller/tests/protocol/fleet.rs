//! What must hold at the end of every story. Budgets, order and drains are checked along the way.

use nodewright_api::status::State;
use serde_json::json;

use crate::{
    story::Story,
    world::{Setup, World},
};

#[test]
fn budgets_and_order_hold_and_every_rollout_that_can_finish_does() {
    for seed in 0..150 {
        let mut story = Story::new(seed);
        story.play(400);
        story.mend();
        for (uid, entry) in story.world.tally(&story.setup).nodes {
            let verdicts: Vec<_> = entry
                .standings
                .iter()
                .map(|(name, (standing, _))| (name, &standing.verdict))
                .collect();
            assert!(
                verdicts.iter().all(|(_, it)| it.state == State::Complete),
                "seed {seed}: {uid}: {verdicts:?}\n{:?}",
                story.world.slots
            );
        }
        assert!(
            story.world.slots.slots.is_empty(),
            "seed {seed}: {:?}",
            story.world.slots
        );
        assert!(
            story
                .world
                .machines
                .iter()
                .all(|it| it.node.cordoned == it.admin_cordon
                    && it.node.taints.is_empty()
                    && it.node.annotations.is_empty()),
            "seed {seed}"
        );
    }
}

#[test]
fn a_finished_resource_stays_complete_through_anothers_reboot_unless_it_must_run_again() {
    for reapply in [false, true] {
        let mut setup = Setup::default();
        setup.settings.reapply_on_reboot = reapply;
        setup.apply("base", json!({"packages": {"p": {"version": "1"}}}), None);
        setup.apply(
            "kernel",
            json!({"packages": {"p": {"version": "1", "interrupt": {"type": "reboot"}}}}),
            None,
        );
        let mut world = World::new(1, &setup);
        let rebooted = (0..100).any(|_| {
            let write = world
                .reconcile(0, &world.slots, &setup)
                .or_else(|| world.admit(&setup));
            write.into_iter().for_each(|write| world.write(write));
            let machine = &mut world.machines[0];
            machine.report = Some(machine.outbox.clone());
            machine.deliver_grant(&setup, world.now);
            if !machine.tasks.is_empty() {
                machine.work(false, &setup, world.now);
            }
            machine.reboots > 0
        });
        assert!(rebooted);
        let standings = world.decide(0, &world.slots, &setup).standings;
        let complete: Vec<bool> = standings
            .values()
            .map(|it| it.verdict.state == State::Complete)
            .collect();
        assert_eq!(complete, [!reapply, false]);
    }
}
