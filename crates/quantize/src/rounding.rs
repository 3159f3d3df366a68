//! Integer weights that keep a layer's output, rather than each its own nearest step.
//!
//! The weights are first corrected, by ridge regression, for how the quantized network's inputs differ from the float
//! one's. They are then rounded one column at a time, and each column's error is passed to those that remain, as in GPTQ.

use inseam_eval::side_by_side;
use inseam_ir::{DType, Tensor};

use crate::grid::ROUNDER;
use crate::matrix::{Triangle, add_gram, add_multiple, difference, part, product, transposed};

/// Longer rows are taken in blocks, each of which makes up for those before it.
const MAX_BLOCK: usize = 512;
/// The ridge, as a share of the inputs' variance, with ample rows and for each column per row.
const RIDGE: f32 = 0.01;
const RIDGE_PER_COLUMN: f32 = 0.6;
/// A column that hardly varies is held by this share of the mean variance.
const SHARED_RIDGE: f32 = 0.2;

/// One group of a layer. All matrices are row-major, with `depth` columns.
pub(crate) struct Problem<'a> {
    pub depth: usize,
    /// A row for each output.
    pub weights: &'a [f32],
    /// What the weights meet in the float network and in the quantized one, a row for each position.
    pub exact: Vec<f32>,
    pub noisy: Vec<f32>,
    /// A bias takes up the mean of the error.
    pub has_bias: bool,
}

pub(crate) struct Rounded {
    pub steps: Vec<i8>,
    /// For each output, one for each block of columns.
    pub scales: Vec<f32>,
    /// What must be added to each output's bias.
    pub shifts: Vec<f32>,
}

/// The integers that weights may be.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub least: f32,
    pub most: f32,
    /// How many columns share a scale.
    pub block: usize,
    /// Gives the scale from the number of the output and the weights that share it.
    pub scale: &'a (dyn Fn(usize, &[f32]) -> f32 + Sync),
}

/// Subtracts the mean row, and returns it.
fn centre(rows: &mut [f32], depth: usize) -> Vec<f32> {
    let (mut mean, share) = (vec![0.0; depth], depth as f32 / rows.len().max(1) as f32);
    rows.chunks(depth).for_each(|row| add_multiple(&mut mean, share, row));
    rows.chunks_mut(depth).for_each(|row| add_multiple(row, -1.0, &mean));
    mean
}

fn columns(rows: &[f32], depth: usize, chosen: &[usize]) -> Tensor {
    let mut values = Vec::with_capacity(rows.len() / depth * chosen.len());
    rows.chunks(depth).for_each(|row| values.extend(chosen.iter().map(|&column| row[column])));
    Tensor::from_vec(DType::F32, vec![rows.len() / depth, chosen.len()], values)
}

impl Problem<'_> {
    pub fn round(mut self, grid: Grid<'_>) -> Rounded {
        let (depth, outputs) = (self.depth, self.weights.len() / self.depth);
        let means =
            self.has_bias.then(|| rayon::join(|| centre(&mut self.exact, depth), || centre(&mut self.noisy, depth)));
        let mut variances = vec![0.0; depth];
        self.noisy.chunks(depth).for_each(|row| variances.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x));
        // The columns that vary most are rounded first, which is from the end.
        let mut order = Vec::from_iter(0..depth);
        order.sort_by(|&a, &b| variances[a].total_cmp(&variances[b]));
        let size = depth.div_ceil(depth.div_ceil(MAX_BLOCK));
        self.exact.iter_mut().zip(&self.noisy).for_each(|(exact, noisy)| *exact -= noisy);
        let rows = self.noisy.len() / depth;
        let mut lack = Lack::OfInputs {
            errors: Tensor::from_vec(DType::F32, vec![rows, depth], self.exact),
            weights: part(self.weights, depth, 0..outputs, 0..depth),
        };
        if rows > 0 && (size < depth || depth > 2 * outputs * rows / (rows + outputs)) {
            lack = Lack::OfOutputs(lack.of_outputs());
        }
        let factored = |columns| Block::new(&self.noisy, columns, &variances);
        let blocks = side_by_side(order.rchunks(size).collect(), factored);
        drop(self.noisy);
        let (mut steps, mut scales) = (vec![0; self.weights.len()], Vec::new());
        for (index, block) in blocks.iter().enumerate() {
            // From here on, a row for each column.
            let original = transposed(columns(self.weights, depth, block.columns)).values::<f32>().into_owned();
            let mut weights = original.clone();
            if let Some(triangle) = &block.triangle {
                let mut changes = lack.along(block).values::<f32>().into_owned();
                triangle.solve(&mut changes, outputs);
                if changes.iter().all(|change| change.is_finite()) {
                    add_multiple(&mut weights, 1.0, &changes);
                }
            }
            if index == 0 {
                let mut corrected = vec![0.0; depth];
                for (output, row) in self.weights.chunks(depth).enumerate() {
                    corrected.copy_from_slice(row);
                    let own = weights[output..].iter().step_by(outputs);
                    block.columns.iter().zip(own).for_each(|(&column, weight)| corrected[column] = *weight);
                    scales.extend(corrected.chunks(grid.block).map(|part| (grid.scale)(output, part)));
                }
            }
            // Each row holds what the later columns have added, and is left with what its own rounding adds.
            let mut round = |position: usize, errors: &mut [f32]| {
                let (column, weights) = (block.columns[position], &mut weights[position * outputs..][..outputs]);
                let scales = scales[column / grid.block..].iter().step_by(depth.div_ceil(grid.block));
                let places = steps[column..].iter_mut().step_by(depth);
                for (((error, weight), scale), place) in errors.iter_mut().zip(weights).zip(scales).zip(places) {
                    let step = ((*weight - *error) / scale).clamp(grid.least, grid.most) + ROUNDER - ROUNDER;
                    (*place, *error, *weight) = (step as i8, *weight - step * scale, step * scale);
                }
            };
            let mut errors = vec![0.0; original.len()];
            match &block.triangle {
                Some(triangle) => triangle.substitute_back(&mut errors, outputs, round),
                None => errors.chunks_mut(outputs).enumerate().for_each(|(position, own)| round(position, own)),
            }
            if let Lack::OfOutputs(lacking) = &mut lack
                && index + 1 < blocks.len()
            {
                add_multiple(&mut weights, -1.0, &original);
                let changes = Tensor::from_vec(DType::F32, vec![block.columns.len(), outputs], weights);
                *lacking = difference(lacking.clone(), product(block.inputs.clone(), changes));
            }
        }
        let scale = |output: usize, column: usize| scales[output * depth.div_ceil(grid.block) + column / grid.block];
        let shift = |output: usize| {
            let term = |(exact, noisy): &(Vec<f32>, Vec<f32>), column: usize| {
                let at = output * depth + column;
                f64::from(self.weights[at] * exact[column])
                    - f64::from(f32::from(steps[at]) * scale(output, column) * noisy[column])
            };
            means.as_ref().map_or(0.0, |means| (0..depth).map(|column| term(means, column)).sum::<f64>() as f32)
        };
        Rounded { shifts: (0..outputs).map(shift).collect(), steps, scales }
    }
}

/// Some columns of what the weights meet in the quantized network.
struct Block<'a> {
    columns: &'a [usize],
    inputs: Tensor,
    transposed: Tensor,
    /// Of the inputs' covariance, with the ridge. `None` if they do not vary.
    triangle: Option<Triangle>,
}

impl<'a> Block<'a> {
    fn new(rows: &[f32], chosen: &'a [usize], variances: &[f32]) -> Block<'a> {
        let (size, inputs) = (chosen.len(), columns(rows, variances.len(), chosen));
        let (transposed, count) = (transposed(inputs.clone()), inputs.shape()[0]);
        let mean = chosen.iter().map(|&column| variances[column]).sum::<f32>() / size as f32;
        let triangle = mean.is_normal().then(|| {
            let mut covariance = vec![0.0; size * size];
            add_gram(&mut covariance, &inputs, &transposed);
            let ridge = RIDGE + RIDGE_PER_COLUMN * variances.len() as f32 / count as f32;
            for (position, &column) in chosen.iter().enumerate() {
                covariance[position * (size + 1)] += ridge * (variances[column] + SHARED_RIDGE * mean);
            }
            Triangle::of(covariance, size)
        });
        Block { columns: chosen, inputs, transposed, triangle: triangle.flatten() }
    }
}

/// What the layer's outputs lack at each position. Where it has many, its inputs' errors are less to multiply.
enum Lack {
    OfInputs { errors: Tensor, weights: Tensor },
    OfOutputs(Tensor),
}

impl Lack {
    fn of_outputs(&self) -> Tensor {
        match self {
            Lack::OfInputs { errors, weights } => product(errors.clone(), transposed(weights.clone())),
            Lack::OfOutputs(lacking) => lacking.clone(),
        }
    }

    /// For each column of the block and each output, how the column varies with what the output lacks.
    fn along(&self, block: &Block<'_>) -> Tensor {
        match self {
            Lack::OfInputs { errors, weights } => {
                product(product(block.transposed.clone(), errors.clone()), transposed(weights.clone()))
            }
            Lack::OfOutputs(lacking) => product(block.transposed.clone(), lacking.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean squared error of the outputs on other rows, for nearest and for fitted rounding.
    fn errors<const DEPTH: usize>(spoil: impl Fn(f32) -> f32) -> [f32; 2] {
        let mut random = fastrand::Rng::with_seed(19);
        let weights = Vec::from_iter((0..4 * DEPTH).map(|_| random.f32() - 0.5));
        let mut rows = |count| {
            let row = |_| {
                let causes = [random.f32(), random.f32(), random.f32()];
                Vec::from_iter((0..DEPTH).map(|column| causes[column % 3] + 0.1 * random.f32()))
            };
            Vec::from_iter((0..count).flat_map(row))
        };
        let (exact, others) = (rows(500), rows(100));
        let grid = Grid {
            least: -7.0,
            most: 7.0,
            block: DEPTH,
            scale: &|_, row| row.iter().fold(0.0, |peak, it| it.abs().max(peak)) / 7.0,
        };
        [Vec::new(), exact].map(|exact| {
            let noisy = exact.iter().copied().map(&spoil).collect();
            let Rounded { steps, scales, shifts } =
                Problem { depth: DEPTH, weights: &weights, exact, noisy, has_bias: true }.round(grid);
            let error = |row: &[f32], output: usize| {
                let term = |column: usize| {
                    let at = output * DEPTH + column;
                    f32::from(steps[at]) * scales[output] * spoil(row[column]) - weights[at] * row[column]
                };
                ((0..DEPTH).map(term).sum::<f32>() + shifts[output]).powi(2)
            };
            others.chunks(DEPTH).flat_map(|row| (0..4).map(|output| error(row, output))).sum::<f32>() / 400.0
        })
    }

    #[test]
    fn correlated_inputs_let_errors_cancel() {
        let [nearest, fitted] = errors::<24>(|x| x);
        assert!(fitted < nearest / 5.0, "{fitted} and {nearest}");
    }

    #[test]
    fn long_rows_are_fitted_block_by_block() {
        let [nearest, fitted] = errors::<{ 2 * MAX_BLOCK + 1 }>(|x| 0.8 * x + 0.3);
        assert!(fitted < nearest / 20.0, "{fitted} and {nearest}");
    }

    #[test]
    fn a_fault_of_earlier_layers_is_made_up_for() {
        let [nearest, fitted] = errors::<24>(|x| 0.8 * x + 0.3);
        assert!(fitted < nearest / 20.0, "{fitted} and {nearest}");
    }
}
