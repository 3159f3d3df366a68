mod costs;
mod files;
mod hosts;
mod partitions;
mod shipped;
mod toy;
mod verdicts;
