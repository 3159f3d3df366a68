//! What the meanings of many ops have in common.

use inseam_ir::{Attr, DType, Dim, Element, Node, Tensor};
use inseam_ops::{
    Binary, Lowering, Op, Result, SliceAxis, Unary, Undefined, Val, normalize_axis, require, unsupported,
};

use super::def::ACTIVATION;

/// The most elements, results or steps that a meaning makes from a mere number in the file.
pub const MAX_GENERATED: usize = 1 << 24;

/// A node's options, with defaults for those that it leaves out.
pub trait Options {
    fn option(&self, name: &str) -> Option<&Attr>;

    fn int(&self, name: &str) -> i64 {
        if let Some(Attr::Int(value)) = self.option(name) { *value } else { 0 }
    }

    fn flag(&self, name: &str) -> bool {
        self.option(name) == Some(&Attr::Bool(true))
    }

    fn float(&self, name: &str) -> f32 {
        match self.option(name) {
            Some(Attr::Float(value)) => *value as f32,
            _ => self.int(name) as f32,
        }
    }

    /// Empty for a value that has no name.
    fn word(&self, name: &str) -> &str {
        if let Some(Attr::Str(value)) = self.option(name) { value } else { "" }
    }

    fn ints(&self, name: &str) -> &[i64] {
        if let Some(Attr::Ints(values)) = self.option(name) { values } else { &[] }
    }

    fn bytes(&self, name: &str) -> &[u8] {
        if let Some(Attr::Bytes(bytes)) = self.option(name) { bytes } else { &[] }
    }
}

impl Options for Node {
    fn option(&self, name: &str) -> Option<&Attr> {
        self.attrs.get(name).or_else(|| super::named(&self.op)?.defaults.get(name))
    }
}

/// The clamp that an activation stands for, if it is one.
pub fn clamp_named(activation: &str) -> Option<Unary> {
    let (low, high) = match activation {
        "RELU" => (0.0, f32::INFINITY),
        "RELU6" => (0.0, 6.0),
        "RELU_N1_TO_1" => (-1.0, 1.0),
        "RELU_0_TO_1" => (0.0, 1.0),
        _ => return None,
    };
    Some(Unary::Clamp { low, high })
}

pub trait Meaning {
    /// Applies an op to the first operand, rounding to the declared type of the result.
    fn computed(&mut self, op: Op) -> Result<Val>;

    /// Applies an op that works on stored numbers to the first operand.
    fn moved(&mut self, op: Op) -> Result<Val>;

    /// Gives stored numbers the declared quantization of a result, as a kernel that only copies them does.
    fn relabel(&mut self, x: Val, result: usize) -> Result<Val>;

    /// Gives stored numbers the quantization of another tensor of the same storage.
    fn relabel_as(&mut self, x: Val, element: &Element) -> Result<Val>;

    /// Applies the node's fused activation.
    fn activate(&mut self, x: Val) -> Result<Val>;

    /// The declared element type of the first result, which nothing else tells.
    fn declared_element(&self) -> Result<Element>;

    /// The contents of an operand that holds one integer.
    fn operand_int(&self, position: usize) -> Result<i64>;

    /// The contents of an operand that holds one axis of `x`.
    fn operand_axis(&self, position: usize, x: Val) -> Result<usize>;

    /// `x op value`.
    fn with_scalar(&mut self, op: Binary, x: Val, value: f64) -> Result<Val>;

    /// Slices, unless that would keep everything.
    fn sliced(&mut self, x: Val, ranges: Vec<SliceAxis>) -> Result<Val>;

    /// The part of `x` at one position of an axis, without that axis.
    fn element_at(&mut self, x: Val, axis: usize, position: usize) -> Result<Val>;

    /// Joins along a new axis.
    fn stack(&mut self, parts: &[Val], axis: usize) -> Result<Val>;

    fn concat(&mut self, parts: &[Val], axis: usize) -> Result<Val>;

    fn broadcast(&mut self, x: Val, dims: Vec<Dim>) -> Result<Val>;

    /// The numbers from 0 up to `count`, along the first of `rank` axes.
    fn iota(&mut self, dtype: DType, count: i64, rank: usize) -> Result<Val>;
}

impl Meaning for Lowering<'_> {
    fn computed(&mut self, op: Op) -> Result<Val> {
        let x = self.operand(0)?;
        let element = self.result_element(x);
        self.emit_as(op, &[x], element)
    }

    fn moved(&mut self, op: Op) -> Result<Val> {
        let x = self.operand(0)?;
        let y = self.emit(op, &[x])?;
        self.relabel(y, 0)
    }

    fn relabel(&mut self, x: Val, result: usize) -> Result<Val> {
        self.declared().get(result).map_or(Ok(x), |ty| self.relabel_as(x, &ty.element))
    }

    fn relabel_as(&mut self, x: Val, element: &Element) -> Result<Val> {
        let dtype = self.ty(x).dtype();
        require!(dtype == element.dtype, "it has {dtype} where it needs {}", element.dtype);
        match self.tensor(x).and_then(|tensor| tensor.reinterpreted(element.clone(), tensor.shape().to_vec())) {
            Some(tensor) if self.ty(x).element != *element => Ok(self.constant(tensor)),
            _ => self.cast(x, element.clone()),
        }
    }

    fn activate(&mut self, x: Val) -> Result<Val> {
        let activation = self.node.word(ACTIVATION.name);
        match clamp_named(activation) {
            Some(clamp) => self.unary(clamp, x),
            None if activation == "NONE" || self.node.option(ACTIVATION.name).is_none() => Ok(x),
            None => unsupported!("the fused activation {activation}"),
        }
    }

    fn declared_element(&self) -> Result<Element> {
        let element = self.declared().first().map(|ty| ty.element.clone());
        element.ok_or_else(|| Undefined::Invalid(format!("{} needs the type of its result", self.node.op)))
    }

    fn operand_int(&self, position: usize) -> Result<i64> {
        let values = self.operand_ints(position)?;
        require!(values.len() == 1, "operand {position} must hold one number, not {}", values.len());
        Ok(values[0])
    }

    fn operand_axis(&self, position: usize, x: Val) -> Result<usize> {
        normalize_axis(self.operand_int(position)?, self.rank(x))
    }

    fn with_scalar(&mut self, op: Binary, x: Val, value: f64) -> Result<Val> {
        let scalar = self.scalar_like(x, value)?;
        self.binary(op, x, scalar)
    }

    fn sliced(&mut self, x: Val, ranges: Vec<SliceAxis>) -> Result<Val> {
        let dims = self.ty(x).dims();
        let keeps_all = ranges.len() == dims.len() && ranges.iter().zip(dims).all(|(range, dim)| range.is_whole(dim));
        if keeps_all { Ok(x) } else { self.emit(Op::Slice(ranges), &[x]) }
    }

    fn element_at(&mut self, x: Val, axis: usize, position: usize) -> Result<Val> {
        let part = self.slice_axis(x, axis, SliceAxis::range(position, 1))?;
        let mut dims = self.dims(x);
        dims.remove(axis);
        self.reshape(part, dims)
    }

    fn stack(&mut self, parts: &[Val], axis: usize) -> Result<Val> {
        let mut expanded = Vec::new();
        for &part in parts {
            let mut dims = self.dims(part);
            require!(axis <= dims.len(), "axis {axis} is out of range for {}", self.ty(part));
            dims.insert(axis, Dim::Fixed(1));
            expanded.push(self.reshape(part, dims)?);
        }
        self.concat(&expanded, axis)
    }

    fn concat(&mut self, parts: &[Val], axis: usize) -> Result<Val> {
        if let [only] = parts { Ok(*only) } else { self.emit(Op::Concat { axis }, parts) }
    }

    fn broadcast(&mut self, x: Val, dims: Vec<Dim>) -> Result<Val> {
        let same = !dims.contains(&Dim::Unknown) && self.ty(x).dims() == dims;
        if same { Ok(x) } else { self.emit(Op::Broadcast(dims), &[x]) }
    }

    fn iota(&mut self, dtype: DType, count: i64, rank: usize) -> Result<Val> {
        require!(count >= 0 && dtype.is_numeric(), "cannot count to {count} in {dtype}");
        if count as usize > MAX_GENERATED {
            unsupported!("an axis of length {count}");
        }
        let mut shape = vec![1; rank.max(1)];
        shape[0] = count as usize;
        Ok(self.constant(Tensor::from_ints(dtype, shape, &Vec::from_iter(0..count))))
    }
}

/// The length of an axis, where the meaning cannot do without it.
pub fn fixed(dim: &Dim) -> Result<i64> {
    dim.fixed().ok_or(Undefined::NeedsShape)
}

/// `dim / divisor`, which must come out even.
pub fn divided(dim: &Dim, divisor: &Dim) -> Result<Dim> {
    let uneven = || Undefined::Invalid(format!("{dim} is no multiple of {divisor}"));
    match (dim.exact_div(divisor), dim.fixed(), divisor.fixed()) {
        (Some(quotient), ..) => Ok(quotient),
        (None, Some(_), Some(_)) => Err(uneven()),
        (None, None, Some(divisor)) => Ok(dim.floor_div(divisor)),
        (None, _, None) => Ok(Dim::Unknown),
    }
}
