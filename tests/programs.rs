//! Makes a test of each program in `mpi/`, for each rank count and variant that it names.
//! `README.md` describes the header lines.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, LazyLock};
use std::{env, fs, io};

use libtest_mimic::{Arguments, Trial};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tutti_tests::{Program, programs_dir, run};

fn main() -> ExitCode {
    let mut sources: Vec<_> =
        fs::read_dir(programs_dir()).unwrap().map(|entry| entry.unwrap().path()).collect();
    let is_source = |extension: &OsStr| ["c", "cpp", "f", "f90"].iter().any(|known| extension == *known);
    sources.retain(|path| path.extension().is_some_and(is_source));
    sources.sort();
    let trials = sources.iter().flat_map(|source| trials(source)).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trials(source: &Path) -> Vec<Trial> {
    let text = fs::read_to_string(source).unwrap();
    let name = source.file_stem().unwrap().display();
    let rank_counts = header(&text, "ranks");
    assert!(!rank_counts.is_empty(), "{} has no line like /* ranks: 1 2 5 */", source.display());
    let variants = header(&text, "variants");

    let source = source.to_owned();
    let program = Arc::new(LazyLock::new(|| Program::compile(source)));
    let mut trials = Vec::new();
    for ranks in rank_counts {
        let ranks = ranks.parse().expect("a rank count");
        for variant in [None].into_iter().chain(variants.iter().cloned().map(Some)) {
            let program = program.clone();
            let suffix = variant.as_ref().map_or(String::new(), |variant| format!("/{variant}"));
            trials.push(Trial::test(format!("{name}/{ranks}{suffix}"), move || {
                let mut command = program.on(ranks);
                if let Some(variant) = variant {
                    vary(&mut command, &variant);
                }
                let outcome = run(command.stdin(Stdio::null()));
                let passed =
                    outcome.status.success() && outcome.stdout.is_empty() && outcome.stderr.is_empty();
                if passed { Ok(()) } else { Err(outcome.into()) }
            }));
        }
    }
    trials
}

/// The words of the line `/* key: words */`, or in Fortran `! key: words`.
fn header(text: &str, key: &str) -> Vec<String> {
    let mut comments = text.lines().filter_map(|line| line.strip_prefix("! ").or(line.strip_prefix("/* ")));
    let words =
        comments.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim_end_matches("*/")));
    words.unwrap_or_default().split_whitespace().map(String::from).collect()
}

fn vary(command: &mut Command, variant: &str) {
    if let Some((name, value)) = variant.split_once('=') {
        command.env(name, value);
    } else {
        assert_eq!(variant, "seccomp", "a variant is NAME=value or seccomp");
        deny_cross_process_copies(command);
    }
}

/// Does what the default profiles of older container runtimes do.
fn deny_cross_process_copies(command: &mut Command) {
    let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev].map(|call| (call, Vec::new()));
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter =
        SeccompFilter::new(calls.into(), SeccompAction::Allow, refuse, env::consts::ARCH.try_into().unwrap());
    let filter: BpfProgram = filter.and_then(TryInto::try_into).unwrap();
    // SAFETY: between fork and exec the closure makes two system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error()))
    };
}
