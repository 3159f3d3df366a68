//! How a device computes an op, where that differs from what the op declares.

use std::collections::BTreeMap;

use inseam_ir::{DType, Element, GraphId, NodeId, Tensor};
use inseam_ops::{Activations, Instr, Op, Program, Rescaling, Result, Source, Val};

/// The greatest finite float16.
pub const FLOAT16_MAX: f64 = 65504.0;
/// The least float16 that still has all its digits.
pub const FLOAT16_MIN_NORMAL: f64 = 1.0 / 16384.0;

/// The default is that of the CPU: each op in the types that the model declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arithmetic {
    /// Float operands and results are rounded to float16. A kernel's inner steps are taken to be wider.
    pub float16: bool,
    /// The op is an inner step of a fused kernel, so its results are not rounded, here or by their readers.
    pub has_wide_results: bool,
    /// Float activations meet quantized weights as they are, without being rounded to integers first.
    pub dequantizes_weights: bool,
    /// Ops on quantized tensors compute on floats, and quantize their results again.
    pub dequantizes_activations: bool,
    /// Quantized matrix products round their halves away from zero, where the CPU's vector kernels round them up.
    pub rounds_halves_away: bool,
}

/// The arithmetic of the nodes of a module. Those that it leaves out have the default.
pub type ArithmeticMap = BTreeMap<(GraphId, NodeId), Arithmetic>;

impl Arithmetic {
    pub const DECLARED: Arithmetic = Arithmetic {
        float16: false,
        has_wide_results: false,
        dequantizes_weights: false,
        dequantizes_activations: false,
        rounds_halves_away: false,
    };
    pub const FLOAT16: Arithmetic = Arithmetic { float16: true, ..Arithmetic::DECLARED };

    /// The meaning of a node as such a device computes it. `is_rounded` tells the inputs that are float16 already.
    pub fn apply(self, program: &Program, is_rounded: impl Fn(usize) -> bool) -> Result<Program> {
        if self == Arithmetic::DECLARED || program.instrs().iter().any(|instr| instr.op.needs_module()) {
            return Ok(program.clone());
        }
        let in_floats = self.dequantizes_activations && computes_on_quantized(program);
        // Rounding commutes with picking, so it is done on one side alone: that with fewer values.
        let size = |val: Val| program.ty(val).element_count().unwrap_or(usize::MAX);
        let is_unrounded = |&val: &Val| match program.source(val) {
            _ if program.ty(val).dtype() != DType::F32 => false,
            Source::Input(position) => !is_rounded(*position),
            source => matches!(source, Source::Constant(_)),
        };
        let [before, after] = [Vec::from_iter(program.vals().filter(is_unrounded)), program.outputs.clone()]
            .map(|vals| vals.into_iter().map(size).fold(0, usize::saturating_add));
        let picks = only_picks(program);
        let rounds_results = !picks || after < before;
        let (mut out, mut copies) = (Program::new(), BTreeMap::new());
        for val in program.vals() {
            let (mut copy, mut needs_rounding) = match program.source(val) {
                Source::Input(position) => (out.input(program.ty(val).clone()), !is_rounded(*position)),
                Source::Constant(tensor) => (out.constant(tensor.clone()), program.is_constant_operand(val)),
                Source::Instr(_) => continue,
            };
            if picks {
                needs_rounding = !rounds_results && is_unrounded(&val);
            }
            if in_floats && program.ty(val).element.is_quantized() {
                (copy, needs_rounding) = (out.convert(copy, DType::F32)?, true);
            }
            copies.insert(val, if needs_rounding { self.round(&mut out, copy)? } else { copy });
        }
        for instr in program.instrs() {
            let operands = Vec::from_iter(instr.operands.iter().map(|val| copies[val]));
            let results = self.emit(&mut out, program, instr, operands, in_floats)?;
            copies.extend(instr.results.iter().copied().zip(results));
        }
        for val in &program.outputs {
            let rounded =
                if rounds_results && !self.has_wide_results { self.round(&mut out, copies[val])? } else { copies[val] };
            let result = out.convert(rounded, program.element(*val))?;
            out.outputs.push(result);
        }
        Ok(out)
    }

    fn round(self, out: &mut Program, x: Val) -> Result<Val> {
        if !self.float16 || out.ty(x).dtype() != DType::F32 {
            return Ok(x);
        }
        out.cast(x, DType::F16).and_then(|narrow| out.cast(narrow, DType::F32))
    }

    fn emit(
        self,
        out: &mut Program,
        source: &Program,
        instr: &Instr,
        mut operands: Vec<Val>,
        in_floats: bool,
    ) -> Result<Vec<Val>> {
        let mut op = instr.op.clone();
        if let (Op::MatMul { rescaling: rescaling @ Rescaling::HalvesUp, .. }, true) =
            (&mut op, self.rounds_halves_away)
        {
            *rescaling = Rescaling::HalvesAway;
        }
        if let Op::MatMul { activations, .. } | Op::Conv { activations, .. } | Op::ConvTranspose { activations, .. } =
            &mut op
            && (in_floats || self.dequantizes_weights)
            && out.ty(operands[0]).dtype() == DType::F32
        {
            *activations = Activations::AsGiven;
            for operand in &mut operands[1..] {
                let weights = out.convert(*operand, DType::F32)?;
                *operand = if weights == *operand { weights } else { self.round(out, weights)? };
            }
        }
        match instr.results[..] {
            [result] if in_floats && source.ty(result).element.is_quantized() => {
                Ok(vec![out.emit_as(op, &operands, DType::F32)?])
            }
            _ => out.emit_copy(source, &Instr { op, ..instr.clone() }, &operands),
        }
    }
}

/// Whether each float of the results is one of the operands'.
fn only_picks(program: &Program) -> bool {
    let picks =
        |op: &Op| op.is_movement() || matches!(op, Op::Gather { .. } | Op::GatherNd | Op::UpdateSlice | Op::Select);
    program.instrs().iter().all(|instr| picks(&instr.op))
        && program.vals().all(|val| !program.element(val).is_quantized())
}

/// Ops that only move quantized data, or that read its stored numbers, give the same on any device.
fn computes_on_quantized(program: &Program) -> bool {
    let is_quantized = |val: &Val| program.ty(*val).element.is_quantized();
    let touching =
        || program.instrs().iter().filter(|instr| instr.operands.iter().chain(&instr.results).any(is_quantized));
    let is_weight_only = program.inputs().iter().chain(&program.outputs).all(|val| !is_quantized(val));
    !is_weight_only
        && touching().any(|instr| !instr.op.is_movement())
        && touching().all(|instr| !matches!(instr.op, Op::Cast | Op::Bitcast(_) | Op::Routine(_)))
}

/// The real numbers that a tensor stands for, as float32. `None` if it holds no numbers.
pub fn real_values(tensor: &Tensor) -> Option<Tensor> {
    if tensor.element() == &Element::from(DType::F32) {
        return Some(tensor.clone());
    }
    let op = if tensor.element().is_quantized() { Op::Convert } else { Op::Cast };
    crate::evaluate_op(&op, std::slice::from_ref(tensor), &[tensor.ty().with_element(DType::F32)]).ok()?.pop()
}
