//! `tutti manual`: the manual pages, in roff.

use crate::launch::bootstrap;
use crate::launch::{flags, hosts, placement};
use crate::{COMMANDS, Error, Result, wrapper};
use tutti_job::VERSION;
use tutti_job::settings::TABLE;

struct Page(String);

fn escaped(text: &str) -> String {
    format!("\\&{}", text.replace('\\', "\\e").replace('-', "\\-").replace('`', ""))
}

impl Page {
    fn new(command: &str, purpose: &str, usage: &str) -> Self {
        let mut page =
            Self(format!(".TH {} 1 \"\" \"Tutti {VERSION}\"\n.nh\n.ad l\n", command.to_uppercase()));
        page.0 += &format!(".SH NAME\n{command} \\- {purpose}\n");
        page.section("SYNOPSIS").text(&format!("{command} {usage}"));
        page
    }

    fn section(&mut self, title: &str) -> &mut Self {
        self.0 += &format!(".SH \"{}\"\n", title.to_uppercase());
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.0 += &format!("{}\n", escaped(text));
        self
    }

    fn item(&mut self, term: &str, meaning: &str) -> &mut Self {
        self.0 += &format!(".TP\n\\fB{}\\fR\n", escaped(term));
        self.text(meaning)
    }
}

pub fn page(command: &str) -> Result<String> {
    let mut page = match (command, wrapper::language(command)) {
        (_, Some(language)) => of_wrapper(command, language),
        ("mpirun" | "mpiexec", _) => of_launcher(command),
        ("tutti", _) => of_tutti(),
        _ => return Err(Error::usage(format!("{command} has no manual page; try mpirun, mpicc or tutti"))),
    };
    page.section("SEE ALSO").text("mpirun(1), mpicc(1), mpifort(1), tutti(1)");
    Ok(page.0.trim_end().into())
}

fn of_launcher(command: &str) -> Page {
    let mut page = Page::new(command, "start an MPI job", flags::USAGE);
    let parts: Vec<_> = placement::PARTS.iter().map(|part| part.0).collect();
    page.section("DESCRIPTION")
        .text("Starts the ranks of a job, on this host or on several. Rank 0 reads the standard input.")
        .text("Options have Open MPI's spelling or Hydra's, with one dash or two, and a value can follow =.")
        .text(&format!(
            "A PART is one of {}. By default, ranks are bound only if they fill a host's cores, and then to its caches.",
            parts.join(", ")
        ));
    for section in flags::SECTIONS {
        page.section(section.title);
        for row in section.rows {
            page.item(&format!("{} {}", row.names.join(", "), row.values), row.meaning);
        }
    }
    page.section("ENVIRONMENT")
        .item("MPIEXEC_TIMEOUT", "the default for --timeout")
        .item(&hosts::FILE_VARIABLES.join(", "), "the default for --hostfile")
        .item("MPIEXEC_UNIVERSE_SIZE", "the default for -usize")
        .item(
            "SLURM_JOB_NODELIST, LSB_MCPU_HOSTS, PE_HOSTFILE",
            "the hosts, where no list or hostfile names any",
        )
        .item(&bootstrap::SSH_VARIABLES.join(", "), "the default for -launcher-exec")
        .item(&bootstrap::ARGUMENT_VARIABLES.join(", "), "more arguments for ssh")
        .item("TUTTI_*", "the settings, which tutti(1) lists");
    page.section("EXIT STATUS")
        .text("That of the first rank to fail, or 128 and its signal. 124 after --timeout.")
        .text("126 or 127 if the program cannot be run, and 2 for a bad option or setting.");
    page
}

fn of_wrapper(command: &str, language: &wrapper::Language) -> Page {
    let mut page = Page::new(command, "compile and link an MPI program", "[COMPILER OPTIONS] FILE...");
    page.section("DESCRIPTION")
        .text(&format!("Runs {} with these arguments and Tutti's headers and libraries.", language.compiler))
        .section("OPTIONS");
    language
        .options
        .iter()
        .for_each(|option| _ = page.item(&format!("{option}COMMAND"), "run this compiler"));
    page.item("-show, -showme", "print the command, and run nothing")
        .item("-compile-info, -link-info", "print the command to compile, or to link")
        .item("-showme:PART", "print one part: compile, link, command, incdirs, libdirs, libs or version")
        .section("ENVIRONMENT")
        .item(&language.variables.join(", "), "the compiler, unless a setting in tutti(1) names one");
    page
}

fn of_tutti() -> Page {
    let mut page = Page::new("tutti", "inspect an installation of the Tutti MPI", "COMMAND [ARGUMENTS]");
    page.section("COMMANDS");
    for (name, arguments, meaning) in COMMANDS {
        page.item(&format!("{name} {arguments}"), meaning);
    }
    page.section("SETTINGS");
    for setting in TABLE {
        let default = if setting.default.is_empty() { "unset" } else { setting.default };
        page.item(setting.name, &format!("{} ({}; {default} by default)", setting.help.trim(), setting.kind));
    }
    page
}
