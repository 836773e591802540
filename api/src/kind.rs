//! `kinds.txt`.

use crate::constant::{Constants, Role};

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub name: &'static str,
    pub family: Family,
    pub types: Types,
    /// The types in the large-count form, if they differ.
    pub large: Option<Types>,
}

#[derive(Clone, Copy, Debug)]
pub struct Types {
    pub rust: &'static str,
    pub c: &'static str,
}

/// How a kind is passed. `kinds.txt` describes each.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Family {
    Value,
    Object,
    Owner,
    Structure,
    Callback,
    /// A set of constants, whose Rust type is one of the core's enums.
    Set,
}

pub(crate) fn parse(text: &'static str, constants: &Constants) -> Vec<Kind> {
    let listed = crate::lines(text).map(|(number, line)| {
        parse_row(line)
            .unwrap_or_else(|| panic!("kinds.txt:{number}: not a kind, a family and pairs of types"))
    });
    let sets = constants.sections.iter().filter_map(|section| {
        let Role::Set { name, enumeration } = section.role else { return None };
        Some(Kind {
            name,
            family: Family::Set,
            types: Types { rust: enumeration, c: section.c_type },
            large: None,
        })
    });
    listed.chain(sets).collect()
}

fn parse_row(line: &'static str) -> Option<Kind> {
    let columns: Vec<_> = line.split("  ").map(str::trim).filter(|column| !column.is_empty()).collect();
    let [name, family, rust, c, ref large @ ..] = columns[..] else { return None };
    let family = match family {
        "value" => Family::Value,
        "object" => Family::Object,
        "owner" => Family::Owner,
        "structure" => Family::Structure,
        "callback" => Family::Callback,
        _ => return None,
    };
    let large = match *large {
        [] => None,
        [rust, c] => Some(Types { rust, c }),
        _ => return None,
    };
    Some(Kind { name, family, types: Types { rust, c }, large })
}
