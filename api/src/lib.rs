//! The table of MPI's functions and constants, parsed. `README.md` describes its format.
//!
//! The table is part of the source, so a mistake in it is a panic that stops the build.

pub mod constant;
pub mod fortran;
pub mod function;
pub mod kind;

use constant::Constants;
use function::Function;

const CHAPTERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/chapters.rs"));

pub struct Api {
    pub constants: Constants,
    /// Every function that is exported, in the order of their numbers.
    pub functions: Vec<Function>,
}

impl Api {
    pub fn load() -> Self {
        let constants = Constants::parse(include_str!("../constants.txt"));
        let kinds = kind::parse(include_str!("../kinds.txt"), &constants);
        let functions = function::parse(CHAPTERS, &kinds).unwrap_or_else(|mistake| panic!("{mistake}"));
        Self { constants, functions }
    }

    pub fn functions_in(&self, abi: &str) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter(move |function| function.is_in(abi))
    }

    /// The name of the function that the status board shows as `number`.
    pub fn call_name(&self, number: u32) -> Option<&str> {
        self.functions.iter().find(|function| function.number == number).map(|function| &*function.name)
    }
}

/// The lines that are neither empty nor comments, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| line.trim_start().starts_with(|first| first != '#'))
}
