//! What must hold at the end of every story. Budgets, order and drains are checked along the way.

use nodewright_api::status::State;

use crate::story::Story;

#[test]
fn budgets_and_order_hold_and_every_rollout_that_can_finish_does() {
    for seed in 0..150 {
        let mut story = Story::new(seed);
        story.play(400);
        story.mend();
        for (uid, entry) in story.world.tally(&story.setup).nodes {
            let verdicts: Vec<_> =
                entry.standings.iter().map(|(name, (standing, _))| (name, &standing.verdict)).collect();
            assert!(
                verdicts.iter().all(|(_, it)| it.state == State::Complete),
                "seed {seed}: {uid}: {verdicts:?}\n{:?}",
                story.world.slots
            );
        }
        assert!(story.world.slots.slots.is_empty(), "seed {seed}: {:?}", story.world.slots);
        assert!(
            story.world.machines.iter().all(|it| it.node.cordoned == it.admin_cordon
                && it.node.taints.is_empty()
                && it.node.annotations.is_empty()),
            "seed {seed}"
        );
    }
}
