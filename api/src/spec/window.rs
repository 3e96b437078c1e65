//! Maintenance windows.

use jiff::{
    Timestamp, ToSpan,
    civil::{Time, Weekday},
    tz::TimeZone,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const CLOCK_TIME: &str = "^([01][0-9]|2[0-3]):[0-5][0-9]$";
const DAY: &str =
    "^(Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?)$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.timeZone) || (self.timeZone != 'Local' && timestamp('2024-01-01T00:00:00Z').getHours(self.timeZone) >= 0)",
    "message": "timeZone must be an IANA name, such as Europe/Berlin", "fieldPath": ".timeZone",
}]))]
pub struct Window {
    /// The days on which the window opens: `Mon` or `Monday`, and so on. Default: every day.
    #[serde(default)]
    #[schemars(length(max = 7), inner(regex(pattern = DAY)))]
    pub days: Vec<String>,
    /// `HH:MM`.
    #[schemars(regex(pattern = CLOCK_TIME))]
    pub start: String,
    /// `HH:MM`. If it is not after the start, the window closes on the next day.
    #[schemars(regex(pattern = CLOCK_TIME))]
    pub end: String,
    /// An IANA name. Default UTC.
    #[schemars(length(max = 64), regex(pattern = "^[A-Za-z][-+_/A-Za-z0-9]*$"))]
    pub time_zone: Option<String>,
}

/// Whether disruptions may start, and when that may next change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub open: bool,
    pub until: Option<Timestamp>,
}

impl Window {
    /// When the window opens and closes, from yesterday to a week ahead.
    fn spans(&self, now: Timestamp) -> Result<Vec<(Timestamp, Timestamp)>, jiff::Error> {
        let zone = TimeZone::get(self.time_zone.as_deref().unwrap_or("UTC"))?;
        let (start, end): (Time, Time) = (self.start.parse()?, self.end.parse()?);
        let days = zone
            .to_datetime(now)
            .date()
            .yesterday()?
            .series(1.day())
            .take(9);
        days.filter(|day| self.opens_on(day.weekday()))
            .map(|day| {
                let last_day = if end > start { day } else { day.tomorrow()? };
                Ok((
                    zone.to_timestamp(day.to_datetime(start))?,
                    zone.to_timestamp(last_day.to_datetime(end))?,
                ))
            })
            .collect()
    }

    fn opens_on(&self, weekday: Weekday) -> bool {
        let name = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
            [weekday.to_monday_zero_offset() as usize];
        self.days.is_empty() || self.days.iter().any(|day| day.starts_with(name))
    }
}

/// No windows at all is always open. A window that cannot be read never opens.
pub fn opening(windows: &[Window], now: Timestamp) -> Opening {
    let spans: Vec<_> = windows
        .iter()
        .flat_map(|window| window.spans(now).unwrap_or_default())
        .collect();
    match spans
        .iter()
        .filter(|(start, end)| *start <= now && now < *end)
        .map(|span| span.1)
        .max()
    {
        Some(end) => Opening {
            open: true,
            until: Some(end),
        },
        None => Opening {
            open: windows.is_empty(),
            until: spans.iter().map(|span| span.0).filter(|at| *at > now).min(),
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn at(days: &[&str], now: &str) -> (bool, String) {
        let days = days.iter().map(|day| day.to_string()).collect();
        let night = Window {
            days,
            start: "21:00".into(),
            end: "05:00".into(),
            time_zone: Some("Europe/Berlin".into()),
        };
        let Opening { open, until } = opening(&[night], now.parse().unwrap());
        (open, until.unwrap().to_string())
    }

    #[test]
    fn a_night_window_follows_both_clock_changes() {
        assert_eq!(
            at(&[], "2026-03-28T19:59:59Z"),
            (false, "2026-03-28T20:00:00Z".into())
        );
        assert_eq!(
            at(&[], "2026-03-28T20:00:00Z"),
            (true, "2026-03-29T03:00:00Z".into())
        );
        assert_eq!(
            at(&[], "2026-03-29T03:00:00Z"),
            (false, "2026-03-29T19:00:00Z".into())
        );
        assert_eq!(
            at(&[], "2026-10-24T19:00:00Z"),
            (true, "2026-10-25T04:00:00Z".into())
        );
        assert_eq!(
            at(&[], "2026-10-25T04:00:00Z"),
            (false, "2026-10-25T20:00:00Z".into())
        );
    }

    #[test]
    fn days_name_the_opening_not_the_close() {
        assert_eq!(
            at(&["Sat"], "2026-01-04T01:00:00Z"),
            (true, "2026-01-04T04:00:00Z".into())
        );
        assert_eq!(
            at(&["Saturday"], "2026-01-03T01:00:00Z"),
            (false, "2026-01-03T20:00:00Z".into())
        );
        assert_eq!(
            at(&["Sat"], "2026-01-04T04:00:00Z"),
            (false, "2026-01-10T20:00:00Z".into())
        );
    }

    /// Zones that change their clocks at midnight, by half an hour, or not at all.
    const ZONES: [&str; 5] = [
        "Europe/Berlin",
        "America/Santiago",
        "Australia/Lord_Howe",
        "Asia/Kathmandu",
        "UTC",
    ];
    /// Days before a change in one of them.
    const EVES: [&str; 4] = ["2026-03-26", "2026-04-02", "2026-09-03", "2026-10-01"];

    fn window() -> impl Strategy<Value = Window> {
        let time = || "(0[0-3]|23):[03]0";
        (
            vec("Sat|Sunday|Mon", 0..2),
            time(),
            time(),
            select(&ZONES[..]),
        )
            .prop_map(|(days, start, end, zone)| Window {
                days,
                start,
                end,
                time_zone: Some(zone.into()),
            })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

        #[test]
        fn nothing_changes_before_the_time_that_is_given(
            windows in vec(window(), 1..3),
            eve in select(&EVES[..]),
            minutes in 0..6 * 24 * 60_i64,
            share in 0..100_i32,
        ) {
            let now = format!("{eve}T00:00Z").parse::<Timestamp>().unwrap() + minutes.minutes();
            let Opening { open, until } = opening(&windows, now);
            let ahead = until.unwrap().duration_since(now);
            prop_assert!(ahead.is_positive() && ahead.as_hours() <= 8 * 24);
            prop_assert_eq!(opening(&windows, now + ahead / 100 * share).open, open);
        }

        #[test]
        fn a_window_that_cannot_be_read_never_opens(zone in "[a-z./]{4,9}x", start in "\\PC{0,6}", second in any::<i64>()) {
            let now = Timestamp::from_second(second % Timestamp::MAX.as_second()).unwrap();
            let window = Window { days: Vec::new(), start, end: "00:00".into(), time_zone: Some(zone) };
            prop_assert_eq!(opening(&[window], now), Opening { open: false, until: None });
        }
    }
}
