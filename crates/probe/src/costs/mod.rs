//! What ops cost: timings of generated models or a profile of a real one, and the prices that fit them.

mod bench;
mod fit;
mod least_squares;
mod profile;
mod workload;

pub use bench::Machine;
pub use profile::Profile;

use crate::Side;

/// The `[cost]` table of a target file, and how well it fits.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// The table's keys, but for `basis`.
    pub toml: String,
    pub timings: usize,
    /// Half of the timings are closer to their price than this share. A profile leaves no such check.
    pub median_error: Option<f64>,
}

impl Side {
    /// As target files spell it.
    fn key(self) -> &'static str {
        match self {
            Side::Device => "device",
            Side::Host => "host",
        }
    }
}

/// With three digits, which is finer than timings repeat.
fn figure(number: f64) -> String {
    match format!("{number:.2e}").parse::<f64>() {
        Ok(rounded) if rounded == 0.0 || (1e-3..1e9).contains(&rounded) => rounded.to_string(),
        _ => format!("{number:.2e}"),
    }
}

fn median(mut numbers: Vec<f64>) -> Option<f64> {
    numbers.sort_by(f64::total_cmp);
    numbers.get(numbers.len() / 2).copied()
}
