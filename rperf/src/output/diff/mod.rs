//! What changed between two profiles, as text, JSON and a flame graph.

pub mod flame_graph;
pub mod json;
pub mod text;

use super::units::{self, Measure};
use crate::view::diff::Change;

/// The change as a share of what there was before.
fn percent(change: &Change) -> String {
    match (change.before.period, change.after.period) {
        (0, 0) => "-".to_owned(),
        (0, _) => "new".to_owned(),
        (_, 0) => "gone".to_owned(),
        (before, _) => format!("{:+.1}%", 100.0 * change.period() as f64 / before as f64),
    }
}

fn verdict(change: &Change) -> &'static str {
    match change.period() {
        _ if change.is_noise => "noise",
        ..0 => "less",
        _ => "more",
    }
}

/// Such as `2.00 s -> 1.20 s, -800 ms (-40.0%)`.
pub fn sentence(change: &Change, measure: Measure) -> String {
    let [before, after] = [change.before, change.after].map(|it| units::period(it.period, measure));
    let noise = if change.is_noise { ", within noise" } else { "" };
    format!(
        "{before} -> {after}, {} ({}){noise}",
        units::signed(change.period(), measure),
        percent(change)
    )
}
