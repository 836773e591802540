//! Links one ABI's shared object from the static library, which holds every ABI.

use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tutti_api::Api;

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

/// `nodelete` keeps `dlclose` from unmapping code that a thread or an exit handler still needs.
const OPTIONS: &str =
    "-Wl,--gc-sections,--as-needed,--no-undefined,-O1,--hash-style=gnu,-z,nodelete,-z,noexecstack,-z,relro";
const SYSTEM_LIBRARIES: [&str; 5] = ["-lgcc_s", "-lpthread", "-lrt", "-ldl", "-lm"];

/// Links the library in the directory `built`, unless it is up to date, and tells its path.
pub fn shared_object(api: &Api, library: &Library, built: &Path) -> Result<PathBuf> {
    let (archive, output) = (built.join("libtutti_abi.a"), built.join(library.soname));
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    if modified(&output) > modified(&archive).max(modified(&env::current_exe()?)) {
        return Ok(output);
    }

    // Each entry point gets two public names. What they do not reach, such as the other ABIs, is dropped.
    let mut script = format!("EXTERN(TUTTI_ON_LOAD {})\n", library.symbols.join(" "));
    let mut exported = library.symbols.join("; ");
    for function in &api.functions {
        let (name, symbol) = (&function.name, function.symbol(library.abi));
        script += &format!("EXTERN({symbol}) {name} = {symbol}; P{name} = {symbol};\n");
        exported += &format!("; {name}; P{name}");
    }
    script += &format!("VERSION {{ {{ global: {exported}; local: *; }}; }}\n");
    let [script_path, unfinished] = ["ld", "new"].map(|extension| output.with_added_extension(extension));
    fs::write(&script_path, script)?;

    let mut linker = Command::new("cc");
    linker.args(["-shared", OPTIONS, &format!("-Wl,-soname,{}", library.soname), "-o"]);
    crate::run(linker.args([&unfinished, &script_path, &archive]).args(SYSTEM_LIBRARIES))?;
    fs::rename(unfinished, &output)?;
    Ok(output)
}
