//! Makes ranks load Tutti, whichever MPI they were linked with.

use crate::tree::Tree;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// `LD_AUDIT` does the work; see the crate `tutti-loader`. `LD_LIBRARY_PATH` serves a rank that unsets it.
pub fn substitute(variables: &mut BTreeMap<OsString, OsString>, tree: &Tree, command: &[OsString]) {
    let mut lead = |name: &str, path: &Path| {
        let list = variables.entry(name.into()).or_default();
        // A rank that spawns has it already.
        if env::split_paths(list).next().as_deref() != Some(path) {
            // An empty entry would stand for the working directory.
            let separator = if list.is_empty() { "" } else { ":" };
            *list = [path.as_os_str(), list].join(OsStr::new(separator));
        }
    };
    lead("LD_LIBRARY_PATH", &tree.sonames());
    let loader = tree.sonames().join(tutti_loader::FILE);
    if loader.exists() {
        lead("LD_AUDIT", &loader);
    }
    // At exit Valgrind has the C library free its memory, which with an auditor it reports as two invalid frees.
    if command.iter().any(|word| Path::new(word).ends_with("valgrind")) {
        let options = variables.entry("VALGRIND_OPTS".into()).or_default();
        *options = [OsStr::new("--run-libc-freeres=no"), options].join(OsStr::new(" "));
    }
}
