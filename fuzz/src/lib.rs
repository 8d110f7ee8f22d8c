//! The bodies of the fuzz targets, which `docs/testing.md` describes.
//!
//! Each module has `seeds`, which makes sound inputs, and `check`, which panics if an input breaks a
//! property and otherwise says whether the parser accepted it. They are compiled only for fuzzing
//! and for their own tests, so an ordinary build of the workspace pays nothing for them.

#[cfg(any(test, fuzzing))]
pub mod targets;

/// Makes the program of one target.
#[macro_export]
macro_rules! program {
    ($target:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(
            init: $crate::targets::plant($crate::targets::$target::seeds),
            |input: &[u8]| {
                $crate::targets::$target::check(input);
            }
        );

        #[cfg(not(fuzzing))]
        fn main() -> std::process::ExitCode {
            eprintln!("error: this build has no fuzzer; use fuzz/run {}", stringify!($target));
            std::process::ExitCode::FAILURE
        }
    };
}
