use std::process::ExitCode;

fn main() -> ExitCode {
    inseam_cli::main(std::env::args_os()).into()
}
