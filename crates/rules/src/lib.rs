//! The rule language of inseam.
