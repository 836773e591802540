//! The `*.api` files.

use crate::kind::{Family, Kind};

type Result<T> = std::result::Result<T, String>;

const MARKERS: [&str; 10] = [
    "anytime",
    "checked",
    "collective",
    "concurrent",
    "described",
    "extension",
    "hot",
    "last",
    "mpich",
    "removed",
];

/// One exported function. An entry of the table may give several.
#[derive(Clone, Debug)]
pub struct Function {
    /// What the status board shows while a rank is in it. The first is 1.
    pub number: u32,
    /// With `MPI_` or `MPIX_`.
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    /// What it returns, if not an error code.
    pub returns: Option<Kind>,
    /// Whether it works while MPI is not initialised.
    pub anytime: bool,
    /// It runs without the object lock.
    pub concurrent: bool,
    /// It ends the process, without taking the lock.
    pub last: bool,
    /// Whether every ABI has its own copy of the expression, inlined.
    pub hot: bool,
    /// Whether the standard has dropped it.
    pub removed: bool,
    /// Whether only the C library of MPICH's ABI has it.
    pub is_of_mpich: bool,
    pub check: Option<Check>,
    pub expression: String,
    /// What runs in its place if an argument is refused, in a call whose other ranks would wait for this one.
    pub fallback: Option<String>,
}

/// When `mpirun --check` evaluates the expression with its own modules.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    Instead,
    Before,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub mode: Mode,
    pub shape: Shape,
    pub optional: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Mode {
    In,
    Raw,
    Out,
    InOut,
}

#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Shape {
    Single,
    /// An array whose length the core knows.
    Open,
    /// An array whose length is another parameter.
    Counted(String),
    /// A string that comes out in a buffer whose size is a constant.
    Text(String),
}

impl Function {
    /// Whether programs call it in loops, mostly in vain.
    pub fn is_poll(&self) -> bool {
        ["MPI_Test", "MPI_Testall", "MPI_Testany", "MPI_Testsome", "MPI_Iprobe"].contains(&self.name.as_str())
    }

    /// The symbol under which the static library has this function for `abi`.
    pub fn symbol(&self, abi: &str) -> String {
        format!("tutti_{abi}_{}", self.name)
    }

    /// Whether it belongs to the tool interface, which has its own initialisation and error codes.
    pub fn is_of_tools(&self) -> bool {
        self.name.starts_with("MPI_T_")
    }

    /// The standard ABI's library has the removed functions, as MPICH's has, but its header does not.
    pub fn is_declared_in(&self, abi: &str) -> bool {
        self.is_in(abi) && !(self.removed && abi == "standard")
    }

    /// The standard ABI has no function that involves Fortran's handles or statuses.
    pub fn is_in(&self, abi: &str) -> bool {
        if self.is_of_mpich {
            return abi == "mpich";
        }
        let mut kinds = self.parameters.iter().map(|parameter| parameter.kind).chain(self.returns);
        abi != "standard" || !kinds.any(|kind| matches!(kind.types.c, "MPI_Fint" | "MPI_F08_status"))
    }

    /// Its declaration in C, with `prefix` before the name.
    pub fn prototype(&self, prefix: &str) -> String {
        let mut parameters: Vec<_> = self.parameters.iter().map(Parameter::declaration).collect();
        if self.variadic {
            parameters.push("...".into());
        } else if parameters.is_empty() {
            parameters.push("void".into());
        }
        let returns = self.returns.map_or("int", |kind| kind.types.c);
        format!("{returns} {prefix}{}({})", self.name, parameters.join(", "))
    }

    fn has_two_widths(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.kind.large.is_some())
    }

    fn widened(mut self) -> Self {
        for Parameter { kind, .. } in &mut self.parameters {
            kind.types = kind.large.take().unwrap_or(kind.types);
        }
        Self { hot: false, ..self }
    }
}

impl Parameter {
    fn declaration(&self) -> String {
        let (name, c) = (&self.name, self.kind.types.c);
        let is_input = matches!(self.mode, Mode::In | Mode::Raw);
        let constness = if is_input { "const " } else { "" };
        match self.shape {
            _ if c.contains('$') => c.replace('$', name),
            Shape::Text(_) => format!("char *{name}"),
            // With brackets, GCC warns of an overflow wherever `MPI_STATUSES_IGNORE` or `MPI_UNWEIGHTED` is passed.
            _ if self.kind.family == Family::Structure || self.kind.name == "weight" => {
                format!("{constness}{c} *{name}")
            }
            Shape::Open | Shape::Counted(_) => format!("{constness}{c} {name}[]"),
            Shape::Single if !is_input => {
                format!("{constness}{c} *{name}")
            }
            Shape::Single if c.ends_with('*') => format!("{c}{name}"),
            Shape::Single => format!("{c} {name}"),
        }
    }
}

/// Parses the chapters, each a file's name and its text.
pub(crate) fn parse(chapters: &[(&str, &str)], kinds: &[Kind]) -> Result<Vec<Function>> {
    let mut listed = Vec::new();
    for (file, text) in chapters {
        for (line, entry) in entries(text) {
            listed.extend(parse_entry(&entry, kinds).map_err(|cause| format!("{file}:{line}: {cause}"))?);
        }
    }
    let mut functions = Vec::new();
    for function in &listed {
        if listed.iter().filter(|other| other.name == function.name).count() > 1 {
            return Err(format!("{} is listed twice", function.name));
        }
        if function.name.ends_with("_c") {
            functions.push(function.clone().widened());
            continue;
        }
        functions.push(function.clone());
        let name = format!("{}_c", function.name);
        if function.has_two_widths() && listed.iter().all(|other| other.name != name) {
            functions.push(Function { name, ..function.clone().widened() });
        }
    }
    Ok((1..).zip(functions).map(|(number, function)| Function { number, ..function }).collect())
}

/// Joins each entry's lines, and gives the number of the first.
fn entries(text: &str) -> Vec<(usize, String)> {
    let mut entries: Vec<(usize, String)> = Vec::new();
    for (number, line) in crate::lines(text) {
        match entries.last_mut() {
            Some((_, entry)) if line.starts_with(char::is_whitespace) => entry.extend(["\n", line]),
            _ => entries.push((number, line.into())),
        }
    }
    entries
}

fn parse_entry(entry: &str, kinds: &[Kind]) -> Result<Vec<Function>> {
    let (signature, expression) = split(entry, "=>")?;
    let (expression, fallback) =
        split(expression, "~>").map_or((expression, None), |(it, or)| (it, Some(or)));
    let (head, rest) = split(signature, "(")?;
    let (list, tail) = split(rest, ")")?;
    let mut markers: Vec<_> = head.split(' ').collect();
    let name = markers.pop().unwrap_or_default();
    if let Some(marker) = markers.iter().find(|marker| !MARKERS.contains(marker)) {
        return Err(format!("`{marker}` is not one of {}", MARKERS.join(", ")));
    }
    let (list, variadic) = list.strip_suffix("...").map_or((list, false), |list| (list, true));
    let function = Function {
        number: 0,
        name: format!("{}_{name}", if markers.contains(&"extension") { "MPIX" } else { "MPI" }),
        parameters: parse_parameters(list, kinds)?,
        variadic,
        returns: (!tail.is_empty()).then(|| find(kinds, split(tail, "->")?.1)).transpose()?,
        anytime: markers.contains(&"anytime"),
        concurrent: markers.contains(&"concurrent"),
        last: markers.contains(&"last"),
        hot: markers.contains(&"hot"),
        removed: markers.contains(&"removed"),
        is_of_mpich: markers.contains(&"mpich"),
        check: markers.iter().find_map(|&marker| match marker {
            "checked" => Some(Check::Instead),
            "described" => Some(Check::Before),
            _ => None,
        }),
        expression: expression.into(),
        fallback: fallback.map(Into::into),
    };
    if !markers.contains(&"collective") {
        return Ok(vec![function]);
    }
    let form = |name: String, more, method| {
        Ok(Function {
            name: format!("MPI_{name}"),
            parameters: [function.parameters.clone(), parse_parameters(more, kinds)?].concat(),
            expression: format!("({expression}).{method}()?"),
            hot: function.hot && method == "run",
            concurrent: function.concurrent && method != "persist",
            ..function.clone()
        })
    };
    let forms = [
        form(name.into(), "", "run"),
        form(format!("I{}", name.to_lowercase()), "request: out request", "start"),
        form(format!("{name}_init"), "info: info?, request: out request", "persist"),
    ];
    forms.into_iter().collect()
}

fn parse_parameters(list: &str, kinds: &[Kind]) -> Result<Vec<Parameter>> {
    list.split(',').filter(|text| !text.trim().is_empty()).map(|text| parse_parameter(text, kinds)).collect()
}

fn parse_parameter(text: &str, kinds: &[Kind]) -> Result<Parameter> {
    let (name, rest) = split(text, ":")?;
    let (mode, rest) = match rest.split_once(' ') {
        None => (Mode::In, rest),
        Some(("raw", rest)) => (Mode::Raw, rest),
        Some(("out", rest)) => (Mode::Out, rest),
        Some(("inout", rest)) => (Mode::InOut, rest),
        Some((mode, _)) => return Err(format!("`{mode}` is not `raw`, `out` or `inout`")),
    };
    let (rest, optional) = rest.strip_suffix('?').map_or((rest, false), |rest| (rest, true));
    let (kind, shape) = match rest.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        None => (rest, Shape::Single),
        Some((kind, "")) => (kind, Shape::Open),
        Some((kind, size)) if size.starts_with("MPI_") => (kind, Shape::Text(size.into())),
        Some((kind, length)) => (kind, Shape::Counted(length.into())),
    };
    Ok(Parameter { name: name.into(), kind: find(kinds, kind)?, mode, shape, optional })
}

fn find(kinds: &[Kind], name: &str) -> Result<Kind> {
    kinds.iter().find(|kind| kind.name == name).copied().ok_or_else(|| format!("`{name}` is not a kind"))
}

fn split<'a>(text: &'a str, separator: &str) -> Result<(&'a str, &'a str)> {
    let (before, after) =
        text.split_once(separator).ok_or_else(|| format!("`{text}` lacks `{separator}`"))?;
    Ok((before.trim(), after.trim()))
}

#[cfg(test)]
mod tests {
    use crate::constant::Constants;

    fn prototypes(text: &str) -> super::Result<Vec<String>> {
        let kinds = crate::kind::parse(include_str!("../kinds.txt"), &Constants::parse(""));
        Ok(super::parse(&[("test.api", text)], &kinds)?
            .iter()
            .map(|function| function.prototype(""))
            .collect())
    }

    #[test]
    fn a_collective_with_a_count_gives_six_functions() {
        let all = prototypes("collective Spread(counts: count[],\n    comm: comm) => spread()").unwrap();
        assert_eq!(all.len(), 6);
        assert_eq!(all[2], "int MPI_Ispread(const int counts[], MPI_Comm comm, MPI_Request *request)");
        assert_eq!(
            all[5],
            "int MPI_Spread_init_c(const MPI_Count counts[], MPI_Comm comm, MPI_Info info, MPI_Request *request)"
        );
    }

    #[test]
    fn a_listed_large_form_replaces_the_generated_one() {
        let all = prototypes("Ask(a: count) => ()\nAsk_c(a: count, b: out count) => 0").unwrap();
        assert_eq!(all, ["int MPI_Ask(int a)", "int MPI_Ask_c(MPI_Count a, MPI_Count *b)"]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert_eq!(
            prototypes("# A comment.\nAsk(a: cuont) => ()").unwrap_err(),
            "test.api:2: `cuont` is not a kind"
        );
    }
}
