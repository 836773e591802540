//! `tutti completion`: scripts with which shells complete the launcher's options and `tutti`'s commands.

use crate::launch::flags::{self, Row};
use crate::launch::placement::PARTS;
use crate::{COMMANDS, Error, Result};

pub fn script(shell: &str) -> Result<String> {
    let commands = COMMANDS.map(|command| command.0).join(" ");
    let parts = PARTS.iter().map(|part| part.0).chain(["none"]).collect::<Vec<_>>().join(" ");
    match shell {
        "bash" => Ok(bash(&commands, &parts)),
        "zsh" => Ok(zsh(&commands, &parts)),
        "fish" => Ok(fish(&commands, &parts)),
        _ => Err(Error::usage(format!("there are completions for bash, zsh and fish, but not for {shell}"))),
    }
}

fn spellings() -> impl Iterator<Item = (&'static str, &'static Row)> {
    flags::rows().flat_map(|row| row.names.iter().map(move |&name| (name, row)))
}

fn takes_part(row: &Row) -> bool {
    row.values == "PART"
}

fn bash(commands: &str, parts: &str) -> String {
    let options: Vec<_> = spellings().map(|it| it.0).collect();
    let with_part: Vec<_> = spellings().filter(|it| takes_part(it.1)).map(|it| it.0).collect();
    let (options, with_part) = (options.join(" "), with_part.join(" | "));
    format!(
        r#"_tutti() {{
    local words=
    case $2 in -*) words='{options}' ;; esac
    case $3 in
        {with_part}) words='{parts}' ;;
        tutti | */tutti) words='{commands}' ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -o bashdefault -o default -F _tutti mpirun mpiexec tutti"#
    )
}

fn zsh(commands: &str, parts: &str) -> String {
    let specification = |(name, row): (&str, &Row)| {
        let action = if takes_part(row) { format!("({parts})") } else { "_files".into() };
        let values =
            row.values.split_whitespace().map(|value| format!(":{}:{action}", value.replace(':', "\\:")));
        format!("        '*{name}[{}]{}' \\\n", row.meaning, values.collect::<String>())
    };
    let options: String = spellings().map(specification).collect();
    format!(
        "#compdef mpirun mpiexec tutti
if [[ $service = tutti ]]; then
    _arguments '1:command:({commands})' '*:file:_files'
else
    _arguments \\
{options}        '*::program:_normal'
fi"
    )
}

fn fish(commands: &str, parts: &str) -> String {
    let line = |(name, row): (&str, &Row)| {
        let (kind, name) = name.strip_prefix("--").map_or(("-o", &name[1..]), |name| ("-l", name));
        let values = match row.values {
            _ if takes_part(row) => format!(" -x -a '{parts}'"),
            "" => String::new(),
            _ => " -r".into(),
        };
        format!("complete -c mpirun -c mpiexec {kind} {name}{values} -d '{}'\n", row.meaning)
    };
    spellings().map(line).collect::<String>()
        + &format!("complete -c tutti -n __fish_use_subcommand -f -a '{commands}'")
}
