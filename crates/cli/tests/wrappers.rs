//! The compiler wrappers and `tutti`. `echo` stands in for the compiler.

mod common;

use common::Tree;

#[test]
fn link_flags_come_only_with_linking() {
    let tree = Tree::named("tree");
    let output = |script: &str| tree.output(script).replace(tree.prefix.to_str().unwrap(), "P");
    let link = "-LP/lib -Wl,-rpath,P/lib -Wl,--enable-new-dtags -lmpi";
    assert_eq!(output("mpicc -cc=echo a.c -lm"), format!("a.c -lm -IP/include {link}\n"));
    assert_eq!(output("mpicc -cc=echo a.o -Xlinker -E"), format!("a.o -Xlinker -E -IP/include {link}\n"));
    for stop in ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"] {
        assert_eq!(output(&format!("mpicc -cc=echo a.c {stop}")), format!("a.c {stop} -IP/include\n"));
    }
    assert_eq!(
        output("mpicc -cc=echo -v"),
        format!("mpicc for Tutti {}\n-v -IP/include\n", tutti_job::VERSION)
    );

    assert_eq!(output("mpicc -show"), format!("cc -IP/include {link}\n"));
    assert_eq!(output("mpic++ -link_info"), format!("c++ -IP/include {link}\n"));
    assert_eq!(output("mpicxx -compile-info"), "c++ -IP/include\n");
    assert_eq!(output("mpicc --showme:compile"), "-IP/include\n");
    assert_eq!(output("mpicc -show-link-info"), format!("{link}\n"));
    assert_eq!(output("mpicc -showme:libdirs"), "P/lib\n");
    tree.expect_failure("mpicc -showme:colour", 2, "not a query");
}

#[test]
fn the_first_compiler_named_is_taken() {
    let tree = Tree::named("tree");
    let compiler = |command: &str| tree.output(&format!("{command} -showme:command"));
    assert_eq!(compiler("TUTTI_CC=a MPICH_CC=b mpicc -cc=z"), "z\n");
    assert_eq!(compiler("TUTTI_CC='ccache a' MPICH_CC=b mpicc"), "ccache a\n");
    assert_eq!(compiler("TUTTI_CC= MPICH_CC=b OMPI_CC=c mpicc"), "b\n");
    assert_eq!(compiler("TUTTI_CC=a OMPI_CXX=c mpicxx"), "c\n");
    tree.expect_failure("mpicc -cc=no-such-compiler a.c", 127, "cannot run no-such-compiler");
}

#[test]
fn a_shown_command_means_the_same_to_a_shell() {
    let tree = Tree::named("a b,$c");
    let arguments = r#"-cc='printf <%s>' '-DTEXT="$x `y` \"' '' a.c"#;
    let shown = tree.output(&format!(r#"eval "$(mpicc -show {arguments})""#));
    assert_eq!(shown, tree.output(&format!("mpicc {arguments}")));
    assert!(shown.contains(&format!("<-Xlinker><-rpath={}/lib>", tree.prefix.display())), "{shown}");
}

#[test]
fn info_shows_the_tree_and_the_settings() {
    let tree = Tree::named("tree");
    let info = tree.output("ln -s tree/bin/tutti elsewhere && TUTTI_KERNEL_COPY=0 ./elsewhere info");
    assert!(info.contains(&format!("{}\n", tree.prefix.display())), "{info}");
    assert!(info.contains("TUTTI_KERNEL_COPY=off"), "{info}");
    tree.expect_failure("tutti inf", 2, "inf is not a command");
}
