//! Elementwise ops of several operands.

use super::prelude::*;

const SUM_OPTIONS: Layout = &[ACTIVATION, flag("pot_scale_int16").or(1)];
const ARITHMETIC: Types = Types(&[F32, I32, I64], &[I8, U8, I16]);
const ORDERED: Types = Types(&[F32, I32, I64], &[I8, U8]);
const BITS: Types = Types(&[I8, U8, I16, U16, I32, U32], &[]);
const SELECTABLE: Types = Types(&[F32, Bool, I8, U8, I16, I32, U32, I64], &[I8, U8, I16]);

pub fn ops() -> Vec<OpDef> {
    [sums_and_products(), other_arithmetic(), logic()].into_iter().flatten().collect()
}

fn sums_and_products() -> Vec<OpDef> {
    let any_int16_scale = |n: &Usage<'_>| n.is(0, &[I16]) && !n.node.flag("pot_scale_int16");
    let plain_int16 = |n: &Usage<'_>| n.is(0, &[I16]) && !n.is_quantized(0);
    vec![
        sum(0, "ADD", "1.5", Binary::Add).options(11, SUM_OPTIONS).commutative().versions([
            typed(6, "2.23", &[F16]),
            when(5, "2.13", plain_int16),
            typed(4, "2.6", &[I64]),
            when(3, "2.4", any_int16_scale),
            typed(2, "1.14", &[I8]),
        ]),
        sum(41, "SUB", "1.6", Binary::Sub).options(28, SUM_OPTIONS).versions([
            when(5, "2.4", any_int16_scale),
            typed(4, "2.4", &[I64]),
            when(3, "2.3", |n| n.broadcasts_over_rank_4()),
            typed(2, "1.14", &[I8]),
        ]),
        binary(18, "MUL", "1.5", Binary::Mul, ARITHMETIC, 6).options(21, &[ACTIVATION]).commutative().versions([
            typed(8, "2.23", &[F16]),
            when(7, "2.13", move |n| plain_int16(n) || n.is(0, &[U32])),
            typed(6, "2.11", &[C64]),
            typed(5, "2.6", &[I64]),
            typed(4, "2.3", &[I16]),
            when(3, "1.15", |n| product_rescaling(n).is_some_and(|factor| factor >= 1.0)),
            typed(2, "1.14", &[I8]),
        ]),
        binary(42, "DIV", "1.6", Binary::Div, Types(&[F32, I32], &[]), 5).options(29, &[ACTIVATION]).versions([when(
            2,
            "2.3",
            |n| n.broadcasts_over_rank_4(),
        )]),
        op(106, "ADD_N", 1..=MANY, "1.14").tag(82).commutative().means(|cx| {
            let terms = cx.operands()?;
            terms[1..].iter().try_fold(terms[0], |sum, &term| cx.binary(Binary::Add, sum, term))
        }),
    ]
}

fn other_arithmetic() -> Vec<OpDef> {
    vec![
        extremum(55, "MAXIMUM", Binary::Max),
        extremum(57, "MINIMUM", Binary::Min),
        on_stored(90, "FLOOR_DIV", "1.14", Binary::FloorDiv, Types(&[F32, I8, I16, I32], &[]), 4)
            .tag(65)
            .versions([typed(3, "2.13", &[I8, I16]), typed(2, "1.14", &[F32])]),
        on_stored(95, "FLOOR_MOD", "1.13", Binary::FloorMod, Types(&[F32, I8, I16, I32, I64], &[]), 4)
            .tag(72)
            .versions([typed(2, "2.13", &[I8, I16])]),
        binary(78, "POW", "1.10", Binary::Pow, Types(&[F32, I32], &[]), 4).tag(56),
        binary(99, "SQUARED_DIFFERENCE", "1.13.1", Binary::SquaredDifference, Types(&[F32, I32], &[I8]), 4)
            .tag(76)
            .commutative()
            .versions([typed(2, "2.5", &[I8])]),
        binary(54, "PRELU", "1.8", Binary::Prelu, Types(&[F32], &[I8, U8]), 4)
            .only(|r| r.y().rank() <= 4 && r.x().dims() == r.y().dims()),
        binary(156, "ATAN2", "2.10", Binary::Atan2, Types(&[F32, F64], &[]), 0)
            .only(|r| r.same_shapes())
            .tag(122)
            .means(|cx| {
                // The kernel compares only the ranks, and then reads both operands as far as the first one goes.
                if !cx.operand_type(0)?.shape_may_equal(cx.operand_type(1)?) {
                    unsupported!("ATAN2 of different shapes, which the runtime does not broadcast");
                }
                combine(cx, Binary::Atan2)
            }),
    ]
}

fn logic() -> Vec<OpDef> {
    let int8 = || typed(2, "1.14", &[I8]);
    let strings = || typed(3, "2.3", &[String]);
    let equatable = Types(&[F32, I32, I64, Bool], ORDERED.1);
    vec![
        comparison(71, "EQUAL", Binary::Equal, equatable).tag(53).commutative().versions([
            typed(5, "2.21", &[I16]),
            unused(4, "2.13"),
            strings(),
            int8(),
        ]),
        comparison(72, "NOT_EQUAL", Binary::NotEqual, equatable).tag(54).commutative().versions([
            typed(4, "2.21", &[I16]),
            strings(),
            int8(),
        ]),
        comparison(58, "LESS", Binary::Less, ORDERED).tag(41).versions([typed(3, "2.13", &[I16]), int8()]),
        comparison(63, "LESS_EQUAL", Binary::LessEqual, ORDERED).tag(46).versions([int8()]),
        comparison(61, "GREATER", Binary::Greater, ORDERED).tag(44).versions([int8()]),
        comparison(62, "GREATER_EQUAL", Binary::GreaterEqual, ORDERED)
            .tag(45)
            .versions([typed(3, "2.13", &[I16]), int8()]),
        binary(86, "LOGICAL_AND", "1.11", Binary::And, Types(&[Bool], &[]), 4).tag(62).commutative(),
        binary(84, "LOGICAL_OR", "1.11", Binary::Or, Types(&[Bool], &[]), 4).tag(60).commutative(),
        on_stored(160, "BITWISE_XOR", "2.13", Binary::Xor, BITS, 4).tag(125).commutative(),
        on_stored(161, "RIGHT_SHIFT", "2.13", Binary::ShiftRight, BITS, 4).tag(126),
        op(123, "SELECT_V2", 3..=3, "2.2")
            .tag(98)
            .versions([when(2, "2.12", |n| n.is(1, &[U32]))])
            .means(|cx| cx.operand(0).and_then(|condition| select(cx, condition)))
            .selects(select_where)
            .only(|r| r.same_shapes() || r.y().rank() <= 5),
        op(64, "SELECT", 3..=3, "1.14")
            .tag(47)
            .versions([
                when(4, "2.12", |n| n.is(1, &[U32])),
                when(3, "2.12", |n| (0..3).any(|position| n.rank(position) == 5)),
                int8(),
            ])
            .means(select_rows)
            .selects(select_where)
            .only(|r| r.same_shapes()),
    ]
}

/// `max_rank` is the highest rank at which the kernel broadcasts.
fn binary(code: i64, name: &'static str, since: &'static str, core: Binary, types: Types, max_rank: usize) -> OpDef {
    op(code, name, 2..=2, since).means(move |cx| combine(cx, core)).selects(move |r| {
        let counted = if core.is_comparison() { 2 } else { 3 };
        let runs = || types.admit_alike(r.types().take(counted)) && (r.same_shapes() || r.y().rank() <= max_rank);
        (*r.op == Op::Binary(core) && runs()).then(|| r.as_given())
    })
}

pub fn combine(cx: &mut Lowering<'_>, core: Binary) -> Result<Val> {
    let (mut a, mut b) = (cx.operand(0)?, cx.operand(1)?);
    if cx.ty(a).dtype() == I16 && cx.element(a).is_quantized() {
        match (core, cx.element(b).per_tensor()) {
            // These kernels order the stored numbers.
            (Binary::Less | Binary::LessEqual | Binary::Greater | Binary::GreaterEqual, _) => {
                (a, b) = (cx.cast(a, I16)?, cx.cast(b, I16)?);
            }
            (Binary::Prelu, _) if cx.ty(b).dtype() != I8 => unsupported!("slopes that the runtime reads as int8"),
            (Binary::Prelu, Some((scale, zero_point))) => {
                b = cx.convert(b, Element::quantized(I16, scale, zero_point))?
            }
            _ => {}
        }
    }
    let element = if core.is_comparison() { Bool.into() } else { cx.result_element(a) };
    let result = cx.emit_as(Op::Binary(core), &[a, b], element)?;
    cx.activate(result)
}

fn sum(code: i64, name: &'static str, since: &'static str, core: Binary) -> OpDef {
    let mut def = binary(code, name, since, core, ARITHMETIC, 6).only(sum_scales_fit);
    let select = def.selection.take();
    // The kernel for scales that are powers of two accepts only some of them.
    def.selects(move |r| Some(select.as_ref()?(r)?.with("pot_scale_int16", r.y().dtype() != I16)))
}

/// The kernel adds at a precision that is finer than its inputs' by a fixed number of bits, and cannot go back up.
fn sum_scales_fit(r: &Request<'_>) -> bool {
    let Some((output, _)) = r.y().element.per_tensor() else { return true };
    let headroom = f64::from(if r.y().dtype() == I16 { 1 << 14 } else { 1 << 19 });
    r.operands.iter().filter_map(|operand| operand.ty.element.per_tensor()).all(|(scale, _)| scale < output * headroom)
}

fn product_rescaling(n: &Usage<'_>) -> Option<f32> {
    let scale = |ty: Option<&TensorType>| Some(ty?.element.per_tensor()?.0 as f32);
    Some(scale(n.operand(0))? * scale(n.operand(1))? / scale(n.result(0))?)
}

/// An op whose kernel pays no heed to scales and zero points.
fn on_stored(code: i64, name: &'static str, since: &'static str, core: Binary, types: Types, max_rank: usize) -> OpDef {
    let def = binary(code, name, since, core, types, max_rank);
    def.only(|r| r.types().all(|ty| ty.element == r.y().element)).means(move |cx| {
        let (a, b) = (cx.operand(0)?, cx.operand(1)?);
        let result = cx.result_element(a);
        // Scaling changes no order, so the greater stored number is the greater real one.
        let element = if matches!(core, Binary::Max | Binary::Min) { result } else { result.dtype.into() };
        let (a, b) = (cx.relabel_as(a, &element)?, cx.relabel_as(b, &element)?);
        let y = cx.binary(core, a, b)?;
        cx.relabel(y, 0)
    })
}

fn extremum(code: i64, name: &'static str, core: Binary) -> OpDef {
    let types = Types(&[F32, I8, U8, I16, I32, I64], &[I8, U8, I16]);
    on_stored(code, name, "1.14", core, types, 5).tag(39).commutative().versions([
        typed(4, "2.3", &[I16]),
        when(3, "2.3", |n| n.broadcasts_over_rank_4()),
        typed(2, "1.14", &[I8]),
    ])
}

/// Quantized operands are compared in steps of 1/256, and their scales must be under 1.
fn comparison(code: i64, name: &'static str, core: Binary, types: Types) -> OpDef {
    binary(code, name, "1.14", core, types, 4).only(|r| {
        let tells_steps_apart = |(scale, _): (f64, i64)| (1.0 / 256.0..1.0).contains(&scale);
        r.x().element == r.operands[1].ty.element && r.x().element.per_tensor().is_none_or(tells_steps_apart)
    })
}

fn select(cx: &mut Lowering<'_>, condition: Val) -> Result<Val> {
    let (a, b) = (cx.operand(1)?, cx.operand(2)?);
    let element = cx.result_element(a);
    let (a, b) = (cx.relabel_as(a, &element)?, cx.relabel_as(b, &element)?);
    let y = cx.emit(Op::Select, &[condition, a, b])?;
    // The runtime leaves a single element in whatever shape the file declares.
    match cx.declared().first() {
        Some(ty) if ty.element_count() == Some(1) && cx.ty(y).element_count() == Some(1) => {
            cx.reshape(y, ty.dims().to_vec())
        }
        _ => Ok(y),
    }
}

/// A condition of rank 1 chooses along the first axis, not the last.
fn select_rows(cx: &mut Lowering<'_>) -> Result<Val> {
    let (condition, rank) = (cx.operand(0)?, cx.operand_type(1)?.rank());
    let mut dims = cx.dims(condition);
    if dims.len() != 1 || rank <= 1 {
        return select(cx, condition);
    }
    dims.resize(rank, Dim::Fixed(1));
    let condition = cx.reshape(condition, dims)?;
    select(cx, condition)
}

fn select_where(r: &Request<'_>) -> Option<Selection> {
    (*r.op == Op::Select && SELECTABLE.admit(&r.y().element)).then(|| r.as_given())
}
