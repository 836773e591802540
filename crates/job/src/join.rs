//! How a process learns which rank of which job it is.

use crate::Job;
use rustix::io::FdFlags;
use rustix::process::Pid;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{env, fmt, io};
use tutti_sys::family;

/// The environment variable that holds a rank's ticket.
pub const TICKET_VARIABLE: &str = "TUTTI_JOB";

/// What a rank leaves in place of its ticket, for the programs that it starts.
const SPENT: &str = "joined";

/// The variables through which other launchers talk to their ranks. Ours passes none of them on.
pub const FOREIGN_CHANNELS: [&str; 3] = ["PMI_FD", "PMI_PORT", "PMIX_RANK"];

/// The variables in which other launchers count their ranks.
const FOREIGN_SIZES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Admits one process to a job. Its text is the same in every version.
struct Ticket {
    rank: usize,
    launcher: i32,
    descriptor: RawFd,
    /// Tells the job's segment from another file that has come to have its descriptor.
    inode: u64,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}:{}", self.rank, self.launcher, self.descriptor, self.inode)
    }
}

impl Ticket {
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(':');
        Some(Self {
            rank: fields.next()?.parse().ok()?,
            launcher: fields.next()?.parse().ok()?,
            descriptor: fields.next()?.parse().ok().filter(|&number| number >= 0)?,
            inode: fields.next()?.parse().ok()?,
        })
    }

    fn is_segment(&self, file: impl AsFd) -> bool {
        rustix::fs::fstat(file).is_ok_and(|about| about.st_ino == self.inode && about.st_nlink == 0)
    }

    fn inherited_segment(&self) -> Option<OwnedFd> {
        // SAFETY: the number is not negative, and is only asked about: a closed one gives an error.
        if !self.is_segment(unsafe { BorrowedFd::borrow_raw(self.descriptor) }) {
            return None;
        }
        // SAFETY: the descriptor is open, and it is the one that the launcher left for this call to take.
        let segment = unsafe { OwnedFd::from_raw_fd(self.descriptor) };
        rustix::io::fcntl_setfd(&segment, FdFlags::CLOEXEC).ok()?;
        Some(segment)
    }

    /// The way in when a wrapper, such as Python's `subprocess`, has closed the inherited descriptor.
    fn launchers_segment(&self) -> Option<OwnedFd> {
        let path = format!("/proc/{}/fd/{}", self.launcher, self.descriptor);
        let file = File::options().read(true).write(true).open(path).ok()?;
        self.is_segment(&file).then(|| file.into())
    }
}

impl Job {
    /// The value of [`TICKET_VARIABLE`] for a rank, which is to inherit the segment's descriptor too.
    pub fn ticket(&self, rank: usize) -> io::Result<String> {
        let segment = self.segment().as_fd();
        let inode = rustix::fs::fstat(segment)?.st_ino;
        Ok(Ticket { rank, launcher: self.launcher_pid(), descriptor: segment.as_raw_fd(), inode }.to_string())
    }

    /// Joins the job that this process was started in, and gives its rank. Call it once.
    /// With no launcher, or when started by a rank, the process is a world of one.
    pub fn join() -> io::Result<(Self, usize)> {
        match env::var(TICKET_VARIABLE) {
            Ok(ticket) if ticket == SPENT => Self::below_a_rank(),
            Ok(ticket) => Self::redeem(&ticket),
            Err(_) => {
                let count = |name| env::var(name).ok()?.parse::<u64>().ok();
                let many = FOREIGN_SIZES.into_iter().find(|&name| count(name) > Some(1));
                Self::alone(many.or(["PMIX_RANK"].into_iter().find(|&name| count(name) > Some(0))))
            }
        }
    }

    fn redeem(text: &str) -> io::Result<(Self, usize)> {
        let unreachable = || {
            io::Error::other(format!(
                "{TICKET_VARIABLE}={text} names no job that this process can reach; \
                 start it with mpirun, or unset {TICKET_VARIABLE} to run it alone"
            ))
        };
        let ticket = Ticket::parse(text).ok_or_else(unreachable)?;
        let segment = ticket.inherited_segment().or_else(|| ticket.launchers_segment());
        let job = Self::open(segment.ok_or_else(unreachable)?.into())?;
        if ticket.rank >= job.size() {
            return Err(unreachable());
        }
        let joined = match job.take_line(ticket.rank) {
            Ok(()) => Ok((job, ticket.rank)),
            // A rank may hand on a copy of its environment from before it joined, as Python does.
            Err(holder) if job.size() == 1 || Pid::from_raw(holder).is_some_and(family::is_ancestor) => {
                Self::below_a_rank()
            }
            Err(holder) => Err(io::Error::other(format!(
                "process {holder} has already been rank {} of this job; give each MPI program its own mpirun",
                ticket.rank
            ))),
        }?;
        // SAFETY: the variable exists, so the C library swaps one pointer, and frees and moves nothing
        // that another thread may be reading.
        unsafe { env::set_var(TICKET_VARIABLE, SPENT) };
        Ok(joined)
    }

    /// Here the counts in the environment are our own launcher's, and tell nothing.
    fn below_a_rank() -> io::Result<(Self, usize)> {
        Self::alone(FOREIGN_CHANNELS.into_iter().find(|name| env::var_os(name).is_some()))
    }

    /// A world of one, unless a variable shows that another launcher has started this process.
    fn alone(foreign_sign: Option<&str>) -> io::Result<(Self, usize)> {
        if let Some(name) = foreign_sign {
            return Err(io::Error::other(format!(
                "another MPI's launcher or srun started this program ({name}={}), and Tutti cannot find \
                 the other ranks through it; start the program with Tutti's mpirun, or unset {name} to run it alone",
                env::var_os(name).unwrap_or_default().display()
            )));
        }
        let job = Self::create(1, |_| 0)?;
        job.take_line(0).expect("nobody else knows a new job");
        Ok((job, 0))
    }
}
