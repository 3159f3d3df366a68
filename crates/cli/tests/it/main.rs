mod bad_input;
mod data_files;
mod desk;
mod running;
mod verifying;
