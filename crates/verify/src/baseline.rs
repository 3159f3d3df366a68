//! What the original model does.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use inseam_eval::{Cut, ErrorKind, Interpreter, Memo};
use inseam_ir::{DType, Def, GraphId, Module, Tensor, Value};
use inseam_ops::Dialect;

use crate::Settings;
use crate::difference::Tolerance;
use crate::interface::Entry;

/// Past this, a copy of the weights in the form that kernels take costs more than making it again in each call.
const MAX_HELD_WEIGHT_BYTES: usize = 32 << 20;
/// Ops that write more keep the threads busy by themselves.
const MAX_PAIRED_BYTES_PER_OP: u64 = 1 << 18;

/// Why the original could not be run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unchecked {
    /// The model may be fine, but the interpreter cannot evaluate it.
    #[error("{0}")]
    Unsupported(String),
    /// It fails on every input that was tried.
    #[error("{0}")]
    Fails(String),
}

impl From<inseam_eval::Error> for Unchecked {
    fn from(error: inseam_eval::Error) -> Unchecked {
        match error.kind {
            ErrorKind::Unsupported | ErrorKind::Limit => Unchecked::Unsupported(error.to_string()),
            ErrorKind::BadData | ErrorKind::Invalid => Unchecked::Fails(error.to_string()),
        }
    }
}

/// An output that would hide many a wrong rewrite.
#[derive(Clone, Debug, PartialEq)]
pub struct WeakOutput {
    pub output: String,
    pub weakness: Weakness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weakness {
    /// Every element was NaN or infinite in every call.
    NeverFinite,
    /// It was the same in every call.
    Constant,
}

impl fmt::Display for WeakOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.weakness {
            Weakness::NeverFinite => write!(f, "output `{}` held only NaN or infinity", self.output),
            Weakness::Constant => write!(f, "output `{}` did not vary with the inputs", self.output),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// A position in [`Baseline::entries`].
    pub entry: usize,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub cuts: Vec<Cut>,
    /// It has lengths that few applications use, so what it does not reach is no gap in the check.
    pub is_unusual: bool,
    /// The bytes that the original's kernels wrote.
    pub work: u64,
}

/// One that streams the weights if there are many. A single rewrite may span all layers of a model.
pub(crate) fn lean_interpreter<'a>(module: &'a Module, dialect: &'a dyn Dialect) -> Interpreter<'a> {
    let interpreter = Interpreter::new(module, dialect);
    if held_bytes(module) > MAX_HELD_WEIGHT_BYTES { interpreter.with_streamed_weights() } else { interpreter }
}

/// Whether a second such interpreter takes little memory for its own copy of the weights.
pub(crate) fn holds_little(module: &Module) -> bool {
    !(MAX_HELD_WEIGHT_BYTES / 2..=MAX_HELD_WEIGHT_BYTES).contains(&held_bytes(module))
}

/// About what the weights take once they are prepared. Plain bytes and halves become floats first.
fn held_bytes(module: &Module) -> usize {
    let held = |value: &Value| {
        let stored = value.constant()?.bytes.len();
        let as_floats = value.ty.element_count().filter(|_| !value.ty.element.is_quantized());
        Some(stored.max(as_floats.unwrap_or(0) * size_of::<f32>()))
    };
    module.graphs().flat_map(|(_, graph)| graph.values()).filter_map(|(_, value)| held(value)).sum()
}

/// Whether two calls at once would only take more memory.
pub(crate) fn has_large_ops<'a>(calls: impl IntoIterator<Item = &'a Call>, module: &Module) -> bool {
    calls.into_iter().any(|call| call.work / module.node_count().max(1) as u64 > MAX_PAIRED_BYTES_PER_OP)
}

/// A series of calls of the original model, with their results.
#[derive(Clone, Debug)]
pub struct Baseline {
    pub(crate) entries: Vec<Entry>,
    pub(crate) calls: Vec<Call>,
    /// The positions of those that a candidate takes.
    pub(crate) taken: Range<usize>,
    /// A call may depend on those before it.
    pub(crate) carries_state: bool,
    pub(crate) tolerance: Tolerance,
    /// Any value passes where the original's is not finite.
    pub(crate) forgives_overflow: bool,
    pub(crate) stateless: bool,
    pub(crate) cuts_at_unknown_ops: bool,
    pub(crate) memo: Memo,
    pub(crate) graphs_run: BTreeSet<GraphId>,
    pub(crate) skipped: Vec<(GraphId, Unchecked)>,
    pub(crate) weak_outputs: Vec<WeakOutput>,
}

impl Baseline {
    pub(crate) fn empty(module: &Module, settings: &Settings) -> Baseline {
        Baseline {
            entries: Vec::new(),
            calls: Vec::new(),
            taken: 0..usize::MAX,
            carries_state: carries_state(module),
            forgives_overflow: false,
            tolerance: match settings.tolerance {
                _ if settings.exact => Tolerance::Exact,
                share => share.map_or(Tolerance::Rounding, Tolerance::Share),
            },
            stateless: settings.stateless,
            cuts_at_unknown_ops: settings.cuts_at_unknown_ops,
            memo: settings.memo.clone(),
            graphs_run: BTreeSet::new(),
            skipped: Vec::new(),
            weak_outputs: Vec::new(),
        }
    }

    pub(crate) fn interpreter<'a>(&self, module: &'a Module, dialect: &'a dyn Dialect) -> Interpreter<'a> {
        let interpreter = lean_interpreter(module, dialect);
        if self.cuts_at_unknown_ops { interpreter.with_stand_ins() } else { interpreter }
    }

    /// The ops without a meaning at which the calls were cut, each once.
    pub fn cuts(&self) -> Vec<&Cut> {
        let mut seen = BTreeSet::new();
        let cuts = self.calls.iter().filter(|call| !call.is_unusual).flat_map(|call| &call.cuts);
        cuts.filter(|cut| seen.insert(&cut.key)).collect()
    }

    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// A quick test of whether rounding matters: it makes the first call of each entry graph, and allows for rounding,
    /// or for `share` of an output's peak.
    pub fn first_calls(&self, share: Option<f64>) -> Baseline {
        let tolerance = match (self.tolerance, share) {
            (Tolerance::Share(own), Some(share)) => Tolerance::Share(own.max(share)),
            (_, Some(share)) => Tolerance::Share(share),
            (Tolerance::Exact, None) => Tolerance::Rounding,
            (own, None) => own,
        };
        Baseline { tolerance, taken: 0..self.entries.len(), ..self.clone() }
    }

    /// The same calls, of which a candidate takes only the one with this number, and any that it depends on.
    pub fn only(&self, number: usize) -> Baseline {
        let first = if self.carries_state { 0 } else { number.saturating_sub(1) };
        Baseline { taken: first..number, ..self.clone() }
    }

    /// Those that a candidate takes, with their numbers.
    pub(crate) fn taken_calls(&self) -> impl Iterator<Item = (usize, &Call)> {
        (1..).zip(&self.calls).take(self.taken.end).skip(self.taken.start)
    }

    /// The graphs of the original that ran. A rewrite in any other is not covered.
    pub fn graphs_run(&self) -> &BTreeSet<GraphId> {
        &self.graphs_run
    }

    /// The entry graphs that could not be run.
    pub fn skipped_entries(&self) -> &[(GraphId, Unchecked)] {
        &self.skipped
    }

    pub fn weak_outputs(&self) -> &[WeakOutput] {
        &self.weak_outputs
    }
}

pub(crate) fn carries_state(module: &Module) -> bool {
    let mut values = module.graphs().flat_map(|(_, graph)| graph.values());
    values.any(|(_, value)| matches!(value.def, Def::State) || value.ty.dtype() == DType::Resource)
}

/// Tries each option until one works or is unsupported. Otherwise gives the first failure.
pub(crate) fn first_success<O, T>(
    options: impl IntoIterator<Item = O>,
    mut attempt: impl FnMut(O) -> Result<T, Unchecked>,
) -> Result<T, Unchecked> {
    let mut first = None;
    for option in options {
        match attempt(option) {
            Err(failure @ Unchecked::Fails(_)) => first = first.or(Some(failure)),
            settled => return settled,
        }
    }
    Err(first.unwrap_or_else(|| Unchecked::Fails("there are no inputs to try".into())))
}

pub(crate) fn non_finite_count<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> usize {
    let floats = tensors.into_iter().filter(|tensor| !tensor.is_finite()).filter_map(Tensor::to_floats);
    floats.flatten().filter(|value| !value.is_finite()).count()
}

#[cfg(test)]
mod tests {
    use inseam_ir::{Element, Graph};

    use super::*;

    #[test]
    fn weights_count_as_floats_unless_their_type_has_a_scale() {
        let held = |element: Element| {
            let (mut graph, weights) = (Graph::default(), Tensor::filled(element, vec![100], 1.0));
            graph.add_constant(&weights);
            held_bytes(&Module::new(graph))
        };
        assert_eq!(
            [DType::U8, DType::F16, DType::F32, DType::I64].map(|dtype| held(dtype.into())),
            [400, 400, 400, 800]
        );
        assert_eq!(held(Element::quantized(DType::I8, 0.5, 0)), 100);
    }
}
