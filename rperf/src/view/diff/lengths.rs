//! Says when the lengths of the profiles may explain their difference. Nothing is ever scaled.

use super::Diff;

/// Two runs of a job often differ by this factor in length, as they wait for a CPU or a disk.
const SIMILAR_RUNS: f64 = 1.25;
/// Starting a command can vary by this much, which says nothing about a short job.
const START_UP_SECONDS: f64 = 0.05;

impl Diff {
    /// `is_cut_by_time` if that is known of either side. A file does not tell what ended it.
    pub fn note_lengths(&mut self, is_cut_by_time: bool) {
        let [before, after] = self.durations.map(|duration| duration.as_secs_f64());
        let (ratio, mut totals) = (after / before, [0.0; 2]);
        let exceeds = |factor: f64| ratio.is_normal() && ratio.max(1.0 / ratio) > factor;
        let events = [0, self.profile.layout.events.len() / 2];
        for (sample, count) in self.profile.samples() {
            let event = usize::from(self.profile.origins[sample.origin].event);
            if let Some(side) = events.iter().position(|&first| first == event) {
                totals[side] += count.period as f64;
            }
        }
        let growth = totals[1] / totals[0];
        let follows_length = (growth / ratio).ln().abs() < growth.ln().abs();
        if is_cut_by_time && exceeds(1.0 + self.jitter / 100.0) {
            self.profile.note(&format!(
                "after covers {ratio:.2} times as long as before, and nothing is scaled; compare \
                 equal times"
            ));
        } else if exceeds(SIMILAR_RUNS) && follows_length {
            self.profile.note(&format!(
                "after ran {ratio:.2} times as long: for a whole job, that is part of the result; \
                 for a service, record equal times"
            ));
        } else if exceeds(SIMILAR_RUNS) && (after - before).abs() > START_UP_SECONDS {
            self.profile.note(&format!(
                "wall time went from {before:.2} s to {after:.2} s, which the totals do not show: \
                 waiting is not sampled, and threads can overlap"
            ));
        }
    }
}
