//! How two processes prove to each other that they belong to the job, and agree on one connection.
//!
//! 1. The caller sends a greeting: the endpoint, both network ids and a nonce.
//! 2. The listener sends a nonce, and a proof over all that.
//! 3. The caller sends its own proof.
//! 4. The lower rank sends one byte on the first connection that gets this far, and closes any other. There may be
//!    several, since both may call at once, and on several addresses.

use crate::ENDPOINTS;
use crate::net::Identity;
use crate::net::peer_id::{endpoint_of, net_id_of, peer_id};
use crate::net::proof::{PROOF_LEN, is_proof, prove};
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::AsFd;

const MAGIC: &[u8; 7] = b"tutti\0\x04";
const NONCE_LEN: usize = 16;
const GREETING_LEN: usize = MAGIC.len() + 1 + 2 * 4 + NONCE_LEN;

#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Connection,
    Greeting,
    ListenersProof,
    CallersProof,
    Choice,
    /// The peer is proven, and the connection is the pair's if this process has no other.
    Nothing,
}

pub struct Handshake {
    pub stream: TcpStream,
    /// For a listener, only a claim until it is proven.
    pub peer: usize,
    pub awaited: Awaited,
    /// The greeting and the listener's nonce.
    transcript: Vec<u8>,
    heard: Vec<u8>,
    /// It ends with the listener's proof, so the listener drops the connection.
    is_probe: bool,
}

fn nonce() -> io::Result<[u8; NONCE_LEN]> {
    tutti_sys::host::random_bytes()
}

fn stranger() -> io::Error {
    io::Error::other("what answers there is not that rank")
}

impl Handshake {
    pub fn as_caller(stream: TcpStream, peer: usize) -> Self {
        Self {
            stream,
            peer,
            awaited: Awaited::Connection,
            transcript: Vec::new(),
            heard: Vec::new(),
            is_probe: false,
        }
    }

    pub fn as_prober(stream: TcpStream, peer: usize) -> Self {
        Self { is_probe: true, ..Self::as_caller(stream, peer) }
    }

    pub fn as_listener(stream: TcpStream) -> Self {
        Self { awaited: Awaited::Greeting, ..Self::as_caller(stream, usize::MAX) }
    }

    /// A new connection's buffer has room for all that is said here.
    fn say(&self, bytes: &[u8]) -> io::Result<()> {
        let sent = tutti_sys::socket::send_now(self.stream.as_fd(), bytes)?;
        if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// The next `len` bytes, once they have come. It reads no further, since frames may follow.
    fn hear(&mut self, len: usize) -> io::Result<Option<Vec<u8>>> {
        match (&self.stream).take((len - self.heard.len()) as u64).read_to_end(&mut self.heard) {
            Ok(_) if self.heard.len() == len => Ok(Some(std::mem::take(&mut self.heard))),
            Ok(_) => Err(io::Error::other("the connection was closed")),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Takes the next step, now that the stream is ready.
    pub fn advance(&mut self, me: &Identity) -> io::Result<()> {
        let len = match self.awaited {
            Awaited::Connection | Awaited::Nothing => 0,
            Awaited::Greeting => GREETING_LEN,
            Awaited::ListenersProof => NONCE_LEN + PROOF_LEN,
            Awaited::CallersProof => PROOF_LEN,
            Awaited::Choice => 1,
        };
        let Some(heard) = self.hear(len)? else { return Ok(()) };
        let once_proven = if me.rank < net_id_of(self.peer) { Awaited::Nothing } else { Awaited::Choice };
        self.awaited = match self.awaited {
            Awaited::Connection => {
                self.stream.take_error()?.map_or(Ok(()), Err)?;
                let [from, to] = [me.rank, net_id_of(self.peer)].map(|net_id| (net_id as u32).to_le_bytes());
                self.transcript =
                    [&MAGIC[..], &[endpoint_of(self.peer) as u8], &from, &to, &nonce()?].concat();
                self.say(&self.transcript)?;
                Awaited::ListenersProof
            }
            Awaited::Greeting => {
                let greeting = heard.strip_prefix(MAGIC).ok_or_else(stranger)?;
                let (endpoint, net_ids) = (usize::from(greeting[0]), greeting[1..].as_chunks().0);
                let [from, to] = [0, 1].map(|at| u32::from_le_bytes(net_ids[at]) as usize);
                if to != me.rank || from == to || endpoint >= ENDPOINTS {
                    return Err(stranger());
                }
                let nonce = nonce()?;
                (self.peer, self.transcript) = (peer_id(from, endpoint), [&heard[..], &nonce].concat());
                self.say(
                    &[&nonce[..], &prove(&me.secret_for(self.peer), &[b"listener", &self.transcript])]
                        .concat(),
                )?;
                Awaited::CallersProof
            }
            Awaited::ListenersProof => {
                let (nonce, proof) = heard.split_at(NONCE_LEN);
                self.transcript.extend(nonce);
                if !is_proof(proof, &me.secret_for(self.peer), &[b"listener", &self.transcript]) {
                    return Err(stranger());
                }
                if self.is_probe {
                    Awaited::Nothing
                } else {
                    self.say(&prove(&me.secret_for(self.peer), &[b"caller", &self.transcript]))?;
                    once_proven
                }
            }
            Awaited::CallersProof
                if is_proof(&heard, &me.secret_for(self.peer), &[b"caller", &self.transcript]) =>
            {
                once_proven
            }
            Awaited::CallersProof => return Err(stranger()),
            Awaited::Choice | Awaited::Nothing => Awaited::Nothing,
        };
        Ok(())
    }

    /// Makes this the pair's connection.
    pub fn choose(self, me: &Identity) -> io::Result<TcpStream> {
        if me.rank < net_id_of(self.peer) {
            self.say(&[1])?;
        }
        Ok(self.stream)
    }
}
