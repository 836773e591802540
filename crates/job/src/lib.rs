//! What the launcher and its ranks agree on: the status board, how a rank finds it, and the settings.

mod board;
mod calls;
mod deaths;
pub mod final_report;
pub mod foreign;
mod join;
mod line;
mod mirror;
mod note;
pub mod recording;
pub mod settings;
pub mod spawn;
pub mod watch;

pub use board::directory::{FIRST_SPAWNED_ID, JobSpec, LONGEST_ADDRESS, Lineage, MOST_RANKS, node_id};
pub use board::{Job, JobId, full_version};
pub use calls::{call_name, call_names, is_poll, works_anytime};
pub use deaths::Death;
pub use join::{JOB_VARIABLE, Locator};
pub use line::{RankLine, State};
pub use mirror::Image;
pub use settings::Settings;

/// Tutti's version. The launcher and the library of one job must have the same.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long the rank that prints the job's fatal error has to finish.
pub const REPORT_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// The one of `names` that `typed` is a slip of the keyboard away from.
pub fn closest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let slips = |name: &str| strsim::osa_distance(&typed.to_lowercase(), &name.to_lowercase());
    names.into_iter().filter(|name| slips(name) <= (name.len() / 3).min(3)).min_by_key(|name| slips(name))
}
