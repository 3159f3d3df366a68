//! Runs a patch beside the region that it replaces.

use inseam_eval::{ErrorKind, Interpreter, peak};
use inseam_ir::{Def, Exactness, Graph, GraphId, Module, Patch, Tensor, Value};
use inseam_ops::{Dialect, Op, is_quantized, lower_node};

use crate::baseline::{first_success, lean_interpreter, non_finite_count};
use crate::difference::Tolerance;
use crate::hints::input_hints;
use crate::inspect::has_nan;
use crate::noise::rounding_noise;
use crate::sample::{Domain, Narrowing, Spread};
use crate::trials::{SCALES, Trial, Trials};
use crate::{Difference, Unchecked, crop, non_finite, proof};

const APPROXIMATE_TOLERANCE: f64 = 0.05;
/// Seeded values may keep a loop from ending.
pub(crate) const LOOP_LIMIT: u64 = 20_000;
/// Lengths for dynamic axes, of which the first two that the region takes are used.
const LENGTHS: [usize; 5] = [3, 2, 1, 8, 32];

#[derive(Clone, Debug, PartialEq)]
pub enum PatchCheck {
    /// With the largest difference seen.
    Same(Difference),
    Differs(Difference),
    /// With the reason.
    Unchecked(String),
}

/// Compares a patch of `module[graph]` with its region on seeded inputs, as strictly as its exactness says.
///
/// `ranges` has, for each input of the region, what is proven of its stored values.
pub fn check_patch(
    module: &Module,
    graph: GraphId,
    patch: &Patch,
    dialect: &dyn Dialect,
    ranges: &[Option<(f64, f64)>],
) -> PatchCheck {
    let inputs: Vec<&Value> = patch.region.inputs.iter().map(|&input| &module[graph][input]).collect();
    let [original, replacement] =
        [patch.region.to_graph(&module[graph]), patch.body.clone()].map(|body| Side::new(module, body, &inputs));
    let mut trial = PatchTrial {
        original: &original,
        replacement: &replacement,
        dialect,
        exactness: patch.exactness,
        interpreters: None,
        largest: Difference::default(),
        peaks: vec![0.0; original.graph().outputs().len()],
        quantized: (patch.region.outputs.iter().map(|&output| is_quantized(dialect, &module[graph], output)))
            .chain(
                inputs
                    .iter()
                    .filter(|input| matches!(input.def, Def::State))
                    .map(|state| state.ty.element.is_quantized()),
            )
            .collect(),
        saw_numbers: false,
        is_cropped: false,
    };
    match trial.run(&inputs, ranges) {
        Ok(Some(difference)) => PatchCheck::Differs(difference),
        Ok(None) if !trial.saw_numbers => PatchCheck::Unchecked("it gives no finite result to compare".into()),
        Ok(None) if original.writes_variables(dialect) => {
            PatchCheck::Unchecked("it writes variables that other ops read".into())
        }
        Ok(None) => PatchCheck::Same(trial.largest),
        Err(reason) => PatchCheck::Unchecked(reason.to_string()),
    }
}

pub(crate) fn domains(
    original: &Side,
    dialect: &dyn Dialect,
    inputs: &[&Value],
    ranges: &[Option<(f64, f64)>],
) -> Result<Vec<Domain>, String> {
    let hints = input_hints(&original.module, original.graph(), dialect);
    let domain = |(position, input): (usize, &&Value)| {
        let domain = Domain::new(&input.ty.element, ranges.get(position).copied().flatten(), &hints[position])?;
        Ok(Domain { is_for_patch: true, ..domain })
    };
    inputs.iter().enumerate().map(domain).collect()
}

pub(crate) fn may_crop(sides: [&Side; 2], dialect: &dyn Dialect, inputs: &[&Value]) -> bool {
    inputs.iter().all(|input| !matches!(input.def, Def::State))
        && sides.iter().all(|side| crop::is_local(side.graph(), dialect))
}

fn with_nans_of(expected: &Tensor, found: &Tensor) -> Tensor {
    let both = expected.to_floats().zip(found.to_floats()).filter(|_| has_nan(expected) && expected.ty() == found.ty());
    let Some((ours, theirs)) = both else { return found.clone() };
    let values = Vec::from_iter(ours.into_iter().zip(theirs).map(|(a, b)| if a.is_nan() { a } else { b }));
    Tensor::from_floats(found.element().clone(), found.shape().to_vec(), &values)
}

/// A graph, in a module with whatever it runs.
pub(crate) struct Side {
    pub module: Module,
    pub id: GraphId,
}

impl Side {
    /// What the graph leaves in its state becomes further outputs.
    pub fn new(module: &Module, mut graph: Graph, inputs: &[&Value]) -> Side {
        let state = graph.inputs().iter().zip(inputs).filter(|(_, input)| matches!(input.def, Def::State));
        graph.set_outputs(graph.outputs().iter().chain(state.map(|(id, _)| id)).copied().collect());
        let has_regions = graph.nodes().any(|(_, node)| !node.regions.is_empty());
        let mut module = if has_regions { module.clone() } else { Module::default() };
        let id = module.add_graph(graph);
        Side { module, id }
    }

    pub fn graph(&self) -> &Graph {
        &self.module[self.id]
    }

    fn writes_variables(&self, dialect: &dyn Dialect) -> bool {
        self.module.reachable_from([self.id]).into_iter().map(|id| &self.module[id]).any(|graph| {
            let effects = graph.nodes().filter(|(_, node)| node.has_effects);
            let mut programs = effects.filter_map(|(_, node)| lower_node(dialect, graph, node).ok());
            programs.any(|lowered| lowered.program.instrs().iter().any(|instr| instr.op == Op::Assign))
        })
    }
}

struct PatchTrial<'a> {
    original: &'a Side,
    replacement: &'a Side,
    dialect: &'a dyn Dialect,
    exactness: Exactness,
    /// They last from trial to trial, so that state counts, and are dropped together when the original fails.
    interpreters: Option<[Interpreter<'a>; 2]>,
    largest: Difference,
    /// What is usual for each output.
    peaks: Vec<f64>,
    /// For each output, whether it may move by a step.
    quantized: Vec<bool>,
    saw_numbers: bool,
    is_cropped: bool,
}

impl PatchTrial<'_> {
    /// Returns the first difference that is too large.
    fn run(&mut self, inputs: &[&Value], ranges: &[Option<(f64, f64)>]) -> Result<Option<Difference>, Unchecked> {
        if self.original.graph().outputs().len() != self.replacement.graph().outputs().len() {
            return Ok(Some(Difference::fault("another number of outputs")));
        }
        let domains = domains(self.original, self.dialect, inputs, ranges).map_err(Unchecked::Unsupported)?;
        let is_static = inputs.iter().all(|input| input.ty.is_static());
        let mut lengths = LENGTHS[..if is_static { 1 } else { LENGTHS.len() }].iter();
        let first = first_success(&mut lengths, |&length| self.run_at(inputs, &domains, length))?;
        Ok(first.or_else(|| first_success(lengths, |&length| self.run_at(inputs, &domains, length)).ok()?))
    }

    /// Fails if the original takes none of the trials.
    fn run_at(
        &mut self,
        inputs: &[&Value],
        domains: &[Domain],
        length: usize,
    ) -> Result<Option<Difference>, Unchecked> {
        let mut trials = Trials::new(inputs, domains, length).map_err(Unchecked::Fails)?;
        let (mut list, [ours, theirs]) = (self.list(&trials), [self.original, self.replacement].map(Side::graph));
        // The order of a sum may depend on the shapes, so the proof does not cover every bit.
        if trials.is_large() && self.exactness > Exactness::Exact && proof::are_equal(ours, theirs, self.dialect) {
            self.saw_numbers = true;
            return Ok(None);
        }
        if trials.are_worth_cropping() && may_crop([self.original, self.replacement], self.dialect, inputs) {
            let moves_alike = crop::move_alike(ours, theirs, self.dialect);
            // Cropped inputs show what depends on the values, and one trial shows whatever depends on the shapes.
            if self.passes_cropped(domains, trials.cropped(moves_alike)) {
                list.truncate(usize::from(!moves_alike));
            }
        }
        self.run_trials(domains, &mut trials, list)
    }

    fn list(&self, trials: &Trials<'_>) -> Vec<Trial> {
        // An approximation is for the usual scale, and an exact rewrite shows a fault at any.
        let scales: &[f64] = if self.exactness == Exactness::Rounding { &SCALES } else { &[] };
        trials.list(non_finite::spreads(self.original.graph(), self.dialect, self.exactness), scales)
    }

    /// A difference on cropped inputs proves nothing, since the patch is for the real shapes.
    fn passes_cropped(&mut self, domains: &[Domain], smaller: Vec<Trials<'_>>) -> bool {
        self.is_cropped = true;
        let verdict = smaller.into_iter().find_map(|mut trials| {
            let list = self.list(&trials);
            self.run_trials(domains, &mut trials, list).ok()
        });
        self.is_cropped = false;
        self.peaks.fill(0.0);
        verdict == Some(None)
    }

    fn run_trials(
        &mut self,
        domains: &[Domain],
        trials: &mut Trials<'_>,
        mut list: Vec<Trial>,
    ) -> Result<Option<Difference>, Unchecked> {
        let (mut ran, mut failure, has_scales) = (false, None, self.exactness == Exactness::Rounding);
        list.sort_by_key(|&trial| has_scales && trials.lies_between_scales(trial));
        for trial in list {
            // Two sides with the same bits at the usual scale and at both ends do the same arithmetic.
            if ran && has_scales && trials.lies_between_scales(trial) && self.largest == Difference::default() {
                continue;
            }
            let attempt = |&narrowing: &Narrowing| self.try_inputs(&trials.draw(trial, narrowing), trial);
            let narrowings = Narrowing::ladder(domains);
            // The seeded trials have already made up for what a sweep cannot cover.
            let narrowings = if matches!(trial, Trial::Sweep(_)) { &narrowings[..1] } else { narrowings };
            match first_success(narrowings, attempt) {
                Ok(None) => ran = true,
                Err(reason @ Unchecked::Fails(_)) => failure = failure.or(Some(reason)),
                settled => return settled,
            }
        }
        failure.filter(|_| !ran).map_or(Ok(None), Err)
    }

    fn try_inputs(&mut self, inputs: &[Tensor], trial: Trial) -> Result<Option<Difference>, Unchecked> {
        let start = || {
            [self.original, self.replacement]
                .map(|side| lean_interpreter(&side.module, self.dialect).with_loop_limit(LOOP_LIMIT))
        };
        let [mut original, mut replacement] = self.interpreters.take().unwrap_or_else(start);
        let expected = original.run(self.original.id, inputs)?;
        let graph = self.original.graph();
        // Such inputs cannot occur in the model, so a patch need not handle them.
        let mut outputs = graph.outputs().iter().zip(&expected);
        if !self.is_cropped && outputs.any(|(&id, tensor)| !graph[id].ty.shape_may_equal(&tensor.ty())) {
            return Err(Unchecked::Fails("seeded inputs do not give the declared shapes".into()));
        }
        let found = match replacement.run(self.replacement.id, inputs) {
            Err(error) if error.kind != ErrorKind::Unsupported => {
                return Ok(Some(Difference::fault(format!("it fails: {error}"))));
            }
            found => found?,
        };
        self.interpreters = Some([original, replacement]);
        // Where float32 itself overflows, a more stable form is no fault.
        if matches!(trial, Trial::Seeded(Spread::Between(..))) && non_finite_count(&expected) > 0 {
            return Ok(None);
        }
        self.saw_numbers = self.saw_numbers
            || expected.iter().any(|tensor| non_finite_count([tensor]) < tensor.element_count().max(1));
        Ok(self.judge(inputs, &expected, &found))
    }

    fn judge(&mut self, inputs: &[Tensor], expected: &[Tensor], found: &[Tensor]) -> Option<Difference> {
        let tolerance = match self.exactness {
            Exactness::Exact => Tolerance::Exact,
            Exactness::Rounding => Tolerance::Rounding,
            Exactness::Accumulating | Exactness::Approximate => Tolerance::Share(APPROXIMATE_TOLERANCE),
        };
        let mut noise = None;
        // What ∞ − ∞ or 0 × ∞ makes NaN has no value over the reals.
        let forgives_nan =
            tolerance != Tolerance::Exact && !inputs.iter().all(Tensor::is_finite) && !inputs.iter().any(has_nan);
        for (position, (ours, theirs)) in expected.iter().zip(found).enumerate() {
            let least_peak = self.least_peak(position, ours);
            let allows = |difference: &Difference| tolerance.allows(difference, ours.dtype(), self.quantized[position]);
            let theirs = &if forgives_nan { with_nans_of(ours, theirs) } else { theirs.clone() };
            let mut difference = Difference::between(ours, theirs, least_peak, &[]);
            if !allows(&difference) && tolerance != Tolerance::Exact {
                let measure = || rounding_noise(self.original.graph(), self.dialect, inputs, expected);
                if let Some(noise) = noise.get_or_insert_with(measure) {
                    difference = Difference::between(ours, theirs, least_peak, &noise[position]);
                }
            }
            if !allows(&difference) {
                return Some(difference);
            }
            self.largest.include(&difference);
        }
        None
    }

    fn least_peak(&mut self, position: usize, output: &Tensor) -> f64 {
        let is_approximate = self.exactness > Exactness::Rounding;
        let usual = &mut self.peaks[position];
        if is_approximate || *usual == 0.0 {
            *usual = usual.max(peak(output));
        }
        // An approximation's error need not shrink with its result at all. Rounding error does, but not to nothing.
        if is_approximate { *usual } else { *usual / 100.0 }
    }
}
