//! A window, by the real clock. The simulator's tests have the rest of windows and soaks.

use jiff::{Timestamp, ToSpan};

use super::*;

/// A zone whose offset is no whole hour, and never changes.
const ZONE: &str = "Asia/Kolkata";

/// A weekly window of two hours.
fn window(opens: Timestamp) -> Value {
    let start = opens.in_tz(ZONE).unwrap();
    let [day, from, to] = [
        start.strftime("%a"),
        start.strftime("%H:%M"),
        (&start + 2.hours()).strftime("%H:%M"),
    ];
    json!({"windows": [{"days": [day.to_string()], "start": from.to_string(), "end": to.to_string(), "timeZone": ZONE}]})
}

/// Starts a rollout whose window opens at the next whole minute, and returns the check that it did.
/// That can take a minute, so a test that is long anyway calls it.
pub fn open_a_window_by_the_clock(lab: &Lab) -> impl FnOnce() {
    let fleet = lab.simulate("night", 1);
    let opens = Timestamp::from_second((Timestamp::now().as_second() / 60 + 1) * 60).unwrap();
    lab.apply_resource("night", fleet.select(with(rebooting("1"), window(opens))));
    move || {
        let complete =
            || Some(lab.resource("night")).filter(|it| it["status"]["status"] == "complete");
        let night = lab.wait_up_to(
            std::time::Duration::from_secs(90),
            "the window has opened",
            complete,
        );
        let since: Timestamp = condition(&night, "Ready")["lastTransitionTime"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            since >= opens && fleet.reboots() == [1],
            "it finished at {since}, and the window opened at {opens}"
        );
    }
}
