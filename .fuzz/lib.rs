//! Joins libFuzzer to the entry points in `src/fuzzing`.

use std::{fs, path::Path};

use tailrace::fuzzing::Target;

/// How much one edit may add.
const GROWTH_BYTES: usize = 32;

#[macro_export]
macro_rules! fuzz {
    ($target:path) => {
        libfuzzer_sys::fuzz_target!(init: $crate::write_seeds(&$target), |input: &[u8]| $target.run(input));
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(&$target, &mut buffer[..size.max(max_size)], (size, max_size), seed)
        });
    };
}

/// Gives a corpus its seeds, unless it has them.
pub fn write_seeds(target: &Target) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target.name);
    if !corpus.join("seed-0").exists() {
        fs::create_dir_all(&corpus).expect("cannot create the corpus");
        for (number, seed) in target.seeds().iter().enumerate().rev() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("cannot write a seed");
        }
    }
}

/// The target chooses where to change an input, and libFuzzer how.
pub fn mutate(target: &Target, buffer: &mut [u8], (size, max_size): (usize, usize), seed: u32) -> usize {
    let mutated = target.mutate(&buffer[..size], seed.into(), &mut |bytes| {
        let length = bytes.len();
        bytes.resize(length + GROWTH_BYTES, 0);
        let length = libfuzzer_sys::fuzzer_mutate(bytes, length, length + GROWTH_BYTES);
        bytes.truncate(length);
    });
    let size = mutated.len().min(max_size);
    buffer[..size].copy_from_slice(&mutated[..size]);
    size
}
