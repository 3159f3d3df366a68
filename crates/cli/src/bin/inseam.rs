use std::process::ExitCode;

/// Rewriting makes and drops countless small things, on which the system's allocator spends a quarter of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    inseam_cli::main(std::env::args_os()).into()
}
