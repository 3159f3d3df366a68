//! Finds the products of bytes in a meaning, and has them summed in integers. No bit of a result changes.
//!
//! A format whose zero points are operands states such a product on floats, since that is what devices can take: each
//! factor less its zero point, in parts that are short enough to be exact. Here the weights stay bytes.

use inseam_ir::{DType, Element, Granularity, IdMap, Quantization};
use inseam_ops::{Binary, EXACT_DEPTH, Instr, Op, Program, Result, SliceAxis, Val, prune, rebuild};

use crate::kernels::takes_bounds;

/// A product or a convolution whose result is int32.
struct ByteProduct<'a> {
    op: &'a Op,
    input: Factor<'a>,
    weights: Factor<'a>,
    /// That of the weights' bytes, with their zero points and a scale of 1.
    element: Element,
    bias: Option<Val>,
}

struct Factor<'a> {
    bytes: Val,
    zero_points: Option<Val>,
    /// The bytes less their zero points, in float32.
    centered: Val,
    transpose: Option<&'a [usize]>,
}

/// `None` if the program has no such product.
pub fn in_integers(program: &Program) -> Option<Program> {
    let has = |test: fn(&Op) -> bool| program.instrs().iter().any(|instr| test(&instr.op));
    // Pruning would drop effects.
    (has(takes_bounds) && !has(Op::needs_module)).then_some(())?;
    let with_result = |instr| ByteProduct::ending_in(program, instr).map(|product| (instr.results[0], product));
    let (products, mut copies) = (IdMap::from_iter(program.instrs().iter().filter_map(with_result)), IdMap::default());
    (!products.is_empty()).then_some(())?;
    let replaced = rebuild(program, |out, instr, operands| {
        copies.extend(instr.operands.iter().copied().zip(operands.iter().copied()));
        match products.get(&instr.results[0]) {
            Some(product) => Ok(vec![product.emit(out, &copies)?]),
            None => out.emit_copy(program, instr, operands),
        }
    });
    prune(&replaced.ok()?).ok()
}

impl<'a> ByteProduct<'a> {
    fn ending_in(program: &'a Program, last: &'a Instr) -> Option<ByteProduct<'a>> {
        (program.element(last.results[0]) == DType::I32.into()).then_some(())?;
        let (op, factors, bias) = match takes_bounds(&last.op) {
            true => (&last.op, [last.operands[0], last.operands[1]], last.operands.get(2).copied()),
            false => sum_of_parts(program, last.results[0]).map(|(op, factors)| (op, factors, None))?,
        };
        let (input, weights) = (Factor::of(program, factors[0])?, Factor::of(program, factors[1])?);
        Some(ByteProduct { op, element: weights.element(program)?, input, weights, bias })
    }

    fn emit(&self, out: &mut Program, copies: &IdMap<Val, Val>) -> Result<Val> {
        let retyped = |out: &mut Program, val, element| out.emit_as(Op::Bitcast(out.dims(val)), &[val], element);
        let input = out.cast(copies[&self.input.centered], DType::I16)?;
        let input = self.input.in_place(out, input)?;
        let input = retyped(out, input, Element::quantized(DType::I16, 1.0, 0))?;
        let weights = retyped(out, copies[&self.weights.bytes], self.element.clone())?;
        let weights = self.weights.in_place(out, weights)?;
        let sums = out.emit_as(self.op.clone(), &[input, weights], DType::I32)?;
        self.bias.map_or(Ok(sums), |bias| out.binary(Binary::Add, sums, copies[&bias]))
    }
}

/// The product and its whole factors, if `sum` adds up that product of their parts, each cast from float32.
fn sum_of_parts(program: &Program, sum: Val) -> Option<(&Op, [Val; 2])> {
    let (mut parts, mut rest) = (Vec::new(), sum);
    while let Some(&[earlier, last]) = operands_of(program, rest, &Op::Binary(Binary::Add)) {
        parts.push(last);
        rest = earlier;
    }
    let (mut whole, mut done) = (None, 0);
    for part in parts.into_iter().chain([rest]).rev() {
        let product = program.producer(operands_of(program, part, &Op::Cast)?[0])?;
        let (Op::MatMul { transpose_lhs: false, transpose_rhs: false, .. }, &[a, b]) =
            (&product.op, &product.operands[..])
        else {
            return None;
        };
        let length = program.ty(a).dims().last()?.fixed().filter(|&length| length <= EXACT_DEPTH)?;
        let sliced = |part: Val, axis: usize| match program.producer(part) {
            Some(Instr { op: Op::Slice(ranges), operands, .. }) => {
                let mut expected = Vec::from_iter(program.ty(operands[0]).dims().iter().map(SliceAxis::whole));
                expected[axis] = SliceAxis::range(done, length);
                (*ranges == expected).then_some(operands[0])
            }
            _ => (done == 0).then_some(part),
        };
        let factors = [sliced(a, program.rank(a) - 1)?, sliced(b, program.rank(b) - 2)?];
        (*whole.get_or_insert((&product.op, factors)) == (&product.op, factors)).then_some(())?;
        done += length;
    }
    whole.filter(|&(_, [a, b])| {
        program.dims(a)[program.rank(a) - 1].is(done) && program.dims(b)[program.rank(b) - 2].is(done)
    })
}

impl<'a> Factor<'a> {
    fn of(program: &'a Program, mut val: Val) -> Option<Factor<'a>> {
        let mut transpose = None;
        if let Some(Instr { op: Op::Transpose(permutation), operands, .. }) = program.producer(val) {
            (transpose, val) = (Some(&permutation[..]), operands[0]);
        }
        let centered = match program.ty(val).dtype() {
            DType::I32 => operands_of(program, val, &Op::Cast)?[0],
            _ => val,
        };
        let bytes_of = |float: Val| {
            let stored = operands_of(program, float, &Op::Convert).or(operands_of(program, float, &Op::Cast))?[0];
            let is_byte = [DType::U8.into(), DType::I8.into()].contains(&program.element(stored));
            (is_byte && program.element(float) == DType::F32.into()).then_some(stored)
        };
        let (bytes, zero_points) = match operands_of(program, centered, &Op::Binary(Binary::Sub)) {
            Some(&[steps, zero_points]) => (bytes_of(steps)?, Some(bytes_of(zero_points)?)),
            _ => (bytes_of(centered)?, None),
        };
        let is_alike = zero_points.is_none_or(|it| program.element(it) == program.element(bytes));
        (is_alike && program.dims(bytes) == program.dims(centered)).then_some(Factor {
            bytes,
            zero_points,
            centered,
            transpose,
        })
    }

    /// `None` unless the zero points are constant, and vary along one axis at most.
    fn element(&self, program: &Program) -> Option<Element> {
        let dtype = program.ty(self.bytes).dtype();
        let Some(val) = self.zero_points else { return Some(Element::quantized(dtype, 1.0, 0)) };
        let list = program.producer(val).filter(|it| matches!(it.op, Op::Reshape(_))).map_or(val, |it| it.operands[0]);
        let (zero_points, shape) = (program.tensor(list)?.to_ints()?, program.shape(val).ok()?);
        if zero_points.iter().all(|zero_point| *zero_point == zero_points[0]) {
            return Some(Element::quantized(dtype, 1.0, *zero_points.first()?));
        }
        let axis = shape.iter().position(|&length| length == zero_points.len())?;
        let granularity = Granularity::Axis(axis + program.rank(self.bytes) - shape.len());
        let scales = vec![1.0; zero_points.len()];
        Some(Element::with_quantization(dtype, Quantization { scales, zero_points, granularity }))
    }

    fn in_place(&self, out: &mut Program, val: Val) -> Result<Val> {
        self.transpose.map_or(Ok(val), |permutation| out.transpose(val, permutation))
    }
}

fn operands_of<'a>(program: &'a Program, val: Val, op: &Op) -> Option<&'a [Val]> {
    program.producer(val).filter(|instr| instr.op == *op).map(|instr| &instr.operands[..])
}

#[cfg(test)]
mod tests {
    use inseam_ir::{Tensor, TensorType};

    use super::*;

    /// The sum of products over these ranges of a depth of 600.
    fn product_in_parts(dtype: DType, ranges: &[(i64, i64)]) -> Program {
        let mut program = Program::new();
        let x = program.input(TensorType::new(dtype, [2, 600]));
        let weights = program.constant(Tensor::filled(DType::I8, vec![600, 3], 1.0));
        let [x, weights] = [x, weights].map(|val| program.convert(val, DType::F32).unwrap());
        let (activations, rescaling) = Default::default();
        let op = Op::MatMul { transpose_lhs: false, transpose_rhs: false, activations, rescaling };
        let mut sum = None;
        for &(start, length) in ranges {
            let factors = [(x, 1), (weights, 0)]
                .map(|(val, axis)| program.slice_axis(val, axis, SliceAxis::range(start, length)).unwrap());
            let part = program.emit(op.clone(), &factors).and_then(|part| program.cast(part, DType::I32)).unwrap();
            sum = Some(sum.map_or(part, |sum| program.binary(Binary::Add, sum, part).unwrap()));
        }
        program.outputs.extend(sum);
        program
    }

    #[test]
    fn only_exact_parts_that_cover_the_depth_become_one_product() {
        let products = |dtype, ranges: &[(i64, i64)]| {
            let program = in_integers(&product_in_parts(dtype, ranges))?;
            Some(program.instrs().iter().filter(|instr| takes_bounds(&instr.op)).count())
        };
        let whole = [(0, 256), (256, 256), (512, 88)];
        assert_eq!(products(DType::U8, &whole), Some(1));
        assert_eq!(products(DType::I16, &whole), None);
        for others in [&whole[..2], &whole[1..], &[(0, 256), (0, 256), (512, 88)], &[(0, 300), (300, 300)], &[(0, 600)]]
        {
            assert_eq!(products(DType::U8, others), None, "{others:?}");
        }
    }
}
