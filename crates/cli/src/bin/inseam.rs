use std::ffi::c_long;
use std::process::ExitCode;

use libmimalloc_sys::{mi_option_get, mi_option_set, mi_option_t};

/// Rewriting makes and drops countless small things, on which the system's allocator spends a quarter of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Options of mimalloc 3, which its crate does not name: the number, the default, and what suits a large graph.
const ALLOCATOR_OPTIONS: [(mi_option_t, c_long, c_long); 2] = [
    // `purge_delay`, in ms. What one stage frees the next takes again, and the system would first have to clear it.
    (15, 1000, 10_000),
    // `page_full_retain`. With few, a large heap keeps giving pages up and fetching new ones.
    (36, 2, 32),
];

#[allow(unsafe_code)]
fn main() -> ExitCode {
    for (option, default, wanted) in ALLOCATOR_OPTIONS {
        // SAFETY: no other thread runs yet, and mimalloc checks the option's number.
        unsafe {
            if mi_option_get(option) == default {
                mi_option_set(option, wanted);
            }
        }
    }
    #[cfg(target_os = "linux")]
    huge_pages::allow_soon();
    inseam_cli::main(std::env::args_os()).into()
}

/// A short run uses a little of each huge page that it touches, and would spend half its time having them cleared.
#[cfg(target_os = "linux")]
mod huge_pages {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use rustix::thread::{disable_transparent_huge_pages as disable, transparent_huge_pages_are_disabled};

    const SHORT_RUN: Duration = Duration::from_millis(500);

    static ARE_PUT_OFF: AtomicBool = AtomicBool::new(false);

    // SAFETY: the loader calls this before `main`, for which Rust already allocates. It makes only two system calls.
    #[allow(unsafe_code)]
    #[unsafe(link_section = ".init_array")]
    #[used]
    static ON_LOADING: extern "C" fn() = put_off;

    extern "C" fn put_off() {
        let are_put_off = transparent_huge_pages_are_disabled() == Ok(false) && disable(true).is_ok();
        ARE_PUT_OFF.store(are_put_off, Ordering::Relaxed);
    }

    pub fn allow_soon() {
        if ARE_PUT_OFF.load(Ordering::Relaxed) {
            _ = std::thread::Builder::new().spawn(|| {
                std::thread::sleep(SHORT_RUN);
                disable(false)
            });
        }
    }
}
