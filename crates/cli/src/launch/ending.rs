//! How a process ended.

use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exit(u8),
    Signal(i32),
}

impl From<WaitStatus> for Ending {
    fn from(status: WaitStatus) -> Self {
        status.terminating_signal().map_or(Self::Exit(status.exit_status().unwrap_or(1) as u8), Self::Signal)
    }
}

impl Ending {
    pub fn status(self) -> u8 {
        match self {
            Self::Exit(status) => status,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

/// Such as "signal 9 (SIGKILL)".
pub fn signal_name(signal: i32) -> String {
    ExitStatus::from_raw(signal).to_string().replace(':', "")
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exit(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was killed by {}", signal_name(signal)),
        }
    }
}
