//! Runs the binary as a user's shell would.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// A tree with the commands and no library, and a directory to work in.
pub struct Tree {
    pub prefix: PathBuf,
    pub work: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Tree {
    pub fn named(name: &str) -> Self {
        let work = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let prefix = work.path().canonicalize().unwrap().join(name);
        fs::create_dir_all(prefix.join("bin")).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_tutti"), prefix.join("bin/tutti")).unwrap();
        for command in ["mpirun", "mpiexec", "mpicc", "mpicxx", "mpic++"] {
            symlink("tutti", prefix.join("bin").join(command)).unwrap();
        }
        Self { prefix, work }
    }

    pub fn command(&self, script: &str) -> Command {
        let path = format!("{}/bin:{}", self.prefix.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).env_clear().env("PATH", path).current_dir(&self.work).stdin(Stdio::null());
        shell
    }

    pub fn shell(&self, script: &str) -> Outcome {
        let output = self.command(script).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// What a script prints, which must succeed with no complaint.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let outcome = self.shell(script);
        assert!(outcome.status == 0 && outcome.stderr.is_empty(), "{script}: {outcome:?}");
        outcome.stdout
    }

    /// Checks that a script fails with one line that holds `message`.
    #[track_caller]
    pub fn expect_failure(&self, script: &str, status: i32, message: &str) {
        let outcome = self.shell(script);
        let is_explained = outcome.stderr.lines().count() == 1 && outcome.stderr.contains(message);
        assert!(outcome.status == status && is_explained, "{script}: {outcome:?}");
    }
}
