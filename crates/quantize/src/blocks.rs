//! Weights of four bits, with a scale for each block of a row. Activations stay floats.

use inseam_ir::{DType, GraphId, Location, Module, Tensor};
use inseam_ops::{BlockedWeights, Dialect};
use inseam_targets::Scheme;

use crate::layer::Layer;
use crate::rounding::{Grid, Rounded};
use crate::sequential::Rows;
use crate::types::Types;
use crate::write::QUANTIZE;
use crate::{Calibration, Quantized, Result, Samples, Width};

/// How many weights share a scale.
pub const BLOCK_SIZE: usize = 32;
const STEPS: (f32, f32) = (-8.0, 7.0);

/// Takes the matrix products with at least `min_elements` weights and whole blocks in each row.
///
/// With no samples, each weight goes to its nearest step. Also returns a float model that has the same weights.
pub fn in_four_bits(
    model: &Module,
    dialect: &dyn Dialect,
    samples: &dyn Samples,
    min_elements: usize,
) -> Result<(Quantized, Module)> {
    let scheme = Scheme::default();
    let mut calibration = Calibration::unmeasured(model, dialect, &scheme, samples)?;
    // No format's op for such weights is sure to take a bias that it did not have.
    let graph = calibration.module.main().clone();
    calibration
        .layers
        .retain(|_, it| it.is_matrix_product() && it.depth % BLOCK_SIZE == 0 && it.depth * it.outputs >= min_elements);
    calibration
        .layers
        .values_mut()
        .for_each(|layer| layer.bias = layer.bias.filter(|&at| graph[layer.node].input(at).is_some()));
    if !calibration.kept.is_empty() {
        calibration.size_up()?;
    }
    let (mut quantized, mut floats, mut widths) = (calibration.module.clone(), calibration.module.clone(), Vec::new());
    let mut fit = |layer: &Layer, rows: Rows| {
        let grid = Grid { least: STEPS.0, most: STEPS.1, block: BLOCK_SIZE, scale: &|_, block| best_scale(block) };
        let Rounded { steps, scales, shifts } = calibration.rounded_groups(layer, rows, grid);
        let matrix =
            Vec::from_iter(steps.iter().enumerate().map(|(at, &step)| f32::from(step) * scales[at / BLOCK_SIZE]));
        let biases = Vec::from_iter(layer.biases(&graph).into_iter().zip(shifts).map(|(bias, shift)| bias + shift));
        let bias =
            layer.bias.map(|position| (position, Tensor::from_vec(DType::F32, vec![layer.outputs], biases.clone())));
        let blocked = BlockedWeights {
            steps: Tensor::from_vec(DType::I4, vec![layer.outputs, layer.depth], steps),
            scales: Tensor::from_vec(DType::F32, vec![layer.outputs, layer.depth / BLOCK_SIZE], scales),
            bias: bias.as_ref().map(|(_, bias)| bias.clone()),
        };
        dialect.store_in_blocks(&mut quantized[GraphId::MAIN], layer.node, &blocked)?;
        quantized[GraphId::MAIN]
            .edit_node(layer.node, |node| node.location = Location::derived(QUANTIZE.into(), [&node.location]));
        layer.set(&mut floats[GraphId::MAIN], &matrix, biases);
        widths.push(Width::Float);
        let weights =
            Tensor::from_vec(DType::F32, layer.stored(&graph).shape().to_vec(), layer.in_stored_order(&matrix));
        Some([(layer.weights, weights)].into_iter().chain(bias).collect())
    };
    let losses = match calibration.kept.is_empty() {
        true => {
            let layers = graph.order().into_iter().filter_map(|node| calibration.layers.get(&node));
            layers.for_each(|layer| drop::<Option<Vec<_>>>(fit(layer, [vec![Vec::new()], vec![Vec::new()]])));
            Vec::new()
        }
        false => calibration.in_sequence(&Types::default(), |layer, rows| fit(layer, rows()))?.1,
    };
    quantized[GraphId::MAIN].remove_orphans();
    Ok((Quantized { module: quantized, losses, widths }, floats))
}

/// The positive float16 with which the nearest steps are closest. Saturating the largest weight may be worth it.
fn best_scale(block: &[f32]) -> f32 {
    let reach = block.iter().fold(0.0, |reach: f32, weight| reach.max(weight / STEPS.0).max(weight / STEPS.1));
    let candidates = Vec::from_iter((0..8).map(|shrinks| (reach * (1.0 - 0.04 * shrinks as f32)).clamp(1e-7, 6e4)));
    let halves =
        Tensor::from_vec(DType::F32, vec![candidates.len()], candidates).to_float16().to_floats().unwrap_or_default();
    let error = |scale: f32| {
        block
            .iter()
            .map(|weight| (weight - (weight / scale).round().clamp(STEPS.0, STEPS.1) * scale).powi(2))
            .sum::<f32>()
    };
    halves.into_iter().map(|scale| scale as f32).min_by(|&a, &b| error(a).total_cmp(&error(b))).unwrap_or(1.0)
}
