//! Follows shape arithmetic: the elements of small integer tensors, in terms of lengths that may be symbolic.

use inseam_ir::{DType, Dim, Tensor, TensorType};

use crate::{Binary, Op, Program, Val};

const MAX_ELEMENTS: usize = 16;

fn is_tracked(ty: &TensorType) -> bool {
    matches!(ty.dtype(), DType::I32 | DType::I64 | DType::Bool)
        && !ty.element.is_quantized()
        && ty.element_count().is_some_and(|count| count <= MAX_ELEMENTS)
}

pub(crate) fn of_constant(tensor: &Tensor) -> Option<Vec<Dim>> {
    let values = is_tracked(&tensor.ty()).then(|| tensor.to_ints())??;
    Some(values.into_iter().map(Dim::Fixed).collect())
}

pub(crate) fn of_result(program: &Program, op: &Op, operands: &[Val], ty: &TensorType) -> Option<Vec<Dim>> {
    let count = is_tracked(ty).then(|| ty.element_count())??;
    let contents = |position: usize| program.contents(operands[position]);
    let is_list = |position: usize| program.rank(operands[position]) == 1;
    let result: Vec<Dim> = match op {
        Op::Dims(dims) => dims.clone(),
        Op::Cast if ty.dtype() == DType::Bool => return None,
        Op::Reshape(_) | Op::Cast => contents(0)?,
        Op::Broadcast(_) => contents(0).filter(|all| all.len() == 1).map(|only| vec![only[0].clone(); count])?,
        Op::Select => {
            let [choice, yes, no] = [0, 1, 2].map(|at| contents(at).filter(|all| all.len() == 1 || all.len() == count));
            let (choice, sides) = (choice?, [no?, yes?]);
            let side = |i: usize| choice[i % choice.len()].fixed().map(|truth| &sides[usize::from(truth != 0)]);
            (0..count).map(|i| side(i).map_or(Dim::Unknown, |side| side[i % side.len()].clone())).collect()
        }
        Op::Concat { axis: 0 } => {
            let unknown = |&val: &Val| Some(vec![Dim::Unknown; program.ty(val).element_count()?]);
            let parts = operands.iter().map(|val| program.contents(*val).or_else(|| unknown(val)));
            parts.collect::<Option<Vec<_>>>()?.concat()
        }
        Op::Slice(ranges) if is_list(0) => {
            let start = ranges[0].start.fixed()?;
            pick(&contents(0)?, (0..count as i64).map(|i| start + i * ranges[0].step))?
        }
        Op::Gather { .. } if is_list(0) => {
            pick(&contents(0)?, contents(1)?.iter().map(Dim::fixed).collect::<Option<Vec<_>>>()?)?
        }
        Op::Binary(op) => {
            let (a, b) = (contents(0)?, contents(1)?);
            if [&a, &b].iter().any(|side| side.len() != 1 && side.len() != count) {
                return None;
            }
            (0..count).map(|i| arithmetic(*op, a[i % a.len()].clone(), b[i % b.len()].clone())).collect()
        }
        _ => return None,
    };
    // A number that overflows its type wraps at run time.
    let (low, high) = ty.dtype().bounds()?;
    result.iter().filter_map(Dim::fixed).all(|value| (low..=high).contains(&value)).then_some(result)
}

fn pick(list: &[Dim], positions: impl IntoIterator<Item = i64>) -> Option<Vec<Dim>> {
    positions.into_iter().map(|position| list.get(usize::try_from(position).ok()?).cloned()).collect()
}

fn arithmetic(op: Binary, a: Dim, b: Dim) -> Dim {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => match (a.exact_div(&b), b.fixed()) {
            (Some(quotient), _) => quotient,
            (None, Some(divisor)) if a.is_never_negative() => a.floor_div(divisor),
            _ => Dim::Unknown,
        },
        Binary::Equal => match a - b {
            Dim::Fixed(difference) => Dim::Fixed((difference == 0).into()),
            difference if (difference.clone() - 1).is_never_negative() => Dim::Fixed(0),
            _ => Dim::Unknown,
        },
        Binary::FloorDiv => b.fixed().map_or(Dim::Unknown, |divisor| a.floor_div(divisor)),
        _ => Dim::Unknown,
    }
}
