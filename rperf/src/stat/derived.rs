//! The figure beside a count: a rate, or a ratio to another event. The units are perf stat's.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub unit: &'static str,
    pub style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Rate,
    Ratio,
    Percent,
}

/// An event, the event that it is divided by, and the unit.
const RATIOS: [(&str, &str, &str); 10] = [
    ("instructions", "cycles", "insn per cycle"),
    ("stalled-cycles-frontend", "cycles", "frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", "backend cycles idle"),
    ("branch-misses", "branches", "of all branches"),
    ("cache-misses", "cache-references", "of all cache refs"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses"),
    ("LLC-load-misses", "LLC-loads", "of all LL-cache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses"),
];

/// `event` is a generic event's usual name, and `count_of` gives another's count on the same CPUs.
pub fn figure(
    event: Option<&str>,
    count: f64,
    elapsed_nanoseconds: f64,
    count_of: impl Fn(&str) -> Option<f64>,
) -> Option<Figure> {
    let per =
        |whole: f64| if whole > 0.0 { Some(count / whole) } else { (count == 0.0).then_some(0.0) };
    let rate = |value, unit| Figure { value, unit, style: Style::Rate };
    if let Some(&(name, whole, unit)) = RATIOS.iter().find(|(name, ..)| Some(*name) == event) {
        let value = count / count_of(whole).filter(|&whole| whole > 0.0)?;
        return Some(match name {
            "instructions" => Figure { value, unit, style: Style::Ratio },
            _ => Figure { value: 100.0 * value, unit, style: Style::Percent },
        });
    }
    if matches!(event, Some("task-clock" | "cpu-clock")) {
        return Some(rate(per(elapsed_nanoseconds)?, "CPUs utilized"));
    }
    let per_nanosecond = per(count_of("task-clock").or_else(|| count_of("cpu-clock"))?)?;
    if event == Some("cycles") {
        return Some(rate(per_nanosecond, "GHz"));
    }
    let per_second = per_nanosecond * 1e9;
    let units = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
    let (size, unit) =
        units.into_iter().find(|&(size, _)| per_second >= size).unwrap_or((1.0, "/sec"));
    Some(rate(per_second / size, unit))
}

impl Figure {
    pub fn digits(&self) -> String {
        format!("{:.1$}", self.value, if self.style == Style::Rate { 3 } else { 2 })
    }
}
