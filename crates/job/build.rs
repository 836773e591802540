//! Lists the names of the MPI calls, by the numbers that ranks show on the status board.

use std::path::PathBuf;
use std::{env, fs, io};
use tutti_api::function::Function;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let api = tutti_api::Api::load();
    let last = api.functions.iter().map(|function| function.number).max().unwrap_or(0);
    // One text, since a table of pointers would be relocated at every launch.
    let names: Vec<_> = (0..=last).map(|number| api.call_name(number).unwrap_or("")).collect();
    let flags = |is_set: fn(&Function) -> bool| {
        let mut flags = vec![0; names.len()];
        api.functions.iter().for_each(|function| flags[function.number as usize] = is_set(function).into());
        flags
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("anytime"), flags(|function| function.anytime))?;
    fs::write(out.join("polls"), flags(Function::is_poll))?;
    let mut starts = vec![0];
    names.iter().for_each(|name| starts.push(starts[starts.len() - 1] + name.len() + 1));
    fs::write(out.join("starts.rs"), format!("{starts:?}"))?;
    fs::write(out.join("calls.txt"), names.join("\n"))
}
