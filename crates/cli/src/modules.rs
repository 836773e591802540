//! Fortran's modules, which only the compiler that wrote them can read. They are built on first use, and kept.

use crate::tree::{Tree, which};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};
use tutti_sys::hash::stable_hash;

/// The code that a compiler makes for the modules is in this static library.
pub const LIBRARY: &str = "mpi_modules";

struct Build<'a> {
    compiler: &'a [OsString],
    /// Each file's name and text.
    sources: Vec<(&'static str, Vec<u8>)>,
}

/// The directory with the modules for `compiler`, which is a command of one word or more.
pub fn directory(tree: &Tree, compiler: &[OsString]) -> io::Result<PathBuf> {
    let directory = find_or_build(tree, compiler)?;
    if let [program] = compiler {
        // A cache that cannot be changed stays as it is.
        give_name(&directory, program.as_ref()).ok();
    }
    Ok(directory)
}

/// Links the compiler's name to its modules, which is how pkg-config finds them.
///
/// Everybody shares the link, so it stays with the compiler that has it, which a file beside it names.
fn give_name(directory: &Path, program: &Path) -> io::Result<()> {
    let (Some(name), Some(key)) = (program.file_name(), directory.file_name()) else { return Ok(()) };
    let link = directory.with_file_name(name);
    if fs::read_link(&link).is_ok_and(|target| target == key) {
        return Ok(());
    }
    let (record, on_path) = (link.with_added_extension("compiler"), which(name));
    let path = std::path::absolute(on_path.as_deref().filter(|_| program == name).unwrap_or(program))?;
    let holder = fs::read(&record).ok().filter(|_| link.exists()).map(|path| OsString::from_vec(path).into());
    let rival = holder.into_iter().chain(on_path).find_map(|path: PathBuf| path.canonicalize().ok());
    if rival.is_some_and(|rival| !path.canonicalize().is_ok_and(|this| this == rival)) {
        return Ok(());
    }
    fs::write(record, path.as_os_str().as_bytes())?;
    // A build that is under way never finds the link missing.
    let new = link.with_added_extension(format!("new-{}", std::process::id()));
    symlink(key, &new)?;
    fs::rename(new, link)
}

fn find_or_build(tree: &Tree, compiler: &[OsString]) -> io::Result<PathBuf> {
    let version = command(compiler)?.arg("--version").stderr(Stdio::null()).output()?.stdout;
    let says = |words: &str| String::from_utf8_lossy(&version).contains(words);
    // The library reads the array descriptors of these two. Others pass addresses.
    let buffers = if says("GNU Fortran") || says("flang") { "descriptors" } else { "addresses" };
    let f08 = if says("GNU Fortran") { "gfortran" } else { buffers };
    let mut files = vec![(buffers, "mpi_f08_types.f90"), ("", "mpi.f90"), (f08, "mpi_f08.f90")];
    files.extend([("", "mpi_ext.f90"), ("", "mpi_f08_ext.f90")]);
    files.extend(says("GNU Fortran").then_some(("gfortran", "mpif.h")));
    let read = |(variant, name)| Ok((name, fs::read(tree.include().join("tutti").join(variant).join(name))?));
    let build = Build { compiler, sources: files.into_iter().map(read).collect::<io::Result<_>>()? };

    let key = format!("{:016x}", stable_hash((&version, &compiler[1..], &build.sources)));
    let own = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let own = own.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|cache| cache.join("tutti/fortran"));
    let caches = || [tree.lib().join("fortran")].into_iter().chain(own.clone());
    if let Some(built) = caches().map(|cache| cache.join(&key)).find(|directory| directory.is_dir()) {
        return Ok(built);
    }
    let open = |cache: PathBuf| {
        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("lock"))).ok()?;
        Some((cache.join(&key), lock))
    };
    let (directory, lock) = caches().find_map(open).ok_or_else(|| {
        io::Error::other(
            "neither the installation nor ~/.cache can be written to: name a directory in XDG_CACHE_HOME",
        )
    })?;
    // The lock only saves work under `make -j`, so a file system without locks is no obstacle.
    lock.lock().ok();
    if !directory.is_dir() {
        build.publish(&directory)?;
    }
    Ok(directory)
}

/// The compiler's command, which works in any directory.
fn command(compiler: &[OsString]) -> io::Result<Command> {
    let program = Path::new(&compiler[0]);
    let is_path = program.components().count() > 1;
    let mut command = Command::new(if is_path { std::path::absolute(program)? } else { program.into() });
    command.args(&compiler[1..]).stdin(Stdio::null());
    Ok(command)
}

impl Build<'_> {
    /// The directory appears whole or not at all.
    fn publish(&self, directory: &Path) -> io::Result<()> {
        let work = directory.with_extension(format!("new-{}", std::process::id()));
        fs::create_dir_all(&work)?;
        let published = self.compile(&work).and_then(|()| fs::rename(&work, directory));
        fs::remove_dir_all(&work).ok();
        if directory.is_dir() { Ok(()) } else { published }
    }

    fn compile(&self, work: &Path) -> io::Result<()> {
        self.sources.iter().try_for_each(|(name, text)| fs::write(work.join(name), text))?;
        let mut archiver = Command::new("ar");
        archiver.arg("rcs").arg(format!("lib{LIBRARY}.a"));
        for (name, _) in self.sources.iter().filter(|(name, _)| name.ends_with(".f90")) {
            run(command(self.compiler)?.args(["-c", "-O2", "-fPIC", name]), work)?;
            archiver.arg(Path::new(name).with_extension("o"));
        }
        run(&mut archiver, work)
    }
}

fn run(command: &mut Command, directory: &Path) -> io::Result<()> {
    const LINES_SHOWN: usize = 8;
    let output = command.current_dir(directory).output()?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint: Vec<_> = complaint.lines().take(LINES_SHOWN).collect();
    Err(io::Error::other(format!("{} failed:\n{}", command.get_program().display(), complaint.join("\n"))))
}
