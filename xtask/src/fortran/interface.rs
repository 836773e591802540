//! One procedure's interface in a module.

use tutti_api::fortran::{Argument, Binding, Face, Role, Section, Strings, Width};
use tutti_api::function::Mode;

/// Free form has lines of 132 characters.
const DUMMIES_A_LINE: usize = 3;

#[derive(Clone, Copy)]
pub struct Interface<'a> {
    pub binding: &'a Binding,
    pub face: Face,
    /// Whether memory is given out as a `TYPE(C_PTR)`, or as an integer.
    pub has_c_pointer: bool,
}

impl Interface<'_> {
    /// Whether a generic procedure can choose between the two.
    pub fn differs_from(&self, other: &Self) -> bool {
        let bytes = |it: &Argument| if let Role::Integer(width) = it.role { width.bytes() } else { 0 };
        self.binding.dummies().map(bytes).ne(other.binding.dummies().map(bytes))
    }

    pub fn takes_procedure(&self) -> bool {
        self.binding.dummies().any(|argument| matches!(argument.role, Role::Procedure(_)))
    }

    pub fn body(&self, prefix: &str) -> String {
        let (binding, is_classic) = (self.binding, self.face == Face::Classic);
        let suffix = if is_classic && self.has_c_pointer { "_cptr" } else { "" };
        let name = format!("{prefix}{}{suffix}", binding.specific(self.face));
        let mut dummies: Vec<_> = binding.dummies().map(Argument::name).collect();
        let mut lines = vec!["import".to_string()];
        lines.extend(binding.dummies().map(|argument| self.declaration(argument)));
        if binding.has_ierror() {
            dummies.push("ierror");
            lines.push(format!(
                "integer{} :: ierror",
                if is_classic { "" } else { ", optional, intent(out)" }
            ));
        }
        let unit = if binding.function.returns.is_some() { "function" } else { "subroutine" };
        if let Some(kind) = binding.function.returns {
            let returned =
                if kind.types.c == "double" { "double precision" } else { integer(Width::Address) };
            lines.push(format!("{returned} :: {name}"));
        }
        let dummies: Vec<_> = dummies.chunks(DUMMIES_A_LINE).map(|line| line.join(", ")).collect();
        format!(
            "    {unit} {name}({})\n      {}\n    end {unit}\n",
            dummies.join(", &\n        "),
            lines.join("\n      ")
        )
    }

    fn declaration(&self, argument: &Argument) -> String {
        let (name, is_classic) = (argument.name(), self.face == Face::Classic);
        let list = if argument.is_array() { "(*)" } else { "" };
        let statuses = if argument.is_array() { "(MPI_STATUS_SIZE, *)" } else { "(MPI_STATUS_SIZE)" };
        let (declared, shape): (String, _) = match argument.role {
            Role::Buffer(section) => return buffer(name, self.face, &self.attributes(argument, section)),
            Role::DetachedBuffer if is_classic => return buffer(name, self.face, ""),
            Role::Procedure(_) if is_classic => return format!("external :: {name}"),
            Role::Procedure(interface) => return format!("procedure({interface}) :: {name}"),
            Role::Integer(width) => (integer(width).into(), list),
            Role::Logical => ("logical".into(), list),
            Role::Double => ("double precision".into(), list),
            Role::Ranges => ("integer".into(), "(3, *)"),
            Role::Handle(handle) if !is_classic => (format!("type(MPI_{handle})"), list),
            Role::Status if is_classic => ("integer".into(), statuses),
            Role::ConvertedStatus { is_f08: false } => ("integer".into(), statuses),
            Role::Status | Role::ConvertedStatus { .. } => ("type(MPI_Status)".into(), list),
            Role::BasePointer if !self.has_c_pointer => (integer(Width::Address).into(), ""),
            Role::BasePointer | Role::DetachedBuffer => ("type(c_ptr)".into(), ""),
            Role::Text => ("character(*)".into(), ""),
            Role::Strings(Strings::ArgumentLists) => ("character(*)".into(), "(count, *)"),
            Role::Strings(_) => ("character(*)".into(), "(*)"),
            _ => ("integer".into(), list),
        };
        format!("{declared}{} :: {name}{shape}", self.intent(argument))
    }

    fn intent(&self, argument: &Argument) -> &str {
        // A compiler may discard what an `intent(out)` variable held, and these are at times left as they were.
        let is_kept = matches!(argument.role, Role::Status | Role::Weights | Role::ErrorCodes)
            || self.binding.dummies().any(|it| it.name() == "flag" && !it.is_input())
                && argument.name() != "flag";
        match argument.parameter.mode {
            Mode::In | Mode::Raw => ", intent(in)",
            // `MPI_Cancel` leaves its request as it is, although C passes a pointer.
            _ if self.binding.function.name == "MPI_Cancel" => ", intent(in)",
            _ if self.face == Face::Classic => "",
            Mode::InOut => ", intent(inout)",
            Mode::Out if is_kept => "",
            Mode::Out => ", intent(out)",
        }
    }

    fn attributes(&self, buffer: &Argument, section: Section) -> String {
        let binding = self.binding;
        let outlives_call = matches!(section, Section::First | Section::Refused)
            || binding.request().is_some()
            || binding.has(Role::Handle("Win"))
            || binding.function.name.contains("_begin");
        // Without `target`, gfortran takes it that later calls do not touch the buffer.
        let lasting = match self.face {
            _ if !outlives_call => "",
            Face::F08ts => ", asynchronous, target",
            _ => ", target",
        };
        let is_read_only = buffer.is_constant() && section != Section::First && self.face == Face::F08ts;
        format!("{}{lasting}", if is_read_only { ", intent(in)" } else { "" })
    }
}

/// Declares a choice buffer. Each compiler has its own way to take any type and rank by address.
pub fn buffer(name: &str, face: Face, attributes: &str) -> String {
    if face == Face::F08ts {
        return format!("type(*){attributes} :: {name}(..)");
    }
    let directives = [
        "GCC$ ATTRIBUTES NO_ARG_CHECK ::",
        "DEC$ ATTRIBUTES NO_ARG_CHECK ::",
        "DIR$ IGNORE_TKR",
        "IBM* IGNORE_TKR",
    ];
    format!(
        "real{attributes} :: {name}(*){}",
        directives.map(|directive| format!("\n!{directive} {name}")).concat()
    )
}

fn integer(width: Width) -> &'static str {
    match width {
        Width::Default => "integer",
        Width::Address => "integer(MPI_ADDRESS_KIND)",
        Width::Offset => "integer(MPI_OFFSET_KIND)",
        Width::Count => "integer(MPI_COUNT_KIND)",
    }
}
