//! The one table of `TUTTI_*` environment variables.

mod value;

pub use value::{Form, Handler, LongMethod, Overlap, Pause, Transport};

use crate::closest;
use std::ffi::OsString;
use value::Value;

/// A row of the table.
pub struct Setting {
    pub name: &'static str,
    pub kind: &'static str,
    pub form: Form,
    /// Only the launcher or the wrappers read it, and not the library.
    pub is_for_commands: bool,
    pub default: &'static str,
    pub help: &'static str,
    /// The value in force, as a user would write it.
    pub show: fn(&Settings) -> String,
    pub set: fn(&mut Settings, &str) -> Option<()>,
}

macro_rules! settings {
    ($(#[doc = $help:literal] $field:ident: $type:ty = $name:literal or $default:literal $(for $commands:ident)?;)*) => {
        /// The value of every setting.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: Value::parse($default).expect("a default is valid"),)* }
            }
        }

        pub const TABLE: &[Setting] = &[$(Setting {
            name: $name,
            kind: <$type>::KIND,
            form: <$type>::FORM,
            is_for_commands: matches!(stringify!($($commands)?).as_bytes(), b"commands"),
            default: $default,
            help: $help.trim_ascii(),
            show: |settings| settings.$field.show().to_string(),
            set: |settings, text| Value::parse(text).map(|value| settings.$field = value),
        },)*];
    };
}

settings! {
    /// Lets the kernel copy large messages straight between ranks (`process_vm_readv`).
    kernel_copy: bool = "TUTTI_KERNEL_COPY" or "on";
    /// With how many busy peers on its host a rank may have rings. The others share its FIFO.
    rings: u32 = "TUTTI_RINGS" or "32";
    /// Lets messages of up to 8 bytes go through one cache line that two ranks of a host share.
    fast_box: bool = "TUTTI_FAST_BOX" or "on";
    /// Lets a rank send its answer in the buffer that it has just read, which is still in its cache.
    bounce_buffers: bool = "TUTTI_BOUNCE_BUFFERS" or "on";
    /// How long a rank spins after a short send before it looks for an answer, in turns of about 10 ns. `auto` times a few and takes the best.
    poll_pause: Pause = "TUTTI_POLL_PAUSE" or "auto";
    /// How long messages, reductions, puts and gets move within a host. `auto` times both methods and takes the faster. The kernel always copies for a sender that stays outside MPI.
    long_method: LongMethod = "TUTTI_LONG_METHOD" or "auto";
    /// Lets a thread advance long nonblocking operations while the program computes. `auto` does so where a core is idle.
    overlap: Overlap = "TUTTI_OVERLAP" or "auto";
    /// How many endpoints a rank's threads can use side by side, at most 16. 0 chooses by the cores.
    endpoints: u32 = "TUTTI_ENDPOINTS" or "0";
    /// Looks for more mistakes, at some cost in time. `mpirun --check` sets it.
    check: bool = "TUTTI_CHECK" or "off";
    /// A file of the checker's reports that are not wanted. `mpirun --suppress` sets it.
    suppress: String = "TUTTI_SUPPRESS" or "";
    /// A file of that kind, which each report is added to. `mpirun --write-suppressions` sets it.
    write_suppressions: String = "TUTTI_WRITE_SUPPRESSIONS" or "";
    /// Lets the job go on when ranks die. `mpirun --with-ft ulfm` sets it.
    fault_tolerance: bool = "TUTTI_FAULT_TOLERANCE" or "off";
    /// Gives every frame of a stack in reports, and not only a few. `mpirun --get-stack-traces` sets it.
    stacks: bool = "TUTTI_STACKS" or "off";
    /// Keeps the ranks of a job that has failed waiting for a debugger. `mpirun --hold` sets it.
    hold: bool = "TUTTI_HOLD" or "off";
    /// Says where the time went, and writes a page on it. `mpirun --profile` sets it.
    profile: bool = "TUTTI_PROFILE" or "off";
    /// The file for that page, in place of a new `tutti-profile.html`.
    profile_file: String = "TUTTI_PROFILE_FILE" or "";
    /// The file for a timeline of every call. `mpirun --trace` sets it.
    trace: String = "TUTTI_TRACE" or "";
    /// The error handler that `MPI_COMM_WORLD` and `MPI_COMM_SELF` start with, and that applies where they do not exist.
    initial_errhandler: Handler = "TUTTI_INITIAL_ERRHANDLER" or "mpi_errors_are_fatal";
    /// The memory allocation kinds that the program asks for, beyond `mpi` and `system`.
    memory_alloc_kinds: String = "TUTTI_MEMORY_ALLOC_KINDS" or "";
    /// The value of `MPI_UNIVERSE_SIZE`. `mpirun` sets it from `-usize` or the hosts' slots. 0 chooses by the cores.
    universe_size: u32 = "TUTTI_UNIVERSE_SIZE" or "0";
    /// How long `MPI_Comm_connect` waits to be accepted, unless its info has `timeout`. 0 is for ever.
    connect_seconds: u32 = "TUTTI_CONNECT_SECONDS" or "180";
    /// A directory that all hosts share, through which `MPI_Publish_name` reaches them. Empty is `~/.tutti/names` for a job on several hosts.
    name_directory: String = "TUTTI_NAME_DIRECTORY" or "";
    /// `auto` is shared memory within a host and the best network between hosts. The others serve every pair of ranks.
    transport: Transport = "TUTTI_TRANSPORT" or "auto";
    /// The network interfaces, or libfabric's domains, that ranks may use, separated by commas. Empty is all.
    interfaces: String = "TUTTI_INTERFACES" or "";
    /// How long another host may leave the network silent before the job is ended. 0 is for ever.
    silence_seconds: u32 = "TUTTI_SILENCE_SECONDS" or "25";
    /// The command that `mpirun` reaches other hosts with, in place of `ssh`, or of `srun` in a Slurm allocation.
    ssh: String = "TUTTI_SSH" or "" for commands;
    /// How many hosts one host calls by ssh. With more, they call each other, as a tree.
    ssh_fanout: u32 = "TUTTI_SSH_FANOUT" or "64" for commands;
    /// Lets buffers be on a GPU. Off, the driver is never called, and a pointer to a GPU's memory is an error.
    gpu: bool = "TUTTI_GPU" or "on";
    /// Lets long messages go straight from GPU to GPU within a host (CUDA IPC).
    gpu_ipc: bool = "TUTTI_GPU_IPC" or "on";
    /// Lets that work for exportable memory from `cuMemMap` too, without a packed copy.
    gpu_descriptors: bool = "TUTTI_GPU_DESCRIPTORS" or "off";
    /// Gives long messages on a GPU to a libfabric provider that offers `FI_HMEM` (GPUDirect RDMA).
    gpu_rdma: bool = "TUTTI_GPU_RDMA" or "off";
    /// Lets ranks that share a GPU choose the copies that need no context switch.
    gpu_sharing: bool = "TUTTI_GPU_SHARING" or "on";
    /// How long a receiver leaves a copy to the first rank on its GPU while that is outside MPI.
    gpu_takeover_microseconds: u32 = "TUTTI_GPU_TAKEOVER_MICROSECONDS" or "300";
    /// How many of other ranks' GPU allocations stay mapped. Their size is bounded too.
    gpu_mappings: u32 = "TUTTI_GPU_MAPPINGS" or "64";
    /// Lets short messages on a GPU go by GDRCopy, where that is installed.
    gdrcopy: bool = "TUTTI_GDRCOPY" or "on";
    /// GDRCopy's library or its directory, in place of `libgdrapi.so.2` on the search path.
    gdrcopy_library: String = "TUTTI_GDRCOPY_LIBRARY" or "";
    /// How long ranks have to end by themselves after `mpirun` is told to stop.
    grace_seconds: u32 = "TUTTI_GRACE_SECONDS" or "3" for commands;
    /// The compiler that `mpicc` runs, in place of `MPICH_CC`, `OMPI_CC` or `cc`.
    cc: String = "TUTTI_CC" or "" for commands;
    /// The compiler that `mpicxx` runs, in place of `MPICH_CXX`, `OMPI_CXX` or `c++`.
    cxx: String = "TUTTI_CXX" or "" for commands;
    /// The compiler that `mpifort` runs, in place of `MPICH_FC`, `OMPI_FC` or `gfortran`.
    fc: String = "TUTTI_FC" or "" for commands;
}

impl Settings {
    pub fn interface_names(&self) -> Vec<String> {
        self.interfaces.split([',', ' ']).filter(|name| !name.is_empty()).map(String::from).collect()
    }

    pub fn from_env() -> Result<Self, String> {
        Self::from_variables(std::env::vars_os())
    }

    /// An empty value stands for the default. A name that is nearly a setting's is an error;
    /// other names are the user's own.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, String> {
        let (mut settings, mut named) = (Self::default(), Vec::new());
        for (name, text) in variables {
            let (name, text) = (name.to_string_lossy(), text.to_string_lossy());
            if let Some(&(_, own)) = OLD_NAMES.iter().find(|(old, own)| *old == name && !named.contains(own))
            {
                // Another MPI's variable is no reason to stop a job, so a bad value is ignored.
                TABLE
                    .iter()
                    .find(|setting| setting.name == own)
                    .and_then(|it| (it.set)(&mut settings, text.trim()));
            }
            let Some(stem) = name.strip_prefix(PREFIX).filter(|_| !text.is_empty()) else { continue };
            if let Some(setting) = TABLE.iter().find(|setting| setting.name == name) {
                named.push(setting.name);
                (setting.set)(&mut settings, text.trim())
                    .ok_or_else(|| format!("{name} is \"{text}\", but must be {}", setting.kind))?;
            } else if let Some(meant) = closest(stem, TABLE.iter().map(|row| &row.name[PREFIX.len()..])) {
                return Err(format!("{name} is not a setting; did you mean {PREFIX}{meant}?"));
            }
        }
        Ok(settings)
    }
}

const PREFIX: &str = "TUTTI_";

/// MVAPICH2's variables, and the settings that they stand for unless those are set too.
const OLD_NAMES: [(&str, &str); 3] = [
    ("MV2_USE_CUDA", "TUTTI_GPU"),
    ("MV2_USE_GPUDIRECT_GDRCOPY", "TUTTI_GDRCOPY"),
    ("MV2_GPUDIRECT_GDRCOPY_LIB", "TUTTI_GDRCOPY_LIBRARY"),
];

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<Settings, String> {
        Settings::from_variables([(name.into(), value.into())])
    }

    #[test]
    fn a_value_is_read_or_refused() {
        assert!(!read("TUTTI_KERNEL_COPY", "Off").unwrap().kernel_copy);
        assert!(read("TUTTI_KERNEL_COPY", "").unwrap().kernel_copy);
        let error = read("TUTTI_KERNEL_COPY", "2").unwrap_err();
        assert_eq!(error, "TUTTI_KERNEL_COPY is \"2\", but must be on or off");
    }

    #[test]
    fn on_and_off_have_the_same_spellings_in_a_choice() {
        assert_eq!(read("TUTTI_OVERLAP", "0").unwrap().overlap, Overlap::Off);
        assert_eq!(read("TUTTI_OVERLAP", "Yes").unwrap().overlap, Overlap::On);
        assert!(read("TUTTI_TRANSPORT", "0").is_err());
    }

    #[test]
    fn the_docs_hold_every_row() {
        let docs = include_str!("../../../../docs/settings.md");
        for Setting { name, kind, default, help, .. } in TABLE {
            let row = format!("| `{name}` | {kind} | {default} | {help} |");
            assert!(docs.contains(&row), "docs/settings.md lacks this row:\n{row}");
        }
    }

    #[test]
    fn only_a_near_miss_is_taken_for_a_misspelling() {
        assert!(read("TUTTI_KERNAL_COPY", "0").unwrap_err().ends_with("did you mean TUTTI_KERNEL_COPY?"));
        for name in [crate::JOB_VARIABLE, "TUTTI_HOME", "TUTTI_CI", "KERNEL_COPY"] {
            assert_eq!(read(name, "0"), Ok(Settings::default()));
        }
    }
}
