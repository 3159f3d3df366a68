//! The legalizer, on small graphs and on targets that are written for each test.

mod bodies;
mod formulas;
mod loading;
mod net;
mod search;
mod splitting;
