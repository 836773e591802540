//! The bodies that all ABIs share, so that an ABI adds only its decoding and encoding to the build.
//!
//! A body holds the checks of objects and the expression. It also serves the function's large-count form.

use crate::{evaluated, generics, hooked, is_result, join};
use tutti_api::Api;
use tutti_api::function::{Function, Mode, Parameter, Shape};
use tutti_api::kind::Family;

/// The function whose body serves this one. There is none if it has a fallback or needs to know its ABI.
pub fn owner<'a>(api: &'a Api, function: &'a Function) -> Option<&'a Function> {
    let uses =
        |name| function.expression.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
    let is_plain = function.returns.is_none()
        && !function.last
        && !uses("A")
        && function.parameters.iter().all(is_passable);
    let names =
        |function: &Function| function.parameters.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    let narrow = api.functions.iter().find(|it| {
        function.name.strip_suffix("_c") == Some(&it.name)
            && (&it.expression, names(it)) == (&function.expression, names(function))
    });
    (is_plain && function.fallback.is_none()).then(|| narrow.filter(|_| !uses("LARGE")).unwrap_or(function))
}

/// Only the expression knows the type of the items that it writes to an array.
fn is_passable(parameter: &Parameter) -> bool {
    let is_filled = parameter.mode == Mode::Out && matches!(parameter.shape, Shape::Open | Shape::Counted(_));
    !is_filled && parameter.kind.types.rust != "WholeStatus"
}

/// Whether the entry point passes only the parameter's item, which the body names and checks.
pub fn takes_item(parameter: &Parameter) -> bool {
    let is_named = matches!(parameter.kind.family, Family::Object | Family::Owner)
        || parameter.kind.types.rust == "Choice";
    parameter.shape == Shape::Single
        && (parameter.mode == Mode::Raw || parameter.mode == Mode::In && is_named)
}

pub fn call(owner: &Function) -> String {
    let arguments: Vec<_> = inputs(owner).map(|it| format!("r#{}", it.name)).collect();
    format!("bodies::{}({})?", owner.name, arguments.join(", "))
}

fn inputs(function: &Function) -> impl Iterator<Item = &Parameter> {
    function.parameters.iter().filter(|parameter| !is_result(parameter))
}

pub fn text(api: &Api) -> String {
    let mut owners: Vec<_> = api.functions.iter().filter_map(|function| owner(api, function)).collect();
    owners.sort_by_key(|function| function.number);
    owners.dedup_by_key(|function| function.number);
    join(owners, |function| {
        let signature = join(inputs(function), |it| format!("    r#{}: {},", it.name, input_type(it)));
        let checked = join(inputs(function).filter(|it| takes_item(it)), check);
        let results: Vec<_> = evaluated(function).map(|it| result_type(api, it)).collect();
        format!(
            "#[inline(never)]\npub fn {}(\n{signature}) -> {}Result<({})> {{\nconst LARGE: bool = {};\n{checked}Ok({{ {} }})\n}}\n",
            function.name,
            if function.is_of_tools() { "tool::" } else { "" },
            results.join(", "),
            function.name.ends_with("_c"),
            hooked(function),
        )
    })
}

/// The types are the same in every ABI, so any will do for `A`.
fn input_type(parameter: &Parameter) -> String {
    let generics = generics(parameter.kind);
    let item = format!("kind::Item<{generics}>");
    let seen = match (parameter.mode, &parameter.shape, parameter.kind.family) {
        _ if takes_item(parameter) => return item,
        _ if parameter.kind.name == "lasting_int" => "buffer::Buffer".into(),
        (Mode::Out, ..) => "&mut Option<Status>".into(),
        (Mode::InOut, Shape::Single, _) if parameter.optional => format!("&mut {item}"),
        (Mode::InOut, Shape::Single, _) => format!("Arg<&mut {item}>"),
        (Mode::InOut, ..) => format!("&mut [{item}]"),
        (_, Shape::Open, _) => format!("&dyn Input<{item}>"),
        (Mode::Raw, Shape::Counted(_), _) => format!("&[kind::C<{generics}>]"),
        (_, Shape::Counted(_), _) => format!("&[{item}]"),
        (.., Family::Callback) => format!("kind::Closure<{generics}>"),
        (.., Family::Structure) => item,
        _ => format!("kind::Value<{generics}>"),
    };
    if parameter.optional { format!("Option<{seen}>") } else { seen }
}

fn check(Parameter { name, kind, mode, optional, .. }: &Parameter) -> String {
    let arg = format!("Arg {{ name: {name:?}, value: r#{name} }}");
    let checked = |how| format!("parameter::{how}::<{}>({arg})?", generics(*kind));
    match kind.family {
        _ if *mode == Mode::Raw => format!("let r#{name} = {arg};"),
        _ if *optional => {
            format!("let r#{name} = {}; let r#{name} = r#{name}.as_ref();", checked("unless_null"))
        }
        Family::Object | Family::Owner => format!("let r#{name} = &{};", checked("check")),
        _ => format!("let r#{name} = {};", checked("check")),
    }
}

/// Whatever serves the parameter in every ABI and width.
fn result_type(api: &Api, Parameter { kind, shape, .. }: &Parameter) -> String {
    if matches!(shape, Shape::Text(_)) {
        return "impl parameter::Words + use<>".into();
    }
    let widths = [*kind].into_iter().chain(kind.large.map(|types| tutti_api::kind::Kind { types, ..*kind }));
    let bounds = widths.flat_map(|kind| {
        let serves =
            move |abi| format!("kind::Serves<{}>", generics(kind).replacen('A', &format!("abis::{abi}"), 1));
        api.constants.abis.iter().map(serves)
    });
    format!("impl {} + use<>", bounds.collect::<Vec<_>>().join(" + "))
}
