mod bad_input;
mod data_files;
mod desk;
mod editing;
mod running;
mod splitting;
mod verifying;
