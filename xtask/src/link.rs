//! Links one ABI's shared object from the static library, which holds every ABI.

use crate::fortran;
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tutti_api::Api;
use tutti_api::function::Function;

pub struct Library {
    abi: &'static str,
    soname: &'static str,
    /// What it exports besides the table's functions.
    symbols: &'static [&'static str],
}

pub const MPICH: Library = Library {
    abi: "mpich",
    soname: crate::SONAME,
    symbols: &[
        "MPIR_Dup_fn",
        "MPI_UNWEIGHTED",
        "MPI_WEIGHTS_EMPTY",
        "MPI_F_STATUS_IGNORE",
        "MPI_F_STATUSES_IGNORE",
        "MPI_F08_STATUS_IGNORE",
        "MPI_F08_STATUSES_IGNORE",
        "MPI_T_PVAR_ALL_HANDLES",
    ],
};

pub const STANDARD: Library = Library { abi: "standard", soname: crate::STANDARD_SONAME, symbols: &[] };

/// `nodelete` keeps `dlclose` from unmapping code that a thread or an exit handler still needs.
const OPTIONS: &str =
    "-Wl,--gc-sections,--as-needed,--no-undefined,-O1,--hash-style=gnu,-z,nodelete,-z,noexecstack,-z,relro";
const SYSTEM_LIBRARIES: [&str; 5] = ["-lgcc_s", "-lpthread", "-lrt", "-ldl", "-lm"];

/// Links the library in the directory `built`, and tells its path.
pub fn shared_object(api: &Api, library: &Library, built: &Path) -> Result<PathBuf> {
    // Each entry point gets two public names. What they do not reach, such as the other ABIs, is dropped.
    let twins =
        |it: &Function| ["", "P"].map(|prefix| (format!("{prefix}{}", it.name), it.symbol(library.abi)));
    let aliases: Vec<_> = api.functions_in(library.abi).flat_map(twins).collect();
    let symbols = [library.symbols.join(" "), fortran::private_symbols(api, library.abi).join(" ")].join(" ");
    link(&built.join(library.soname), &[&built.join("libtutti_abi.a")], &aliases, &symbols)
}

/// The same for the Fortran library, which needs the C library.
pub fn fortran_object(api: &Api, c_library: &Path, built: &Path) -> Result<PathBuf> {
    let inputs = [&built.join("libtutti_fortran.a"), c_library];
    link(&built.join(crate::FORTRAN_SONAME), &inputs, &fortran::aliases(api), fortran::VARIABLES)
}

/// Links `output`, unless it is up to date. It exports `symbols`, which are words, and each alias for a symbol.
fn link(output: &Path, inputs: &[&Path], aliases: &[(String, String)], symbols: &str) -> Result<PathBuf> {
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    if modified(output) > modified(inputs[0]).max(modified(&env::current_exe()?)) {
        return Ok(output.into());
    }
    let mut script = format!("EXTERN(TUTTI_ON_LOAD {symbols})\n");
    script.extend(aliases.iter().map(|(name, symbol)| format!("EXTERN({symbol}) {name} = {symbol};\n")));
    let exported: Vec<_> =
        symbols.split_whitespace().chain(aliases.iter().map(|(name, _)| &**name)).collect();
    script += &format!("VERSION {{ {{ global: {}; local: *; }}; }}\n", exported.join("; "));
    let [script_path, unfinished] = ["ld", "new"].map(|extension| output.with_added_extension(extension));
    fs::write(&script_path, script)?;

    let mut linker = Command::new("cc");
    linker.args(["-shared", OPTIONS, "-Xlinker", "-soname", "-Xlinker"]).args(output.file_name());
    // Another of Tutti's libraries is found beside this one.
    linker.args((inputs.len() > 1).then_some("-Wl,--enable-new-dtags,-rpath,$ORIGIN"));
    crate::run(linker.arg("-o").args([&unfinished, &script_path]).args(inputs).args(SYSTEM_LIBRARIES))?;
    fs::rename(unfinished, output)?;
    Ok(output.into())
}
