//! Checks that two models give the same outputs, for inseam.
