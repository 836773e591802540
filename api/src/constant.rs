//! `constants.txt`.

pub struct Constants {
    /// The ABIs, in the order of each constant's values.
    pub abis: Vec<&'static str>,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub role: Role,
    pub c_type: &'static str,
    pub constants: Vec<Constant>,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// Predefined handles of one of the core's kinds, the null handle first.
    Handle {
        kind: &'static str,
    },
    /// The variants of one of the core's enums.
    Set {
        name: &'static str,
        enumeration: &'static str,
    },
    Value,
}

pub struct Constant {
    pub name: &'static str,
    /// What it means to the core: an expression for a handle, or a variant's name.
    pub core: Option<&'static str>,
    /// An integer literal for each ABI, as C and Rust both write it, unless the ABI lacks the constant.
    pub values: Vec<Option<&'static str>>,
    /// For each ABI, the exported object whose address the handle is in C. The value is then Fortran's.
    pub objects: Vec<Option<&'static str>>,
}

impl Section {
    /// Whether its constants make up an enum in C.
    pub fn is_enum(&self) -> bool {
        matches!(self.role, Role::Set { .. }) && self.c_type != "int"
    }
}

impl Constants {
    pub(crate) fn parse(text: &'static str) -> Self {
        let (mut abis, mut sections) = (Vec::new(), Vec::new());
        for (number, line) in crate::lines(text) {
            let words: Vec<_> = line.trim_matches(['[', ']']).split_whitespace().collect();
            let mut open = |role, c_type| sections.push(Section { role, c_type, constants: Vec::new() });
            match words[..] {
                ["abis", ref names @ ..] => abis = names.to_vec(),
                ["handle", c_type, kind] => open(Role::Handle { kind }, c_type),
                ["set", name, enumeration] => open(Role::Set { name, enumeration }, "int"),
                ["set", name, enumeration, c_type] => open(Role::Set { name, enumeration }, c_type),
                ["value", c_type] => open(Role::Value, c_type),
                [name, core, ref values @ ..] if values.len() == abis.len() => {
                    let given = |&word: &&'static str| (word != "-").then_some(word);
                    let objects = values.iter().map(|word| Some(word.split_once('@')?.1)).collect();
                    let values = values.iter().map(|word| given(word)?.split('@').next()).collect();
                    let constant = Constant { name, core: given(&core), values, objects };
                    sections.last_mut().expect("constants follow a heading").constants.push(constant);
                }
                _ => panic!(
                    "constants.txt:{number}: neither a heading nor a constant with a value for each ABI"
                ),
            }
        }
        Self { abis, sections }
    }

    pub fn column(&self, abi: &str) -> usize {
        self.abis.iter().position(|&name| name == abi).expect("the ABI has a column")
    }

    /// Each constant once, although some are in several sets.
    pub fn distinct(&self) -> impl Iterator<Item = (&Section, &Constant)> {
        let mut seen = std::collections::HashSet::new();
        let all =
            self.sections.iter().flat_map(|section| section.constants.iter().map(move |it| (section, it)));
        all.filter(move |(_, constant)| seen.insert(constant.name))
    }

    /// The handles that are addresses in `abi`, each with the name of its object.
    pub fn objects(&self, abi: &str) -> impl Iterator<Item = (&Section, &Constant, &'static str)> {
        let column = self.column(abi);
        self.distinct().filter_map(move |(section, it)| Some((section, it, it.objects[column]?)))
    }

    /// Each constant with its name, and its value in `abi` as 32 bits.
    pub fn integers(&self, abi: &str) -> impl Iterator<Item = (&Section, &'static str, i32)> {
        let column = self.column(abi);
        self.distinct().filter_map(move |(section, constant)| {
            let literal = constant.values[column]?;
            let value =
                literal.strip_prefix("0x").map_or(literal.parse(), |hex| i64::from_str_radix(hex, 16));
            Some((section, constant.name, value.ok()? as i32))
        })
    }
}
