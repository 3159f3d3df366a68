//! One op, taken out of its program so that expansions can be tried on it.

use inseam_ir::{Exactness, IdMap, TensorType};
use inseam_ops::{Op, Program, Val};

use super::declined::{Built, OrDecline, needs};
use super::expander::{Expander, Limits};
use super::{Expansion, Shapes};
use crate::Interval;
use crate::core::{Unit, fidelity, tidy};

pub(crate) struct IsolatedOp {
    /// Holds the op's operands, as inputs and constants, and no instruction.
    pub program: Program,
    pub op: Op,
    pub args: Vec<Val>,
    /// The type of the first result.
    pub ty: TensorType,
    pub result_count: usize,
    /// Follows the op, and so whatever stands in for it.
    pub clamp: Option<(f32, f32)>,
    /// Of each argument.
    pub bounds: Vec<Interval>,
    pub result_bounds: Interval,
    pub limits: Limits,
    /// Where the program's inputs come from in the enclosing program, and their bounds.
    pub sources: Vec<Val>,
    pub input_bounds: Vec<Interval>,
}

impl IsolatedOp {
    pub fn of(outer: &Program, unit: &Unit, known: &IdMap<Val, Interval>, limits: Limits) -> IsolatedOp {
        let (mut program, mut sources, mut copies) = (Program::new(), Vec::new(), IdMap::default());
        let copy = |&val: &Val| {
            *copies.entry(val).or_insert_with(|| match outer.tensor(val) {
                Some(tensor) => program.constant(tensor.clone()),
                None => {
                    sources.push(val);
                    program.input(outer.ty(val).clone())
                }
            })
        };
        let args = unit.operands.iter().map(copy).collect();
        // What counts is the range of the op's own result, before any clamp.
        let unclamped =
            unit.clamp.and_then(|_| outer.producer(unit.results[0])).map_or(unit.results[0], |clamp| clamp.operands[0]);
        IsolatedOp {
            program,
            op: unit.op.clone(),
            args,
            ty: outer.ty(unit.results[0]).clone(),
            result_count: unit.results.len(),
            clamp: unit.clamp,
            bounds: unit.operands.iter().map(|val| known[val]).collect(),
            result_bounds: known[&unclamped],
            limits,
            input_bounds: sources.iter().map(|val| known[val]).collect(),
            sources,
        }
    }

    pub fn is_static(&self) -> bool {
        self.ty.is_static() && self.args.iter().all(|&arg| self.program.ty(arg).is_static())
    }

    /// The op itself, as a program.
    pub fn unchanged(&self) -> Built<Program> {
        self.expander(0).unchanged()
    }

    /// The program that an expansion makes of the op, and its class.
    pub fn expanded(&self, expansion: &Expansion<'_>, variant: usize) -> Built<(Program, Exactness)> {
        needs(expansion.shapes == Shapes::Any || self.is_static(), "static shapes")?;
        let mut cx = self.expander(variant);
        let result = expansion.build.run(&mut cx)?;
        let declared = cx.exactness;
        let program = cx.finish(result)?;
        needs(self.limits.table_room.holds(&program), "a larger table than --max-growth allows")?;
        let program = tidy(&program)?;
        // A function of bytes has few enough inputs to measure its class on all of them.
        let is_measurable = declared == Exactness::Rounding && self.is_static();
        let measured = if is_measurable { fidelity(&self.unchanged()?, &program) } else { None };
        Ok((program, measured.unwrap_or(Some(declared)).needing("to be within one step on every input")?))
    }

    pub(super) fn expander(&self, variant: usize) -> Expander<'_> {
        Expander {
            program: std::borrow::Cow::Borrowed(&self.program),
            op: &self.op,
            args: &self.args,
            ty: &self.ty,
            result_count: self.result_count,
            clamp: self.clamp,
            bounds: &self.bounds,
            result_bounds: self.result_bounds,
            limits: self.limits,
            variant,
            more_results: Vec::new(),
            exactness: Exactness::Exact,
        }
    }
}
