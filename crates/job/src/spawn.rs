//! What a process that spawns a job asks of the launcher that it starts for that.
//!
//! The two talk in messages over a socket, the launcher's standard input. The first is a [`Request`]. If the job fails,
//! the launcher sends the reason. An answer means that the spawn fails with it, and none that the spawn has succeeded
//! already, so that the failure is the parent job's too.

use crate::{Job, Locator};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The launcher's only argument.
pub const OPTION: &str = "--spawned";

/// One program of a job, and the ranks that run it.
#[derive(Debug, Default, PartialEq)]
pub struct App {
    pub ranks: usize,
    /// The program and its arguments. Never empty.
    pub command: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub directory: Option<std::path::PathBuf>,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    /// The job of the process that asks, as that process holds it.
    pub parent: Locator,
    /// The port that the new job connects to in `MPI_Init`.
    pub port: String,
    pub apps: Vec<App>,
}

impl Request {
    /// Words that end in NULs, each list after its length.
    pub fn encode(&self) -> Vec<u8> {
        let number = |number: usize| OsString::from(number.to_string());
        let mut words = self.parent.to_words().map(|word| number(word as usize)).to_vec();
        words.extend([self.port.clone().into(), number(self.apps.len())]);
        for app in &self.apps {
            words.extend([number(app.ranks), app.directory.clone().unwrap_or_default().into()]);
            words.extend([number(app.command.len())].into_iter().chain(app.command.clone()));
            words.push(number(app.variables.len()));
            words.extend(app.variables.iter().cloned().flat_map(<[_; 2]>::from));
        }
        words.iter().flat_map(|word| [word.as_bytes(), b"\0"]).flatten().copied().collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut words = Words(bytes.split(|&byte| byte == 0));
        let parent = Locator::from_words([words.number()?, words.number()?, words.number()?]);
        let port = words.text()?.into_string().ok()?;
        let apps = words.list(|words| {
            let (ranks, directory) = (words.number()? as usize, words.text()?);
            let command = words.list(Words::text).filter(|command| !command.is_empty())?;
            let variables = words.list(|words| words.text().zip(words.text()))?;
            Some(App {
                ranks,
                command,
                variables,
                directory: (!directory.is_empty()).then(|| directory.into()),
            })
        })?;
        Some(Self { parent, port, apps })
    }
}

struct Words<I>(I);

impl<'a, I: Iterator<Item = &'a [u8]>> Words<I> {
    fn text(&mut self) -> Option<OsString> {
        self.0.next().map(|word| OsStr::from_bytes(word).into())
    }

    fn number(&mut self) -> Option<u64> {
        self.text()?.to_str()?.parse().ok()
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}

impl Job {
    /// The socket where the launchers of the jobs that this one spawns report to its supervisor.
    pub fn offspring_socket(&self) -> String {
        format!("tutti-job-{:016x}", self.id().random)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_arrives_as_it_was_or_not_at_all() {
        let command = [&b"./a b"[..], b"", b":", b"\xff"].map(|word| OsStr::from_bytes(word).into()).into();
        let app =
            App { ranks: 3, command, variables: vec![("A".into(), "".into())], directory: Some("/".into()) };
        let plain = App { ranks: 1, command: vec!["b".into()], ..App::default() };
        let request =
            Request { parent: Locator::from_words([1, 2, 3]), port: "p".into(), apps: vec![app, plain] };
        let bytes = request.encode();
        assert_eq!(Request::decode(&bytes), Some(request));
        assert!((0..bytes.len() - 1).all(|len| Request::decode(&bytes[..len]).is_none()));
    }
}
