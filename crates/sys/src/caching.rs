//! What a file system's client may remember, and how to make it ask its server again.

use rustix::fs::{AtFlags, CWD, StatFs, StatxFlags, fstatfs, statfs, statx};
use std::fs::File;
use std::io;
use std::path::Path;

const NFS: u32 = 0x6969;
const EXT4: u32 = 0xef53;
/// The types, as `statfs` gives them, on which every process sees a write as soon as it has returned.
const COHERENT: [u32; 25] = [
    0x0000_3434, // NILFS
    0x0000_4d44, // FAT
    0x0000_9660, // ISO 9660
    0x0000_9fa0, // proc
    EXT4,        // and ext2 and ext3
    0x00c3_6400, // CephFS
    0x0102_1994, // tmpfs
    0x0116_1970, // GFS2
    0x0bd0_0bd0, // Lustre
    0x1501_3346, // UDF
    0x2011_bab0, // exFAT
    0x2fc1_2fc1, // ZFS
    0x3153_464a, // JFS
    0x4750_4653, // GPFS
    0x5265_4973, // ReiserFS
    0x5846_5342, // XFS
    0x7366_746e, // NTFS3
    0x7371_7368, // SquashFS
    0x7461_636f, // OCFS2
    0x794c_7630, // overlay
    0x8584_58f6, // ramfs
    0x9123_683e, // Btrfs
    0xca45_1a4e, // bcachefs
    0xe0f5_e1e2, // EROFS
    0xf2f5_2010, // F2FS
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// There is one cache, or the clients keep theirs in step.
    Coherent,
    /// Each client caches data, sizes and names, and writes whole pages back. `O_DIRECT` needs no alignment.
    Nfs,
    /// Anything may be cached.
    Unknown,
}

impl Caching {
    pub fn of(file: &File) -> Self {
        Self::from_type(fstatfs(file))
    }

    fn from_type(found: rustix::io::Result<StatFs>) -> Self {
        match found.map(|found| found.f_type as u32) {
            Ok(NFS) => Self::Nfs,
            Ok(magic) if COHERENT.contains(&magic) => Self::Coherent,
            _ => Self::Unknown,
        }
    }
}

pub(crate) fn is_on_ext4(file: &File) -> bool {
    fstatfs(file).is_ok_and(|found| found.f_type as u32 == EXT4)
}

/// The size that the server knows.
pub fn fresh_size(file: &File) -> io::Result<u64> {
    match statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC, StatxFlags::SIZE) {
        // Some sandboxes refuse the call.
        Err(rustix::io::Errno::NOSYS) => Ok(file.metadata()?.len()),
        found => Ok(found?.stx_size),
    }
}

/// Makes the client look `path` up anew if another host has made, removed or renamed a part of it.
///
/// A client trusts what it knows of a name, or of its absence, until it sees that the directory has changed.
pub fn revalidate(path: &Path) {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if Caching::from_type(statfs(parent)) != Caching::Coherent
        && let Ok(path) = std::path::absolute(path)
    {
        for directory in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
            // The caller's own use of the path reports what is wrong with it.
            statx(CWD, directory, AtFlags::STATX_FORCE_SYNC, StatxFlags::CTIME).ok();
        }
    }
}
