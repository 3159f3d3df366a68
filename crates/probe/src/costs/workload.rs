//! The ops to time, in sizes such as models have.

use std::collections::BTreeMap;

use fastrand::Rng;
use inseam_ir::{DType, Name};
use inseam_ops::Op;
use rayon::prelude::*;

use crate::Side;
use crate::cases::{Case, Catalogue, Role, Sketch, Slot, Typing};

/// From a few elements to more than a core's cache holds, with long and short last axes.
const SHAPES: &[&[usize]] = &[
    &[1, 14, 14, 96],
    &[1, 4],
    &[1, 49, 64],
    &[1, 6, 4, 8],
    &[1, 256],
    &[1, 48, 40, 3],
    &[3, 16, 32],
    &[1, 56, 56, 32],
    &[4, 2, 16, 4, 24],
    &[1, 32, 20, 16],
    &[24, 512],
    &[1, 4, 64, 64],
    &[1, 2, 300, 1],
    &[6],
    &[1, 96, 96, 24],
];

/// Ops with several forms get this many cases in a usual type, and a third of that in the others.
const CASES_PER_OP: usize = 36;
/// The same, for each family of products.
const CASES_PER_FAMILY: usize = 48;
/// The CPU's own kernels can be a hundred times slower than a device.
const MAX_HOST_ELEMENTS: usize = 1 << 17;
const MAX_WEIGHTS: usize = 1 << 19;

/// Each with whether it is usual.
const TYPINGS: &[(Typing, bool)] = &[
    (Typing::FLOAT, true),
    (Typing::INT8, true),
    (Typing::UINT8, false),
    (Typing::INT16, false),
    (Typing::plain(DType::I32), false),
    (Typing::plain(DType::Bool), false),
];

const PRODUCT_TYPINGS: &[(Typing, bool)] = &[
    (Typing::FLOAT, true),
    (Typing::INT8, true),
    (Typing::UINT8, true),
    (Typing::INT16, false),
    (Typing::DYNAMIC_RANGE, false),
];

/// `runs_on` says whether a side can have a case. The order is the same each time.
pub fn cases(catalogue: &Catalogue<'_>, runs_on: &(dyn Fn(&Case, Side) -> bool + Sync)) -> Vec<(Side, Case)> {
    let plain = TYPINGS.par_iter().flat_map_iter(|&(typing, is_usual)| {
        let by_shape = Vec::from_iter(SHAPES.iter().map(|shape| catalogue.cases_without_products(shape, typing)));
        let quota = if is_usual { CASES_PER_OP } else { CASES_PER_OP / 3 };
        let of_side =
            |side| spread(&by_shape, quota, |case| runs_on(case, side) && (side == Side::Device || is_modest(case)));
        [Side::Device, Side::Host]
            .map(|side| of_side(side).into_iter().map(move |case| (side, case)))
            .into_iter()
            .flatten()
    });
    let products = PRODUCT_TYPINGS.par_iter().flat_map_iter(|&(typing, is_usual)| {
        let count = if is_usual { CASES_PER_FAMILY } else { CASES_PER_FAMILY / 3 };
        let sides = [(Side::Device, count, 1 << 24), (Side::Host, count / 3, 1 << 21)].into_iter();
        let sketches =
            sides.flat_map(|(side, count, macs)| products(count, macs).into_iter().map(move |it| (side, it)));
        let cases = sketches
            .filter_map(move |(side, it)| Some((side, it.selected(catalogue.dialect, typing).into_iter().next()?)));
        cases.filter(|(side, case)| catalogue.has(&case.op) && runs_on(case, *side))
    });
    plain.chain(products).collect()
}

fn is_modest(case: &Case) -> bool {
    let types = case.operands.iter().filter_map(Slot::ty).chain(case.results.iter().cloned());
    types.filter_map(|ty| ty.element_count()).all(|count| count <= MAX_HOST_ELEMENTS)
}

/// For each op, one form at each shape, then another, and so on.
fn spread(by_shape: &[BTreeMap<Name, Vec<Case>>], quota: usize, is_wanted: impl Fn(&Case) -> bool) -> Vec<Case> {
    let (mut rng, mut by_op) = (Rng::with_seed(0), BTreeMap::<&Name, Vec<(usize, &Case)>>::new());
    for (op, cases) in by_shape.iter().flatten() {
        let mut forms = Vec::from_iter(cases);
        rng.shuffle(&mut forms);
        let wanted = forms.into_iter().filter(|case| is_wanted(case));
        by_op.entry(op).or_default().extend(wanted.take(quota / 4).enumerate());
    }
    let chosen = by_op.into_values().flat_map(|mut cases| {
        cases.sort_by_key(|(round, _)| *round);
        cases.into_iter().take(quota).map(|(_, case)| case.clone())
    });
    chosen.collect()
}

/// Draws lengths evenly on a logarithmic scale.
struct Lengths(Rng);

impl Lengths {
    fn between(&mut self, least: usize, most: usize) -> usize {
        (least as f64 * ((most + 1) as f64 / least as f64).powf(self.0.f64())) as usize
    }

    /// Most layers have channels in eights.
    fn channels(&mut self, least: usize, most: usize) -> usize {
        let count = self.between(least, most);
        if count > 8 && self.0.u8(..4) > 0 { count.next_multiple_of(8) } else { count }
    }

    fn image(&mut self, least: usize, most_channels: usize) -> [usize; 4] {
        [1, self.between(least, 96), self.between(least, 96), self.channels(1.max(most_channels / 128), most_channels)]
    }

    fn kernel(&mut self, sizes: &[[i64; 2]]) -> Vec<[i64; 3]> {
        let stride = if self.0.u8(..4) == 0 { 2 } else { 1 };
        sizes[self.0.usize(..sizes.len())].map(|size| [size, stride.min(size), 1]).into()
    }
}

const FAMILIES: &[fn(&mut Lengths) -> Sketch] = &[
    |draw| Sketch::convolution(&draw.image(2, 768), &[[1, 1, 1]; 2], true, 1, draw.channels(4, 512)),
    |draw| {
        let kernel = draw.kernel(&[[3, 3], [3, 3], [3, 3], [5, 5], [3, 1], [1, 5], [2, 2], [1, 32], [7, 7]]);
        let mut image = draw.image(2, 128);
        let groups = if image[3] >= 16 && draw.0.u8(..5) == 0 { draw.between(2, 4) } else { 1 };
        image[3] = image[3].next_multiple_of(groups);
        Sketch::convolution(&image, &kernel, true, groups, draw.channels(2, 128).next_multiple_of(groups))
    },
    |draw| {
        let kernel = draw.kernel(&[[3, 3], [3, 3], [3, 3], [5, 5], [5, 5], [3, 1], [1, 15], [7, 7]]);
        let image = draw.image(2, 768);
        Sketch::convolution(&image, &kernel, true, image[3], image[3])
    },
    |draw| {
        let [size, stride] = [[2, 2], [3, 2], [4, 2], [3, 1]][draw.0.usize(..4)];
        Sketch::transposed_convolution(&draw.image(2, 128), size, stride, true, draw.channels(1, 64))
    },
    |draw| {
        let rows = if draw.0.u8(..3) == 0 { 1 } else { draw.between(2, 512) };
        let (depth, out) = (draw.channels(8, 1280), draw.channels(2, 1024));
        Sketch::matmul(
            false,
            true,
            [Role::Data(vec![rows, depth]), Role::Weights(vec![out, depth], 0), Role::Bias(out)],
        )
    },
    |draw| {
        let (batch, rows, is_transposed) = (draw.between(1, 16), draw.between(1, 128), draw.0.bool());
        let (depth, out) = (draw.channels(8, 128), draw.channels(8, 128));
        let right = if is_transposed { vec![batch, out, depth] } else { vec![batch, depth, out] };
        Sketch::matmul(false, is_transposed, [Role::Data(vec![batch, rows, depth]), Role::Data(right)])
    },
];

/// So many of each family, with about this many multiply-accumulates at most.
fn products(count: usize, max_macs: usize) -> Vec<Sketch> {
    let is_modest = |sketch: &Sketch| {
        let (Role::Data(x), Role::Data(y) | Role::Weights(y, _)) = (&sketch.operands[0], &sketch.operands[1]) else {
            return true;
        };
        let [elements, weights] = [x, y].map(|shape| shape.iter().product::<usize>());
        let matrices = if matches!(sketch.op, Op::MatMul { .. }) && y.len() > 2 { y[0] } else { 1 };
        weights <= MAX_WEIGHTS && elements <= MAX_WEIGHTS && elements / x[x.len() - 1] * weights / matrices <= max_macs
    };
    let mut draw = Lengths(Rng::with_seed(0));
    let of_family = |family: &fn(&mut Lengths) -> Sketch| {
        Vec::from_iter(std::iter::repeat_with(|| family(&mut draw)).filter(is_modest).take(count))
    };
    FAMILIES.iter().flat_map(of_family).collect()
}
