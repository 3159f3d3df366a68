//! Cases that differ from a given one in one respect.

use inseam_ir::{Attr, DType, Element, Tensor, TensorType};
use inseam_ops::{Dialect, Selection};

use crate::cases::{Case, Slot, Typing, patterned};

/// The case with the data of `typing` in place of float32, unless it has float weights that would need other types.
pub fn retyped(case: &Case, typing: Typing) -> Option<Case> {
    let is_float = |ty: &TensorType| ty.dtype() == DType::F32;
    let has_weights =
        case.operands.iter().any(|slot| matches!(slot, Slot::Constant(t) if is_float(&t.ty()) && t.shape().len() > 1));
    let changed = with_elements(case, |_, ty| is_float(ty).then(|| typing.element()));
    (!has_weights || typing.data.is_float()).then_some(changed)
}

/// Tensors are numbered through the operands and then the results. `element` gives those that change.
fn with_elements(case: &Case, element: impl Fn(usize, &TensorType) -> Option<Element>) -> Case {
    let operand = |(slot, position): (&Slot, usize)| {
        slot.ty().and_then(|ty| element(position, &ty)).map_or_else(|| slot.clone(), |new| slot.with_element(new))
    };
    let result =
        |(ty, position): (&TensorType, usize)| element(position, ty).map_or(ty.clone(), |new| ty.with_element(new));
    Case {
        operands: case.operands.iter().zip(0..).map(operand).collect(),
        results: case.results.iter().zip(case.operands.len()..).map(result).collect(),
        ..case.clone()
    }
}

/// The numbers of the first operands and of the first result, as far as they are narrow and have one scale.
pub fn scaled_tensors(case: &Case) -> impl Iterator<Item = usize> + use<> {
    let operands = case.operands.iter().map(Slot::ty).enumerate().take(3);
    let types = operands.chain([(case.operands.len(), case.results.first().cloned())]);
    let is_scaled = |ty: &TensorType| ty.element.per_tensor().is_some() && ty.dtype().bits() <= 16;
    Vec::from_iter(types.filter(|(_, ty)| ty.as_ref().is_some_and(is_scaled)).map(|(number, _)| number)).into_iter()
}

/// Changes the quantization of one tensor, or of all.
fn requantized(case: &Case, tensor: Option<usize>, factor: f64, shift: i64) -> Case {
    with_elements(case, |number, ty| {
        let (scale, zero_point) = ty.element.per_tensor().filter(|_| tensor.is_none_or(|wanted| wanted == number))?;
        let (_, high) = ty.dtype().bounds().filter(|_| ty.dtype().bits() <= 16)?;
        // Files hold scales in single precision.
        Some(Element::quantized(ty.dtype(), f64::from((scale * factor) as f32), (zero_point + shift).min(high)))
    })
}

pub fn rescaled(case: &Case, tensor: Option<usize>, factor: f64) -> Case {
    requantized(case, tensor, factor, 0)
}

pub fn quantizations(case: &Case) -> Vec<Case> {
    let each = scaled_tensors(case).flat_map(|at| [rescaled(case, Some(at), 2.0), requantized(case, Some(at), 1.0, 3)]);
    each.chain([requantized(case, None, 1.0, 3)]).collect()
}

/// Other operands and attributes, as far as the op has a meaning with them.
pub fn forms(dialect: &dyn Dialect, case: &Case) -> Vec<Case> {
    let changed = operand_counts(dialect, case).into_iter().chain(lists(case)).chain(attrs(dialect, case));
    changed.filter_map(|case| case.inferred(dialect)).chain(sources(case)).collect()
}

fn with_operand(case: &Case, position: usize, slot: Slot) -> Case {
    let mut changed = case.clone();
    changed.operands[position] = slot;
    changed
}

/// Each constant as an input, and each input but the only one as a constant. The results stay as they are declared.
fn sources(case: &Case) -> Vec<Case> {
    let inputs = case.operands.iter().filter(|slot| matches!(slot, Slot::Input(_))).count();
    let swapped = |slot: &Slot| match slot {
        Slot::Constant(tensor) => Some(Slot::Input(tensor.ty())),
        Slot::Input(ty) if inputs > 1 => Some(Slot::Constant(patterned(ty.element.clone(), ty.shape()?))),
        _ => None,
    };
    let slots = case.operands.iter().enumerate();
    slots.filter_map(|(position, slot)| Some(with_operand(case, position, swapped(slot)?))).collect()
}

fn operand_counts(dialect: &dyn Dialect, case: &Case) -> Vec<Case> {
    let (Some(schema), Some(last)) = (dialect.schema(&case.op), case.operands.last()) else { return Vec::new() };
    let count = case.operands.len();
    let counts = [count - 1, 1, 4, 5, 6, 9].into_iter().filter(|other| schema.operands.contains(other));
    let resized = counts.filter(|&other| other < count || matches!(last, Slot::Input(_))).map(|other| {
        let mut changed = case.clone();
        changed.operands.resize(other, last.clone());
        changed
    });
    let is_optional = count > *schema.operands.start() && matches!(last, Slot::Constant(_));
    resized.chain(is_optional.then(|| with_operand(case, count - 1, Slot::Absent))).collect()
}

/// Each list of integers in the other width, with a last number that counts from the end, and as that number alone.
fn lists(case: &Case) -> Vec<Case> {
    let mut all = Vec::new();
    for (position, slot) in case.operands.iter().enumerate() {
        let Slot::Constant(tensor) = slot else { continue };
        let other = match tensor.dtype() {
            _ if tensor.element().is_quantized() => continue,
            DType::I32 => DType::I64,
            DType::I64 => DType::I32,
            _ => continue,
        };
        let (Some(mut numbers), shape) = (tensor.to_ints(), tensor.shape().to_vec()) else { continue };
        let widened = Tensor::from_ints(other, shape.clone(), &numbers);
        numbers.last_mut().into_iter().for_each(|last| *last = -1);
        let open =
            [Tensor::from_ints(tensor.dtype(), shape, &numbers), Tensor::from_ints(tensor.dtype(), vec![1], &[-1])];
        all.extend([widened].into_iter().chain(open).map(|list| with_operand(case, position, Slot::Constant(list))));
    }
    all
}

fn attrs(dialect: &dyn Dialect, case: &Case) -> Vec<Case> {
    let others = |value: &Attr| match *value {
        Attr::Bool(flag) => vec![Attr::Bool(!flag)],
        Attr::Int(number) => [number + 1, 4, 6, -1].map(Attr::Int).into(),
        Attr::Float(number) => vec![Attr::Float(number + 0.5)],
        _ => Vec::new(),
    };
    let each = case
        .attrs
        .iter()
        .flat_map(|(name, value)| others(value).into_iter().map(|other| case.attrs.clone().with(name.clone(), other)));
    let selection = Selection { op: case.op.clone(), attrs: case.attrs.clone(), ..Selection::default() };
    let clamps = [(0.0, f32::INFINITY), (0.0, 6.0), (-1.0, 1.0)].into_iter();
    let clamped = clamps.filter_map(|(low, high)| Some(dialect.fuse_clamp(&selection, low, high)?.attrs));
    each.chain(clamped).map(|attrs| Case { attrs, ..case.clone() }).collect()
}
