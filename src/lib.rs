//! A target-aware compiler for machine-learning graphs.
