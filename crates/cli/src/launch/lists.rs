//! What hostfiles, configuration files and options have in common: lines with comments, counts and ranges.

use crate::{Error, Result};
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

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

/// One `thing`, such as `8`, or a range of them, such as `0-3`.
pub fn range<N: FromStr + PartialOrd>(text: &str, thing: &str) -> Result<RangeInclusive<N>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(Error::usage(format!("{text:?} is neither a {thing} nor a range such as 0-3"))),
    }
}

/// A number of `things` that `source` gives.
pub fn count(source: &str, text: &str, things: &str) -> Result<usize> {
    match text.trim().parse::<i32>() {
        Ok(count @ 1..) => Ok(count as usize),
        _ => Err(Error::usage(format!("{source} is {text:?}, but must be a number of {things}, from 1"))),
    }
}
