//! The planner of inseam, which chooses rewrites and devices by cost.

pub mod solver;
