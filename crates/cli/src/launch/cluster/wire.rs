//! Messages as lines of text, over descriptors that never block.
//!
//! Text, because login scripts print things, and because srun merges its tasks' output line by line. A line is the mark,
//! the sender's number, `+` if the message goes on or else `.`, and a part of the message in Base64.

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

const MARK: &str = "\ntutti ";
/// srun cuts lines of 1024 bytes.
const PART: usize = 720;
const LONGEST_LINE: usize = 1023;
/// Of all unfinished messages together. The longest has the job's environment, or a few bytes for each rank.
const LONGEST_MESSAGE: usize = 256 << 20;
/// How much of what is not Tutti's is kept, for a report.
const LONGEST_NOISE: usize = 2 << 10;
const READ_BYTES: usize = 64 << 10;

pub fn encode(sender: usize, message: &impl Serialize) -> Vec<u8> {
    let bytes = postcard::to_stdvec(message).expect("messages hold only plain data");
    let (mut text, mut parts) = (String::new(), bytes.chunks(PART).peekable());
    while let Some(part) = parts.next() {
        text += &format!("{MARK}{sender}{}", if parts.peek().is_some() { '+' } else { '.' });
        BASE64.encode_string(part, &mut text);
    }
    (text + "\n").into()
}

/// The last of what has been said beside the messages.
#[derive(Default)]
pub struct Noise(Vec<u8>);

impl Noise {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(LONGEST_NOISE));
    }

    pub fn lines(&self) -> Vec<String> {
        let lines =
            self.0.split(|&byte| byte == b'\n').map(|line| String::from_utf8_lossy(line.trim_ascii()));
        lines.filter(|line| !line.is_empty()).map(|line| line.replace(char::is_control, "?")).collect()
    }
}

#[derive(Default)]
struct Decoder {
    line: Vec<u8>,
    unfinished: HashMap<usize, Vec<u8>>,
    unfinished_len: usize,
    noise: Noise,
}

/// The sender, whether the message ends here, and the part.
fn parse(line: &[u8]) -> Option<(usize, bool, Vec<u8>)> {
    let line = str::from_utf8(line).ok()?.strip_prefix(&MARK[1..])?.trim_end();
    let (sender, rest) = line.split_at(line.find(['+', '.'])?);
    let part = BASE64.decode(&rest[1..]).ok().filter(|part| part.len() == PART || rest.starts_with('.'))?;
    Some((sender.parse().ok()?, rest.starts_with('.'), part))
}

impl Decoder {
    fn feed<M: DeserializeOwned>(&mut self, bytes: &[u8], messages: &mut Vec<(usize, M)>) -> io::Result<()> {
        let garbled =
            || io::Error::new(io::ErrorKind::InvalidData, "what comes from it is not from this Tutti");
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(LONGEST_LINE.saturating_sub(self.line.len())));
            if !piece.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            let Some((sender, is_last, part)) = parse(&line) else {
                self.noise.add(if line == b"\n" { &[] } else { &line });
                continue;
            };
            self.unfinished_len += part.len();
            if self.unfinished_len > LONGEST_MESSAGE {
                return Err(garbled());
            }
            self.unfinished.entry(sender).or_default().extend(part);
            if is_last && let Some(message) = self.unfinished.remove(&sender) {
                self.unfinished_len -= message.len();
                messages.push((sender, postcard::from_bytes(&message).map_err(|_| garbled())?));
            }
        }
        Ok(())
    }
}

pub struct Wire {
    reader: OwnedFd,
    /// None once the other end has stopped reading.
    writer: Option<OwnedFd>,
    unsent: VecDeque<u8>,
    decoder: Decoder,
}

impl Wire {
    pub fn new(reader: OwnedFd, writer: OwnedFd) -> io::Result<Self> {
        [&reader, &writer].into_iter().try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
        Ok(Self { reader, writer: Some(writer), unsent: VecDeque::new(), decoder: Decoder::default() })
    }

    /// Takes what [`encode`] has given.
    pub fn queue(&mut self, lines: &[u8]) {
        if self.writer.is_some() {
            self.unsent.extend(lines);
        }
    }

    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    pub fn noise(&self) -> &Noise {
        &self.decoder.noise
    }

    pub fn flush(&mut self) {
        while let Some(writer) = self.writer.as_ref().filter(|_| !self.unsent.is_empty()) {
            match rustix::io::write(writer, self.unsent.as_slices().0) {
                Ok(written) => _ = self.unsent.drain(..written),
                Err(Errno::AGAIN) => return,
                // The reader tells of the end, after what was sent before it.
                Err(_) => (self.writer, self.unsent) = (None, VecDeque::new()),
            }
        }
    }

    /// Adds the messages that one read completes, each after its sender. The end of the stream is an error.
    pub fn receive<M: DeserializeOwned>(&mut self, messages: &mut Vec<(usize, M)>) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(READ_BYTES);
        match rustix::io::read(&self.reader, spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN) => Ok(()),
            Ok(0) | Err(_) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => self.decoder.feed(&bytes, messages),
        }
    }

    /// Flushes, and adds what is worth waking for.
    pub fn watch<'a>(&'a mut self, interests: &mut Interests<'a>, is_reading: bool) {
        self.flush();
        interests.readers.extend(is_reading.then_some(self.reader.as_fd()));
        interests.writers.extend(self.writer.as_ref().filter(|_| !self.unsent.is_empty()).map(AsFd::as_fd));
    }
}

#[derive(Default)]
pub struct Interests<'a> {
    pub readers: Vec<BorrowedFd<'a>>,
    pub writers: Vec<BorrowedFd<'a>>,
}

impl Interests<'_> {
    /// Sleeps until any is ready, and tells which of the readers are.
    pub fn wait(self, deadline: Instant) -> io::Result<Vec<bool>> {
        let readers = self.readers.iter().map(|reader| PollFd::new(reader, PollFlags::IN));
        let mut polls: Vec<_> =
            readers.chain(self.writers.iter().map(|it| PollFd::new(it, PollFlags::OUT))).collect();
        rustix::io::retry_on_intr(|| poll(&mut polls, tutti_sys::wait::time_until(Some(deadline)).as_ref()))?;
        Ok(polls[..self.readers.len()].iter().map(|poll| !poll.revents().is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::super::messages::{Down, Up};
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::launch::seeded())]

        #[test]
        fn messages_survive_merging_noise_and_any_cuts(
            sent in vec(vec(any::<u8>(), 0..3 * PART), 2), noise in "[ -~]{0,2000}", cut in 1..2000usize
        ) {
            let texts = [0, 1].map(|sender| encode(sender, &sent[sender]));
            let [mut first, mut second] = texts.each_ref().map(|it| it.split_inclusive(|&byte| byte == b'\n'));
            let mut stream = noise.into_bytes();
            for _ in 0..8 {
                stream.extend(first.next().into_iter().chain(second.next()).flatten());
            }
            let (mut decoder, mut received) = (Decoder::default(), Vec::<(usize, Vec<u8>)>::new());
            stream.chunks(cut).try_for_each(|bytes| decoder.feed(bytes, &mut received))?;
            received.sort();
            prop_assert_eq!(received, sent.into_iter().enumerate().collect::<Vec<_>>());
            prop_assert!(decoder.unfinished_len == 0 && decoder.noise.0.len() <= LONGEST_NOISE);
        }

        #[test]
        fn garbage_gives_one_message_or_an_error(kind in 0..16u8, garbage in vec(any::<u8>(), 0..40)) {
            let line = format!("{MARK}0.{}\n", BASE64.encode([&[kind], &garbage[..]].concat()));
            let (mut downs, mut ups) = (Vec::<(_, Down)>::new(), Vec::<(_, Up)>::new());
            prop_assert_eq!(Decoder::default().feed(line.as_bytes(), &mut downs).is_ok(), downs.len() == 1);
            prop_assert_eq!(Decoder::default().feed(line.as_bytes(), &mut ups).is_ok(), ups.len() == 1);
        }
    }
}
