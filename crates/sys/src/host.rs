//! The machine that this process runs on.

pub fn name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().into()
}
