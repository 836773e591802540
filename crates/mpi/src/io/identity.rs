//! Whether the ranks of one open have found the same file. They may name it differently, and reach it by different mounts.

use std::hash::Hash;
use std::path::Path;
use tutti_sys::caching::Caching;
use tutti_sys::hash::stable_hash;

#[derive(Clone, Copy)]
pub struct Identity {
    inode: i64,
    /// Hashes of the absolute path, and of its last part.
    path: i64,
    name: i64,
    /// Whether every host sees the same number for its inode. The clients of an unknown file system may make one up.
    is_numbered: bool,
    /// Whether a client may remember that it is missing.
    pub is_cached: bool,
}

fn hash(value: impl Hash) -> i64 {
    stable_hash(value) as i64
}

impl Identity {
    /// A device has no inode to speak of, since each host has its own.
    pub fn new(path: &Path, inode: Option<u64>, caching: Caching) -> Self {
        Self {
            inode: inode.unwrap_or(0) as i64,
            path: hash(path),
            name: hash(path.file_name()),
            is_numbered: caching != Caching::Unknown,
            is_cached: caching != Caching::Coherent,
        }
    }

    pub fn to_words(self) -> [i64; 5] {
        [self.inode, self.path, self.name, self.is_numbered.into(), self.is_cached.into()]
    }

    pub fn from_words(words: &[i64]) -> Self {
        Self {
            inode: words[0],
            path: words[1],
            name: words[2],
            is_numbered: words[3] != 0,
            is_cached: words[4] != 0,
        }
    }

    /// Each host's own copy at the same path serves as well for reading.
    pub fn differs_from(self, other: Self, is_read_only: bool) -> bool {
        let are_numbered = self.is_numbered && other.is_numbered;
        let are_copies = is_read_only && self.path == other.path;
        self.inode != other.inode && !are_copies && (are_numbered || self.name != other.name)
    }
}
