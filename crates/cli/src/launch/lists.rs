//! What hostfiles, configuration files and options have in common: lines with comments, and counts.

use crate::{Error, Result};
use std::path::Path;

/// Hands each line to `take`, and names the line in an error. Blank lines and comments are left out.
pub fn read_lines(path: &Path, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", path.display())))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).try_for_each(|(line, number)| {
        take(line).map_err(|error| error.within(format_args!("{}, line {number}", path.display())))
    })
}

/// A number of `things` that `source` gives.
pub fn count(source: &str, text: &str, things: &str) -> Result<usize> {
    match text.trim().parse::<i32>() {
        Ok(count @ 1..) => Ok(count as usize),
        _ => Err(Error::usage(format!("{source} is {text:?}, but must be a number of {things}, from 1"))),
    }
}
