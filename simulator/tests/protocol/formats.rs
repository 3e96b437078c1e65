//! What a release has stored opens whole in every later one. A fixture is never edited; a new format gets a new folder.

use nodewright_agent::plan::HostState;
use nodewright_api::{
    ledger::Ledger,
    protocol::{self, Grant, Report, Revision, Slots, Unreadable},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub fn fixture(name: &str) -> Value {
    let path = format!(
        "{}/tests/protocol/formats/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// A later release may store more, but nothing less and nothing else.
pub fn assert_holds(written: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(map) => map
            .iter()
            .for_each(|(key, it)| assert_holds(&written[key], it, &format!("{path}.{key}"))),
        Value::Array(list) => (0..)
            .zip(list)
            .for_each(|(at, it)| assert_holds(&written[at], it, &format!("{path}[{at}]"))),
        _ => assert_eq!(written, stored, "{path}"),
    }
}

fn check<T: Serialize + DeserializeOwned>(name: &str) {
    let mut stored = fixture(name);
    let read =
        |json: &Value| protocol::decode::<T>(&json.to_string()).map(|it| protocol::encode(&it));
    let written = read(&stored).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert_holds(&serde_json::from_str(&written).unwrap(), &stored, name);

    // While a release rolls out, each program reads what a newer one writes.
    stored["addedLater"] = true.into();
    assert_eq!(read(&stored), Ok(written));
    stored["format"] = (protocol::FORMAT + 1).into();
    assert_eq!(read(&stored), Err(Unreadable::TooNew(protocol::FORMAT + 1)));
}

#[test]
fn format_1_opens_whole() {
    check::<Grant>("1/grant");
    check::<Report>("1/report");
    check::<Slots>("1/slots");
    check::<Ledger>("1/ledger");
    check::<Revision>("1/revision");
    check::<HostState>("1/state");
    let result: nodewright_runner::Outcome = serde_json::from_value(fixture("1/result")).unwrap();
    assert_holds(
        &serde_json::to_value(result).unwrap(),
        &fixture("1/result"),
        "result",
    );
}

#[test]
fn a_stored_revision_keeps_its_name() {
    let revision: Revision = protocol::decode(&fixture("1/revision").to_string()).unwrap();
    assert_eq!(revision.id(&"r".into()).as_str(), "r-eebc0fef2e2d8a24");
}
