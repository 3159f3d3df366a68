//! The interpreter of inseam.
