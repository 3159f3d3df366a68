//! The inputs of one call of an entry graph.

use fastrand::Rng;
use inseam_ir::{Dim, GraphId, Module, Tensor, TensorType};
use inseam_ops::Dialect;

use crate::hints::{Hints, input_hints};
use crate::sample::{Domain, Narrowing, Spread, check_size, check_total};
use crate::{Input, Settings, entry_inputs};

/// The length of a dynamic axis other than the batch, where the file suggests none.
pub(crate) type Length = usize;

enum Source {
    Given(Tensor),
    Seeded { domain: Domain, ty: TensorType, default_shape: Option<Vec<usize>> },
}

pub(crate) struct Feed {
    sources: Vec<Source>,
    rng: Rng,
}

impl Feed {
    pub fn new(module: &Module, graph: GraphId, dialect: &dyn Dialect, settings: &Settings) -> Result<Feed, String> {
        let source = |(input, hints): (Input, Hints)| {
            if let Some(tensor) = given(&input, settings) {
                return Ok(Source::Given(tensor));
            }
            let mask = (hints.is_mask && input.ty.dtype().is_integer() && !input.ty.element.is_quantized())
                .then_some((0.0, 1.0));
            let range = input.setting(&settings.ranges).copied().or(mask);
            let domain = Domain::new(&input.ty.element, range, &hints)
                .map_err(|reason| format!("input `{}`: {reason}", input.label()))?;
            let ty = input.pinned_shape(settings).map_or(input.ty.clone(), |shape| input.ty.with_dims(shape.clone()));
            Ok(Source::Seeded { domain, ty, default_shape: module[graph][input.value].default_shape.clone() })
        };
        let hints = input_hints(module, &module[graph], dialect);
        let sources = entry_inputs(module, graph).into_iter().zip(hints).map(source).collect::<Result<_, String>>()?;
        Ok(Feed { sources, rng: Rng::with_seed(graph.position() as u64) })
    }

    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.sources.iter().filter_map(|source| match source {
            Source::Seeded { domain, .. } => Some(domain),
            Source::Given(_) => None,
        })
    }

    pub fn shapes(&self, length: Length) -> Vec<Vec<usize>> {
        // Axes of one name have one length, so all follow the one that is a batch.
        let batches = self.sources.iter().filter_map(|source| match source {
            Source::Seeded { ty, .. } if ty.rank() > 1 => ty.dims().first(),
            _ => None,
        });
        let batches = Vec::from_iter(batches);
        let shape = |source: &Source| match source {
            Source::Given(tensor) => tensor.shape().to_vec(),
            Source::Seeded { ty, default_shape, .. } => sized(ty, default_shape.as_deref(), &batches, length),
        };
        self.sources.iter().map(shape).collect()
    }

    pub fn draw(&mut self, length: Length, spread: Spread, narrowing: Narrowing) -> Result<Vec<Tensor>, String> {
        let shapes = self.shapes(length);
        let seeded = self.sources.iter().zip(&shapes).filter_map(|(source, shape)| match source {
            Source::Seeded { ty, .. } => Some(ty.with_dims(shape.iter().copied())),
            Source::Given(_) => None,
        });
        check_total(seeded)?;
        let tensor = |(source, shape): (&Source, Vec<usize>)| match source {
            Source::Given(tensor) => Ok(tensor.clone()),
            Source::Seeded { domain, ty, .. } => {
                check_size(ty, &shape).map(|()| domain.sample(&mut self.rng, &shape, spread, narrowing))
            }
        };
        self.sources.iter().zip(shapes).map(tensor).collect()
    }
}

/// The user's data, if it fits. It holds stored numbers, so it takes the input's quantization.
fn given(input: &Input, settings: &Settings) -> Option<Tensor> {
    let tensor = input.setting(&settings.values).or_else(|| input.setting(&settings.inputs))?;
    let fits = tensor.dtype() == input.ty.dtype() && input.ty.shape_may_equal(&tensor.ty());
    tensor.reinterpreted(input.ty.element.clone(), tensor.shape().to_vec()).filter(|_| fits)
}

/// A length of 1 gives the default shape. A batch, or an axis whose default is over 1, at most doubles.
fn sized(ty: &TensorType, default_shape: Option<&[usize]>, batches: &[&Dim], length: Length) -> Vec<usize> {
    if !ty.is_ranked() {
        return default_shape.map_or_else(|| vec![length], <[usize]>::to_vec);
    }
    let axis_length = |(axis, dim): (usize, &Dim)| {
        let default = default_shape.and_then(|shape| shape.get(axis)).map_or(1, |&default| default.max(1));
        let is_batch = (axis == 0 && ty.rank() > 1) || batches.iter().any(|batch| batch.has_same_label(dim));
        let only_doubles = default > 1 || is_batch;
        dim.fixed().map_or(if only_doubles { default.saturating_mul(length.min(2)) } else { length }, |n| n as usize)
    };
    ty.dims().iter().enumerate().map(axis_length).collect()
}
