//! The parts of the status board in which ranks tell of their long waits. `watch` draws the conclusions.

use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use tutti_sys::arch::LineAligned;
use tutti_sys::sync::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

/// A model makes its note with `Default`, which needs a short text.
const NOTE_LEN: usize = if cfg!(loom) { 64 } else { 2048 };

/// Whose action could end a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Something that is no rank of the job: another thread, a file or another job.
    Outside,
    AnyRank,
    /// Any rank, and this one is in `MPI_Finalize`, so it will start nothing new.
    AnyRankToLeave,
    Rank(usize),
    /// Nothing can, since this rank has made a different collective call.
    Agreement(usize),
}

/// One spell of waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// Differs from that of the rank's earlier stalls.
    pub number: u32,
    pub need: Need,
    /// Other threads run, though the thread level keeps them from the rank's present communicators.
    pub has_threads: bool,
    /// The wait may be on a session's communicator, which any thread of a peer can join with a session of its own.
    pub has_session: bool,
}

impl Stall {
    fn to_word(self) -> u64 {
        let (kind, rank) = match self.need {
            Need::Outside => (1, 0),
            Need::AnyRank => (2, 0),
            Need::AnyRankToLeave => (3, 0),
            Need::Rank(rank) => (4, rank),
            Need::Agreement(rank) => (5, rank),
        };
        let flags = u64::from(self.has_session) << 4 | u64::from(self.has_threads) << 3;
        u64::from(self.number) << 32 | (rank as u64) << 5 | flags | kind
    }

    fn from_word(word: u64) -> Option<Self> {
        let rank = (word as u32 >> 5) as usize;
        let needs =
            [Need::Outside, Need::AnyRank, Need::AnyRankToLeave, Need::Rank(rank), Need::Agreement(rank)];
        Some(Self {
            number: (word >> 32) as u32,
            need: *needs.get((word as usize & 7).checked_sub(1)?)?,
            has_threads: word & 1 << 3 != 0,
            has_session: word & 1 << 4 != 0,
        })
    }
}

/// What one thread says of its wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// Such as "MPI_Recv at ring.c:14 in main()".
    pub place: String,
    /// Such as "from rank 1, tag 7, MPI_COMM_WORLD".
    pub detail: String,
    /// A likely cause, such as a message that nearly matches.
    pub remark: String,
    /// The same for the ranks that are in one collective, and empty outside any.
    pub meeting: String,
    /// Why no deadlock can be proved, though the wait may be one.
    pub doubt: String,
    /// The exception that has ended the rank's Python program, and where it was raised.
    pub exception: String,
    /// Such as "called from ring.c:30 in main()".
    pub trail: Vec<String>,
}

impl Account {
    /// With tabs between its fields, of which those that matter least are last.
    pub fn to_line(&self) -> String {
        let Self { place, detail, remark, meeting, doubt, exception, trail } = self;
        let fields = [place, meeting, detail, remark, doubt, exception].into_iter().chain(trail);
        Vec::from_iter(fields.map(|field| field.replace(char::is_control, "?"))).join("\t")
    }

    pub fn from_line(line: &str) -> Self {
        let mut fields = line.split('\t').map(String::from);
        let [place, meeting, detail, remark, doubt, exception] =
            std::array::from_fn(|_| fields.next().unwrap_or_default());
        Self { place, detail, remark, meeting, doubt, exception, trail: fields.collect() }
    }
}

/// Questions are numbered in order, and the numbers wrap round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question(u32);

impl Question {
    pub fn to_bytes(self) -> [u8; 4] {
        self.0.to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; 4]) -> Self {
        Self(u32::from_le_bytes(bytes))
    }
    fn is_answered_by(self, number: u32) -> bool {
        number.wrapping_sub(self.0) as i32 >= 0
    }
}

/// The job-wide counters and flags of deadlock proofs, warnings and the checker.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Diagnostics {
    _line: LineAligned,
    asked: AtomicU32,
    /// In the launcher's copy of the board, the latest question whose answers have come from the hosts.
    copied: AtomicU32,
    /// A bit for each kind of warning that has been given.
    warned: AtomicU32,
    /// A bit for each kind of final report that the launcher has asked for.
    pub(crate) requested: AtomicU32,
    has_failed_check: AtomicBool,
    /// The hashes of what the checker has reported, in the order of the claims. `Default` needs short arrays.
    findings: [[AtomicU64; 32]; 8],
    /// A bit for each line of the suppressions that has covered a report. Lines that are far apart share one.
    used_lines: [AtomicU64; 16],
    /// How many ranks have set all their bits there.
    checked_ranks: AtomicU32,
}

impl Diagnostics {
    pub fn ask(&self) -> Question {
        // SeqCst, here and in `latest`: a rank that sees the question sees what the stalls that led to it followed.
        Question(self.asked.fetch_add(1, SeqCst).wrapping_add(1))
    }

    pub fn latest(&self) -> Question {
        Question(self.asked.load(SeqCst))
    }

    pub fn note_copied(&self, question: Question) {
        // Pairs with the load in `is_copied`.
        self.copied.store(question.0, Release);
    }

    pub(crate) fn is_copied(&self, question: Question) -> bool {
        // Pairs with the store in `note_copied`.
        question.is_answered_by(self.copied.load(Acquire))
    }

    /// True for the first caller on this host with this `hash`, and for all once there are too many to remember.
    pub fn claim_finding(&self, hash: u64) -> bool {
        // Relaxed: the words guard no other data.
        let claim = |place: &AtomicU64| match place.compare_exchange(0, hash | 1, Relaxed, Relaxed) {
            Ok(_) => Some(true),
            Err(other) => (other == hash | 1).then_some(false),
        };
        self.findings.as_flattened().iter().find_map(claim).unwrap_or(true)
    }

    fn bit_of_line(&self, line: usize) -> (&AtomicU64, u64) {
        (&self.used_lines[line / 64 % self.used_lines.len()], 1 << (line % 64))
    }

    pub fn use_suppression(&self, line: usize) {
        let (word, bit) = self.bit_of_line(line);
        // Relaxed, here and below: `count_checked` orders the two.
        word.fetch_or(bit, Relaxed);
    }

    pub fn has_used_suppression(&self, line: usize) -> bool {
        let (word, bit) = self.bit_of_line(line);
        word.load(Relaxed) & bit != 0
    }

    /// For a rank that will use no more suppressions. Gives how many have said so.
    pub fn count_checked(&self) -> usize {
        // AcqRel: pairs with itself in the other ranks.
        self.checked_ranks.fetch_add(1, AcqRel) as usize + 1
    }

    pub fn fail_check(&self) {
        // Relaxed, here and below: it is read once the ranks have ended.
        self.has_failed_check.store(true, Relaxed);
    }

    pub fn has_failed_check(&self) -> bool {
        self.has_failed_check.load(Relaxed)
    }

    pub fn has_warned(&self, kind: u32) -> bool {
        // Relaxed: see `claim_warning`.
        self.warned.load(Relaxed) & 1 << kind != 0
    }

    /// True for the first caller on this host with this `kind`, which is below 32.
    pub fn claim_warning(&self, kind: u32) -> bool {
        // Relaxed: the bits guard no other data.
        !self.has_warned(kind) && self.warned.fetch_or(1 << kind, Relaxed) & 1 << kind == 0
    }
}

/// What one rank tells of its wait. It costs no memory until the rank has stalled.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub struct Note {
    _line: LineAligned,
    stall: AtomicU64,
    /// How many frames the rank has handed to the network and taken from it, if it has one.
    frames: [AtomicU64; 2],
    answered: AtomicU32,
    len: AtomicU32,
    has_network: AtomicBool,
    /// A bit for each kind of final report that the rank has registered, and not yet given.
    pub(crate) final_reports: AtomicU8,
    /// The text tells where the rank was stopped, and not of a wait.
    is_sampled: AtomicBool,
    /// A line for each account.
    text: [AtomicU8; NOTE_LEN - 35],
}

/// A note on its way to the launcher's copy of the board.
#[derive(Serialize, Deserialize)]
pub(crate) struct NoteImage {
    /// The launcher's question, if the rank has answered it.
    answered: Option<Question>,
    stall: u64,
    frames: Option<[u64; 2]>,
    is_sampled: bool,
    text: Vec<u8>,
}

impl Note {
    /// `asked` is a question as this host has put it, and as the launcher has.
    pub(crate) fn image(&self, asked: Option<[Question; 2]>) -> NoteImage {
        // The answer first: it counts only if the stall has lasted until after it.
        let answered = asked.filter(|&[here, _]| self.has_answered(here)).map(|[_, launchers]| launchers);
        // SeqCst: pairs with the store that shows a stall.
        let stall = self.stall.load(SeqCst);
        NoteImage { answered, stall, frames: self.frames(), is_sampled: self.is_sampled(), text: self.read() }
    }

    pub(crate) fn mirror(&self, image: &NoteImage) {
        self.write(&image.text);
        // Pairs with the load in `is_sampled`.
        self.is_sampled.store(image.is_sampled, Release);
        image.frames.into_iter().for_each(|frames| self.count_frames(frames));
        // SeqCst: pairs with the load in `stall`.
        self.stall.store(image.stall, SeqCst);
        // Pairs with the load in `has_answered`.
        image.answered.into_iter().for_each(|question| self.answered.store(question.0, Release));
    }

    /// For when the rank's process has ended.
    pub(crate) fn clear(&self) {
        self.write(&[]);
        // Relaxed: the store that follows publishes it.
        self.has_network.store(false, Relaxed);
        self.final_reports.store(0, Relaxed);
        self.show(None);
    }

    fn write(&self, text: &[u8]) {
        self.text.iter().zip(text).for_each(|(place, &byte)| place.store(byte, Relaxed));
        self.len.store(text.len().min(self.text.len()) as u32, Relaxed);
    }

    fn read(&self) -> Vec<u8> {
        self.text.iter().take(self.len.load(Relaxed) as usize).map(|byte| byte.load(Relaxed)).collect()
    }

    pub fn stall(&self) -> Option<Stall> {
        // SeqCst, here and in `show`: the frames that the rank sent before it stalled are visible then.
        Stall::from_word(self.stall.load(SeqCst))
    }

    pub fn show(&self, stall: Option<Stall>) {
        self.stall.store(stall.map_or(0, Stall::to_word), SeqCst);
    }

    /// Before each stall and answer, and before the rank is done with MPI.
    pub fn count_frames(&self, frames: [u64; 2]) {
        // Relaxed, here and in `frames`: the store that follows publishes them.
        self.frames.iter().zip(frames).for_each(|(place, count)| place.store(count, Relaxed));
        self.has_network.store(true, Relaxed);
    }

    pub(crate) fn frames(&self) -> Option<[u64; 2]> {
        self.has_network.load(Relaxed).then(|| self.frames.each_ref().map(|count| count.load(Relaxed)))
    }

    /// Each account gets an equal share of the room, and loses its outer frames if it needs more.
    fn write_accounts(&self, accounts: &[&Account]) {
        let room = self.text.len() / accounts.len().max(1);
        let line = |account: &&Account| {
            let mut account = (*account).clone();
            while account.to_line().len() >= room && account.trail.pop().is_some() {}
            account.to_line() + "\n"
        };
        self.write(accounts.iter().map(line).collect::<String>().as_bytes());
    }

    /// Tells where a rank that is not stalled has been stopped.
    pub fn show_sample(&self, account: &Account) {
        self.write_accounts(&[account]);
        // Pairs with the load in `is_sampled`.
        self.is_sampled.store(true, Release);
    }

    pub(crate) fn is_sampled(&self) -> bool {
        // Pairs with the stores in `show_sample` and `mirror`.
        self.is_sampled.load(Acquire)
    }

    pub fn answer<'a>(&self, question: Question, accounts: impl IntoIterator<Item = &'a Account>) {
        self.write_accounts(&Vec::from_iter(accounts));
        // Pairs with the load in `has_answered`.
        self.answered.store(question.0, Release);
    }

    pub(crate) fn has_answered(&self, question: Question) -> bool {
        // Pairs with the store in `answer`.
        question.is_answered_by(self.answered.load(Acquire))
    }

    /// The latest answer.
    pub fn accounts(&self) -> Vec<Account> {
        String::from_utf8_lossy(&self.read()).lines().map(Account::from_line).collect()
    }
}
