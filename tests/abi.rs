//! The library and its header against the API table.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use tutti_api::Api;
use tutti_api::constant::Role;
use tutti_api::function::{Function, Mode, Parameter, Shape};
use tutti_api::kind::Family;
use tutti_tests::{Program, prefix, run, tool};

#[test]
fn the_library_exports_the_table_and_its_twins_and_nothing_else() {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--format=posix"]).arg(prefix().join("lib/libmpi.so"));
    let listing = run(&mut nm).expect_success().stdout;
    let mut exported: BTreeSet<_> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    for Function { name, .. } in Api::load().functions {
        assert!(
            exported.remove(&*name) && exported.remove(&*format!("P{name}")),
            "{name} or its twin is missing"
        );
    }
    exported.retain(|name| !name.starts_with("tutti_mpich_fortran_"));
    // What is left is what the header declares outside the table.
    let header = include_str!("../api/include/mpich.h");
    let declarations = header.lines().filter(|line| line.starts_with("extern ") || line.starts_with("int "));
    let declared = declarations.filter_map(|line| line.split([';', '(']).next()?.rsplit([' ', '*']).next());
    assert_eq!(exported, declared.collect());
}

#[test]
fn the_header_is_clean_in_every_dialect() {
    let api = Api::load();
    let uses: String = api.constants.distinct().map(|(_, it)| format!("(void){};\n", it.name)).collect();
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("uses");
    let text = format!(
        "#include <mpi.h>\n#include <mpi.h>\n#if MPI_VERSION != 5 || MPI_MAX_ERROR_STRING < 1\n#error\n#endif\n\
         int main(void) {{\n{uses} MPI_Waitall(0, 0, MPI_STATUSES_IGNORE);\n\
         return MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, 0, 0); }}\n"
    );
    fs::write(&source, text).unwrap();
    let c = ["c89", "c99", "c11", "c17", "c2x"].map(|dialect| ("mpicc", "-xc", dialect));
    let cxx = ["c++98", "c++11", "c++14", "c++17", "c++20"].map(|dialect| ("mpicxx", "-xc++", dialect));
    for (wrapper, language, dialect) in c.into_iter().chain(cxx) {
        let mut compiler = tool(wrapper);
        compiler.args(["-c", "-O2", "-Wall", "-Wextra", "-Wundef", "-pedantic", "-Werror", language]);
        run(compiler.arg(format!("-std={dialect}")).arg(&source).current_dir(&directory)).expect_success();
    }
}

#[test]
fn pkg_config_builds_a_program_from_a_moved_tree() {
    let directory = tempfile::tempdir().unwrap();
    let moved = directory.path().join("moved");
    run(Command::new("cp").arg("-a").arg(prefix()).arg(&moved)).expect_success();
    let mut query = Command::new("pkg-config");
    query.env("PKG_CONFIG_PATH", moved.join("lib/pkgconfig")).args(["--cflags", "--libs", "mpi"]);
    let flags = run(&mut query).expect_success().stdout;
    assert!(
        flags.contains(moved.to_str().unwrap()) && !flags.contains(prefix().to_str().unwrap()),
        "{flags}"
    );

    let program = directory.path().join("heat");
    let mut compiler = Command::new("cc");
    compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/heat.c")).arg("-o").arg(&program);
    run(compiler.args(flags.split_whitespace()).arg("-lm")).expect_success();
    let outcome = run(Command::new(moved.join("bin/mpirun")).args(["-n", "3"]).arg(program)).expect_success();
    assert!(outcome.stdout.starts_with("3 ranks"), "{outcome}");
}

#[test]
fn every_pointer_to_one_value_is_checked() {
    let api = Api::load();
    let mut checks = Vec::new();
    for function in
        api.functions.iter().filter(|function| function.returns.is_none() && !function.is_of_tools())
    {
        for null in function.parameters.iter().filter(|parameter| leads_to_one_value(parameter)) {
            let call =
                call(function, |it| if it.name == null.name { "0".into() } else { plausible(&api, it) });
            checks.push(format!("CHECK_ERROR({call}, MPI_ERR_ARG, \"{} is a null pointer\");", null.name));
        }
    }
    run_checks(&checks);
}

#[test]
fn zero_is_no_handle_for_any_function() {
    let is_object = |it: &Parameter| {
        matches!(it.kind.family, Family::Object | Family::Owner)
            && it.mode == Mode::In
            && it.shape == Shape::Single
    };
    let functions = Api::load().functions;
    let with_objects = functions
        .iter()
        .filter(|it| it.returns.is_none() && !it.is_of_tools() && it.parameters.iter().any(is_object));
    let checks =
        with_objects.map(|function| format!("CHECK({} != MPI_SUCCESS);", call(function, |_| "0".into())));
    run_checks(&checks.collect::<Vec<_>>());
}

fn leads_to_one_value(Parameter { mode, shape, kind, .. }: &Parameter) -> bool {
    let is_pointer = matches!(mode, Mode::Out | Mode::InOut) || kind.family == Family::Structure;
    matches!(shape, Shape::Single | Shape::Text(_)) && (is_pointer || kind.types.rust == "Text")
}

fn call(function: &Function, argument: impl Fn(&Parameter) -> String) -> String {
    format!("{}({})", function.name, function.parameters.iter().map(argument).collect::<Vec<_>>().join(", "))
}

/// An argument that gets past decoding.
fn plausible(api: &Api, parameter: &Parameter) -> String {
    let kind = parameter.kind;
    if leads_to_one_value(parameter) || parameter.shape != Shape::Single || kind.family == Family::Callback {
        return "memory".into();
    }
    match kind.name {
        "session" => return "session".into(),
        "own_errhandler" => return "MPI_ERRORS_RETURN".into(),
        _ => {}
    }
    let constant = api.constants.sections.iter().find_map(|section| match section.role {
        Role::Handle { kind: name } if name == kind.types.rust => section.constants.get(1),
        Role::Set { name, .. } if name == kind.name => section.constants.first(),
        _ => None,
    });
    constant.map_or("0", |constant| constant.name).into()
}

fn run_checks(checks: &[String]) {
    assert!(checks.len() > 100);
    let text = format!(
        "#include \"check.h\"\nint main(void) {{\nvoid *memory = calloc(1, 1 << 16);\nstart();\nreturn_errors();\n\
         MPI_Session session;\nMPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);\n{}\n\
         MPI_Session_finalize(&session);\nfree(memory);\nreturn finish();\n}}\n",
        checks.join("\n")
    );
    run(&mut Program::from_c(&text).on(1)).expect_success();
}
