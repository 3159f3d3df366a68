//! The ratio of signal to noise.

use inseam_ir::Tensor;

/// No noise at all counts as this ratio.
pub(crate) const MAX_DECIBELS: f64 = 150.0;

/// Sums over all that has been compared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signal {
    energy: f64,
    noise: f64,
    /// The rows along the last axis, and those whose greatest element has stayed in its place.
    rows: usize,
    agreeing: usize,
}

impl Signal {
    pub(crate) fn add(&mut self, expected: &[f32], found: &[f32]) {
        for (expected, found) in expected.iter().zip(found).filter(|(expected, _)| expected.is_finite()) {
            let error = f64::from(expected - found).powi(2);
            self.energy += f64::from(*expected).powi(2);
            self.noise += if error.is_finite() { error } else { f32::MAX.into() };
        }
    }

    pub(crate) fn join(&mut self, other: Signal) {
        (self.energy, self.noise) = (self.energy + other.energy, self.noise + other.noise);
    }

    /// Compares the real numbers of two outputs.
    pub fn add_output(&mut self, expected: &Tensor, found: &Tensor) {
        let Some((expected, found)) = inseam_eval::real_values(expected).zip(inseam_eval::real_values(found)) else {
            return;
        };
        let (length, expected, mut found) = (
            expected.shape().last().copied().unwrap_or(0),
            expected.values::<f32>(),
            found.values::<f32>().into_owned(),
        );
        found.resize(expected.len(), 0.0);
        self.add(&expected, &found);
        let top = |row: &[f32]| (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]));
        for (expected, found) in expected.chunks(length.max(1)).zip(found.chunks(length.max(1))).filter(|_| length > 1)
        {
            self.rows += 1;
            self.agreeing += usize::from(top(expected) == top(found));
        }
    }

    /// Noise over signal.
    pub(crate) fn share(&self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { self.noise / self.energy.max(f64::MIN_POSITIVE) }
    }

    pub fn decibels(&self) -> f64 {
        (-10.0 * self.share().log10()).clamp(-MAX_DECIBELS, MAX_DECIBELS)
    }

    /// The share of rows whose greatest element is the same. `None` if there are no rows to rank.
    pub fn agreement(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.agreeing as f64 / self.rows as f64)
    }
}
