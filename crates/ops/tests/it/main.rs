mod inlining;
mod lowering;
mod symbolic;
mod types;
mod work;

use inseam_ir::{DType, Dim, TensorType};

fn floats<D: Into<Dim>>(dims: impl IntoIterator<Item = D>) -> TensorType {
    TensorType::new(DType::F32, dims)
}
