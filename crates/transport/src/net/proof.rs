//! Showing that a process knows the job's secret, without showing the secret.

use hmac::{Hmac, Mac};
use sha2::Sha256;

pub const PROOF_LEN: usize = 32;

fn over(secret: &[u8; 32], parts: &[&[u8]]) -> Hmac<Sha256> {
    let empty = Hmac::new_from_slice(secret).expect("a key may have any length");
    parts.iter().fold(empty, Mac::chain_update)
}

pub fn prove(secret: &[u8; 32], parts: &[&[u8]]) -> [u8; PROOF_LEN] {
    over(secret, parts).finalize().into_bytes().into()
}

/// Takes the same time wherever the proof is wrong.
pub fn is_proof(proof: &[u8], secret: &[u8; 32], parts: &[&[u8]]) -> bool {
    over(secret, parts).verify_slice(proof).is_ok()
}
