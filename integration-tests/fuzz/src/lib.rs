//! The bodies of Weir's fuzz targets. Each takes any bytes, and panics if it finds a bug.

mod broker;
mod choices;
mod clients;
mod connection;
mod harness;
mod link;
mod linked_clients;
mod operator;
mod parsers;
mod recovery;
#[cfg(test)]
mod tests;
mod users;
mod vocabulary;
mod websocket;

pub use choices::rearrange;
pub use linked_clients::link;
pub use parsers::parsers;
pub use recovery::recovery;

use crate::clients::Protocol;

pub fn mqtt(input: &[u8]) {
    harness::run(Protocol::Mqtt, input);
}

pub fn amqp091(input: &[u8]) {
    harness::run(Protocol::Amqp091, input);
}

pub fn amqp10(input: &[u8]) {
    harness::run(Protocol::Amqp10, input);
}

/// Defines a target's `main`: a fuzzer under `cargo fuzz`, and otherwise a program that replays the files given to it.
#[macro_export]
macro_rules! target {
    ($body:path) => {
        // libFuzzer's own limit on allocations works only with a sanitizer.
        #[cfg(fuzzing)]
        #[global_allocator]
        static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, 64 << 20);

        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $body(input));

        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
            $crate::rearrange(&mut buffer[..max_len], len, seed)
                .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(buffer, len, max_len))
        });

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|input| $body(&input)))
        }
    };
}
