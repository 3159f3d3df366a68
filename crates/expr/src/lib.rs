//! The expression language of inseam's rule and target files.
