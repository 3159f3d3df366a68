//! The simplifier and the legalizers of inseam.
