//! The cheapest mix of widths that reaches a ratio of signal to noise.
//!
//! The graph is cut into stretches. The noise that each causes in the outputs is measured alone, and noises add up, so
//! the stretches are widened in the order of their noise per cost. Real quantizations then find how many it takes.

use std::collections::{HashMap, HashSet};

use inseam_ir::{Graph, NodeId, Tensor, ValueId};

use crate::grid::rounded;
use crate::network::{Frame, Network, Parts};
use crate::{Calibration, Quantized, Result, Signal, Width};

const MAX_STRETCHES: usize = 48;
/// Noise is measured on so many samples, as far as their activations fit in so many bytes.
const PROBES: usize = 4;
const MAX_PROBE_BYTES: usize = 512 << 20;
/// The quantizations that are tried between two widths.
const MAX_TRIALS: usize = 3;
/// A result that exceeds the aim by no more decibels is not tried with fewer wide ops.
const CLOSE: f64 = 2.0;

type Cost<'a> = &'a dyn Fn(&Graph, NodeId) -> f64;
type Measure<'a> = &'a dyn Fn(&Quantized) -> Result<f64>;

/// Goes no wider than `widest`. `measure` gives a result's ratio. If none reaches `decibels`, the widest is returned.
pub fn reach(
    calibration: &Calibration<'_>,
    decibels: f64,
    widest: Width,
    cost: Cost<'_>,
    measure: Measure<'_>,
) -> Result<Quantized> {
    let (graph, stretches) = (calibration.module.main(), calibration.stretches());
    let order = graph.order();
    let trial = |widths: &dyn Fn(usize) -> Width| {
        let nodes = stretches
            .iter()
            .enumerate()
            .flat_map(|(index, steps)| order[steps.clone()].iter().map(move |&node| (node, index)));
        let quantized = calibration.quantize_mixed(&nodes.map(|(node, index)| (node, widths(index))).collect())?;
        measure(&quantized).map(|ratio| (quantized, ratio))
    };
    let mut narrow = trial(&|_| Width::Eight)?;
    for (from, to) in
        [(Width::Eight, Width::Sixteen), (Width::Sixteen, Width::Float)].into_iter().filter(|&(_, to)| to <= widest)
    {
        if narrow.1 >= decibels {
            break;
        }
        let wide = trial(&|_| to)?;
        if wide.1 < decibels {
            narrow = wide;
            continue;
        }
        let noises = calibration.noises(&stretches, from)?;
        let worth = |index: usize| {
            noises[index] / order[stretches[index].clone()].iter().map(|&node| cost(graph, node)).sum::<f64>().max(1e-9)
        };
        let mut ranking = Vec::from_iter(0..stretches.len());
        ranking.sort_by(|&a, &b| worth(b).total_cmp(&worth(a)));
        let left = |count: usize| ranking[count..].iter().map(|&index| noises[index]).sum::<f64>();
        let share = |decibels: f64| 10f64.powf(-decibels / 10.0);
        let (mut low, mut high, mut best) = ((0, share(narrow.1)), (ranking.len(), share(wide.1)), wide.0);
        for _ in 0..MAX_TRIALS {
            // Between two trials, the outputs' noise is taken to be linear in that of the stretches that stay narrow.
            let expected = |count: usize| {
                high.1 + (low.1 - high.1) * (left(count) - left(high.0)) / (left(low.0) - left(high.0)).max(1e-300)
            };
            let Some(count) = (low.0 + 1..high.0).find(|&count| expected(count) <= share(decibels + CLOSE / 2.0))
            else {
                break;
            };
            let (quantized, ratio) = trial(&|index| if ranking[..count].contains(&index) { to } else { from })?;
            match ratio >= decibels {
                true if ratio < decibels + CLOSE => return Ok(quantized),
                true => (high, best) = ((count, share(ratio)), quantized),
                false => low = (count, share(ratio)),
            }
        }
        return Ok(best);
    }
    Ok(narrow.0)
}

impl Calibration<'_> {
    /// Runs of ops, each of which starts with a layer.
    fn stretches(&self) -> Vec<std::ops::Range<usize>> {
        let order = self.module.main().order();
        let starts = Vec::from_iter((0..order.len()).filter(|step| self.layers.contains_key(&order[*step])));
        let cuts = starts.iter().copied().step_by(starts.len().div_ceil(MAX_STRETCHES).max(1)).skip(1);
        let cuts = Vec::from_iter([0].into_iter().chain(cuts).chain([order.len()]));
        cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    /// For each stretch, the noise over the signal in the outputs if it alone has this width. For eight bits that is
    /// the noise of its activations, and for sixteen that of its weights.
    fn noises(&self, stretches: &[std::ops::Range<usize>], width: Width) -> Result<Vec<f64>> {
        let graph = self.module.main();
        let types = self.types(&graph.nodes().map(|(node, _)| (node, width)).collect());
        let parts = [Parts::for_graph(graph), Parts::for_graph(graph)];
        let [exact, coarse] = parts.each_ref().map(|parts| Network::new(&self.module, self.dialect, parts));
        for (step, layer) in
            exact.order.iter().enumerate().filter_map(|(step, node)| Some((step, self.layers.get(node)?)))
        {
            let input =
                self.data_operands(layer.node).find_map(|(position, _)| types.of_operands.get(&(layer.node, position)));
            let no_rows = || [vec![Vec::new(); layer.groups], vec![Vec::new(); layer.groups]];
            let stored = input.filter(|_| width > Width::Eight).map(|input| self.in_bytes(layer, input, no_rows()));
            let reals =
                stored.iter().flatten().filter_map(|(position, it)| Some((*position, inseam_eval::real_values(it)?)));
            coarse.set_constants(step, &Vec::from_iter(reals));
        }
        let mut signals = vec![HashMap::<ValueId, Signal>::new(); stretches.len()];
        let probes = PROBES.min(MAX_PROBE_BYTES / self.all_bytes.max(1)).clamp(1, self.kept.len());
        for (probe, inputs) in self.kept.iter().take(probes).enumerate() {
            let mut recorded = Frame::new();
            exact.trace(inputs.clone(), |value, tensor| {
                recorded.insert(value, tensor.clone());
                Ok(())
            })?;
            for (index, stretch) in stretches.iter().enumerate() {
                self.samples.progress(
                    "Measuring each layer's noise",
                    probe * stretches.len() + index,
                    probes * stretches.len(),
                );
                let (mut frame, mut changed) = (recorded.clone(), HashSet::new());
                let round = |value: ValueId, tensor: &Tensor| {
                    types.of_values.get(&value).map_or_else(|| tensor.clone(), |it| rounded(tensor, it))
                };
                for step in stretch.start..exact.order.len() {
                    let node = &graph[exact.order[step]];
                    if stretch.contains(&step) {
                        coarse.run(step, &mut frame, round)?;
                        node.outputs.iter().for_each(|&value| drop(frame.insert(value, round(value, &frame[&value]))));
                    } else if node.reads().any(|value| changed.contains(&value)) {
                        exact.run(step, &mut frame, |_, tensor| tensor.clone())?;
                    } else {
                        continue;
                    }
                    changed.extend(node.outputs.iter().copied());
                    exact.release(step, &mut frame);
                }
                for output in graph.outputs().iter().filter(|output| recorded.contains_key(output)) {
                    signals[index].entry(*output).or_default().add_output(&recorded[output], &frame[output]);
                }
            }
        }
        Ok(signals
            .iter()
            .map(|own| graph.outputs().iter().filter_map(|it| own.get(it)).map(Signal::share).sum())
            .collect())
    }
}
