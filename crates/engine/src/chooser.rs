//! Which method moves long data faster: a pipeline through the ring, or a copy by the kernel.
//!
//! Either can be three times as fast as the other. It depends on the processor, on the distance between the cores, and on
//! whose cache the program has left its buffers in. So each is timed for a few samples, and the faster serves until the next
//! trial. A *sample* lasts while any timed transfer is under way. Trials come at fixed counts of samples, so the two sides of
//! an exchange mostly try the same method at the same time. The first samples meet cold memory and tell nothing, so the pipeline has them.
//! A new length starts with the choice for a similar one, if there is any.
//!
//! The counts of two sides can differ, and a pipeline is slow while its sender makes a kernel copy. So a side that would use the kernel
//! *follows* a peer that prefers the pipeline. Otherwise the kernel could win every trial on both sides.
//!
//! A method also decides whose cache has the data afterwards, which the program pays for. So a sample is charged with the time
//! until the next one begins, up to a few times its own. One of several transfers is not: the other method may take those one
//! by one, and only its last sample would pay.

use std::time::Duration;

/// Each class has lengths twice those of the one before.
const CLASSES: usize = 11;
/// Lengths that are at most so many classes apart are similar.
const SIMILAR_CLASSES: usize = 3;
/// A method counts at its best sample, since the first is cold and any may be interrupted.
const SAMPLES_A_TRIAL: u32 = 4;
/// A sample of so many bytes counts as several.
const LONG_SAMPLE: usize = 4 << 20;
/// From one trial to the next. The second comes sooner, since the first may have met the program's set-up.
const SAMPLES_A_ROUND: u32 = 2048;
const SECOND_TRIAL: u32 = 256;
/// Unless the pipeline has won by far, rounds double only up to this. A peer that is held up, or tries the other method, can spoil a
/// trial, and the times afterwards would not show that.
const SAMPLES_A_SHORT_ROUND: u32 = 256;
/// If every sample in the second half of so many is much worse than the chosen method was in its trial, and nearer to the other,
/// the program has changed, and a trial follows.
const SAMPLES_A_WINDOW: u32 = 4 * SAMPLES_A_TRIAL;
/// A longer time until the next sample is mostly the program's own, and would drown the difference.
const LONGEST_CHARGE: u32 = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Method {
    #[default]
    Pipeline,
    Kernel,
}

fn class_of(len: usize) -> usize {
    ((len / Chooser::SHORTEST).max(1).ilog2() as usize).min(CLASSES - 1)
}

fn is_far_slower(time: u64, other: u64) -> bool {
    time > other + other / 2
}

/// For each class of lengths, whether a peer has lately chosen the pipeline for an exchange.
#[derive(Default)]
pub(crate) struct Preferences([bool; CLASSES]);

impl Preferences {
    pub fn note(&mut self, len: usize, prefers_pipeline: bool) {
        self.0[class_of(len)] = prefers_pipeline;
    }

    pub fn prefers_pipeline(&self, len: usize) -> bool {
        self.0[class_of(len)]
    }
}

/// What is known of one class of lengths, one way or in an exchange.
#[derive(Clone, Copy, Default)]
struct History {
    samples: u32,
    chosen: Method,
    /// Each method's best picoseconds a byte in the latest trial.
    best: [u64; 2],
    /// The best in this half of the window, and in the last half of the window before.
    recent: u64,
    earlier: u64,
    is_trial_due: bool,
}

impl History {
    /// The method that is on trial, if any.
    fn trial(&self) -> Option<Method> {
        let turn = self.samples % SAMPLES_A_WINDOW / SAMPLES_A_TRIAL;
        let method = *[Method::Kernel, Method::Pipeline].get(turn as usize).filter(|_| self.is_trial_due)?;
        let is_hopeless = (method, self.chosen) == (Method::Kernel, Method::Pipeline)
            && self.samples % SAMPLES_A_TRIAL >= SAMPLES_A_TRIAL / 2
            && is_far_slower(self.best[method as usize], self.earlier);
        (!is_hopeless).then_some(method)
    }

    fn method(&self) -> Method {
        self.trial().unwrap_or(self.chosen)
    }

    fn ends_round(&self) -> bool {
        let ([pipeline, kernel], samples) = (self.best, self.samples);
        match is_far_slower(kernel, pipeline) {
            true => {
                samples.is_multiple_of(SAMPLES_A_ROUND) || [SAMPLES_A_WINDOW, SECOND_TRIAL].contains(&samples)
            }
            false => samples.is_multiple_of(SAMPLES_A_SHORT_ROUND) || samples.is_power_of_two(),
        }
    }

    fn add(&mut self, bytes: usize, time: Duration) {
        let time = (time.as_nanos() * 1000 / bytes as u128) as u64;
        if let Some(method) = self.trial() {
            let best = &mut self.best[method as usize];
            *best = if self.samples.is_multiple_of(SAMPLES_A_TRIAL) { time } else { time.min(*best) };
        }
        self.recent =
            if self.samples.is_multiple_of(SAMPLES_A_WINDOW / 2) { time } else { time.min(self.recent) };
        // Long samples reach the first trial after two, and a trial has two of them. No step passes over the start of one.
        let weight = match self.samples {
            _ if bytes < LONG_SAMPLE => 1,
            ..SAMPLES_A_WINDOW => SAMPLES_A_WINDOW / 2,
            _ => SAMPLES_A_TRIAL / 2,
        };
        self.samples = (self.samples - self.samples % weight).wrapping_add(weight);
        let [pipeline, kernel] = self.best;
        if self.is_trial_due && self.samples % SAMPLES_A_WINDOW == 2 * SAMPLES_A_TRIAL {
            self.chosen = if kernel < pipeline { Method::Kernel } else { Method::Pipeline };
        } else if self.samples.is_multiple_of(SAMPLES_A_WINDOW) {
            let chosen = self.best[self.chosen as usize];
            self.earlier = self.recent;
            self.is_trial_due =
                self.ends_round() || self.recent > (chosen + chosen / 4).max(pipeline.midpoint(kernel));
        }
    }
}

struct Sample {
    history: usize,
    method: Method,
    is_exchange: bool,
    follows_peer: bool,
    began: Duration,
    bytes: usize,
    transfers: usize,
    under_way: usize,
}

pub struct Chooser {
    pinned: Option<Method>,
    histories: [History; 2 * CLASSES],
    sample: Option<Sample>,
    /// The one before, if it has not been charged yet, and how long it lasted.
    ended: Option<(Sample, Duration)>,
}

impl Chooser {
    /// From this length on, a system call may pay.
    pub const SHORTEST: usize = 16 << 10;

    pub fn new(pinned: Option<Method>) -> Self {
        Self { pinned, histories: Default::default(), sample: None, ended: None }
    }

    /// Charges the sample that has ended. A copy by the kernel that is not timed calls for that too, or it would count as part of that one.
    pub(crate) fn charge(&mut self, now: Duration) {
        if let Some((sample, lasted)) = self.ended.take() {
            let most = match sample {
                // Its time says nothing of the chosen method, and must not bring on a trial.
                Sample { follows_peer: true, .. } => Duration::ZERO,
                Sample { transfers: 1, .. } => lasted * LONGEST_CHARGE,
                _ => lasted,
            };
            self.histories[sample.history].add(sample.bytes, (now - sample.began).min(most));
        }
    }

    /// The method for `len` bytes, whose arrival [`end`](Self::end) must be told of. In an exchange, as much goes out as comes in.
    pub fn begin(&mut self, len: usize, is_exchange: bool, now: Duration) -> Method {
        self.charge(now);
        let history = 2 * class_of(len) + usize::from(is_exchange);
        if self.histories[history].samples == 0 {
            self.inherit(history);
        }
        let method = self.pinned.unwrap_or(self.histories[history].method());
        let sample = self.sample.get_or_insert(Sample {
            history,
            method,
            is_exchange,
            follows_peer: false,
            began: now,
            bytes: 0,
            transfers: 0,
            under_way: 0,
        });
        sample.bytes += len;
        sample.transfers += 1;
        sample.under_way += 1;
        sample.method
    }

    /// Takes over the choice of the nearest similar class that has made one, in place of a first trial.
    #[cold]
    fn inherit(&mut self, history: usize) {
        let samples = 2 * SAMPLES_A_WINDOW;
        let others =
            (1..=SIMILAR_CLASSES).flat_map(|apart| [history.wrapping_sub(2 * apart), history + 2 * apart]);
        if let Some(&similar) =
            others.filter_map(|it| self.histories.get(it)).find(|it| it.samples >= samples)
        {
            self.histories[history] = History { samples, is_trial_due: false, ..similar };
        }
    }

    /// For right after `begin`, if the peer prefers the pipeline. Gives the method to take instead.
    pub(crate) fn follow_peer(&mut self) -> Method {
        let sample = self.sample.as_mut().expect("it has begun");
        let is_free = self.pinned.is_none() && self.histories[sample.history].trial().is_none();
        if is_free && sample.is_exchange && sample.transfers == 1 && sample.method == Method::Kernel {
            (sample.method, sample.follows_peer) = (Method::Pipeline, true);
        }
        sample.method
    }

    /// Whether the peer should follow this side.
    pub(crate) fn prefers_pipeline(&self) -> bool {
        self.sample
            .as_ref()
            .is_some_and(|it| it.is_exchange && it.method == Method::Pipeline && !it.follows_peer)
    }

    /// For a send through the ring. If it is the other half of an exchange, the sample waits for its end too, since a receive
    /// that ends first has left that work undone.
    pub(crate) fn joins_send(&mut self) -> bool {
        let sample =
            self.sample.as_mut().filter(|sample| sample.is_exchange && sample.method == Method::Pipeline);
        sample.map(|sample| sample.under_way += 1).is_some()
    }

    pub fn end(&mut self, now: Duration) {
        self.sample.iter_mut().for_each(|sample| sample.under_way -= 1);
        if let Some(sample) = self.sample.take_if(|sample| sample.under_way == 0) {
            let lasted = now - sample.began;
            self.ended = Some((sample, lasted));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local!(static NOW: std::cell::Cell<Duration> = const { std::cell::Cell::new(Duration::ZERO) });

    /// How many of 4,000 messages the kernel copies, if each method takes this many microseconds.
    fn kernels_share(chooser: &mut Chooser, pipeline: u64, kernel: u64) -> usize {
        let is_kernels = |number: &usize| {
            let is_kernels = chooser.begin(1 << 20, false, NOW.get()) == Method::Kernel;
            let interruption = if number.is_multiple_of(7) { 1000 } else { 0 };
            NOW.set(
                NOW.get() + Duration::from_micros(interruption + if is_kernels { kernel } else { pipeline }),
            );
            chooser.end(NOW.get());
            is_kernels
        };
        (0..4000).filter(is_kernels).count()
    }

    #[test]
    fn the_faster_method_takes_nearly_all_messages_also_after_a_change() {
        let chooser = &mut Chooser::new(None);
        assert!(kernels_share(chooser, 100, 35) > 3900);
        assert!(kernels_share(chooser, 100, 150) < 200);
        assert!(kernels_share(chooser, 300, 150) > 3700);
        // The loser can become the faster unnoticed, but only for a round.
        assert!(kernels_share(chooser, 100, 150) < 2100);
    }

    #[test]
    fn a_method_that_is_far_slower_gets_half_of_each_trial() {
        let trials = 3;
        assert_eq!(kernels_share(&mut Chooser::new(None), 100, 300), trials * SAMPLES_A_TRIAL as usize / 2);
    }

    #[test]
    fn a_pause_after_several_messages_counts_against_neither_method() {
        let (mut chooser, mut now, mut kernel_copies) = (Chooser::new(None), Duration::ZERO, 0);
        for _ in 0..1000 {
            let mut in_pipeline = 0;
            for _ in 0..6 {
                if chooser.begin(1 << 18, true, now) == Method::Kernel {
                    (now, kernel_copies) = (now + Duration::from_micros(20), kernel_copies + 1);
                    chooser.end(now);
                } else {
                    in_pipeline += 1;
                }
            }
            now += Duration::from_micros(10) * in_pipeline;
            (0..in_pipeline).for_each(|_| chooser.end(now));
            now += Duration::from_millis(1);
        }
        assert!(kernel_copies < 20, "{kernel_copies}");
    }

    #[test]
    fn transfers_that_are_not_timed_do_not_count_against_the_kernel() {
        let (mut chooser, mut now, mut in_pipeline) = (Chooser::new(None), Duration::ZERO, 0);
        for _ in 0..1000 {
            let method = chooser.begin(1 << 20, false, now);
            now += Duration::from_micros(if method == Method::Kernel { 100 } else { 200 });
            chooser.end(now);
            if method == Method::Kernel {
                // Without early data the sender is soon outside MPI, and the kernel copies the next few unasked.
                chooser.charge(now);
                now += Duration::from_micros(500);
            } else {
                in_pipeline += 1;
            }
        }
        assert!(in_pipeline < 100, "{in_pipeline}");
    }

    /// How many of each side's next 1,000 exchanges the kernel copies. A pipeline is no faster than its sender's own copy.
    fn kernels_shares(sides: &mut [Chooser; 2], pipeline: u64, kernel: u64) -> [usize; 2] {
        let (mut shares, mut preferences) = ([0; 2], [false; 2]);
        for _ in 0..1000 {
            let methods = [0, 1].map(|side| {
                let method = sides[side].begin(1 << 20, true, NOW.get());
                if preferences[1 - side] { sides[side].follow_peer() } else { method }
            });
            preferences = sides.each_ref().map(Chooser::prefers_pipeline);
            let time = match methods {
                [Method::Pipeline, Method::Pipeline] => pipeline,
                [Method::Kernel, Method::Kernel] => kernel,
                _ => kernel + pipeline / 2,
            };
            NOW.set(NOW.get() + Duration::from_micros(time));
            for side in 0..2 {
                sides[side].end(NOW.get());
                shares[side] += usize::from(methods[side] == Method::Kernel);
            }
        }
        shares
    }

    #[test]
    fn two_sides_whose_trials_never_meet_come_back_from_the_kernel() {
        let sides = &mut [None, None].map(Chooser::new);
        assert!(kernels_shares(sides, 100, 40).iter().all(|&share| share > 930));
        for _ in 0..100 {
            sides[0].begin(1 << 20, true, NOW.get());
            NOW.set(NOW.get() + Duration::from_micros(40));
            sides[0].end(NOW.get());
        }
        (0..2).for_each(|_| _ = kernels_shares(sides, 20, 40));
        assert!(kernels_shares(sides, 20, 40).iter().all(|&share| share < 10));
    }

    #[test]
    fn a_new_length_starts_with_the_choice_for_a_similar_one() {
        let first_method = |len, is_exchange| {
            let mut chooser = Chooser::new(None);
            kernels_share(&mut chooser, 100, 35);
            chooser.begin(len, is_exchange, NOW.get())
        };
        assert_eq!([1 << 17, 1 << 23].map(|len| first_method(len, false)), [Method::Kernel; 2]);
        assert_eq!([1 << 16, 1 << 24].map(|len| first_method(len, false)), [Method::Pipeline; 2]);
        assert_eq!(first_method(1 << 21, true), Method::Pipeline);
    }

    #[test]
    fn a_pinned_method_takes_all() {
        assert_eq!(kernels_share(&mut Chooser::new(Some(Method::Kernel)), 1, 100), 4000);
    }
}
