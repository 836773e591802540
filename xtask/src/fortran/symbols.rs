//! The names under which compilers ask for the Fortran library's code.

use super::ABI;
use super::modules::{COMPARISONS, WITH_ATTRIBUTES};
use tutti_api::Api;
use tutti_api::fortran::{self, Face, HANDLES, Role};

/// The variables that programs define too, or refer to.
pub const VARIABLES: &str = "mpipriv1_ mpipriv2_ mpiprivc_ mpifcmb5_ mpifcmb9_ mpifcmba_
    MPIR_F08_MPI_BOTTOM MPIR_F08_MPI_IN_PLACE MPIR_F08_MPI_STATUS_IGNORE_OBJ MPIR_F08_MPI_STATUSES_IGNORE_OBJ
    __mpi_f08_link_constants_MOD_mpi_argv_null __mpi_f08_link_constants_MOD_mpi_argvs_null
    __mpi_f08_link_constants_MOD_mpi_buffer_automatic __mpi_f08_link_constants_MOD_mpi_errcodes_ignore
    __mpi_f08_link_constants_MOD_mpi_unweighted __mpi_f08_link_constants_MOD_mpi_weights_empty";

/// The same in Open MPI's ABI.
pub const OPEN_MPI_VARIABLES: &str = "mpi_fortran_bottom_ mpi_fortran_in_place_ mpi_fortran_buffer_automatic_
    mpi_fortran_status_ignore_ mpi_fortran_statuses_ignore_ mpi_fortran_unweighted_ mpi_fortran_weights_empty_
    mpi_fortran_errcodes_ignore_ mpi_fortran_argv_null_ mpi_fortran_argvs_null_";

/// What the C library of `abi` exports for the Fortran library alone.
pub fn private_symbols(api: &Api, abi: &str) -> Vec<String> {
    if !fortran::ABIS.contains(&abi) {
        return Vec::new();
    }
    let prefix = fortran::private_prefix(abi);
    let entries =
        api.fortran_in(abi).into_iter().filter_map(|binding| Some(binding.own_entry?.symbol(&prefix)));
    entries.chain([format!("tutti_{prefix}_services")]).collect()
}

/// Each public name in the MPICH ABI, and the symbol that it stands for.
pub fn aliases(api: &Api) -> Vec<(String, String)> {
    [procedures(api, ABI), module_procedures()].concat()
}

/// The same in Open MPI's, with what gfortran calls the procedures in its modules.
pub fn open_mpi_aliases(api: &Api) -> Vec<(String, String)> {
    const SIZES: [(usize, &str); 6] = [
        (1, "character int8"),
        (2, "int16"),
        (4, "int32 logical real32"),
        (8, "int64 real64 complex32"),
        (16, "real128 complex64"),
        (32, "complex128"),
    ];
    let mut aliases = procedures(api, "openmpi");
    for handle in HANDLES.map(str::to_lowercase) {
        for module in ["mpi_types", "mpi_f08_types"] {
            let operators = [("eq", "tutti_eq"), ("ne", "tutti_neq")];
            aliases.extend(
                operators
                    .map(|(op, symbol)| (format!("__{module}_MOD_ompi_{handle}_op_{op}"), symbol.into())),
            );
        }
    }
    for (bytes, names) in SIZES {
        for shape in (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]) {
            let alias = |name| (format!("mpi_sizeof_{name}_{shape}_"), format!("tutti_size_{bytes}"));
            aliases.extend(names.split(' ').map(alias));
        }
    }
    aliases
}

/// The standard's procedures.
fn procedures(api: &Api, abi: &str) -> Vec<(String, String)> {
    let mut aliases = Vec::new();
    let mut add =
        |names: Vec<String>, symbol: &str| aliases.extend(names.into_iter().map(|it| (it, symbol.into())));
    for binding in api.fortran_in(abi) {
        for face in binding.faces_in(abi) {
            let (name, symbol) = (binding.specific(face), binding.symbol(abi, face));
            add(if face == Face::Classic { classic(&name) } else { f08(&name) }, &symbol);
            if name.starts_with("MPI_Status_f") && face == Face::Classic {
                add(vec![format!("__mpi_f08_types_MOD_{}", name.to_lowercase())], &symbol);
            }
            if face == Face::Classic && binding.has(Role::BasePointer) {
                add(classic(&format!("{name}_cptr")), &symbol);
            }
        }
    }
    let mut predefined = vec![
        ("mpi_dup_fn".to_string(), "tutti_short_dup_fn"),
        ("mpi_null_copy_fn".into(), "tutti_null_copy_fn"),
        ("mpi_null_delete_fn".into(), "tutti_null_delete_fn"),
        ("mpi_conversion_fn_null".into(), "tutti_nothing"),
        ("mpi_conversion_fn_null_c".into(), "tutti_nothing"),
    ];
    for (object, _) in WITH_ATTRIBUTES {
        let symbols = ["tutti_dup_fn", "tutti_null_copy_fn", "tutti_null_delete_fn"];
        predefined.extend(
            symbols
                .map(|symbol| (symbol.replace("tutti", &format!("mpi_{}", object.to_lowercase())), symbol)),
        );
    }
    for (name, symbol) in predefined {
        add([classic(&name), vec![format!("__mpi_f08_callbacks_MOD_{name}")]].concat(), symbol);
    }
    add(
        [classic("mpi_f_sync_reg"), f08("mpi_f_sync_reg_f08"), f08("mpi_f_sync_reg_f08ts")].concat(),
        "tutti_nothing",
    );
    add(f08("mpi_sizeof_f08ts"), "tutti_sizeof");
    aliases
}

/// What gfortran calls the procedures in MPICH's modules, for programs that were built with those.
fn module_procedures() -> Vec<(String, String)> {
    const SIZES: [(usize, &str); 5] =
        [(1, "ch ch1 i1"), (2, "i2"), (4, "i i4 l l4 r r4"), (8, "cx cx8 d i8 r8"), (16, "cx16")];
    const TYPES: &str = "character logical xint8 xint16 xint32 xint64 xreal32 xreal64 xreal128 xcomplex32 xcomplex64 xcomplex128";
    let mut aliases = Vec::new();
    let mut add =
        |module, name: String, symbol: String| aliases.push((format!("__{module}_MOD_{name}"), symbol));
    for handle in HANDLES.map(str::to_lowercase) {
        for (_, ending) in COMPARISONS {
            add("mpi_constants", format!("{handle}{ending}"), format!("tutti_{ending}"));
            for name in [ending.into(), format!("f08_{ending}_f"), format!("f_{ending}_f08")] {
                add("mpi_f08_types", format!("mpi_{handle}_{name}"), format!("tutti_{ending}"));
            }
        }
    }
    for (bytes, names) in SIZES {
        for name in names.split(' ').flat_map(|name| [name.into(), format!("{name}v")]) {
            add("mpi_sizeofs", format!("mpi_sizeof_{name}"), format!("tutti_size_{bytes}"));
        }
    }
    for name in TYPES.split(' ') {
        add("mpi_f08_types", format!("mpi_sizeof_{name}"), "tutti_sizeof".into());
    }
    aliases
}

/// The four spellings, each with its twin for profilers.
fn classic(name: &str) -> Vec<String> {
    let spell = |name: String| [format!("{name}_"), format!("{name}__"), name.to_uppercase(), name];
    ["", "p"].into_iter().flat_map(|prefix| spell(format!("{prefix}{}", name.to_lowercase()))).collect()
}

/// The standard's name and its twin, and what MPICH has called them.
fn f08(name: &str) -> Vec<String> {
    let name = name.to_lowercase();
    let large = name.contains("_c_f08").then(|| name.replace("_c_f08", "_f08") + "_large");
    let twins =
        |name: String| [format!("{name}_"), format!("p{name}_"), name.replacen("mpi", "pmpir", 1) + "_"];
    [name].into_iter().chain(large).flat_map(twins).collect()
}
