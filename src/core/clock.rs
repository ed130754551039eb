//! Time: reading it, printing it and parsing durations. The only user of chrono.

use anyhow::{Result, anyhow};
use chrono::{DateTime, FixedOffset, Local, NaiveDateTime, SecondsFormat, TimeZone, Utc};
use serde::{Serialize, Serializer};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Whole seconds since 1970, the unit of Laravel's tables.
pub type Seconds = i64;

const DATETIME: &str = "%Y-%m-%d %H:%M:%S";
const DATETIME_WITH_FRACTION: &str = "%Y-%m-%d %H:%M:%S%.f";
/// Keeps every time that we compute inside the 32-bit columns of Laravel's tables.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub fn now() -> Seconds {
    now_ms() / 1000
}

/// Time on a clock that never jumps and that every process of this machine shares.
pub fn monotonic() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Whole seconds, or text such as `500ms`, `90s` or `2h`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.filter(|duration| *duration <= LONGEST).ok_or_else(|| {
        anyhow!("`{text}` is not a duration of up to 10 years: write seconds, or text such as 500ms, 90s or 2h")
    })
}

/// Rounds up, so that a wait shorter than the tables can hold is still a wait.
pub fn whole_seconds(duration: Duration) -> Seconds {
    duration.min(LONGEST).as_millis().div_ceil(1000) as Seconds
}

/// A span for people, such as `1m 30s`.
pub fn span(seconds: Seconds) -> String {
    humantime::format_duration(Duration::from_secs(seconds.max(0) as u64)).to_string()
}

/// From jiff's bundled data. chrono-tz has the same in 45,000 pointers, whose relocation costs each start a millisecond.
fn named_zone(name: &str) -> Option<jiff::tz::TimeZone> {
    jiff::tz::TimeZone::get(name).ok()
}

fn utc(time: Seconds) -> DateTime<Utc> {
    DateTime::from_timestamp(time, 0).unwrap_or_default()
}

/// `2026-07-04 15:50:05` in this machine's zone.
pub fn local_datetime(time: Seconds) -> String {
    utc(time).with_timezone(&Local).format(DATETIME).to_string()
}

/// `2026-07-04 15:50:05` in a named zone such as `Europe/Berlin`, else in UTC.
pub fn datetime_in(time: Seconds, zone: &str) -> String {
    let offset = named_zone(zone).zip(jiff::Timestamp::from_second(time).ok()).map(|(zone, time)| zone.to_offset(time));
    utc(time + offset.map_or(0, |offset| offset.seconds().into())).format(DATETIME).to_string()
}

/// `2026-07-04T15:50:05+02:00`, in this machine's zone. JSON has its times in this form.
pub fn rfc3339(time: Seconds) -> String {
    utc(time).with_timezone(&Local).to_rfc3339_opts(SecondsFormat::Secs, false)
}

/// For `#[serde(serialize_with)]`, on a time or an optional one.
pub fn as_rfc3339<S: Serializer>(time: &(impl Copy + Into<Option<Seconds>>), to: S) -> Result<S::Ok, S::Error> {
    (*time).into().map(rfc3339).serialize(to)
}

/// A column's date and time, which is in `zone` unless it has an offset, as `spell` has it. Other text stays as it is.
pub fn respell(text: &str, zone: &str, spell: fn(Seconds) -> String) -> String {
    let with_offset = text.parse::<jiff::Timestamp>().ok().map(|time| time.as_second());
    let in_zone = || {
        let zone = named_zone(zone).or_else(|| named_zone("UTC"))?;
        Some(text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(zone).ok()?.timestamp().as_second())
    };
    with_offset.or_else(in_zone).map_or_else(|| text.into(), spell)
}

/// The present as artisan's `--json` prints it.
pub fn timestamp_now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Micros, false)
}

/// A date, or a date and time, as typed on this machine.
pub fn parse_local(text: &str) -> Option<Seconds> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp());
    }
    let parse = |text: &str| NaiveDateTime::parse_from_str(text, DATETIME).ok();
    let naive = ["", ":00", " 00:00:00"].iter().find_map(|rest| parse(&format!("{text}{rest}")))?;
    Some(Local.from_local_datetime(&naive).earliest()?.timestamp())
}

/// RFC 3339 text for the `date` and `timezone` of a serialized PHP date.
pub fn php_date_to_rfc3339(date: &str, zone: &str) -> Option<String> {
    let naive = NaiveDateTime::parse_from_str(date, DATETIME_WITH_FRACTION).ok()?;
    let zone = if zone == "Z" { "UTC" } else { zone };
    let offset = zone.parse::<FixedOffset>().ok().or_else(|| {
        // PHP too takes the earlier of an hour that occurs twice.
        let zoned = date.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(named_zone(zone)?).ok()?;
        FixedOffset::east_opt(zoned.offset().seconds())
    })?;
    Some(offset.from_local_datetime(&naive).single()?.to_rfc3339_opts(SecondsFormat::AutoSi, false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_or_text() {
        assert_eq!(parse_duration("90").unwrap(), Duration::from_secs(90));
        assert_eq!(parse_duration("500ms").unwrap(), Duration::from_millis(500));
        assert_eq!(parse_duration("2h").unwrap(), Duration::from_secs(7200));
        for bad in ["-1", "soon", "", "inf", "11years"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_stored_time_is_in_the_given_zone_unless_it_has_an_offset() {
        let seconds = |text| respell(text, "Europe/Berlin", |time| time.to_string());
        for text in ["1970-01-01 01:01:00", "1970-01-01 00:01:00+00", "1970-01-01T00:01:00.5Z"] {
            assert_eq!(seconds(text), "60", "{text}");
        }
        assert_eq!(seconds("yesterday"), "yesterday");
    }

    #[test]
    fn php_dates_keep_their_offset() {
        let text = |date, zone| php_date_to_rfc3339(date, zone).unwrap();
        assert_eq!(text("2026-07-04 17:32:30.123456", "UTC"), "2026-07-04T17:32:30.123456+00:00");
        assert_eq!(text("2026-12-24 18:00:00.000000", "Europe/Berlin"), "2026-12-24T18:00:00+01:00");
        assert_eq!(text("2026-01-02 03:04:05.000000", "+05:30"), "2026-01-02T03:04:05+05:30");
    }
}
