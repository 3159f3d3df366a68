use std::{fmt, ptr};

use cranelift_entity::{PrimaryMap, entity_impl};
use inseam_ir::{Dim, Element, Few, Tensor, TensorType};

use crate::{Binary, Op, Result, SliceAxis, Unary, Undefined, infer, require, symbolic};

/// A value in a [`Program`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(u32);
entity_impl!(Val, "v");

#[derive(Clone, Debug)]
pub enum Source {
    Input(usize),
    Constant(Tensor),
    /// A result of the instruction at this position.
    Instr(usize),
}

#[derive(Clone, Debug)]
pub struct Instr {
    pub op: Op,
    pub operands: Few<Val>,
    pub results: Few<Val>,
}

/// Straight-line core ops. Each is type-checked as it is appended, and every type has a rank.
#[derive(Clone, Debug, Default)]
pub struct Program {
    slots: PrimaryMap<Val, Slot>,
    inputs: Vec<Val>,
    instrs: Vec<Instr>,
    pub outputs: Vec<Val>,
}

#[derive(Clone, Debug)]
struct Slot {
    ty: TensorType,
    source: Source,
    /// The elements of a small integer tensor, where they are known in terms of lengths.
    contents: Option<Vec<Dim>>,
    /// A constant that the native op is given, as against one that is part of its meaning.
    is_constant_operand: bool,
}

impl Program {
    pub fn new() -> Program {
        Program::default()
    }

    pub fn inputs(&self) -> &[Val] {
        &self.inputs
    }

    pub fn instrs(&self) -> &[Instr] {
        &self.instrs
    }

    pub fn vals(&self) -> impl Iterator<Item = Val> + use<> {
        (0..self.slots.len() as u32).map(Val)
    }

    pub fn ty(&self, val: Val) -> &TensorType {
        &self.slots[val].ty
    }

    pub fn element(&self, val: Val) -> Element {
        self.ty(val).element.clone()
    }

    pub fn dims(&self, val: Val) -> Vec<Dim> {
        self.ty(val).dims().to_vec()
    }

    pub fn rank(&self, val: Val) -> usize {
        self.ty(val).rank()
    }

    pub fn shape(&self, val: Val) -> Result<Vec<usize>> {
        self.ty(val).shape().ok_or(Undefined::NeedsShape)
    }

    pub fn source(&self, val: Val) -> &Source {
        &self.slots[val].source
    }

    pub fn producer(&self, val: Val) -> Option<&Instr> {
        match self.source(val) {
            Source::Instr(position) => Some(&self.instrs[*position]),
            _ => None,
        }
    }

    pub fn tensor(&self, val: Val) -> Option<&Tensor> {
        match self.source(val) {
            Source::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The elements of a small integer tensor, as far as constants and shapes determine them.
    pub fn contents(&self, val: Val) -> Option<Vec<Dim>> {
        self.tensor(val).map_or_else(|| self.slots[val].contents.clone(), symbolic::of_constant)
    }

    /// Whether it turns narrow numbers into floats.
    pub fn dequantizes(&self) -> bool {
        self.instrs.iter().any(|instr| instr.op == Op::Convert && self.ty(instr.results[0]).dtype().is_float())
    }

    pub fn input(&mut self, ty: TensorType) -> Val {
        self.input_holding(ty, None)
    }

    pub(crate) fn input_holding(&mut self, ty: TensorType, contents: Option<Vec<Dim>>) -> Val {
        let val = self.add(ty, Source::Input(self.inputs.len()), contents);
        self.inputs.push(val);
        val
    }

    pub fn constant(&mut self, tensor: Tensor) -> Val {
        self.add(tensor.ty(), Source::Constant(tensor), None)
    }

    pub(crate) fn constant_operand(&mut self, tensor: Tensor) -> Val {
        let val = self.constant(tensor);
        self.slots[val].is_constant_operand = true;
        val
    }

    /// In the meaning of a node, whether this is a constant that the node reads.
    pub fn is_constant_operand(&self, val: Val) -> bool {
        self.slots[val].is_constant_operand
    }

    /// The real number `value` as a scalar of the same element type as `like`.
    pub fn scalar_like(&mut self, like: Val, value: f64) -> Result<Val> {
        let element = self.element(like);
        require!(element.dtype.is_numeric(), "{element} holds no numbers");
        Ok(self.constant(Tensor::filled(element, Vec::new(), value)))
    }

    /// Appends an op with one result, whose element type follows from the operands'.
    pub fn emit(&mut self, op: Op, operands: &[Val]) -> Result<Val> {
        self.emit_one(op, operands, None)
    }

    /// Appends an op with one result of the given element type.
    pub fn emit_as(&mut self, op: Op, operands: &[Val], element: impl Into<Element>) -> Result<Val> {
        self.emit_one(op, operands, Some(element.into()))
    }

    /// Appends an op with any number of results.
    pub fn emit_all(&mut self, op: Op, operands: &[Val]) -> Result<Vec<Val>> {
        let types = infer::result_types(&op, &self.types(operands), None)?;
        Ok(self.push(op, operands, types).to_vec())
    }

    /// Appends control flow or an access to state, whose result types cannot be told from the operands.
    pub fn emit_declared(&mut self, op: Op, operands: &[Val], results: Vec<TensorType>) -> Vec<Val> {
        self.push(op, operands, results).to_vec()
    }

    /// Appends the op of an instruction of `source`, on other operands. Results keep their element types.
    pub fn emit_copy(&mut self, source: &Program, instr: &Instr, operands: &[Val]) -> Result<Vec<Val>> {
        let op = instr.op.clone();
        // The same op on the same types needs no inference.
        let is_own = instr.results.first().and_then(|&val| source.producer(val)).is_some_and(|own| ptr::eq(own, instr));
        let is_alike = is_own && operands.iter().map(|&val| self.ty(val)).eq(source.types(&instr.operands));
        match instr.results[..] {
            _ if is_alike || op.needs_module() => {
                Ok(self.push(op, operands, instr.results.iter().map(|&val| source.ty(val).clone())).to_vec())
            }
            [result] => Ok(vec![self.emit_as(op, operands, source.element(result))?]),
            _ => self.emit_all(op, operands),
        }
    }

    /// Appends all of `other`, with `arguments` for its inputs, and returns its outputs.
    pub fn inline(&mut self, other: &Program, arguments: &[Val]) -> Result<Vec<Val>> {
        let mut copies = Vec::with_capacity(other.slots.len());
        let mut pending = other.instrs.iter().enumerate().peekable();
        let mut results = Vec::new().into_iter();
        for slot in other.slots.values() {
            // Values are numbered in order of definition, so everything that an instruction reads is copied by now.
            let due = |(position, _): &(usize, &Instr)| matches!(slot.source, Source::Instr(own) if *position <= own);
            while let Some((_, instr)) = pending.next_if(due) {
                results = self.emit_copy(other, instr, &translated(&copies, &instr.operands))?.into_iter();
            }
            copies.extend(match &slot.source {
                Source::Input(position) => Some(arguments[*position]),
                Source::Constant(tensor) => Some(self.constant(tensor.clone())),
                Source::Instr(_) => results.next(),
            });
        }
        for (_, instr) in pending {
            self.emit_copy(other, instr, &translated(&copies, &instr.operands))?;
        }
        Ok(translated(&copies, &other.outputs).into_vec())
    }

    pub fn unary(&mut self, op: Unary, x: Val) -> Result<Val> {
        self.emit(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Val, b: Val) -> Result<Val> {
        self.emit(Op::Binary(op), &[a, b])
    }

    /// `x` itself if it has that shape already.
    pub fn reshape<D: Into<Dim>>(&mut self, x: Val, dims: impl IntoIterator<Item = D>) -> Result<Val> {
        let dims: Vec<Dim> = dims.into_iter().map(Into::into).collect();
        let same = dims.len() == self.rank(x) && dims.iter().zip(self.ty(x).dims()).all(|(a, b)| a.provably_equals(b));
        if same { Ok(x) } else { self.emit(Op::Reshape(dims), &[x]) }
    }

    /// `x` itself if the permutation moves nothing.
    pub fn transpose(&mut self, x: Val, permutation: &[usize]) -> Result<Val> {
        let same = permutation.iter().copied().eq(0..self.rank(x));
        if same { Ok(x) } else { self.emit(Op::Transpose(permutation.to_vec()), &[x]) }
    }

    /// Slices one axis and keeps the others whole.
    pub fn slice_axis(&mut self, x: Val, axis: usize, range: SliceAxis) -> Result<Val> {
        let mut ranges: Vec<SliceAxis> = self.ty(x).dims().iter().map(SliceAxis::whole).collect();
        require!(axis < ranges.len(), "axis {axis} is out of range for {}", self.ty(x));
        if range.is_whole(&ranges[axis].length) {
            return Ok(x);
        }
        ranges[axis] = range;
        self.emit(Op::Slice(ranges), &[x])
    }

    /// `x` itself if it has that element type already.
    pub fn convert(&mut self, x: Val, element: impl Into<Element>) -> Result<Val> {
        let element = element.into();
        if self.ty(x).element == element { Ok(x) } else { self.emit_as(Op::Convert, &[x], element) }
    }

    /// `x` itself if it has that element type already.
    pub fn cast(&mut self, x: Val, element: impl Into<Element>) -> Result<Val> {
        let element = element.into();
        if self.ty(x).element == element { Ok(x) } else { self.emit_as(Op::Cast, &[x], element) }
    }

    fn add(&mut self, ty: TensorType, source: Source, contents: Option<Vec<Dim>>) -> Val {
        self.slots.push(Slot { ty, source, contents, is_constant_operand: false })
    }

    fn types(&self, vals: &[Val]) -> Few<&TensorType> {
        vals.iter().map(|&val| self.ty(val)).collect()
    }

    fn emit_one(&mut self, op: Op, operands: &[Val], element: Option<Element>) -> Result<Val> {
        let types = infer::result_types(&op, &self.types(operands), element)?;
        require!(types.len() == 1, "{op:?} has {} results", types.len());
        Ok(self.push(op, operands, types)[0])
    }

    fn push(&mut self, op: Op, operands: &[Val], types: impl IntoIterator<Item = TensorType>) -> &[Val] {
        let (position, mut results) = (self.instrs.len(), Few::new());
        for ty in types {
            let contents = symbolic::of_result(self, &op, operands, &ty);
            results.push(self.add(ty, Source::Instr(position), contents));
        }
        self.instrs.push(Instr { op, operands: operands.into(), results });
        &self.instrs[position].results
    }
}

fn translated(copies: &[Val], vals: &[Val]) -> Few<Val> {
    vals.iter().map(|val| copies[val.as_u32() as usize]).collect()
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |vals: &[Val], with_types: bool| {
            let show = |&val: &Val| match self.tensor(val) {
                Some(tensor) => format!("{tensor:?}"),
                None if with_types => format!("{val}: {}", self.ty(val)),
                None => val.to_string(),
            };
            vals.iter().map(show).collect::<Vec<_>>().join(", ")
        };
        writeln!(f, "program({})", list(&self.inputs, true))?;
        for instr in &self.instrs {
            writeln!(f, "  {} = {:?} ({})", list(&instr.results, true), instr.op, list(&instr.operands, false))?;
        }
        writeln!(f, "  return {}", list(&self.outputs, false))
    }
}
