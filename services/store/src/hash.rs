use std::hash::{BuildHasher, RandomState};

use ring::digest::SHA256;

/// The first half of SHA-256, as hex: a name for users' text that is safe in any subject or key.
pub fn digest(text: &[u8]) -> String {
    hex::encode(&ring::digest::digest(&SHA256, text).as_ref()[..16])
}

/// The first eight bytes of SHA-256, big-endian.
pub fn digest_bits(text: &[u8]) -> u64 {
    ring::digest::digest(&SHA256, text).as_ref().iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

/// Bits that differ between processes even when they start in the same instant.
pub fn random_bits() -> u64 {
    // The standard hasher is keyed by the operating system's generator.
    RandomState::new().hash_one(crate::clock::now())
}
