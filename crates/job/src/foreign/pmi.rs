//! PMI-1.1, which Hydra and `srun --mpi=pmi2` speak: a line of `key=value` words each way for every request.

use super::{Place, Store};
use rustix::io::FdFlags;
use rustix::net::{RecvFlags, SendFlags};
use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

/// A value has at most 1024 bytes.
const LONGEST_LINE: u64 = 2048;

/// Unlike a file, it raises no `SIGPIPE`.
struct Socket(OwnedFd);

impl Read for Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, bytes, RecvFlags::empty())?.0)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A line from the launcher.
struct Reply(String);

impl Reply {
    /// The next line, which must be the command `expected`, and no failure.
    fn read(stream: impl BufRead, expected: &str) -> io::Result<Self> {
        let mut reply = Self(String::new());
        stream.take(LONGEST_LINE).read_line(&mut reply.0)?;
        if reply.0.is_empty() {
            return Err(io::Error::other("the launcher has closed its connection"));
        }
        let is_fine = reply.0.ends_with('\n')
            && reply.field("cmd")? == expected
            && reply.field("rc").unwrap_or("0") == "0";
        if is_fine { Ok(reply) } else { Err(reply.unexpected()) }
    }

    fn unexpected(&self) -> io::Error {
        io::Error::other(format!("the launcher has answered {:?}", self.0.trim_end()))
    }

    fn field(&self, key: &str) -> io::Result<&str> {
        let value =
            self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value.ok_or_else(|| self.unexpected())
    }

    fn number(&self, key: &str) -> io::Result<i32> {
        self.field(key)?.parse().map_err(|_| self.unexpected())
    }
}

struct Client {
    stream: BufReader<Socket>,
    rank: usize,
    /// The name of the job's store.
    space: String,
}

type Opened = io::Result<(Box<dyn Store>, Place)>;

fn variable(name: &str) -> io::Result<i32> {
    env::var(name)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| io::Error::other(format!("{name} is not a number")))
}

pub fn on_descriptor(number: &str) -> Opened {
    let number: RawFd =
        number.parse().ok().filter(|&number| number >= 0).ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: the number is not negative, and is only asked about: a closed one gives an error.
    rustix::net::sockopt::socket_type(unsafe { BorrowedFd::borrow_raw(number) })?;
    let (rank, size) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
    // SAFETY: the launcher has left the socket for this call to take.
    let socket = unsafe { OwnedFd::from_raw_fd(number) };
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Client::new(socket).start(rank, size)
}

/// For Hydra's `-pmi-port`.
pub fn on_port(address: &str) -> Opened {
    let greeting = format!("cmd=initack pmiid={}", variable("PMI_ID")?);
    let mut client = Client::new(TcpStream::connect(address)?.into());
    client.ask(&greeting, "initack")?;
    let [size, rank, _] =
        ["size", "rank", "debug"].map(|key| Reply::read(&mut client.stream, "set")?.number(key));
    client.start(rank?, size?)
}

impl Client {
    fn new(socket: OwnedFd) -> Self {
        Self { stream: BufReader::new(Socket(socket)), rank: 0, space: String::new() }
    }

    /// In one piece, since Slurm reads only once.
    fn tell(&mut self, request: &str) -> io::Result<()> {
        self.stream.get_mut().write_all(format!("{request}\n").as_bytes())
    }

    fn ask(&mut self, request: &str, expected: &str) -> io::Result<Reply> {
        self.tell(request)?;
        Reply::read(&mut self.stream, expected)
    }

    fn start(mut self, rank: i32, size: i32) -> Opened {
        if !(0..size).contains(&rank) {
            return Err(io::Error::other(format!("it has made this process rank {rank} of {size}")));
        }
        self.rank = rank as usize;
        self.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        self.space = self.ask("cmd=get_my_kvsname", "my_kvsname")?.field("kvsname")?.into();
        // Slurm says -1.
        let app = self.ask("cmd=get_appnum", "appnum")?.number("appnum")?.max(0) as u32;
        Ok((Box::new(self), Place { rank: rank as usize, size: size as usize, app }))
    }
}

impl Store for Client {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let request = format!("cmd=put kvsname={} key=tutti-{key}-{} value={value}", self.space, self.rank);
        self.ask(&request, "put_result").map(drop)
    }

    fn fence(&mut self) -> io::Result<()> {
        self.ask("cmd=barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, rank: usize, key: &str) -> io::Result<String> {
        let request = format!("cmd=get kvsname={} key=tutti-{key}-{rank}", self.space);
        Ok(self.ask(&request, "get_result")?.field("value")?.into())
    }

    fn abort(&mut self, status: u8) {
        self.tell(&format!("cmd=abort exitcode={status}")).ok();
    }

    fn finish(&mut self) {
        self.ask("cmd=finalize", "finalize_ack").ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_reply_must_be_whole_successful_and_to_the_point() {
        let value = |line: &str| {
            Some(Reply::read(line.as_bytes(), "get_result").ok()?.field("value").ok()?.to_owned())
        };
        assert_eq!(value("cmd=get_result rc=0 msg=success value=a=b\n").as_deref(), Some("a=b"));
        assert_eq!(value("cmd=get_result values=1 value=x \r\n").as_deref(), Some("x"));
        let endless = format!("cmd=get_result value={}\n", "x".repeat(LONGEST_LINE as usize));
        for line in [
            "",
            "cmd=get_result value=x",
            "cmd=get_result rc=-1 value=x\n",
            "cmd=put_result value=x\n",
            &endless,
        ] {
            assert_eq!(value(line), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_give_an_error_or_a_number_that_is_in_them(
            bytes in proptest::string::bytes_regex("(?-u)(cmd=set |size=|rc=|[-= \n\\x00\\xff]|[1-9]{1,11}){0,9}\n").unwrap()
        ) {
            if let Ok(size) = Reply::read(&bytes[..], "set").and_then(|reply| reply.number("size")) {
                let (text, word) = (String::from_utf8_lossy(&bytes), format!("size={size}"));
                prop_assert!(text.lines().next().unwrap().split(' ').any(|it| it == word));
            }
        }
    }
}
