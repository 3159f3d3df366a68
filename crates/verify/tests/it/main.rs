mod models;
mod patches;
mod proofs;
mod toy;
