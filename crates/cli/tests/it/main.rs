mod bad_input;
mod data_files;
mod desk;
mod editing;
mod fitting;
mod running;
mod splitting;
mod verifying;
