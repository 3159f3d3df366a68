//! Follows shape arithmetic: the elements of small integer tensors, in terms of lengths that may be symbolic.

use inseam_ir::{DType, Dim, Element, Tensor, TensorType, row_major_strides};

use crate::{Binary, Op, Program, Reduction, Unary, Val};

const MAX_ELEMENTS: usize = 16;

fn is_tracked(element: &Element, count: Option<usize>) -> bool {
    matches!(element.dtype, DType::I32 | DType::I64 | DType::Bool)
        && !element.is_quantized()
        && count.is_some_and(|count| count <= MAX_ELEMENTS)
}

fn tracked_shape(ty: &TensorType) -> Option<Vec<usize>> {
    is_tracked(&ty.element, ty.element_count()).then(|| ty.shape())?
}

pub(crate) fn of_constant(tensor: &Tensor) -> Option<Vec<Dim>> {
    let values = is_tracked(tensor.element(), Some(tensor.element_count())).then(|| tensor.to_ints())??;
    Some(values.into_iter().map(Dim::Fixed).collect())
}

pub(crate) fn of_result(program: &Program, op: &Op, operands: &[Val], ty: &TensorType) -> Option<Vec<Dim>> {
    let shape = tracked_shape(ty)?;
    let result = match op {
        Op::Dims(dims) => dims.clone(),
        Op::Reshape(_) => program.contents(operands[0])?,
        _ => {
            let known = operands.iter().any(|&val| program.contents(val).is_some());
            let lists =
                known.then(|| operands.iter().map(|&val| List::of(program, val)).collect::<Option<Vec<_>>>())??;
            indices(&shape).map(|index| element(op, &lists, index, ty.dtype())).collect::<Option<_>>()?
        }
    };
    // A number that overflows its type wraps at run time.
    let (low, high) = ty.dtype().bounds()?;
    result.iter().filter_map(Dim::fixed).all(|value| (low..=high).contains(&value)).then_some(result)
}

/// An operand with its elements, any of which may be unknown.
struct List {
    shape: Vec<usize>,
    elements: Vec<Dim>,
}

impl List {
    fn of(program: &Program, val: Val) -> Option<List> {
        let shape = tracked_shape(program.ty(val))?;
        let elements = program.contents(val).unwrap_or_else(|| vec![Dim::Unknown; shape.iter().product()]);
        Some(List { shape, elements })
    }

    /// The index is aligned at its end and wraps, which is how operands broadcast and tile.
    fn at(&self, index: &[usize]) -> Option<Dim> {
        let mut axes = self.shape.iter().zip(&index[index.len().checked_sub(self.shape.len())?..]);
        let position = axes.try_fold(0, |position, (&length, at)| Some(position * length + at.checked_rem(length)?));
        self.elements.get(position?).cloned()
    }
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let strides = row_major_strides(shape);
    (0..shape.iter().product()).map(move |at| shape.iter().zip(&strides).map(|(n, stride)| at / stride % n).collect())
}

fn element(op: &Op, operands: &[List], mut index: Vec<usize>, dtype: DType) -> Option<Dim> {
    let x = &operands[0];
    match op {
        Op::Cast if dtype == DType::Bool => Some(arithmetic(Binary::NotEqual, x.at(&index)?, 0.into())),
        Op::Cast | Op::Broadcast(_) | Op::Tile(_) => x.at(&index),
        Op::Unary(Unary::Neg) => Some(x.at(&index)? * -1),
        Op::Unary(Unary::Not) if dtype == DType::Bool => Some(Dim::Fixed(1) - x.at(&index)?),
        Op::Binary(op) => Some(arithmetic(*op, x.at(&index)?, operands[1].at(&index)?)),
        Op::Select => match x.at(&index)?.fixed() {
            Some(truth) => operands[if truth == 0 { 2 } else { 1 }].at(&index),
            None => Some(Dim::Unknown),
        },
        Op::Reduce { kind: Reduction::Prod, axes, .. } if axes.len() == x.shape.len() => {
            Some(Dim::product(&x.elements))
        }
        Op::Transpose(permutation) => {
            let mut source = index.clone();
            permutation.iter().zip(index).for_each(|(&axis, at)| source[axis] = at);
            x.at(&source)
        }
        Op::Slice(ranges) => {
            for (at, range) in index.iter_mut().zip(ranges) {
                *at = usize::try_from(range.start.fixed()? + *at as i64 * range.step).ok()?;
            }
            x.at(&index)
        }
        Op::Concat { axis } => operands.iter().find_map(|part| match index[*axis].checked_sub(part.shape[*axis]) {
            Some(rest) => {
                index[*axis] = rest;
                None
            }
            None => part.at(&index),
        }),
        Op::Gather { axis, batch_dims: 0 } => {
            let own = *axis..axis + operands[1].shape.len();
            let picked = usize::try_from(operands[1].at(&index[own.clone()])?.fixed()?).ok()?;
            index.splice(own, [picked]);
            x.at(&index).filter(|_| picked < x.shape[*axis])
        }
        _ => None,
    }
}

/// Whether `a ≤ b`, if that is provable either way.
fn is_at_most(a: &Dim, b: &Dim) -> Option<bool> {
    match (a, b) {
        (Dim::Fixed(a), Dim::Fixed(b)) => return Some(a <= b),
        (Dim::Unknown, _) | (_, Dim::Unknown) => return None,
        _ => {}
    }
    let gap = b.clone() - a.clone();
    if gap.is_never_negative() { Some(true) } else { (gap * -1 - 1).is_never_negative().then_some(false) }
}

fn arithmetic(op: Binary, a: Dim, b: Dim) -> Dim {
    let truth = |holds: Option<bool>| holds.map_or(Dim::Unknown, |holds| Dim::Fixed(holds.into()));
    let equal = || match [is_at_most(&a, &b), is_at_most(&b, &a)] {
        [Some(true), Some(true)] => Some(true),
        sides => sides.contains(&Some(false)).then_some(false),
    };
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => match (a.exact_div(&b), b.fixed()) {
            (Some(quotient), _) => quotient,
            (None, Some(divisor)) if a.is_never_negative() => a.floor_div(divisor),
            _ => Dim::Unknown,
        },
        Binary::FloorDiv => b.fixed().map_or(Dim::Unknown, |divisor| a.floor_div(divisor)),
        Binary::FloorMod => b.fixed().map_or(Dim::Unknown, |divisor| a.clone() - a.floor_div(divisor) * divisor),
        Binary::Equal => truth(equal()),
        Binary::NotEqual => truth(equal().map(|holds| !holds)),
        Binary::LessEqual => truth(is_at_most(&a, &b)),
        Binary::GreaterEqual => truth(is_at_most(&b, &a)),
        Binary::Less => truth(is_at_most(&(a + 1), &b)),
        Binary::Greater => truth(is_at_most(&(b + 1), &a)),
        Binary::Max | Binary::Min => {
            match [is_at_most(&a, &b), is_at_most(&b, &a)].iter().position(|&it| it == Some(true)) {
                Some(lesser) => [a, b][lesser ^ usize::from(op == Binary::Max)].clone(),
                None => Dim::Unknown,
            }
        }
        _ => Dim::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SliceAxis;

    /// As PyTorch's exporter turns its amounts of padding into ONNX's.
    #[test]
    fn lengths_are_followed_through_matrices() {
        let (n, mut program) = (Dim::symbol("n"), Program::new());
        let list = program.emit(Op::Dims(vec![1.into(), n.clone(), 3.into(), 4.into()]), &[]).unwrap();
        let pairs = program.reshape(list, [2, 2]).unwrap();
        let reversed = program.slice_axis(pairs, 0, SliceAxis { start: 1.into(), step: -1, length: 2.into() }).unwrap();
        let sides = program.transpose(reversed, &[1, 0]).unwrap();
        assert_eq!(program.contents(sides), Some(vec![3.into(), 1.into(), 4.into(), n]));
    }

    #[test]
    fn lengths_compare_only_where_every_length_agrees() {
        let n = Dim::symbol("n");
        let against = |op, other: i64| arithmetic(op, n.clone(), other.into());
        assert_eq!([-1, 0].map(|other| against(Binary::Equal, other)), [0.into(), Dim::Unknown]);
        assert_eq!([0, 1].map(|other| against(Binary::Less, other)), [0.into(), Dim::Unknown]);
        assert_eq!([0, 1].map(|other| against(Binary::Max, other)), [n.clone(), Dim::Unknown]);
        assert_eq!(against(Binary::Min, -2), Dim::Fixed(-2));
        assert_eq!(arithmetic(Binary::FloorMod, n * 4 + 3, 2.into()), Dim::Fixed(1));
    }
}
