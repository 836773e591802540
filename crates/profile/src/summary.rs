//! The profile in a few lines of text.

use crate::tally::{Line, Rank, Tally};
use std::fmt;

const MOST_LINES: usize = 12;

impl Tally {
    /// Where the ranks' time went, and how evenly.
    pub(crate) fn headlines(&self) -> [String; 3] {
        let sum = |part: fn(&Rank) -> u64| self.ranks.iter().map(part).sum::<u64>();
        let (whole, computing) = (sum(|rank| rank.elapsed), sum(Rank::computing));
        let (in_mpi, waiting) = (sum(|rank| rank.cost.time), sum(|rank| rank.cost.waiting));
        let (count, elapsed) = (self.ranks.len(), self.ranks.iter().map(|rank| rank.elapsed).max());
        let mut works: Vec<_> = self.ranks.iter().map(Rank::computing).zip(0..).collect();
        works.sort_unstable();
        let ((least, idlest), (most, busiest), mean) = (works[0], works[count - 1], computing / count as u64);
        [
            format!(
                "{} on {count} rank{}, for {}",
                self.program,
                if count == 1 { "" } else { "s" },
                time(elapsed.unwrap_or(0))
            ),
            format!(
                "{} computing, {} moving data, {} waiting",
                share(computing, whole),
                share(in_mpi - waiting, whole),
                share(waiting, whole)
            ),
            format!(
                "imbalance {}: rank {busiest} computes for {}, the mean is {}, and rank {idlest} needs {}",
                share(most - mean, mean),
                time(most),
                time(mean),
                time(least)
            ),
        ]
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [job, parts, imbalance] = self.headlines();
        writeln!(f, "{}\n  {parts}\n  {imbalance}\n", printable(&job))?;
        writeln!(f, "    share   waiting    moving     calls      bytes")?;
        let (whole, count) = (self.ranks.iter().map(|rank| rank.elapsed).sum(), self.ranks.len() as u64);
        let lines = self.lines();
        for Line { name, cost, .. } in lines.iter().take(MOST_LINES) {
            writeln!(
                f,
                "  {:>7}{:>10}{:>10}{:>10}{:>11}  {}",
                share(cost.time, whole),
                time(cost.waiting / count),
                time((cost.time - cost.waiting) / count),
                cost.calls,
                scaled(cost.bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"]),
                printable(format!("{} {}", name.call, name.source).trim_end())
            )?;
        }
        write!(f, "  Times are means over the ranks; calls and bytes are sums.")
    }
}

/// A name from the program must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "us", "ms", "s"])
}

/// Three digits, in the largest unit that fits.
fn scaled(value: u64, step: f64, units: &[&str]) -> String {
    let power = ((value as f64).log(step) as usize).min(units.len() - 1);
    let value = value as f64 / step.powi(power as i32);
    let decimals = if power == 0 { 0 } else { 2usize.saturating_sub(value.log10() as usize) };
    format!("{value:.decimals$} {}", units[power])
}
