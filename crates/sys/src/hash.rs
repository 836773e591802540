//! A hash that processes agree on. The standard library's may change with the compiler, and a Rust program's is its own.

use siphasher::sip::SipHasher13;
use std::hash::{Hash, Hasher};

pub fn stable_hash(value: impl Hash) -> u64 {
    let mut hasher = SipHasher13::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[test]
fn strings_and_lists_hash_as_their_bytes_do() {
    let of_bytes = |parts: &[&[u8]]| SipHasher13::new().hash(&parts.concat());
    assert_eq!(stable_hash("port"), of_bytes(&[b"port", &[0xff]]));
    assert_eq!(
        stable_hash((7u8, [1u32, 2].as_slice())),
        of_bytes(&[&[7], &2u64.to_le_bytes(), &[1, 0, 0, 0, 2, 0, 0, 0]])
    );
}
