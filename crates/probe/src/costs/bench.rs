//! Times generated models, and takes out of each timing what belongs to the call and not to the op.

use std::collections::BTreeMap;

use inseam_ir::{Graph, TensorType};
use inseam_ops::{Dialect, Op, Unary, Work};
use inseam_targets::Target;

use super::fit::{self, Sample};
use super::{Calibration, figure, workload};
use crate::cases::{Case, Catalogue, Role, Sketch, Slot, Typing, add_chain, assemble};
use crate::{Failure, Result, Runtime, Side};

/// Each model is timed this often, with all the others in between, so that a busy spell spoils no minimum.
const ROUNDS: usize = 3;
/// Small ops are repeated within a model until they do this much work, which makes them stand out from the call.
const WORK_PER_MODEL: f64 = 2e5;
const MAX_COPIES: usize = 16;
const SMALL: &[usize] = &[1, 8];
const LARGE: &[usize] = &[256, 512];
/// What is left of a timing is uncertain by this share of the whole.
const UNCERTAINTY: f64 = 0.3;

/// Which sides there are, and how they are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    HostAlone,
    SharedMemory,
    SeparateMemory,
}

/// What a call costs besides its ops.
#[derive(Clone, Copy, Debug, Default)]
struct Overheads {
    call: f64,
    /// For each input and output.
    port: f64,
    port_byte: f64,
}

impl Overheads {
    fn of(&self, graph: &Graph) -> f64 {
        let ports = graph.inputs().iter().chain(graph.outputs());
        self.call + ports.map(|&id| self.port + self.port_byte * Work::bytes_of(&graph[id].ty)).sum::<f64>()
    }
}

/// An op within a model.
struct Trial {
    side: Side,
    /// The op on its own.
    alone: Graph,
    copies: usize,
    model: Graph,
    /// The same model without it, if it has other ops.
    control: Option<Graph>,
}

impl Calibration {
    /// Times `ops`, or all if there are none. The target says which of them the device takes. `seeds` are
    /// further models of one op, for what cannot be generated.
    pub fn measure(
        dialect: &dyn Dialect,
        runtime: &mut dyn Runtime,
        machine: Machine,
        target: &Target,
        ops: &[String],
        seeds: &[Graph],
    ) -> Result<Calibration> {
        let can_have = |graph: &Graph, side| {
            let is_taken = || graph.nodes().all(|(id, _)| target.check(dialect, graph, id).is_good());
            side == Side::Host || (machine != Machine::HostAlone && is_taken())
        };
        let runs_on = |case: &Case, side| can_have(&case.graph(), side);
        let mut frames = BTreeMap::new();
        for side in [Side::Device, Side::Host] {
            let Some(carrier) = carrier(dialect, |case| runs_on(case, side)) else { continue };
            let copies_data = side == Side::Device && machine == Machine::SeparateMemory;
            frames.insert(side, (overheads(runtime, side, &carrier, copies_data)?, carrier));
        }
        let catalogue = Catalogue::new(dialect, ops);
        let cases = workload::cases(&catalogue, &runs_on).into_iter();
        let trials =
            cases.filter_map(|(side, case)| Trial::new(dialect, side, case, frames.get(&side).map(|it| &it.1)));
        let seeds = seeds.iter().filter(|seed| seed.nodes().all(|(_, node)| catalogue.has(&node.op)));
        let seeds = seeds.flat_map(|seed| [(seed, Side::Device), (seed, Side::Host)]);
        let seeded = seeds.filter(|&(seed, side)| can_have(seed, side)).map(|(seed, side)| Trial {
            side,
            alone: seed.clone(),
            copies: 1,
            model: seed.clone(),
            control: None,
        });
        let trials = Vec::from_iter(trials.chain(seeded));
        let models =
            trials.iter().flat_map(|it| [&it.model].into_iter().chain(&it.control).map(|model| (it.side, model)));
        let mut times = least_times(runtime, &Vec::from_iter(models))?.into_iter();
        let overheads = |side| frames.get(&side).map(|(overheads, _)| *overheads).unwrap_or_default();
        let sample = |trial: Trial| {
            let (whole, control) = (times.next()?, trial.control.is_some().then(|| times.next().flatten()));
            let (whole, rest) = (whole?, control.unwrap_or(Some(overheads(trial.side).of(&trial.model)))?);
            let [time, least_scale] =
                [whole - rest, UNCERTAINTY * whole].map(|time| time.max(0.0) / trial.copies as f64);
            Some(Sample { side: trial.side, graph: trial.alone, time, scale: time.max(least_scale) })
        };
        let samples = Vec::from_iter(trials.into_iter().filter_map(sample));
        if samples.is_empty() {
            return Err(Failure("none of the models ran".into()));
        }
        let crossing = frames.get(&Side::Device).map(|(device, _)| crossing(*device, overheads(Side::Host)));
        let (tables, median_error) = fit::tables(dialect, &samples, ops.is_empty());
        Ok(Calibration { toml: crossing.unwrap_or_default() + &tables, timings: samples.len(), median_error })
    }
}

/// The keys for what the device adds to a call.
fn crossing(device: Overheads, host: Overheads) -> String {
    let [launch, transfer] = [device.call - host.call, device.port - host.port].map(|time| figure(time.max(0.0)));
    let rate = figure(device.port_byte.recip());
    format!("launch = {launch}\ntransfer = {transfer}\ntransfer_bytes_per_us = {rate}\nrequantized_per_us = inf\n")
}

/// A small op that can follow itself, and that no optimiser merges with itself.
fn carrier(dialect: &dyn Dialect, is_fit: impl Fn(&Case) -> bool) -> Option<Case> {
    let sketches =
        [Unary::Tanh, Unary::Logistic, Unary::Abs].map(|op| Sketch::new(Op::Unary(op), [Role::Data(SMALL.into())]));
    let typings = [Typing::FLOAT, Typing::INT8, Typing::UINT8].into_iter();
    let mut cases = typings.flat_map(|typing| sketches.iter().flat_map(move |sketch| sketch.selected(dialect, typing)));
    cases.find(|case| case.is_chainable() && is_fit(case))
}

fn carrying(carrier: &Case, ty: &TensorType) -> Case {
    Case { operands: vec![Slot::Input(ty.clone())], results: vec![ty.clone()], ..carrier.clone() }
}

/// Compares one op with a chain of them, which adds only ops, and with a row of them, which adds ports too.
fn overheads(runtime: &mut dyn Runtime, side: Side, small: &Case, copies_data: bool) -> Result<Overheads> {
    let large = carrying(small, &small.results[0].with_dims(LARGE.to_vec()));
    let chain = |case: &Case, count| assemble(|graph| add_chain(graph, std::iter::repeat_n(case, count)));
    let row = assemble(|graph| (0..MAX_COPIES).for_each(|_| add_chain(graph, [small])));
    let models = [chain(small, 1), chain(small, MAX_COPIES), row, chain(&large, 1), chain(&large, 3)];
    // Every other timing depends on these.
    let mut least = [f64::INFINITY; 5];
    for _ in 0..ROUNDS {
        let times = least_times(runtime, &models.each_ref().map(|model| (side, model)))?;
        least.iter_mut().zip(times).for_each(|(least, time)| *least = least.min(time.unwrap_or(f64::INFINITY)));
    }
    if least.contains(&f64::INFINITY) {
        return Err(Failure(format!("a model of nothing but {} does not run on the {}", small.op, side.key())));
    }
    let ([one, chained, side_by_side, one_large, three_large], more) = (least, (MAX_COPIES - 1) as f64);
    let (bare, port) = (one - (chained - one) / more, (side_by_side - chained).max(0.0) / (2.0 * more));
    let copying = if copies_data { one_large - (three_large - one_large) / 2.0 - bare } else { 0.0 };
    let port_byte = copying.max(0.0) / (2.0 * Work::bytes_of(&large.results[0]));
    Ok(Overheads { call: (bare - 2.0 * port).max(0.0), port, port_byte })
}

/// `None` for a model that does not run wholly on its side.
fn least_times(runtime: &mut dyn Runtime, models: &[(Side, &Graph)]) -> Result<Vec<Option<f64>>> {
    let mut least = vec![Some(f64::INFINITY); models.len()];
    for _ in 0..ROUNDS {
        for (&(side, model), least) in models.iter().zip(&mut least).filter(|(_, least)| least.is_some()) {
            let is_in_place = runtime.load(model, side)?.is_some_and(|cpu_ops| side == Side::Host || cpu_ops == 0);
            let time = if is_in_place { runtime.time()? } else { None };
            *least = time.zip(*least).map(|(time, least)| time.min(least));
        }
    }
    Ok(least)
}

impl Trial {
    fn new(dialect: &dyn Dialect, side: Side, case: Case, carrier: Option<&Case>) -> Option<Trial> {
        let program = case.lowered(dialect, &case.results).ok()?.program;
        let work = Work::of_program(&program);
        let copies =
            ((WORK_PER_MODEL / (work.bytes + work.arithmetic + work.macs / 4.0)) as usize).clamp(1, MAX_COPIES);
        let is_view = program.instrs().iter().all(|instr| matches!(instr.op, Op::Reshape(_)));
        if is_view && case.results.len() == 1 && matches!(case.operands[0], Slot::Input(_)) && copies > 1 {
            // Between other ops a reshape may work in place, which it cannot between an input and an output.
            let carrier = carrier.filter(|carrier| carrier.results[0].element == case.results[0].element)?;
            let (before, after) = (carrying(carrier, case.data()?), carrying(carrier, &case.results[0]));
            let rows = |links: &[&Case]| assemble(|graph| (0..copies).for_each(|_| add_chain(graph, links.to_vec())));
            let (model, control) = (rows(&[&before, &case, &after]), Some(rows(&[&before, &before])));
            return Some(Trial { side, alone: case.graph(), copies, model, control });
        }
        let model = assemble(|graph| (0..copies).for_each(|_| add_chain(graph, [&case])));
        (!is_view || case.results.len() > 1).then(|| Trial { side, alone: case.graph(), copies, model, control: None })
    }
}
