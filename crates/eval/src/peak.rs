use inseam_ir::Tensor;

use crate::buffer::aligned;
use crate::kernels::finite_peak;

/// The greatest finite magnitude in a tensor of floats, and zero for any other.
pub fn peak(tensor: &Tensor) -> f64 {
    aligned(tensor.clone()).and_then(|tensor| finite_peak(tensor.dtype(), tensor.bytes())).unwrap_or(0.0)
}
