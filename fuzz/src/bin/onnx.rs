#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| inseam_fuzz::onnx(bytes));
