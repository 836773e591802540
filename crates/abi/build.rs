//! Writes each ABI's constants and entry points from the API table. They only string together what `src` provides.

#[path = "build/bodies.rs"]
mod bodies;
#[path = "build/checks.rs"]
mod checks;
#[path = "build/choices.rs"]
mod choices;

use std::{env, fs, io, path::Path};
use tutti_api::Api;
use tutti_api::constant::{Role, Section};
use tutti_api::fortran;
use tutti_api::function::{Function, Mode, Parameter, Shape};
use tutti_api::kind::{Family, Kind};

/// The value of a constant that an ABI lacks.
const ABSENT: &str = "0x80000000";
/// How the name of a poll's copy starts.
const SKIPPED: &str = "skipped_";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let api = Api::load();
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    let write = |name: &str, text: String| fs::write(Path::new(&out).join(name), text);

    write("bodies.rs", bodies::text(&api))?;
    let declarations =
        join(api.constants.distinct(), |(_, constant)| format!("const {}: i32;", constant.name));
    write(
        "constants.rs",
        format!("/// The values in one ABI's `mpi.h`.\npub trait Constants {{\n{declarations}}}"),
    )?;
    for (column, abi) in api.constants.abis.iter().enumerate() {
        let values = join(api.constants.distinct(), |(_, constant)| {
            format!(
                "const {}: i32 = {}_i64 as i32;",
                constant.name,
                constant.values[column].unwrap_or(ABSENT)
            )
        });
        let handles = join(&api.constants.sections, |section| handles(section, column));
        let sets = join(&api.constants.sections, |section| set(&api, section, column));
        let functions = join(api.functions_in(abi), |it| entries(it, abi, bodies::owner(&api, it)))
            + &for_fortran(&api, abi)
            + &objects(&api, abi);
        let text = format!(
            "impl Constants for A {{\n{values}}}\n\npub(super) const HANDLES: &[Predefined] = &[\n{handles}];\n\n{sets}\n{functions}"
        );
        write(&format!("{abi}.rs"), text)?;
    }
    Ok(())
}

/// What the Fortran library needs besides the C functions.
fn for_fortran(api: &Api, abi: &str) -> String {
    if !fortran::ABIS.contains(&abi) {
        return String::new();
    }
    let prefix = fortran::private_prefix(abi);
    let own =
        join(api.fortran_in(abi).into_iter().filter_map(|it| it.own_entry), |it| entries(&it, &prefix, None));
    format!(
        "mod for_fortran {{\nuse super::*;\n{own}#[unsafe(export_name = \"tutti_{prefix}_services\")]\n\
         static SERVICES: crate::fortran::Services = crate::fortran::services::<A>();\n}}\n"
    )
}

/// The objects whose addresses are predefined handles, if the ABI has any.
fn objects(api: &Api, abi: &str) -> String {
    let rows = join(api.constants.objects(abi), |(section, constant, object)| match section.role {
        Role::Handle { kind } => format!("{object}: {kind}, {};", constant.name),
        _ => panic!("{} has an object, but is no handle", constant.name),
    });
    if rows.is_empty() { rows } else { format!("super::objects! {{\n{rows}}}\n") }
}

/// A line for each item.
fn join<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).filter(|text| !text.is_empty()).map(|text| text + "\n").collect()
}

fn handles(section: &Section, column: usize) -> String {
    let Role::Handle { kind } = section.role else { return String::new() };
    join(
        section.constants.iter().filter_map(|it| it.values[column].and(Some((it.name, it.core?)))),
        |(name, core)| {
            format!("Predefined {{ kind: handle::Kind::{kind}, handle: {core}, value: A::{name} }},")
        },
    )
}

fn set(api: &Api, section: &Section, column: usize) -> String {
    let Role::Set { name, enumeration } = section.role else { return String::new() };
    let mut parameters = api.functions.iter().flat_map(|function| &function.parameters);
    if !name.ends_with("error_class") && parameters.all(|parameter| parameter.kind.name != name) {
        return String::new();
    }
    let rows = join(&section.constants, |it| format!("{} => {},", it.name, it.core.expect("a variant")));
    let names: Vec<_> =
        section.constants.iter().filter_map(|it| it.values[column].and(Some(it.name))).collect();
    format!("set! {{ A, {enumeration}, {:?}:\n{rows}}}", names.join(", "))
}

/// The generic arguments that select a kind's conversions.
fn generics(kind: Kind) -> String {
    match kind.family {
        Family::Set => format!("A, Set<{}>", kind.types.rust),
        _ => format!("A, kind::{}", kind.types.rust),
    }
}

/// `body` is the function whose shared body serves this one, if any. A hot function passes on to a general twin unless
/// the call is plain. A poll has a copy between the two, for when the profile skips it.
fn entries(function: &Function, abi: &str, body: Option<&Function>) -> String {
    let exported = format!("#[unsafe(export_name = {:?})]\n", function.symbol(abi));
    if !function.hot {
        return exported + &entry(function, body);
    }
    let twin = Function { name: format!("hooked_{}", function.name), hot: false, ..function.clone() };
    let copy = Function { name: format!("{SKIPPED}{}", function.name), ..function.clone() };
    let copy =
        join(function.is_poll().then_some(copy), |it| format!("#[inline(never)]\n{}", entry(&it, None)));
    format!("{exported}{}{copy}#[cold]\n#[inline(never)]\n{}", entry(function, None), entry(&twin, body))
}

/// The handles that a call gives to the program.
fn made(function: &Function) -> String {
    let is_handle = |it: &&Parameter| {
        matches!(it.kind.family, Family::Object | Family::Owner)
            || ["request", "message"].contains(&it.kind.name)
    };
    let peek = |it: &Parameter| format!("parameter::peek::<{}>({}_)", generics(it.kind), it.name);
    evaluated(function).filter(is_handle).map(peek).collect::<Vec<_>>().join(", ")
}

fn entry(function: &Function, body: Option<&Function>) -> String {
    let Function { number, name, concurrent, parameters, expression, .. } = function;
    let signature = join(parameters, |parameter| {
        let (name, generics) = (&parameter.name, generics(parameter.kind));
        let pointer = if is_by_value(parameter) { "" } else { "*mut " };
        format!("    {name}_: {pointer}C<{generics}>,")
    });
    // An array's length and a callback's state may come later in the list.
    let mut order: Vec<_> = parameters.iter().collect();
    order.sort_by_key(|it| matches!(it.shape, Shape::Counted(_)) || it.kind.family == Family::Callback);
    let decode = join(order, |it| match body {
        _ if function.last && it.kind.family == Family::Owner => {
            format!("let r#{0} = || parameter::peek::<{1}>(&raw const {0}_);", it.name, generics(it.kind))
        }
        Some(_) if bodies::takes_item(it) => {
            format!("let r#{0} = parameter::raw::<{1}>({0:?}, {0}_)?.value;", it.name, generics(it.kind))
        }
        _ => decode(it, function),
    });

    // A hot function runs only where no sanitizer is present.
    let is_written = |it: &&Parameter| {
        !function.hot && it.mode != Mode::In && it.shape == Shape::Single && !is_by_value(it)
    };
    let decode = join(parameters.iter().filter(is_written), |it| format!("parameter::define({}_);", it.name))
        + &decode;
    let own = if function.hot { expression.clone() } else { hooked(function) };
    let work = evaluate(function, &body.map_or(own, bodies::call));
    let (returns, body) = match function.returns {
        Some(kind) => {
            let generics = generics(kind);
            (
                format!("C<{generics}>"),
                format!("entry::value::<{generics}, _>(|| {{\n{decode}Ok({expression})\n}})"),
            )
        }
        None if function.last => ("i32".into(), format!("entry::last(move || {{\n{decode}{expression}\n}})")),
        None if function.is_of_tools() => {
            let guard = if function.anytime { "" } else { "tool::ensure_initialized()?;\n" };
            ("i32".into(), format!("entry::tool::<A>({number}, move || {{\n{guard}{decode}{work}Ok(())\n}})"))
        }
        None => {
            let owner = parameters.iter().find(|it| it.kind.family == Family::Owner && it.mode != Mode::Out);
            let owner = owner.map_or("None".into(), |owner| {
                let place = if is_by_value(owner) { "&raw const " } else { "" };
                format!("parameter::peek::<{}>({place}{}_)", generics(owner.kind), owner.name)
            });
            let decode = match &function.fallback {
                Some(fallback) => {
                    format!("let refuse = |error: &Error| {{ let owner = {owner}; {fallback} }};\n")
                        + &decode.replace(")?", ").inspect_err(refuse)?")
                }
                None => decode,
            };
            let closures = format!("move || {owner}, move || {{\n{decode}{work}Ok(())\n}}");
            let call = if function.hot {
                let arguments = join(parameters, |it| format!("{}_,", it.name));
                let (test, next, run) = match name.strip_prefix(SKIPPED) {
                    Some(name) => ("skips_poll", format!("hooked_{name}"), "skipped"),
                    None if function.is_poll() => ("is_plain", format!("{SKIPPED}{name}"), "plain"),
                    None => ("is_plain", format!("hooked_{name}"), "plain"),
                };
                format!(
                    "if !hook::{test}() {{ return {next}({arguments}); }}\nentry::{run}::<A>({number}, {concurrent}, {closures})"
                )
            } else {
                let (anytime, made) = (function.anytime, made(function));
                format!(
                    "entry::call::<A, _>({number}, {anytime}, {concurrent}, move || [{made}], {closures})"
                )
            };
            ("i32".into(), call)
        }
    };
    format!(
        "unsafe extern \"C-unwind\" fn {name}(\n{signature}) -> {returns} {{ unsafe {{\nconst LARGE: bool = {};\n{body}\n}} }}\n",
        name.ends_with("_c"),
    )
}

/// The function's expression, with the tools that may come into it.
fn hooked(function: &Function) -> String {
    choices::expression(function, checks::expression(function))
}

fn is_by_value(parameter: &Parameter) -> bool {
    matches!(parameter.mode, Mode::In | Mode::Raw)
        && parameter.shape == Shape::Single
        && parameter.kind.family != Family::Structure
}

/// Whether the parameter is written from the expression's value.
fn is_result(parameter: &Parameter) -> bool {
    parameter.mode == Mode::Out
        && matches!(parameter.shape, Shape::Single | Shape::Text(_))
        && parameter.kind.name != "status"
}

/// Turns the C argument `name_` into what the expression sees, `name`. What must outlive the expression is `name_` again.
fn decode(parameter: &Parameter, function: &Function) -> String {
    let Parameter { name, kind, mode, shape, optional } = parameter;
    let generics = generics(*kind);
    let arguments = format!("{name:?}, {name}_");
    let see = |value: String| format!("let r#{name} = {value};");
    let keep = |value: String| format!("let mut {name}_ = {value};");
    let array = || keep(format!("Array::<{generics}>::new({arguments})"));
    let is_object = matches!(kind.family, Family::Object | Family::Owner);
    match (mode, shape) {
        (Mode::In, Shape::Single) if kind.family == Family::Callback => {
            let has_state = function.parameters.iter().any(|it| it.name == "extra_state");
            let state = if has_state { "extra_state" } else { "0" };
            see(format!("parameter::callback::<{generics}>({arguments}, {state})?"))
        }
        (Mode::In, Shape::Single) if kind.family == Family::Structure => {
            see(format!("parameter::structure::<{generics}>({arguments})?"))
        }
        (Mode::In, Shape::Single) if *optional => {
            keep(format!("parameter::optional::<{generics}>({arguments})?"))
                + &see(format!("{name}_.as_ref()"))
        }
        (Mode::In, Shape::Single) => {
            see(format!("{}parameter::checked::<{generics}>({arguments})?", if is_object { "&" } else { "" }))
        }
        (Mode::Raw, Shape::Single) => see(format!("parameter::raw::<{generics}>({arguments})?")),
        (Mode::In | Mode::Raw, Shape::Open) if *optional => {
            array() + &see(format!("{name}_.unless_ignored()"))
        }
        (Mode::In | Mode::Raw, Shape::Open) => array() + &see(format!("&{name}_")),
        (Mode::Out, Shape::Open | Shape::Counted(_)) => array() + &see(format!("&mut {name}_")),
        (Mode::Raw, Shape::Counted(length)) => {
            array() + &see(format!("&*{name}_.lend({length:?}, r#{length})?"))
        }
        (_, Shape::Counted(length)) => {
            let (holder, borrow) = if *mode == Mode::InOut { ("InOutArray", "") } else { ("InArray", "&*") };
            keep(format!("{holder}::<{generics}>::new({arguments})"))
                + &see(format!("{borrow}{name}_.load({length:?}, r#{length})?"))
        }
        (Mode::Out, Shape::Text(size)) => keep(format!("OutText::new({arguments}.cast(), A::{size})?")),
        (Mode::Out, _) if *optional => keep(format!("MaybeOut::<{generics}>::new({arguments})")),
        (Mode::Out, _) if is_result(parameter) => keep(format!("Out::<{generics}>::new({arguments})?")),
        (Mode::Out, _) => {
            keep(format!("OutStatus::<A>::new({arguments})?")) + &see(format!("{name}_.view()"))
        }
        (Mode::InOut, _) if kind.name == "lasting_int" => see(format!("parameter::lasting({arguments})?")),
        (Mode::InOut, Shape::Single) if *optional => {
            keep(format!("InOut::<{generics}>::new({arguments}).ok()"))
                + &see(format!("{name}_.as_mut().map(|it| it.view().value)"))
        }
        (Mode::InOut, Shape::Single) => {
            keep(format!("InOut::<{generics}>::new({arguments})?")) + &see(format!("{name}_.view()"))
        }
        _ => panic!("{}: {name} cannot be both {mode:?} and {shape:?}", function.name),
    }
}

/// The parameters that each take a part of the expression's value.
fn evaluated(function: &Function) -> impl Iterator<Item = &Parameter> {
    function.parameters.iter().filter(|parameter| is_result(parameter) && parameter.kind.name != "strlen")
}

/// Runs the expression and stores its value.
fn evaluate(function: &Function, expression: &str) -> String {
    let results = function.parameters.iter().filter(|parameter| is_result(parameter));
    let parts: Vec<_> = evaluated(function).map(|it| format!("r#{}", it.name)).collect();
    let stores = join(results, |Parameter { name, kind, shape, .. }| match shape {
        Shape::Text(_) => format!("let written = {name}_.set(r#{name});"),
        _ if kind.name == "strlen" => format!("{name}_.set(written)?;"),
        _ => format!("{name}_.set(r#{name})?;"),
    });
    format!("let ({}) = {{ {expression} }};\n{stores}", parts.join(", "))
}
