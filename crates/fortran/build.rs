//! Writes each ABI's Fortran entry points from the API table. They only string together what `src` provides.

use std::{env, fs, io, path::Path};
use tutti_api::Api;
use tutti_api::fortran::{self, Argument, Binding, Face, Role, Section, Strings};
use tutti_api::function::{Mode, Shape};
use tutti_api::kind::Family;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let api = Api::load();
    for abi in fortran::ABIS {
        let constants =
            api.constants.integers(abi).map(|(_, name, value)| format!("pub const {name}: i32 = {value};\n"));
        let mut text = format!("pub mod constants {{\n{}}}\n", constants.collect::<String>());
        for binding in &api.fortran_in(abi) {
            let mut faces: Vec<_> = binding.faces_in(abi).map(|face| binding.code_of(face)).collect();
            faces.dedup();
            text.extend(faces.into_iter().map(|face| Entry { abi, binding, face }.text()));
        }
        fs::write(
            Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join(format!("{abi}.rs")),
            text,
        )?;
    }
    Ok(())
}

/// Whether a kind of handle is other than its Fortran integer in C.
fn is_converted(abi: &str, handle: &str) -> bool {
    abi != "mpich" || handle == "File"
}

struct Entry<'a> {
    abi: &'a str,
    binding: &'a Binding,
    face: Face,
}

/// How one argument gets to C and back. In the code, `name_` is what Fortran passed and `name` what is made of it.
#[derive(Default)]
struct Conversion {
    before: String,
    /// The type and the value of C's argument.
    c: (&'static str, String),
    after: String,
}

impl Conversion {
    fn value(c_type: &'static str, value: String) -> Self {
        Self { c: (c_type, value), ..Self::default() }
    }

    fn address(address: String) -> Self {
        Self::value("Ref", address)
    }
}

impl Entry<'_> {
    fn text(&self) -> String {
        let Self { abi, binding, face } = *self;
        let function = &binding.function;
        let conversions: Vec<_> = (0..binding.arguments.len()).map(|index| self.conversion(index)).collect();
        let each = |part: fn(&Conversion) -> String| conversions.iter().map(part).collect::<String>();
        let (before, after) = (self.detour() + &each(|it| it.before.clone()), each(|it| it.after.clone()));
        let (c_types, values) = (each(|it| format!("_: {}, ", it.c.0)), each(|it| format!("{}, ", it.c.1)));

        let mut dummies: String = binding.dummies().map(|it| format!("{}_: Ref, ", it.name())).collect();
        let returned = function.returns.map(|kind| if kind.types.c == "double" { "f64" } else { "i64" });
        let (c_returns, mut returns, mut ending) = (returned.unwrap_or("i32"), "()", "");
        if let Some(returned) = returned {
            (returns, ending) = (returned, "code");
        } else if binding.has_ierror() {
            dummies += "ierror: Ref, ";
            ending = "argument::finish(ierror, code)";
        }
        let strings = binding.dummies().filter(|it| it.has_length());
        dummies.extend(strings.map(|it| format!("{}_length: text::Length, ", it.name())));

        let callee = match &binding.own_entry {
            Some(entry) => entry.symbol(&fortran::private_prefix(abi)),
            // C profilers see the calls of MPICH's Fortran library, and not those of Open MPI's.
            None if abi == "mpich" => function.name.clone(),
            None => format!("P{}", function.name),
        };
        let (symbol, variadic) = (binding.symbol(abi, face), if function.variadic { "..." } else { "" });
        format!(
            "#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn {symbol}({dummies}) -> {returns} {{\n\
             unsafe extern \"C-unwind\" {{ fn {callee}({c_types}{variadic}) -> {c_returns}; }}\n\
             unsafe {{\n{before}let code = {callee}({values});\n{after}{ending}\n}} }}\n\n"
        )
    }

    /// One datatype serves all buffers of `MPI_Fetch_and_op`, so sections with gaps go to its general form.
    fn detour(&self) -> String {
        if self.face != Face::F08ts || self.binding.function.name != "MPI_Fetch_and_op" {
            return String::new();
        }
        let general = self.binding.symbol(self.abi, self.face).replace("Fetch_and_op", "Get_accumulate");
        format!(
            "if section::has_gaps::<A>(origin_addr_) || section::has_gaps::<A>(result_addr_) {{\n\
             let one = std::ptr::from_ref(&1i32).cast_mut().cast();\n\
             return {general}(origin_addr_, one, datatype_, result_addr_, one, datatype_, \
             target_rank_, target_disp_, one, datatype_, op_, win_, ierror);\n}}\n"
        )
    }

    fn conversion(&self, index: usize) -> Conversion {
        let argument = &self.binding.arguments[index];
        let (name, is_value) = (argument.name(), argument.is_input() && !argument.is_array());
        let sentinels = |set| Conversion::address(format!("translate::<A, _>({name}_, Sentinel::{set})"));
        // The buffer whose datatype replaces this count or this datatype.
        let typed = |distance: usize| {
            let buffer = |distance, section| {
                let buffer = &self.binding.arguments[index.checked_sub(distance)?];
                (self.face == Face::F08ts && buffer.role == Role::Buffer(section)).then(|| buffer.name())
            };
            buffer(distance, Section::Typed).or_else(|| buffer(distance + 1, Section::Partitioned))
        };
        let read = format!("get({name}_)");
        match argument.role {
            Role::Absent => Conversion::value("usize", "0".into()),
            // The request's procedures may change the variable.
            Role::Integer(_) if name == "extra_state" && self.binding.request().is_some() => {
                Conversion::address(format!("{name}_"))
            }
            // C keeps it as a pointer.
            Role::Integer(_) if name == "extra_state" => {
                Conversion::value("i64", format!("get::<{}>({name}_).into()", integer(argument)))
            }
            Role::Integer(_) | Role::Logical if is_value => Conversion::value(
                integer(argument),
                typed(1).map_or(read.clone(), |it| format!("{it}.count({read})")),
            ),
            Role::Double if is_value => Conversion::value("f64", read),
            Role::Keyval if is_value => Conversion::value("i32", format!("A::keyval({read})")),
            Role::Handle(handle) => self.handle(
                argument,
                handle,
                typed(2).map_or(read.clone(), |it| format!("{it}.datatype({read})")),
            ),
            Role::Index => index_of(argument),
            Role::Weights => sentinels("WEIGHTS"),
            Role::Procedure(interface) if interface.contains("conversion") => sentinels("CONVERSIONS"),
            Role::ErrorCodes => sentinels("ERROR_CODES"),
            Role::Strings(strings) => strings_of(name, strings),
            Role::Status => sentinels("STATUSES"),
            Role::Buffer(section) if self.face == Face::F08ts => self.section(index, section),
            Role::Buffer(_) => sentinels("BUFFERS"),
            Role::DetachedBuffer if self.face == Face::Classic => {
                Conversion::address("[0; 8].as_mut_ptr()".into())
            }
            Role::Text | Role::TextLength | Role::TextRoom => self.text_of(index),
            _ => Conversion::address(format!("{name}_")),
        }
    }

    fn handle(&self, argument: &Argument, handle: &str, integer: String) -> Conversion {
        let (name, is_value) = (argument.name(), argument.is_input() && !argument.is_array());
        if !is_converted(self.abi, handle) || argument.is_array() {
            return if is_value {
                Conversion::value("i32", integer)
            } else {
                Conversion::address(format!("{name}_"))
            };
        }
        let prefix = format!("PMPI_{}", if handle == "Datatype" { "Type" } else { handle });
        let convert = |way, from, to, value: &str| {
            format!(
                "{{ unsafe extern \"C\" {{ fn {prefix}_{way}(_: {from}) -> {to}; }} {prefix}_{way}({value}) }}"
            )
        };
        let to_fortran = convert("c2f", "Ref", "i32", name);
        let to_c = match self.abi {
            "openmpi" => format!("A::handle({integer})"),
            _ => convert("f2c", "i32", "Ref", &integer),
        };
        if is_value {
            return Conversion::address(to_c);
        }
        Conversion {
            before: format!("let mut {name} = {to_c};\n"),
            after: format!("set({name}_, {to_fortran});\n"),
            ..Conversion::address(format!("(&raw mut {name}).cast()"))
        }
    }

    /// A choice buffer in a descriptor.
    fn section(&self, index: usize, section: Section) -> Conversion {
        let Binding { function, arguments, .. } = self.binding;
        let name = arguments[index].name();
        let owner = arguments.iter().find(|it| it.parameter.kind.family == Family::Owner && it.is_input());
        let (kind, owner) = match owner.map(|it| (it.role, it.name())) {
            Some((Role::Handle(kind), name)) => (kind, format!("{name}_")),
            _ => ("", "std::ptr::null_mut()".into()),
        };
        let site = format!(
            "{name}_, &Site {{ call: {}, name: {name:?}, owner: {kind:?} }}, {owner}",
            function.number
        );
        let (make, start) = match section {
            Section::First => return Conversion::address(format!("section::first::<A>({name}_)")),
            Section::Refused => (format!("section::whole::<A>({site})"), ""),
            Section::Copied => {
                (format!("Copied::<A>::new({site}, {})", !arguments[index].is_constant()), ".start")
            }
            Section::Typed | Section::Partitioned => {
                let (factors, rest) =
                    arguments[index + 1..].split_at(if section == Section::Typed { 1 } else { 2 });
                let read = |it: &Argument| format!("get::<{}>({}_).into()", integer(it), it.name());
                let count = factors.iter().map(read).reduce(|a, b| format!("i64::saturating_mul({a}, {b})"));
                let (count, datatype) = (count.expect("there is a count"), rest[0].name());
                (format!("Typed::<A>::new({site}, {count}, {datatype}_)"), ".start")
            }
        };
        let request = self.binding.request().filter(|_| section == Section::Copied);
        Conversion {
            before: format!(
                "let mut {name} = match {make} {{ Ok(it) => it, Err(code) => return argument::finish(ierror, code) }};\n"
            ),
            after: request.map_or(String::new(), |request| {
                format!("{name}.request = (code == argument::SUCCESS).then(|| get({}_));\n", request.name())
            }),
            ..Conversion::address(format!("{name}{start}"))
        }
    }

    /// A string, or the length that stands beside one.
    fn text_of(&self, index: usize) -> Conversion {
        let Binding { function, arguments, .. } = self.binding;
        let argument = &arguments[index];
        let name = argument.name();
        match (argument.role, &argument.parameter.shape) {
            (Role::TextLength, _) => Conversion {
                after: format!("if let Some(written) = written {{ set({name}_, written); }}\n"),
                ..Conversion::address("[0; 4].as_mut_ptr()".into())
            },
            (Role::TextRoom, _) => {
                let text = arguments[index + 1].name();
                if argument.parameter.mode != Mode::InOut {
                    let before = format!("let mut {text} = OutText::new(get({name}_));\n");
                    return Conversion { before, ..Conversion::value("i32", format!("{text}.room")) };
                }
                Conversion {
                    before: format!("let mut {text} = OutText::counted({name}_);\n"),
                    after: format!("{text}.write_room({name}_);\n"),
                    ..Conversion::address(format!("(&raw mut {text}.room).cast()"))
                }
            }
            _ if argument.is_input() => {
                let is_label =
                    function.name.ends_with("_set_name") || function.name.ends_with("_error_string");
                let convert = if is_label { "label" } else { "word" };
                Conversion {
                    before: format!("let {name} = text::{convert}({name}_, {name}_length);\n"),
                    ..Conversion::address(format!("{name}.as_ptr().cast_mut().cast()"))
                }
            }
            (_, shape) => Conversion {
                before: match shape {
                    Shape::Text(size) => format!("let mut {name} = OutText::new(constants::{size});\n"),
                    _ => String::new(),
                },
                after: format!("let written = {name}.write({name}_, {name}_length);\n"),
                ..Conversion::address(format!("{name}.start()"))
            },
        }
    }
}

fn strings_of(name: &str, strings: Strings) -> Conversion {
    let convert = match strings {
        Strings::Commands => format!("commands({name}_, {name}_length, get(count_))"),
        Strings::Arguments => format!("arguments::<A>({name}_, {name}_length)"),
        Strings::ArgumentLists => format!("argument_lists::<A>({name}_, {name}_length, get(count_))"),
    };
    let is_root = "spawn::is_root::<A>(root_, comm_)";
    Conversion {
        before: format!(
            "let {name} = if {is_root} {{ spawn::{convert} }} else {{ spawn::Converted::NULL }};\n"
        ),
        ..Conversion::address(format!("{name}.start"))
    }
}

fn index_of(argument: &Argument) -> Conversion {
    let name = argument.name();
    match &argument.parameter.shape {
        Shape::Counted(count) => Conversion {
            after: format!("argument::indices::<A>({name}_, {count}_, code);\n"),
            ..Conversion::address(format!("{name}_"))
        },
        _ => Conversion {
            before: format!("let mut {name} = A::UNDEFINED;\n"),
            after: format!("set({name}_, argument::index::<A>({name}));\n"),
            ..Conversion::address(format!("(&raw mut {name}).cast()"))
        },
    }
}

fn integer(argument: &Argument) -> &'static str {
    if matches!(argument.role, Role::Integer(width) if width.bytes() == 8) { "i64" } else { "i32" }
}
