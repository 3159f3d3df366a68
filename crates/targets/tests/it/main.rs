mod costs;
mod files;
mod partitions;
mod shipped;
mod toy;
mod verdicts;
