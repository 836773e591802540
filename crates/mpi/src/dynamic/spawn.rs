//! Spawning: the root starts a launcher for the new job, whose ranks connect to a port of the root's in `MPI_Init`.

use super::arguments::{Arguments, Text, info_of, to_os};
use super::connection::Connection;
use super::port::{self, Port};
use super::{check_root, share};
use crate::coll::team;
use crate::comm::Comm;
use crate::lock::{self, Guarded};
use crate::{Arg, Class, Handle, Input, Output, Result, alloc_kinds, world};
use std::cell::Cell;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use std::time::{Duration, Instant};
use std::{fs, io};
use tutti_job::spawn::{App, Hosts, OPTION, Request};
use tutti_job::{FIRST_SPAWNED_ID, MOST_RANKS};

/// How long a launcher has to say why its job has failed.
const EXPLANATION_PATIENCE: Duration = Duration::from_secs(5);
/// The info keys that stand for settings.
const SETTINGS: [(&str, &str); 2] = [
    ("mpi_initial_errhandler", "TUTTI_INITIAL_ERRHANDLER"),
    (alloc_kinds::PROVIDED, "TUTTI_MEMORY_ALLOC_KINDS"),
];

/// Its handle may come to name another communicator, but not its context.
static PARENT: Guarded<Cell<Option<(Handle, tutti_engine::Context)>>> = guarded!(Cell::new(None));

/// The most processes, up to `most`, that a list of the form `a,a:b,a:b:c` allows. None if it is not of that form.
fn soft_limit(list: &str, most: i64) -> Option<i64> {
    let best_of = |triplet: &str| {
        let numbers = triplet.split(':').map(|it| it.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, step) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [only] => (only, only, 1),
            [first, last] => (first, last, 1),
            [first, last, step] if step != 0 => (first, last, step),
            _ => return None,
        };
        let (low, high) = if step > 0 { (first, last) } else { (last, first) };
        let best = high.min(most) - (high.min(most) - first).rem_euclid(step);
        Some(if best >= low { best } else { 0 })
    };
    list.split(',').try_fold(0, |best, triplet| Some(best.max(best_of(triplet)?)))
}

/// What the launcher is to start for one command and where, and how many processes were asked for.
struct AppContext {
    app: App,
    hosts: Hosts,
    asked: usize,
}

fn app(command: Arg<Text>, argv: Arguments, maxprocs: Arg<i32>, info: Arg<Handle>) -> Result<AppContext> {
    let (mut program, asked, info) = (to_os(command.read()?), maxprocs.value, info_of(info)?);
    ensure!(asked > 0, Arg, "{} is {asked}, but must be at least 1", maxprocs.name);
    let hint =
        |key: &str| info.as_ref()?.lookup(key.as_bytes()).map(|value| OsStr::from_bytes(&value).to_owned());
    let list = hint("host").map(|list| Hosts::List(list.to_string_lossy().into()));
    let hosts = list.or_else(|| hint("hostfile").map(Hosts::File)).unwrap_or(Hosts::Here);
    let mut ranks = i64::from(asked);
    if let Some(soft) = hint("soft") {
        ranks = soft_limit(&soft.to_string_lossy(), ranks).ok_or_else(|| {
            error!(InfoValue, "soft is {soft:?} in info, but must be a list such as 2,4:10:2")
        })?;
        ensure!(ranks > 0, Spawn, "soft is {soft:?} in info, which allows no number from 1 to {asked}");
    }
    let found = |path| std::env::split_paths(&path).map(|it| it.join(&program)).find(|it| it.is_file());
    if let Some(Ok(path)) = hint("path").and_then(found).map(std::path::absolute) {
        program = path.into();
    }
    let mut variables: Vec<_> =
        SETTINGS.iter().filter_map(|&(key, name)| Some((name.into(), hint(key)?))).collect();
    for entry in
        hint("env").unwrap_or_default().as_bytes().split(|&byte| byte == b'\n').filter(|it| !it.is_empty())
    {
        let at = entry.iter().position(|&byte| byte == b'=').filter(|&at| at > 0).ok_or_else(|| {
            error!(
                InfoValue,
                "env has the line {:?} in info, but must have NAME=VALUE",
                OsStr::from_bytes(entry)
            )
        })?;
        variables.push((OsStr::from_bytes(&entry[..at]).into(), OsStr::from_bytes(&entry[at + 1..]).into()));
    }
    let command = [program].into_iter().chain(argv.read()).collect();
    let app = App { ranks: ranks as usize, command, variables, inherited: None, directory: hint("wdir") };
    Ok(AppContext { app, hosts, asked: asked as usize })
}

/// The launcher of this library's tree. Code from the archive has no tree, and takes that of the job's launcher.
fn mpirun() -> io::Result<PathBuf> {
    let job = world::job();
    if tutti_sys::modules::is_from_archive() {
        return match job.is_supervised() {
            true => Ok(fs::read_link(format!("/proc/{}/exe", job.launcher_pid()))?.with_file_name("mpirun")),
            false => {
                Err(io::Error::other("a program that is linked with libmpi.a can spawn only under mpirun"))
            }
        };
    }
    let library = tutti_sys::host::own_library()?;
    // Open MPI's face lies deeper in `lib` than the others.
    let lib = library.ancestors().find(|directory| directory.ends_with("lib"));
    let lost = || io::Error::other(format!("{} is not in an installed tree", library.display()));
    Ok(lib.ok_or_else(lost)?.with_file_name("bin/mpirun"))
}

/// The root's socket to the launcher of a job that has yet to connect.
struct Launcher(UnixStream);

impl Launcher {
    fn start(request: &Request) -> io::Result<Self> {
        tutti_sys::stdio::reserve_descriptors();
        let (path, (ours, theirs)) = (mpirun()?, UnixStream::pair()?);
        let mut command = Command::new(&path);
        command.arg(OPTION).stdin(OwnedFd::from(theirs));
        // The process ends at once, and leaves the work to a fork. The program may reap it first, or ignore children.
        lock::unlocked(move || command.spawn().map(|mut first| drop(first.wait())))
            .map_err(|cause| io::Error::other(format!("cannot run {}: {cause}", path.display())))?;
        Connection { socket: ours.as_fd(), deadline: None }.send(&request.encode())?;
        Ok(Self(ours))
    }

    /// Why the job has failed. Asking keeps that failure from ending this job too.
    fn explanation(&self) -> Option<String> {
        let connection =
            Connection { socket: self.0.as_fd(), deadline: Some(Instant::now() + EXPLANATION_PATIENCE) };
        connection.send(&[]).ok()?;
        connection.receive().ok().map(|reason| String::from_utf8_lossy(&reason).into())
    }
}

/// The first of `count` network ids for a new job. They follow those of the jobs that this process has spawned before, from a
/// random start, so that those of another spawner are unlikely to be among them.
fn take_net_ids(count: usize) -> io::Result<u32> {
    static NEXT: Guarded<Cell<Option<u64>>> = guarded!(Cell::new(None));
    const LAST_START: u64 = u32::MAX as u64 - MOST_RANKS as u64;
    let first = match NEXT.get().filter(|&next| next <= LAST_START) {
        Some(next) => next,
        None => {
            u64::from(FIRST_SPAWNED_ID)
                + tutti_sys::host::random()? % (LAST_START - u64::from(FIRST_SPAWNED_ID))
        }
    };
    NEXT.set(Some(first + count as u64));
    Ok(first as u32)
}

/// Starts the job, and waits for its rank 0 to call.
fn launch(apps: Vec<(App, Hosts)>, launcher: &mut Option<Launcher>) -> io::Result<OwnedFd> {
    let (port, program) = (Port::open()?, apps[0].0.command[0].clone());
    let first_net_id = take_net_ids(apps.iter().map(|(app, _)| app.ranks).sum())?;
    let request = Request { parent: world::job().locator()?, port: port.name.clone(), first_net_id, apps };
    let socket = launcher.insert(Launcher::start(&request)?).0.as_fd();
    port.next_client(None, Some(socket))?.ok_or_else(|| {
        let reason = launcher.take().and_then(|launcher| launcher.explanation());
        io::Error::other(
            reason.unwrap_or_else(|| format!("{} has ended without calling MPI_Init", program.display())),
        )
    })
}

/// `read` gives the root's arguments.
fn start(
    comm: &Comm,
    root: i32,
    errcodes: &mut dyn Output<std::result::Result<(), Class>>,
    read: impl FnOnce() -> Result<Vec<AppContext>>,
) -> Result<Handle> {
    let (root, mut apps, mut launcher) = (check_root(comm, root)?, Vec::new(), None);
    let counts = share(&team::blocking(comm), root, || {
        let asked = read()?;
        let counts = asked.iter().flat_map(|it| [it.app.ranks as u64, it.asked as u64]).collect();
        apps.extend(asked.into_iter().map(|it| (it.app, it.hosts)));
        Ok(counts)
    })?;
    let reach = || launch(std::mem::take(&mut apps), &mut launcher).map_err(|cause| error!(Spawn, "{cause}"));
    let children = port::meet(comm, root, Class::Spawn, reach);
    launcher.filter(|_| children.is_err()).and_then(|launcher| launcher.explanation());
    if !errcodes.is_ignored() {
        let is_started =
            counts.chunks(2).flat_map(|it| (0..it[1]).map(|index| children.is_ok() && index < it[0]));
        errcodes.fill(is_started.map(|is_started| if is_started { Ok(()) } else { Err(Class::Spawn) }))?;
    }
    Ok(children?.handle())
}

pub fn spawn(
    (command, argv, maxprocs, info): (Arg<Text>, Arguments, Arg<i32>, Arg<Handle>),
    root: i32,
    comm: &Comm,
    errcodes: &mut dyn Output<std::result::Result<(), Class>>,
) -> Result<Handle> {
    start(comm, root, errcodes, || Ok(vec![app(command, argv, maxprocs, info)?]))
}

pub fn spawn_multiple(
    count: i32,
    (commands, argvs): (&dyn Input<Text>, Option<&dyn Input<Arguments>>),
    (maxprocs, infos): (&dyn Input<i32>, &dyn Input<Handle>),
    root: i32,
    comm: &Comm,
    errcodes: &mut dyn Output<std::result::Result<(), Class>>,
) -> Result<Handle> {
    fn items<T>(array: &dyn Input<T>, len: usize) -> Result<impl Iterator<Item = Arg<T>>> {
        Ok(array.read(len)?.into_iter().map(|value| Arg { name: array.name(), value }))
    }
    start(comm, root, errcodes, || {
        ensure!(count > 0, Arg, "count is {count}, but must be at least 1");
        let len = count as usize;
        let argvs = argvs.map(|argvs| argvs.read(len)).transpose()?;
        let argv = |index: usize| argvs.as_ref().map_or(Arguments::NONE, |argvs| argvs[index]);
        let rows = items(commands, len)?.zip(items(maxprocs, len)?).zip(items(infos, len)?).enumerate();
        rows.map(|(index, ((command, maxprocs), info))| app(command, argv(index), maxprocs, info)).collect()
    })
}

/// For `MPI_Init`: connects a job that was spawned to its parents.
pub(crate) fn meet_parent() -> Result {
    // If the parents are on another host, the launcher has a socket of that name here.
    let Some(name) = world::job().parent_socket().map(port::on_this_host) else { return Ok(()) };
    let everybody = Comm::find(Comm::WORLD).expect("MPI_Init has made it");
    let parent = port::meet(&everybody, 0, Class::Spawn, || port::call(&name, None))?;
    parent.set_name(c"MPI_COMM_PARENT");
    PARENT.set(Some((parent.handle(), parent.context())));
    Ok(())
}

/// Null once it has been freed or disconnected.
pub fn parent() -> Handle {
    let is_live = |&(handle, context): &_| Comm::find(handle).is_some_and(|found| found.context() == context);
    PARENT.get().filter(is_live).map_or(Handle::NULL, |(handle, _)| handle)
}

#[cfg(test)]
mod tests {
    use super::soft_limit;

    #[test]
    fn a_soft_list_gives_its_greatest_number_in_reach() {
        let cases =
            [("3", 5, 3), ("7", 5, 0), ("0:9", 5, 5), ("2:10:2,7", 7, 7), ("2:10:2", 7, 6), ("9:1:-3", 8, 6)];
        cases.iter().for_each(|&(list, most, best)| assert_eq!(soft_limit(list, most), Some(best), "{list}"));
        ["", "a", "1:2:0", "1:2:3:4"].iter().for_each(|list| assert_eq!(soft_limit(list, 5), None));
    }
}
