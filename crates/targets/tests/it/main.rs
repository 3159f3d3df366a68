mod costs;
mod files;
mod partitions;
mod toy;
mod verdicts;
