//! What the meanings of many ops have in common.

use inseam_ir::limits::MAX_RANK;
use inseam_ir::{DType, Dim, Tensor};
use inseam_ops::{
    Binary, Lowering, Op, Reduction, Result, SliceAxis, Undefined, Val, normalize_axis, require, unsupported,
};

use super::def::UNSET;
use crate::types::dtype_of;

/// The most elements or steps that a meaning makes from a mere number in the file.
const MAX_GENERATED: i64 = 1 << 26;

/// An operand of arithmetic. A number takes the type of the other operand.
#[derive(Clone, Copy)]
pub enum Term {
    Val(Val),
    Number(f64),
}

impl From<Val> for Term {
    fn from(val: Val) -> Term {
        Term::Val(val)
    }
}

impl From<f64> for Term {
    fn from(number: f64) -> Term {
        Term::Number(number)
    }
}

pub trait Meaning<'a> {
    fn int(&self, name: &str) -> i64;

    /// An integer attribute that has no default.
    fn given(&self, name: &str) -> Option<i64> {
        Some(self.int(name)).filter(|&value| value != UNSET)
    }

    /// An integer attribute that counts something, and so is at least 1.
    fn count(&self, name: &str) -> Result<i64> {
        require!((1..=MAX_GENERATED).contains(&self.int(name)), "`{name}` must be a positive number");
        Ok(self.int(name))
    }

    fn flag(&self, name: &str) -> bool {
        self.int(name) != 0
    }

    fn float(&self, name: &str) -> f64;

    fn word(&self, name: &str) -> &'a str;

    fn ints(&self, name: &str) -> &'a [i64];

    /// The numeric type that an attribute names, or `default` if it names none.
    fn named_dtype(&self, name: &str, default: DType) -> Result<DType> {
        match self.given(name).filter(|&code| code != 0).map_or(default, dtype_of) {
            dtype if dtype.is_numeric() => Ok(dtype),
            dtype => unsupported!("results of type {dtype}"),
        }
    }

    /// A list that is an attribute in earlier opsets and an operand in later ones. Empty if it is neither.
    fn list(&self, name: &str, position: usize) -> Result<Vec<i64>>;

    /// The contents of an operand that holds one number.
    fn operand_number(&self, position: usize) -> Result<f64>;

    fn operand_int(&self, position: usize) -> Result<i64>;

    /// The axis of `x` that the attribute `axis` names.
    fn axis(&self, x: Val) -> Result<usize>;

    fn dtype(&self, x: Val) -> DType;

    /// The lengths of `x`, which must have `N` axes.
    fn dims_of<const N: usize>(&self, x: Val) -> Result<[Dim; N]>;

    /// An operand, with 16-bit floats widened so that a meaning of several steps rounds only once.
    fn wide(&mut self, position: usize) -> Result<Val>;

    /// Casts to the type of the first operand.
    fn narrow(&mut self, x: Val) -> Result<Val>;

    fn apply(&mut self, op: Binary, x: Val, y: impl Into<Term>) -> Result<Val>;

    fn add(&mut self, x: Val, y: impl Into<Term>) -> Result<Val> {
        self.apply(Binary::Add, x, y)
    }

    fn sub(&mut self, x: Val, y: impl Into<Term>) -> Result<Val> {
        self.apply(Binary::Sub, x, y)
    }

    fn mul(&mut self, x: Val, y: impl Into<Term>) -> Result<Val> {
        self.apply(Binary::Mul, x, y)
    }

    fn div(&mut self, x: Val, y: impl Into<Term>) -> Result<Val> {
        self.apply(Binary::Div, x, y)
    }

    /// Adds the operand at `position`, if there is one.
    fn add_optional(&mut self, x: Val, position: usize) -> Result<Val>;

    fn select(&mut self, condition: Val, yes: Val, no: impl Into<Term>) -> Result<Val>;

    /// Keeps the axes, with length 1.
    fn reduce(&mut self, kind: Reduction, x: Val, axes: impl IntoIterator<Item = usize>) -> Result<Val>;

    fn matmul(&mut self, a: Val, b: Val, transpose_rhs: bool) -> Result<Val>;

    fn concat(&mut self, parts: &[Val], axis: usize) -> Result<Val>;

    fn unsqueeze(&mut self, x: Val, axis: usize) -> Result<Val>;

    fn squeeze(&mut self, x: Val, axis: usize) -> Result<Val>;

    /// Joins along a new axis.
    fn stack(&mut self, parts: &[Val], axis: usize) -> Result<Val> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// The part of `x` at one position of an axis, without that axis.
    fn element_at(&mut self, x: Val, axis: usize, position: usize) -> Result<Val>;

    fn move_axis(&mut self, x: Val, from: usize, to: usize) -> Result<Val>;

    fn broadcast(&mut self, x: Val, dims: Vec<Dim>) -> Result<Val>;

    /// Gives a list the shape with which it runs along one of `rank` axes.
    fn along(&mut self, list: Val, axis: usize, rank: usize) -> Result<Val>;

    /// The int64 positions of an axis, running along it.
    fn positions(&mut self, length: &Dim, axis: usize, rank: usize) -> Result<Val>;

    fn int_list(&mut self, values: &[i64]) -> Val;

    /// Takes the positions that `indices` holds. They are not negative.
    fn take(&mut self, x: Val, axis: usize, indices: Val) -> Result<Val>;
}

impl<'a> Meaning<'a> for Lowering<'a> {
    fn int(&self, name: &str) -> i64 {
        self.node.attrs.int(name).unwrap_or(0)
    }

    fn float(&self, name: &str) -> f64 {
        self.node.attrs.float(name).unwrap_or(0.0)
    }

    fn word(&self, name: &str) -> &'a str {
        self.node.attrs.str(name).unwrap_or("")
    }

    fn ints(&self, name: &str) -> &'a [i64] {
        self.node.attrs.ints(name).unwrap_or(&[])
    }

    fn list(&self, name: &str, position: usize) -> Result<Vec<i64>> {
        let is_empty = || self.operand_type(position).is_ok_and(|ty| ty.element_count() == Some(0));
        if self.has(position) && !is_empty() { self.operand_ints(position) } else { Ok(self.ints(name).to_vec()) }
    }

    fn operand_number(&self, position: usize) -> Result<f64> {
        only(self.operand_tensor(position)?.to_floats().unwrap_or_default(), position)
    }

    fn operand_int(&self, position: usize) -> Result<i64> {
        only(self.operand_ints(position)?, position)
    }

    fn axis(&self, x: Val) -> Result<usize> {
        normalize_axis(self.int("axis"), self.rank(x))
    }

    fn dtype(&self, x: Val) -> DType {
        self.ty(x).dtype()
    }

    fn dims_of<const N: usize>(&self, x: Val) -> Result<[Dim; N]> {
        self.dims(x).try_into().map_err(|_| Undefined::Invalid(format!("{} does not have {N} axes", self.ty(x))))
    }

    fn wide(&mut self, position: usize) -> Result<Val> {
        let x = self.operand(position)?;
        if matches!(self.dtype(x), DType::F16 | DType::BF16) { self.cast(x, DType::F32) } else { Ok(x) }
    }

    fn narrow(&mut self, x: Val) -> Result<Val> {
        let dtype = self.operand_element(0)?.dtype;
        self.cast(x, dtype)
    }

    fn apply(&mut self, op: Binary, x: Val, y: impl Into<Term>) -> Result<Val> {
        let y = term(self, y.into(), x)?;
        self.binary(op, x, y)
    }

    fn add_optional(&mut self, x: Val, position: usize) -> Result<Val> {
        let Some(term) = self.optional(position)? else { return Ok(x) };
        let dtype = self.dtype(x);
        self.cast(term, dtype).and_then(|term| self.add(x, term))
    }

    fn select(&mut self, condition: Val, yes: Val, no: impl Into<Term>) -> Result<Val> {
        let no = term(self, no.into(), yes)?;
        self.emit(Op::Select, &[condition, yes, no])
    }

    fn reduce(&mut self, kind: Reduction, x: Val, axes: impl IntoIterator<Item = usize>) -> Result<Val> {
        self.emit(Op::Reduce { kind, axes: axes.into_iter().collect(), keep_dims: true }, &[x])
    }

    fn matmul(&mut self, a: Val, b: Val, transpose_rhs: bool) -> Result<Val> {
        require!(self.dtype(a) == self.dtype(b), "cannot multiply {} and {}", self.dtype(a), self.dtype(b));
        self.emit(
            Op::MatMul {
                transpose_lhs: false,
                transpose_rhs,
                activations: Default::default(),
                rescaling: Default::default(),
            },
            &[a, b],
        )
    }

    fn concat(&mut self, parts: &[Val], axis: usize) -> Result<Val> {
        if let [only] = parts { Ok(*only) } else { self.emit(Op::Concat { axis }, parts) }
    }

    fn unsqueeze(&mut self, x: Val, axis: usize) -> Result<Val> {
        let mut dims = self.dims(x);
        require!(axis <= dims.len(), "axis {axis} is out of range for {}", self.ty(x));
        dims.insert(axis, Dim::Fixed(1));
        self.reshape(x, dims)
    }

    fn squeeze(&mut self, x: Val, axis: usize) -> Result<Val> {
        let mut dims = self.dims(x);
        dims.remove(normalize_axis(axis as i64, dims.len())?);
        self.reshape(x, dims)
    }

    fn element_at(&mut self, x: Val, axis: usize, position: usize) -> Result<Val> {
        self.slice_axis(x, axis, SliceAxis::range(position, 1)).and_then(|part| self.squeeze(part, axis))
    }

    fn move_axis(&mut self, x: Val, from: usize, to: usize) -> Result<Val> {
        require!(from.max(to) < self.rank(x), "{} has too few axes", self.ty(x));
        let mut permutation: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    fn broadcast(&mut self, x: Val, dims: Vec<Dim>) -> Result<Val> {
        let same = !dims.contains(&Dim::Unknown) && self.ty(x).dims() == dims;
        if same { Ok(x) } else { self.emit(Op::Broadcast(dims), &[x]) }
    }

    fn along(&mut self, list: Val, axis: usize, rank: usize) -> Result<Val> {
        require!(axis < rank, "axis {axis} is out of range for rank {rank}");
        let mut dims = vec![Dim::Fixed(1); rank - axis];
        dims[0] = Dim::product(self.ty(list).dims());
        self.reshape(list, dims)
    }

    fn positions(&mut self, length: &Dim, axis: usize, rank: usize) -> Result<Val> {
        let list = self.int_list(&Vec::from_iter(0..generated(fixed(length)?)?));
        self.along(list, axis, rank)
    }

    fn int_list(&mut self, values: &[i64]) -> Val {
        self.constant(Tensor::from_ints(DType::I64, vec![values.len()], values))
    }

    fn take(&mut self, x: Val, axis: usize, indices: Val) -> Result<Val> {
        self.emit(Op::Gather { axis, batch_dims: 0 }, &[x, indices])
    }
}

fn term(cx: &mut Lowering<'_>, term: Term, like: Val) -> Result<Val> {
    match term {
        Term::Val(val) => Ok(val),
        Term::Number(number) => cx.scalar_like(like, number),
    }
}

fn only<T: Copy>(values: Vec<T>, position: usize) -> Result<T> {
    require!(values.len() == 1, "operand {position} must hold one number, not {}", values.len());
    Ok(values[0])
}

/// The length of an axis, where the meaning cannot do without it.
pub fn fixed(dim: &Dim) -> Result<i64> {
    dim.fixed().ok_or(Undefined::NeedsShape)
}

/// Checks how many things a meaning is about to make.
pub fn generated(count: i64) -> Result<i64> {
    require!(count >= 0, "{count} is no length");
    if count > MAX_GENERATED {
        unsupported!("making {count} elements");
    }
    Ok(count)
}

/// `dim / divisor`, which must come out even.
pub fn divided(dim: &Dim, divisor: impl Into<Dim>) -> Result<Dim> {
    let divisor = divisor.into();
    let quotient = dim.exact_div(&divisor);
    require!(quotient.is_some() || dim.fixed().zip(divisor.fixed()).is_none(), "{dim} is no multiple of {divisor}");
    Ok(quotient.or_else(|| Some(dim.floor_div(divisor.fixed()?))).unwrap_or(Dim::Unknown))
}

/// Axes counted from the start, in order and without repeats.
pub fn sorted_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = axes.iter().map(|&axis| normalize_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    Ok(axes)
}

pub fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// An estimate: the shape of the first operand.
pub fn same_shape(cx: &Lowering<'_>) -> Option<Vec<Dim>> {
    Some(cx.operand_type(0).ok()?.dims().to_vec())
}

/// An estimate: the rank of the first operand.
pub fn same_rank(cx: &Lowering<'_>) -> Option<Vec<Dim>> {
    Some(vec![Dim::Unknown; cx.operand_type(0).ok()?.rank()])
}

/// An estimate: as many axes as an operand lists.
pub fn rank_listed(cx: &Lowering<'_>, position: usize) -> Option<Vec<Dim>> {
    Some(vec![Dim::Unknown; cx.operand_type(position).ok()?.element_count().filter(|&rank| rank <= MAX_RANK)?])
}
