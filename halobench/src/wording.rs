//! Numbers and lists as people read them.

/// Three significant digits, or the whole number from 100 up, with thousands separated.
pub fn number(value: f64) -> String {
    if value.abs() < 100.0 {
        let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
        return format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned();
    }
    let mut digits = format!("{value:.0}");
    let first = usize::from(value < 0.0) + 1;
    for at in (first..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// A multiple of the floor: two decimals where they matter.
pub fn multiple(times: f64) -> String {
    if (0.1..10.0).contains(&times) { format!("{times:.2}") } else { number(times) }
}

pub fn percent(percent: f64) -> String {
    format!("{percent:.0}%")
}

/// A size in the largest binary unit that it fills.
pub fn bytes(count: f64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let (unit, size) = units.into_iter().find(|(_, size)| count >= f64::from(*size)).unwrap_or(("B", 1));
    format!("{} {unit}", number(count / f64::from(size)))
}

/// A bandwidth in GB/s, or below 1 in MB/s.
pub fn rate(mb_s: f64) -> String {
    if mb_s < 1e3 { format!("{} MB/s", number(mb_s)) } else { format!("{} GB/s", number(mb_s / 1e3)) }
}

/// `host a`, `hosts a and b`, or of many the first few.
pub fn hosts(names: &[&str]) -> String {
    const MAX_LISTED: usize = 8;
    let rest =
        names.len().checked_sub(MAX_LISTED).filter(|&rest| rest > 0).map(|rest| format!("{rest} more"));
    let noun = if names.len() == 1 { "host" } else { "hosts" };
    format!("{noun} {}", list(names.iter().take(MAX_LISTED).map(|&name| name.to_owned()).chain(rest)))
}

/// `1 case`, `2 cases`, `3 launches`.
pub fn count(how_many: usize, noun: &str) -> String {
    let ending = match how_many {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(how_many as f64))
}

/// `a`, `a and b`, `a, b and c`.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// `; did you mean `x`?` for the nearest of `known`, or nothing if none is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, name), name))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.01234, 1.5, 10.0, 99.97, 104.125, 1412.0, 1234567.0].map(number);
        assert_eq!(shown, ["0", "0.0123", "1.5", "10", "100", "104", "1,412", "1,234,567"]);
    }
}
