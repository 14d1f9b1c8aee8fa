#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| rowpack_fuzz::reparse(text));
