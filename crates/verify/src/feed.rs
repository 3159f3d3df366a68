//! The inputs of one call of an entry graph.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use inseam_ir::{Dim, GraphId, Module, Tensor, TensorType};
use inseam_ops::Dialect;

use crate::hints::{Hints, input_hints};
use crate::sample::{Domain, MAX_CONTROL_ELEMENTS, Narrowing, Spread, check_size, check_total};
use crate::{Input, Settings, entry_inputs};

/// The length of a dynamic axis other than the batch, where the file suggests none.
pub(crate) type Length = usize;

/// One for each input.
pub(crate) type Shapes = Vec<Vec<usize>>;

/// An input and one of its axes.
type Axis = (usize, usize);

/// How many ways of varying the lengths are on offer, of each kind.
const MAX_VARIATIONS: usize = 8;

#[derive(Clone)]
enum Source {
    Given(Tensor),
    Seeded { domain: Domain, ty: TensorType, default_shape: Option<Vec<usize>> },
}

#[derive(Clone)]
pub(crate) struct Feed {
    sources: Vec<Source>,
    /// For each input, the samples that are yet to be given.
    later: Vec<std::vec::IntoIter<Tensor>>,
    rng: Rng,
}

impl Feed {
    pub fn new(module: &Module, graph: GraphId, dialect: &dyn Dialect, settings: &Settings) -> Result<Feed, String> {
        let source = |(input, hints): (Input, Hints)| {
            if let Some(tensor) = given(&input, settings) {
                return Ok(Source::Given(tensor));
            }
            let ty = input.pinned_shape(settings).map_or(input.ty.clone(), |shape| input.ty.with_dims(shape.clone()));
            let mask = (hints.is_mask && ty.dtype().is_integer() && !ty.element.is_quantized()).then_some((0.0, 1.0));
            // A speed near zero would make the work boundless.
            let speed = (hints.is_size && is_control(&ty)).then_some((1.0, 2.0));
            let range = input.setting(&settings.ranges).copied().or(mask).or(speed);
            let domain = Domain::new(&ty.element, range, &hints)
                .map_err(|reason| format!("input `{}`: {reason}", input.label()))?;
            Ok(Source::Seeded { domain, ty, default_shape: module[graph][input.value].default_shape.clone() })
        };
        let hints = input_hints(module, &module[graph], dialect);
        let sources = entry_inputs(module, graph).into_iter().zip(hints).map(source).collect::<Result<_, String>>()?;
        let later = |input: Input| input.setting(&settings.later_inputs).cloned().unwrap_or_default().into_iter();
        let later = entry_inputs(module, graph).into_iter().map(later).collect();
        Ok(Feed { sources, later, rng: Rng::with_seed(graph.position() as u64) })
    }

    /// Goes on to the user's next sample, if there is one.
    pub fn advance(&mut self) -> bool {
        let mut has_advanced = false;
        for (source, later) in self.sources.iter_mut().zip(&mut self.later) {
            if let Source::Given(tensor) = source
                && let Some(next) = later.next().filter(|next| next.ty() == tensor.ty())
            {
                (*tensor, has_advanced) = (next, true);
            }
        }
        has_advanced
    }

    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.seeded().map(|(_, domain, _)| domain)
    }

    /// Each seeded input, with its position.
    pub fn seeded(&self) -> impl Iterator<Item = (usize, &Domain, &TensorType)> {
        self.sources.iter().enumerate().filter_map(|(position, source)| match source {
            Source::Seeded { domain, ty, .. } => Some((position, domain, ty)),
            Source::Given(_) => None,
        })
    }

    /// Whether [`Narrowing::NearOne`] makes a difference.
    pub fn has_controls(&self) -> bool {
        self.seeded().any(|(_, _, ty)| is_control(ty))
    }

    /// Whether one of them decides lengths, as the speed of a voice does.
    pub fn has_speed(&self) -> bool {
        self.seeded().any(|(_, domain, ty)| is_control(ty) && domain.is_size)
    }

    pub fn shapes(&self, length: Length) -> Shapes {
        // Axes of one name usually have one length, so all follow the one that is a batch.
        let batches = self.seeded().filter(|(_, _, ty)| ty.rank() > 1).map(|(_, _, ty)| &ty.dims()[0]);
        let batches = HashSet::from_iter(batches.filter(|dim| matches!(dim, Dim::Symbolic(_))).map(Dim::to_string));
        let shape = |source: &Source| match source {
            Source::Given(tensor) => tensor.shape().to_vec(),
            Source::Seeded { ty, default_shape, .. } => sized(ty, default_shape.as_deref(), &batches, length),
        };
        self.sources.iter().map(shape).collect()
    }

    /// The axes of one name twice as long, for each name. A decoder's mask is as long as its cache and its tokens together.
    pub fn with_a_sum(&self, shapes: &Shapes) -> Vec<Shapes> {
        let mut names = self.axes_by_name();
        names.retain(|axes| axes.iter().any(|&(input, axis)| axis > 0 || shapes[input].len() == 1));
        names.sort_by_key(Vec::len);
        let names = names.iter().filter(|_| names.len() > 2).take(MAX_VARIATIONS);
        names.map(|axes| resized(shapes, axes, |length| 2 * length)).collect()
    }

    /// Each dynamic input alone at this length. Nothing else tells a batch without a name from an axis of time.
    pub fn with_one_input_at(&self, length: Length) -> Vec<Shapes> {
        let (short, long) = (self.shapes(1), self.shapes(length));
        let alone = |(input, ..): (usize, _, _)| {
            let mut shapes = short.clone();
            shapes[input].clone_from(&long[input]);
            shapes
        };
        self.seeded().filter(|(_, _, ty)| !ty.is_static()).take(MAX_VARIATIONS).map(alone).collect()
    }

    /// The most elements that the dynamic axes of one input span.
    pub fn dynamic_elements(&self, shapes: &Shapes) -> usize {
        let span = |(input, _, ty): (usize, _, &TensorType)| {
            let lengths = ty.dims().iter().zip(&shapes[input]).filter(|(dim, _)| dim.fixed().is_none());
            lengths.fold(1, |span: usize, (_, &length)| span.saturating_mul(length))
        };
        self.seeded().map(span).max().unwrap_or(1)
    }

    /// One axis alone twice as long. No runtime holds axes of one name to one length.
    pub fn with_one_axis_apart(&self, shapes: &Shapes) -> Vec<Shapes> {
        let names = self.axes_by_name();
        if names.iter().flatten().count() < 2 {
            return Vec::new();
        }
        // The batch, which is the first name, is the least likely to differ.
        let last = names.iter().rev().filter_map(|axes| axes.last());
        let first = names.iter().rev().filter(|axes| axes.len() > 1).map(|axes| &axes[0]);
        last.chain(first).take(MAX_VARIATIONS).map(|&axis| resized(shapes, &[axis], |length| 2 * length)).collect()
    }

    /// The axes of one name empty, for each name.
    pub fn with_empty_axes(&self, shapes: &Shapes) -> Vec<Shapes> {
        self.axes_by_name().iter().take(MAX_VARIATIONS).map(|axes| resized(shapes, axes, |_| 0)).collect()
    }

    pub fn draw(&mut self, shapes: &Shapes, spread: Spread, narrowing: Narrowing) -> Result<Vec<Tensor>, String> {
        check_total(self.seeded().map(|(position, _, ty)| ty.with_dims(shapes[position].iter().copied())))?;
        let tensor = |(source, shape): (&Source, &Vec<usize>)| match source {
            Source::Given(tensor) => Ok(tensor.clone()),
            Source::Seeded { domain, ty, .. } => {
                check_size(ty, shape).map(|()| domain.sample(&mut self.rng, shape, spread, narrowing))
            }
        };
        self.sources.iter().zip(shapes).map(tensor).collect()
    }

    /// The dynamic axes of the seeded inputs. One without a name is alone.
    fn axes_by_name(&self) -> Vec<Vec<Axis>> {
        let (mut names, mut positions) = (Vec::new(), HashMap::new());
        for (input, _, ty) in self.seeded() {
            for (axis, dim) in ty.dims().iter().enumerate().filter(|(_, dim)| dim.fixed().is_none()) {
                let next = names.len();
                let position = if *dim == Dim::Unknown { next } else { *positions.entry(dim).or_insert(next) };
                names.extend((position == next).then(Vec::new));
                names[position].push((input, axis));
            }
        }
        names
    }
}

/// A few floats are more likely a setting, such as a speed or a temperature, than data.
fn is_control(ty: &TensorType) -> bool {
    ty.dtype().is_float() && ty.element_count().is_some_and(|count| count <= MAX_CONTROL_ELEMENTS)
}

fn resized(shapes: &Shapes, axes: &[Axis], resize: impl Fn(usize) -> usize) -> Shapes {
    let mut shapes = shapes.clone();
    axes.iter().for_each(|&(input, axis)| shapes[input][axis] = resize(shapes[input][axis]));
    shapes
}

/// The user's data, if it fits. It holds stored numbers, so it takes the input's quantization.
fn given(input: &Input, settings: &Settings) -> Option<Tensor> {
    let tensor = input.setting(&settings.values).or_else(|| input.setting(&settings.inputs))?;
    let fits = tensor.dtype() == input.ty.dtype() && input.ty.shape_may_equal(&tensor.ty());
    tensor.reinterpreted(input.ty.element.clone(), tensor.shape().to_vec()).filter(|_| fits)
}

/// A length of 1 gives the default shape. A batch, or an axis whose default is over 1, at most doubles.
fn sized(ty: &TensorType, default_shape: Option<&[usize]>, batches: &HashSet<String>, length: Length) -> Vec<usize> {
    if !ty.is_ranked() {
        return default_shape.map_or_else(|| vec![length], <[usize]>::to_vec);
    }
    let axis_length = |(axis, dim): (usize, &Dim)| {
        let default = default_shape.and_then(|shape| shape.get(axis)).map_or(1, |&default| default.max(1));
        let is_batch =
            (axis == 0 && ty.rank() > 1) || (matches!(dim, Dim::Symbolic(_)) && batches.contains(&dim.to_string()));
        let only_doubles = default > 1 || is_batch;
        dim.fixed().map_or(if only_doubles { default.saturating_mul(length.min(2)) } else { length }, |n| n as usize)
    };
    ty.dims().iter().enumerate().map(axis_length).collect()
}
