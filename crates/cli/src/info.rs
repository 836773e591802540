//! `tutti info`.

use crate::tree::Tree;
use crate::{Error, Result};
use tutti_job::settings::TABLE;
use tutti_job::{Settings, VERSION};

pub fn report() -> Result<String> {
    let tree = Tree::find()?;
    let settings = Settings::from_env().map_err(Error::usage)?;
    let entries = tree.sonames().read_dir().into_iter().flatten().flatten();
    let mut sonames: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    sonames.sort();
    let mut lines = vec![
        format!("Tutti {VERSION}"),
        format!("  prefix     {}", tree.prefix.display()),
        format!("  libraries  {}", sonames.join(" ")),
        format!("  cores      {}", tutti_sys::cpus::available()),
        "\nSettings".into(),
    ];
    for setting in TABLE {
        let value = (setting.show)(&settings);
        let default = match setting.default {
            default if default == value => String::new(),
            "" => "; unset by default".into(),
            default => format!("; {default} by default"),
        };
        lines
            .push(format!("  {}={value}  ({}{default})\n      {}", setting.name, setting.kind, setting.help));
    }
    Ok(lines.join("\n"))
}
