//! The copy of a rank's own block, if that is long. It fills the pauses of an exchange, so that no peer waits for it.

use tutti_engine::Endpoint;
use tutti_engine::buffer::Buffer;

pub(crate) struct LocalCopy {
    from: Buffer,
    to: Buffer,
    done: usize,
    /// That of the endpoint at the last look.
    activity: Option<u32>,
}

impl LocalCopy {
    /// `None` if it is better made at once, or is an error. Ranks that take turns on the cores have no pauses.
    pub fn defer(endpoint: &Endpoint, from: Buffer, to: Buffer) -> Option<Self> {
        let config = endpoint.config();
        let is_long = (config.eager_limit() + 1..=to.len()).contains(&from.len());
        let is_plain = from.dense().is_some() && to.dense().is_some() && !from.aliases(&to);
        (is_long && is_plain && !config.is_crowded).then_some(Self { from, to, done: 0, activity: None })
    }

    /// Copies one piece, unless something has happened since the last look.
    pub fn fill_pause(&mut self, endpoint: &Endpoint) {
        if self.done < self.from.len() && self.activity == Some(endpoint.activity()) {
            self.copy(endpoint.config().fragment_len());
            endpoint.inspect(|engine| engine.note_activity());
        }
        self.activity = Some(endpoint.activity());
    }

    pub fn finish(&mut self) {
        self.copy(usize::MAX);
    }

    fn copy(&mut self, most: usize) {
        let len = most.min(self.from.len() - self.done);
        self.to.slice(self.done, len).copy_from(&self.from.slice(self.done, len), len);
        self.done += len;
    }
}
