//! A job that goes on when ranks die: the launcher names each death, and logs it for the other ranks.

use tutti_job::{Death, Job};

pub struct Survivors<'a> {
    job: &'a Job,
    /// The status that the first death would have given the job.
    first_status: Option<u8>,
    has_finisher: bool,
    /// The ranks that have exited after `MPI_Finalize`, until there is a death.
    unlogged: Vec<usize>,
}

impl<'a> Survivors<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, first_status: None, has_finisher: false, unlogged: Vec::new() }
    }

    pub fn lose(&mut self, ranks: &[usize], status: u8, message: Option<String>) {
        let is_news = ranks.iter().any(|&rank| !self.job.has_died(rank));
        self.first_status.get_or_insert(status);
        // The ranks hear first, since a write can block.
        ranks.iter().for_each(|&rank| self.job.log_death(Death { rank, has_finalized: false }));
        self.unlogged.drain(..).for_each(|rank| self.job.log_death(Death { rank, has_finalized: true }));
        if let Some(message) = message.filter(|_| is_news) {
            let (headline, details) = message.split_at(message.find('\n').unwrap_or(message.len()));
            let origin = if self.job.parent_port().is_some() { "spawned job: " } else { "" };
            crate::say(&format!("{origin}{headline}; the job goes on{details}"));
        }
    }

    /// A rank has exited after it has finalised. Others may count on it to pass news on, unless all are in `MPI_Finalize` and none
    /// has died.
    pub fn note_exit(&mut self, rank: usize) {
        self.has_finisher = true;
        if self.job.line(rank).is_in_world() && self.first_status.is_none() {
            self.unlogged.push(rank);
        } else {
            self.job.log_death(Death { rank, has_finalized: true });
        }
    }

    /// The status of a job whose ranks have all died. That of a spawned one is for its parents to judge.
    pub fn status_if_none_left(&self) -> Option<u8> {
        self.first_status.filter(|_| !self.has_finisher && self.job.parent_port().is_none())
    }
}
