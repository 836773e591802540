//! Embeds every chapter of the table, so that a new one needs only its file.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let directory = env::current_dir()?;
    println!("cargo::rerun-if-changed={}", directory.display());
    let mut names = Vec::new();
    for file in fs::read_dir(&directory)? {
        names.push(file?.file_name().display().to_string());
    }
    names.retain(|name| name.ends_with(".api"));
    names.sort();
    let rows = names.iter().map(|name| format!("({name:?}, include_str!({:?})),", directory.join(name)));
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&out).join("chapters.rs"), format!("&[{}]", rows.collect::<String>()))
}
