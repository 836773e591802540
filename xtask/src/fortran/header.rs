//! `mpif.h`. It reads the same in fixed and in free form: statements lie in columns 7 to 72, and none is continued.

use super::{Constant, declarations};
use std::collections::BTreeSet;
use tutti_api::fortran::{Argument, Binding, Face, Role};

const LAST_COLUMN: usize = 72;

pub fn portable(constants: &[Constant]) -> String {
    include_str!("mpif.h")
        .replace("@CONSTANTS@\n", &declarations(constants, Face::Classic))
        .replace("@COMMON@\n", COMMON)
}

/// What the module `mpi` declares in the same words.
pub const COMMON: &str = include_str!("common.h");

/// gfortran refuses calls of one external procedure whose arguments differ in type or rank, unless an interface tells it
/// not to look.
///
/// The interfaces are generic, and their procedures have other names, so that a program can still declare `MPI_SEND`
/// external, or define it for profiling.
pub fn unchecked_interfaces(bindings: &[Binding]) -> String {
    let takes_any =
        |it: &Argument| it.is_array() || matches!(it.role, Role::Buffer(_) | Role::DetachedBuffer);
    let chosen = bindings.iter().filter(|it| it.is_in(Face::Classic) && it.dummies().any(takes_any));
    // An interface would have to give the ranks of these strings, which are always the same.
    let chosen = chosen.filter(|it| !it.has(Role::ErrorCodes));
    let (mut counts, mut text) = (BTreeSet::new(), String::new());
    for (number, binding) in chosen.enumerate() {
        let name = binding.function.name.to_uppercase();
        let mut strings: Vec<_> = binding.dummies().map(Argument::has_length).collect();
        strings.push(false);
        let (count, symbol) = (strings.len(), name.to_lowercase());
        let bound = format!("      PROCEDURE(MPI_{count}_),BIND(C,NAME='{symbol}_')::MPI_{number}");
        if bound.len() <= LAST_COLUMN && !strings.contains(&true) {
            counts.insert(count);
            text += &format!(
                "{bound}\n      INTERFACE {name}\n      PROCEDURE MPI_{number}\n      END INTERFACE\n"
            );
        } else {
            text += &format!("      INTERFACE\n{}      END INTERFACE\n", body(&name, &strings, ""));
        }
    }
    let bodies = counts.iter().map(|&count| body(&format!("MPI_{count}_"), &vec![false; count], "BIND(C)"));
    format!(
        "\n! These let gfortran pass any type and rank.\n      ABSTRACT INTERFACE\n{}      END INTERFACE\n{text}",
        bodies.collect::<String>()
    )
}

/// `strings` tells for each argument whether it is one.
fn body(name: &str, strings: &[bool], binding: &str) -> String {
    let letters = |wanted: &[bool]| {
        let chosen = ('A'..).zip(strings).filter(|(_, is_string)| wanted.contains(is_string));
        chosen.map(|(letter, _)| letter.to_string()).collect::<Vec<_>>().join(",")
    };
    let (all, unchecked) = (letters(&[false, true]), letters(&[false]));
    let characters =
        if all == unchecked { String::new() } else { format!("      CHARACTER(*) {}\n", letters(&[true])) };
    format!(
        "      SUBROUTINE {name}({all}){binding}\n      USE,INTRINSIC::ISO_C_BINDING,ONLY:C_INT\n\
         !GCC$ ATTRIBUTES NO_ARG_CHECK::{unchecked}\n      INTEGER(C_INT) {unchecked}\n{characters}      END SUBROUTINE\n"
    )
}
