//! Fuzzing what is stored. A story is stopped half-way, one thing in it is changed into something that still reads, and
//! the story goes on: nothing may panic, write for ever, or let one node's lie hurt another.

use fastrand::Rng;
use nodewright_api::protocol::{decode, encode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::story::Story;

/// The JSON pointer of every value in `value`.
fn pointers(value: &Value, path: String, all: &mut Vec<String>) {
    match value {
        Value::Object(map) => map
            .iter()
            .for_each(|(key, it)| pointers(it, format!("{path}/{}", key.replace('/', "~1")), all)),
        Value::Array(list) => list
            .iter()
            .enumerate()
            .for_each(|(at, it)| pointers(it, format!("{path}/{at}"), all)),
        _ => {}
    }
    all.push(path);
}

fn mutate(root: &mut Value, rng: &mut Rng) {
    let mut all = Vec::new();
    pointers(root, String::new(), &mut all);
    let neighbour = root.pointer(rng.choice(&all).unwrap()).unwrap().clone();
    let target = root.pointer_mut(rng.choice(&all).unwrap()).unwrap();
    let words = [
        "",
        "-",
        "complete",
        "failed",
        "interrupt",
        "uninstall",
        "powerOff",
        "9999-12-29T00:00:00Z",
        "-009999-01-03T00:00:00Z",
    ];
    *target = match (target.take(), rng.u8(..4)) {
        (_, 0) => rng
            .choice([Value::Null, json!([]), json!({}), neighbour])
            .unwrap(),
        (Value::Bool(flag), _) => json!(!flag),
        (Value::Number(_), _) => {
            json!(rng.choice([0, 1, 7, u32::MAX.into(), i64::MAX as u64, u64::MAX]))
        }
        (Value::String(_), 1) => json!("é\n".repeat(5000)),
        (Value::String(_), _) => json!(rng.choice(words)),
        (Value::Object(mut map), _) => {
            map.retain(|_, _| rng.u8(..4) > 0);
            Value::Object(map)
        }
        (Value::Array(list), _) => json!([&list[..], &list[..]].concat()),
        (Value::Null, _) => json!(rng.choice(words)),
    };
}

/// Most changes are refused by the reader; this keeps the first few that are not.
fn garble<T: Serialize + DeserializeOwned>(stored: &mut T, rng: &mut Rng) {
    for _ in 0..8 {
        let mut json: Value = serde_json::from_str(&encode(stored)).unwrap();
        mutate(&mut json, rng);
        decode(&json.to_string())
            .into_iter()
            .for_each(|read| *stored = read);
    }
}

#[test]
fn nothing_garbled_makes_a_program_panic_or_write_for_ever() {
    for seed in 0..std::env::var("FUZZ_STORIES").map_or(500, |stories| stories.parse().unwrap()) {
        let mut story = Story::new(seed);
        story.play(150);
        story.garbled = true;
        let (rng, now) = (&mut story.rng, story.cluster.now);
        let machine = &mut story.cluster.machines[0];
        match seed % 5 {
            0 => machine
                .report
                .iter_mut()
                .flatten()
                .for_each(|report| garble(report, rng)),
            1 => machine
                .node
                .ledger
                .iter_mut()
                .flatten()
                .for_each(|ledger| garble(ledger, rng)),
            2 => garble(&mut story.cluster.slots, rng),
            3 => machine
                .grant
                .iter_mut()
                .for_each(|grant| garble(grant, rng)),
            _ => {
                let mut state = machine.agent.take().unwrap().planner.state;
                garble(&mut state, rng);
                machine.start_agent(state, &story.manifests.revisions, now);
            }
        }
        story.play(100);
        story.mend();
        assert!(
            story.cluster.machines[1..]
                .iter()
                .all(|it| !it.disrupted_a_pod),
            "seed {seed}"
        );
    }
}

#[test]
fn text_that_is_no_payload_is_refused_with_a_short_reason() {
    let whole = include_str!("formats/1/report.json");
    let cut = (0..whole.trim_end().len())
        .filter_map(|end| whole.get(..end))
        .map(str::to_owned);
    let deep = format!(r#"{{"format":1,"resources":{}"#, r#"{"a":"#.repeat(100_000));
    let long = format!(r#"{{"format":"{}"}}"#, "x".repeat(1 << 20));
    for text in cut.chain([deep, long]) {
        let reason = decode::<nodewright_api::protocol::Report>(&text)
            .unwrap_err()
            .to_string();
        assert!(reason.len() < 300, "{reason}");
    }
}
