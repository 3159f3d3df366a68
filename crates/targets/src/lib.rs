//! What devices accept, what it costs, and how their runtimes partition, for inseam.
