//! Durations, sizes and counts.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const LONGEST: Duration = Duration::from_secs(1000 * 366 * 86_400);

/// A length of time that may hold calendar units: `90d`, `5 min`, `1h30m`, `6 months`.
pub fn span(text: &str) -> Result<Span, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(format!("`{text}` has no unit; write it as {text}s, {text}m, {text}h or {text}d"));
    }
    // Elsewhere a capital M means months, and minutes by mistake would delete far too much.
    if text.ends_with('M') && !text.starts_with(['P', 'p']) {
        return Err(format!("`{text}` could be minutes or months; write `min` or `months`"));
    }
    let normal = if text == "0" { "0s".to_owned() } else { text.to_lowercase().replace('\u{a0}', " ") };
    match normal.parse::<Span>() {
        Ok(span) if span.is_negative() => Err(format!("`{text}` is negative; give a length of time such as 5m")),
        Ok(span) => Ok(span),
        Err(_) => Err(format!("`{text}` is not a duration; write it like 500ms, 30s, 5m, 12h or 90d")),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let exact = span(text)?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let exact = exact.and_then(|exact| Duration::try_from(exact).ok());
    match exact.ok_or_else(|| format!("`{text}` has no fixed length; give it in days"))? {
        exact if exact > LONGEST => Err(format!("`{text}` is too long; the limit is 1,000 years")),
        exact => Ok(exact),
    }
}

/// As [`duration`], where a month or a year may be a little off.
pub fn rough_duration(text: &str) -> Result<Duration, String> {
    let exact = span(text)?.to_duration(jiff::civil::date(2001, 1, 1)).ok();
    let exact = exact.and_then(|exact| Duration::try_from(exact).ok()).filter(|&exact| exact <= LONGEST);
    exact.ok_or_else(|| format!("`{text}` is too long; the limit is 1,000 years"))
}

/// A timestamp, or a duration back from now. One with no offset is in `zone`.
#[cfg(feature = "cli")]
pub fn moment(text: &str, zone: &jiff::tz::TimeZone) -> Result<jiff::Timestamp, String> {
    let text = text.trim();
    let local = || zone.to_timestamp(text.parse().ok()?).ok();
    let back = || jiff::Timestamp::now().checked_sub(time_ago(text)?).ok();
    let found = text.parse().ok().or_else(local).or_else(back);
    found.ok_or_else(|| format!("`{text}` is not a time; write it like 2h, 7d, 2026-03-01 or 2026-03-01T14:30:00Z"))
}

/// Such as `2h` or `2h ago`.
#[cfg(feature = "cli")]
pub fn time_ago(text: &str) -> Option<Duration> {
    rough_duration(text.trim().trim_end_matches(" ago")).ok()
}

pub fn is_off(text: &str) -> bool {
    ["off", "none", "false", "no"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        short if short < Duration::from_millis(1) => Err(format!("`{text}` is too short; the least is 1ms")),
        duration => Ok(duration),
    }
}

/// A whole number in `least..=most`. Thousands may be set off with `_` or `,`.
pub fn count(least: i64, most: i64) -> impl Fn(&str) -> Result<i64, String> {
    move |text| {
        let grouped = text.trim().split(',').skip(1).all(|group| group.len() == 3);
        let number = text.trim().replace(['_', ','], "").parse().ok();
        number
            .filter(|number| grouped && (least..=most).contains(number))
            .ok_or_else(|| format!("`{text}` is not a whole number from {least} to {most}"))
    }
}

/// Bytes: `50MB`, `10 GiB`.
pub fn size(text: &str) -> Result<i64, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok() {
        return Err(format!("`{text}` has no unit; write it as {text}MB or {text}GB"));
    }
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| i64::try_from(size.as_u64()).ok());
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| format!("`{text}` is not a size above zero; write it like 500kB, 50MB or 10GB"))
}

/// For people: `3m 20s`, with only the two largest units.
pub fn describe(seconds: f64) -> String {
    let whole = seconds.max(0.0).round() as u64;
    match whole {
        _ if (0.0005..0.9995).contains(&seconds) => format!("{:.0}ms", seconds * 1000.0),
        0..60 => format!("{whole}s"),
        60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        _ => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}

/// For people: `1,234,567`.
pub fn thousands(number: i64) -> String {
    let digits = number.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number < 0 { "-" } else { "" }, groups.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in ["5m", "5 min", "5 Minutes", "300s", "4m 60s", " 5m "] {
            assert_eq!(duration(text), Ok(Duration::from_secs(300)), "{text}");
        }
        for (text, cause) in
            [("5", "no unit"), ("-5m", "negative"), ("5M", "months"), ("1mo", "fixed"), ("soon", "not a")]
        {
            assert!(duration(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_decimal_comma_is_not_a_thousands_mark() {
        assert_eq!(count(1, 99_999)("10,000"), Ok(10_000));
        assert!(count(1, 99_999)("1,5").is_err());
    }
}
