//! `--record`, `--replay` and `--explore`: the runs of a job, and the recording that is made of one.

mod difference;
mod input;
mod runs;

use super::options::{Options, Repetition};
use crate::{Error, Result, say};
use runs::Runs;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tempfile::TempDir;
use tutti_job::recording::file::{self, Header, Reader};
use tutti_job::recording::log::Log;
use tutti_job::recording::{Buffering, Exploration, Kind, Plan, Strategy};

/// A pause may outlast the first run by this much.
const SPARE_PATIENCE: Duration = Duration::from_millis(50);

/// `launch` runs the job once.
pub fn run(options: Options, launch: fn(&Options) -> Result<u8>) -> Result<u8> {
    let Repetition { record, replay, explore } = options.repetition.clone();
    let usual = if options.settings()?.check { Buffering::Checked } else { Buffering::Buffered };
    let ranks = options.groups.iter().map(|group| group.ranks).sum();
    let runs = &mut Runs::new(options, launch, explore.is_some())?;
    match (record, replay, explore) {
        (None, Some(file), None) => replay_from(runs, &file, ranks),
        (Some(file), None, None) => {
            let run = Recorded::make(runs, &file, usual, None)?;
            if run.ranks.is_none() && run.status == 0 {
                say("nothing was recorded, since no rank has started MPI");
            }
            run.save(&file).map(|()| run.status)
        }
        (file, None, Some(most)) => explore_with(runs, &file.unwrap_or_else(new_name), usual, most),
        _ => Err(Error::usage("--replay goes with neither --record nor --explore")),
    }
}

fn new_name() -> PathBuf {
    let names = ["tutti.recording".into()].into_iter().chain((2..).map(|it| format!("tutti-{it}.recording")));
    names.map(PathBuf::from).find(|name| name.symlink_metadata().is_err()).expect("there is no last one")
}

/// `ranks` is 0 if the hosts are to decide.
fn replay_from(runs: &mut Runs, file: &Path, ranks: usize) -> Result<u8> {
    let refuse = |why: String| Error::usage(format!("cannot replay {}: {why}", file.display()));
    let verified =
        Reader::open(file).and_then(|(reader, header)| reader.verify(header.ranks).map(|()| header));
    let header = verified.map_err(|cause| refuse(cause.to_string()))?;
    if ![0, header.ranks].contains(&ranks) {
        return Err(refuse(format!("it was recorded with -n {}, and this job has -n {ranks}", header.ranks)));
    }
    let status = runs.make(&Plan::Replay { file: std::path::absolute(file)?.into() })?;
    if status == 0 && header.status != 0 {
        say(&format!(
            "the replay has succeeded, but the recorded job had ended with status {}",
            header.status
        ));
    }
    Ok(status)
}

fn explore_with(runs: &mut Runs, file: &Path, usual: Buffering, most: usize) -> Result<u8> {
    let (start, natural) =
        (Instant::now(), Exploration { strategy: Strategy::Natural, patience: Duration::ZERO });
    let first = Recorded::make(runs, file, usual, Some(natural))?;
    let patience = start.elapsed() + SPARE_PATIENCE;
    let mut has_choices = first.has_choices()?;
    let (mut number, mut later) = (1, None);
    while later.as_ref().unwrap_or(&first).status == 0 && !runs.is_interrupted() {
        // After the second run, the job has been tried with and without buffering.
        if number == most || number == 2 && !has_choices {
            let why = if number < most { "; the program has left nothing else to choose" } else { "" };
            say(&format!(
                "explore: no failure in {number} {}{why}",
                if number == 1 { "run" } else { "runs" }
            ));
            return Ok(0);
        }
        number += 1;
        let (buffering, strategy) = schedule(number, usual);
        let run = Recorded::make(runs, file, buffering, Some(Exploration { strategy, patience }))?;
        has_choices = has_choices || run.has_choices()?;
        later = Some(run);
    }
    let last = later.as_ref().unwrap_or(&first);
    if last.ranks.is_none() || last.status == 0 {
        return Ok(last.status.max(1));
    }
    last.save(file)?;
    let mut lines = later.as_ref().map_or(Ok(Vec::new()), |later| later.differences_from(&first))?;
    let name = file.to_string_lossy();
    let name = shlex::try_quote(&name).expect("a path holds no NUL");
    lines.push(format!("to run it again, give mpirun --replay {name} in place of --explore"));
    let ending = if runs.is_interrupted() { "was interrupted" } else { "has failed" };
    say(&format!("explore: run {number} of {most} {ending}\n  {}", lines.join("\n  ")));
    Ok(last.status)
}

/// The runs after the first change one thing at a time at first, so that a failure has one cause.
fn schedule(number: usize, usual: Buffering) -> (Buffering, Strategy) {
    // The checker has withheld the sends of the first run.
    let other = if usual == Buffering::Checked { Buffering::Buffered } else { Buffering::Unbuffered };
    let strict = if usual == Buffering::Checked { usual } else { other };
    let strategy = match number {
        2 => return (other, Strategy::Natural),
        3 => Strategy::Latest,
        4 => Strategy::Highest,
        5 => Strategy::Lowest,
        _ => Strategy::Random { seed: number as u64 },
    };
    (if number.is_multiple_of(5) { strict } else { Buffering::Buffered }, strategy)
}

/// A run that is over, with its ranks' logs.
struct Recorded {
    directory: TempDir,
    /// `None` if no rank has started MPI.
    ranks: Option<usize>,
    buffering: Buffering,
    status: u8,
}

fn cannot_record(file: &Path, cause: impl std::fmt::Display) -> Error {
    io::Error::other(format!("cannot record to {}: {cause}", file.display())).into()
}

impl Recorded {
    /// The logs lie beside the `file` that they may become, where every host can write.
    fn make(
        runs: &mut Runs,
        file: &Path,
        buffering: Buffering,
        exploration: Option<Exploration>,
    ) -> Result<Self> {
        if file.metadata().is_ok_and(|it| !it.is_file())
            || file.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(cannot_record(file, "it is not a plain file"));
        }
        let directory = std::path::absolute(file).and_then(|file| {
            tempfile::Builder::new().prefix(".tutti-recording-").tempdir_in(file.parent().unwrap_or(&file))
        });
        let directory = directory.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => cannot_record(file, "its directory does not exist"),
            kind => cannot_record(file, kind),
        })?;
        let status =
            runs.make(&Plan::Record { directory: directory.path().into(), buffering, exploration })?;
        Ok(Self { ranks: Log::job_size(directory.path())?, directory, buffering, status })
    }

    fn log(&self, rank: usize) -> io::Result<Log> {
        Log::read(self.directory.path(), rank, self.ranks.unwrap_or(0))
    }

    fn has_choices(&self) -> io::Result<bool> {
        let has_any = |log: Log| log.choices.iter().any(|(choice, _)| choice.kind != Kind::Finalize);
        (0..self.ranks.unwrap_or(0)).try_fold(false, |found, rank| Ok(found || has_any(self.log(rank)?)))
    }

    /// An earlier recording stays until this one is whole.
    fn save(&self, file: &Path) -> Result<()> {
        let Some(ranks) = self.ranks else { return Ok(()) };
        let (header, whole) = (
            Header { ranks, buffering: self.buffering, status: self.status },
            self.directory.path().join("whole"),
        );
        let choices_of = |rank| Ok(self.log(rank)?.choices.into_iter().map(|(choice, _)| choice).collect());
        File::create(&whole)
            .and_then(|it| file::write(&mut BufWriter::new(it), header, choices_of))
            .and_then(|()| std::fs::rename(&whole, file))
            .map_err(|cause| cannot_record(file, cause))
    }

    fn differences_from(&self, first: &Self) -> io::Result<Vec<String>> {
        let logs = (0..self.ranks.unwrap_or(0)).map(|rank| Ok([first.log(rank)?, self.log(rank)?]));
        let mut lines = difference::describe(logs)?;
        match (first.buffering, self.buffering) {
            (_, Buffering::Unbuffered) => lines.push("no send was buffered, which MPI allows".into()),
            (Buffering::Checked, Buffering::Buffered) => lines.push("short sends were buffered".into()),
            _ => {}
        }

        if lines.is_empty() {
            lines.push(
                "no choice has differed from run 1, so the cause is timing or something outside MPI".into(),
            );
        }
        Ok(lines)
    }
}
