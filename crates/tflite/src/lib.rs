//! The .tflite format and its ops, for inseam.
