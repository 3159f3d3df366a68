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
    drop(std::thread::Builder::new().spawn(memory::tend));
    inseam_cli::main(std::env::args_os()).into()
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod memory {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::{Duration, Instant};

    use rustix::thread::{disable_transparent_huge_pages as disable, transparent_huge_pages_are_disabled};

    /// A short run uses a little of each huge page that it touches, and would spend half its time having them cleared.
    const SHORT_RUN: Duration = Duration::from_millis(500);
    const TICK: Duration = Duration::from_millis(10);
    /// Up to here, the allocator may keep whatever is freed.
    const MIN_CEILING: usize = 200 << 20;
    /// A large model's weights are packed and dropped in each call, and pages that were given back must be cleared
    /// again. So the ceiling is higher by most of the size of the mapped files, up to this.
    const MAX_ALLOWANCE: usize = 200 << 20;

    static HUGE_PAGES_ARE_PUT_OFF: AtomicBool = AtomicBool::new(false);

    // SAFETY: the loader calls this before `main`, for which Rust already allocates. It makes only two system calls.
    #[unsafe(link_section = ".init_array")]
    #[used]
    static ON_LOADING: extern "C" fn() = put_off_huge_pages;

    extern "C" fn put_off_huge_pages() {
        let are_put_off = transparent_huge_pages_are_disabled() == Ok(false) && disable(true).is_ok();
        HUGE_PAGES_ARE_PUT_OFF.store(are_put_off, Ordering::Relaxed);
    }

    /// Allows huge pages after a while, and keeps the process within an eighth more than it has needed at once,
    /// with and without the pages of mapped files.
    pub fn tend() {
        let (start, mut allowed, mut most_anonymous, mut most_in_all) = (Instant::now(), MIN_CEILING, 0, 0);
        loop {
            std::thread::sleep(TICK);
            if start.elapsed() > SHORT_RUN && HUGE_PAGES_ARE_PUT_OFF.swap(false, Ordering::Relaxed) {
                _ = disable(false);
            }
            let Some((anonymous, mapped)) = resident_bytes() else { continue };
            allowed = allowed.max(MIN_CEILING + (mapped / 4 * 3).min(MAX_ALLOWANCE));
            if anonymous > allowed && (anonymous > most_anonymous / 8 * 9 || anonymous + mapped > most_in_all / 8 * 9) {
                // SAFETY: any thread may call it at any time.
                unsafe { libmimalloc_sys::mi_collect(true) };
                let (anonymous, mapped) = resident_bytes().unwrap_or_default();
                (most_anonymous, most_in_all) = (most_anonymous.max(anonymous), most_in_all.max(anonymous + mapped));
            }
        }
    }

    /// Those that are anonymous, and those of mapped files.
    fn resident_bytes() -> Option<(usize, usize)> {
        let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
        let mut pages = pages.split(' ').skip(1).map(|count| count.parse::<usize>().ok());
        let (resident, mapped, size) = (pages.next()??, pages.next()??, rustix::param::page_size());
        Some((resident.saturating_sub(mapped) * size, mapped * size))
    }
}
