//! Randomness from the kernel.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("getrandom(2) does not fail on a supported kernel");
    bytes
}

/// A new id, such as `g-3f9c2a7b1d4e8f60`. The letter says what it names.
pub fn id(letter: char) -> String {
    format!("{letter}-{}", crate::digest::hex(&bytes::<8>()))
}
