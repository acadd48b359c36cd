//! Profiles in time: the names of the agent's files, and the times that people type.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use crate::profile::Profile;

const PREFIX: &str = "rperf-agent-";
const SUFFIX: &str = "ms.pb.gz";

/// A stretch of time, without its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: SystemTime,
    pub end: SystemTime,
}

impl Span {
    pub fn of(profile: &Profile) -> Option<Self> {
        let start = profile.started?;
        Some(Self { start, end: start.checked_add(profile.duration)? })
    }

    pub fn length(self) -> Duration {
        self.end.duration_since(self.start).unwrap_or_default()
    }

    /// The name tells the span, so that a folder can be searched and pruned without opening a file.
    pub fn file_name(self) -> String {
        let start = Timestamp::try_from(self.start).unwrap_or_default();
        let start = start.strftime("%Y%m%dT%H%M%S%.3fZ");
        format!("{PREFIX}{start}-{}{SUFFIX}", self.length().as_millis())
    }

    /// `None` unless the name is exactly one that the agent gives.
    pub fn of_file(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (start, length) = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.split_once('-')?;
        let start = SystemTime::try_from(start.parse::<Timestamp>().ok()?).ok()?;
        let end = start.checked_add(Duration::from_millis(length.parse().ok()?))?;
        Some(Self { start, end }).filter(|span| span.file_name() == name)
    }
}

/// The times that a user asks about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
}

/// A time as it was typed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    time: SystemTime,
    /// For a time of day alone: when the clock shows it next.
    next: Option<SystemTime>,
}

impl Window {
    /// An end that is only a time of day, and has not come yet today, is today's.
    pub fn between(since: Option<Moment>, until: Option<Moment>) -> Result<Self> {
        let since = since.map(|since| since.time);
        let until = until.map(|Moment { time, next }| {
            next.filter(|_| since.is_some_and(|since| since > time)).unwrap_or(time)
        });
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            let [since, until] = [since, until].map(clock);
            return Err(crate::usage!(
                "the start ({since}) is after the end ({until}); swap them, or give dates"
            ));
        }
        Ok(Self { since, until })
    }

    /// A profile that does not tell its time is only in the window without bounds.
    pub fn overlaps(self, span: Option<Span>) -> bool {
        self.since.is_none_or(|since| span.is_some_and(|span| span.end > since))
            && self.until.is_none_or(|until| span.is_some_and(|span| span.start < until))
    }
}

/// One profile of several, as a timeline shows it.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub span: Span,
    /// The period of the first event.
    pub period: u64,
}

impl Activity {
    pub fn of(profile: &Profile, span: Span) -> Self {
        let first =
            profile.samples().filter(|(sample, _)| profile.origins[sample.origin].event == 0);
        Self { span, period: first.fold(0, |sum, (_, count)| count.period.saturating_add(sum)) }
    }
}

/// In the local time zone.
pub fn clock(time: SystemTime) -> String {
    let time = TimeZone::system().to_datetime(Timestamp::try_from(time).unwrap_or_default());
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn parse_time(text: &str) -> Result<Moment> {
    moment_from(text, SystemTime::now(), &TimeZone::system()).context(
        "give a time ago, such as 10m, or a clock time, such as 03:12, 'yesterday 23:00' or '2026-05-01 03:12'",
    )
}

fn time_of_day(text: &str) -> Option<Time> {
    ["%H:%M", "%H:%M:%S"].into_iter().find_map(|form| Time::strptime(form, text).ok())
}

/// `90` or `1777708800.25`. A float would round the fraction of so large a number.
fn seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_digits = fraction.bytes().all(|digit| digit.is_ascii_digit());
    let nanoseconds = format!("{fraction:0<9.9}").parse().ok().filter(|_| is_digits)?;
    Some(Duration::new(whole.parse::<u32>().ok()?.into(), nanoseconds))
}

fn moment_from(text: &str, now: SystemTime, zone: &TimeZone) -> Option<Moment> {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let next = time_of_day(text.trim()).and_then(|_| time_from(text, now + DAY, zone));
    Some(Moment { time: time_from(text, now, zone)?, next })
}

fn time_from(text: &str, now: SystemTime, zone: &TimeZone) -> Option<SystemTime> {
    let text = text.trim().to_lowercase();
    let today = zone.to_datetime(Timestamp::try_from(now).ok()?).date();
    let yesterday = today.yesterday().ok()?;
    let local = |time: DateTime| {
        SystemTime::try_from(time.to_zoned_datetime(zone.clone()).ok()?.timestamp()).ok()
    };
    for (word, day) in [("today", today), ("yesterday", yesterday)] {
        if let Some(rest) = text.strip_prefix(word).map(str::trim) {
            return local(day.to_datetime(time_of_day(if rest.is_empty() {
                "0:00"
            } else {
                rest
            })?));
        }
    }
    let ago = text.trim_start_matches('-').trim_end_matches("ago").trim();
    if text == "now" {
        Some(now)
    } else if let Some(time) = time_of_day(&text) {
        // The last time that the clock showed it.
        local(today.to_datetime(time))
            .filter(|&time| time <= now)
            .or_else(|| local(yesterday.to_datetime(time)))
    } else if let Some(since_1970) = text.strip_prefix('@') {
        Some(SystemTime::UNIX_EPOCH + seconds(since_1970.trim())?)
    } else if let Some(since_1970) = seconds(&text).filter(|it| it.as_secs() >= 1_000_000_000) {
        // Nobody means thirty years ago.
        Some(SystemTime::UNIX_EPOCH + since_1970)
    } else if let Some(ago) = seconds(ago) {
        now.checked_sub(ago)
    } else if let Ok(ago) = humantime::parse_duration(ago) {
        now.checked_sub(ago)
    } else if let Ok(exact) = text.parse::<Timestamp>() {
        exact.try_into().ok()
    } else {
        local(text.parse().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(text: &str) -> SystemTime {
        humantime::parse_rfc3339(text).unwrap()
    }

    #[test]
    fn reads_relative_and_clock_times() {
        let (now, zone) = (utc("2026-05-02T08:00:00Z"), TimeZone::fixed(jiff::tz::offset(2)));
        for (typed, meant) in [
            ("now", "2026-05-02T08:00:00Z"),
            ("1777708800", "2026-05-02T08:00:00Z"),
            ("@1777708860", "2026-05-02T08:01:00Z"),
            ("@1777708860.888", "2026-05-02T08:01:00.888Z"),
            ("1777708860.123456789", "2026-05-02T08:01:00.123456789Z"),
            ("@60", "1970-01-01T00:01:00Z"),
            ("1.5", "2026-05-02T07:59:58.5Z"),
            ("90", "2026-05-02T07:58:30Z"),
            ("10m", "2026-05-02T07:50:00Z"),
            ("1h 30m ago", "2026-05-02T06:30:00Z"),
            ("3:12", "2026-05-02T01:12:00Z"),
            ("23:00:05", "2026-05-01T21:00:05Z"),
            ("Yesterday 03:12", "2026-05-01T01:12:00Z"),
            ("today", "2026-05-01T22:00:00Z"),
            ("2026-04-01", "2026-03-31T22:00:00Z"),
            ("2026-04-01 03:12", "2026-04-01T01:12:00Z"),
            ("2026-04-01T03:12:00Z", "2026-04-01T03:12:00Z"),
        ] {
            assert_eq!(time_from(typed, now, &zone), Some(utc(meant)), "{typed}");
        }
        assert!(
            ["", "soon", "25:00", "@1.x", "@"]
                .iter()
                .all(|typed| time_from(typed, now, &zone).is_none())
        );
    }

    #[test]
    fn a_time_of_day_that_has_not_come_ends_a_window_today() {
        let at = |text| moment_from(text, utc("2026-05-02T13:29:00Z"), &TimeZone::UTC);
        let end = |since, until| Window::between(at(since), at(until)).ok()?.until;
        assert_eq!(end("13:27", "13:34"), Some(utc("2026-05-02T13:34:00Z")));
        assert_eq!(end("23:00", "01:00"), Some(utc("2026-05-02T01:00:00Z")));
        assert_eq!(end("2d", "13:34"), Some(utc("2026-05-01T13:34:00Z")));
        assert_eq!(end("5m", "10m"), None);
    }

    #[test]
    fn a_file_name_tells_its_span_and_no_other_name_does() {
        let span =
            Span { start: utc("2026-05-02T08:00:00.250Z"), end: utc("2026-05-02T08:01:00.250Z") };
        let name = span.file_name();
        assert_eq!(name, "rperf-agent-20260502T080000.250Z-60000ms.pb.gz");
        assert_eq!(Span::of_file(name.as_ref()), Some(span));
        for other in [format!("{name}.keep"), name.replace("-60", "-060"), "rperf.pb.gz".into()] {
            assert_eq!(Span::of_file(other.as_ref()), None);
        }
    }
}
