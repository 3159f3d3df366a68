//! Resizing, one axis at a time, as weighted sums of gathered neighbours.

use super::prelude::*;
use super::slice::listed_axes;

/// The most neighbours that make up one element.
const MAX_TAPS: i64 = 256;
/// The most neighbours of all positions along an axis. They are listed, however small the file is.
const MAX_LISTED_TAPS: i64 = 1 << 22;

pub fn ops(opset: i64) -> Vec<OpDef> {
    let def =
        |name, since, operands| op(name, since, operands).attr("mode", "nearest").means(resize).estimates(estimate);
    vec![
        def("Upsample", 7, if opset >= 9 { 2..=2 } else { 1..=1 })
            .when(opset < 9, |def| def.attr("scales", Vec::<f64>::new())),
        def("Resize", 10, if opset >= 11 { 1..=4 } else { 2..=2 })
            .when(opset >= 11, |def| {
                def.attr("coordinate_transformation_mode", "half_pixel")
                    .attr("nearest_mode", "round_prefer_floor")
                    .attr("cubic_coeff_a", -0.75)
                    .attr("exclude_outside", 0)
                    .attr("extrapolation_value", 0.0)
            })
            .when(opset >= 18, |def| {
                def.attr("antialias", 0).attr("keep_aspect_ratio_policy", "stretch").lists(&["axes"])
            }),
    ]
}

/// What becomes of one axis. Coordinates are float32, as in the runtimes.
struct Stretch {
    axis: usize,
    from: i64,
    to: i64,
    scale: f32,
}

/// The scales, if the node goes by them and not by sizes.
fn scales(cx: &Lowering<'_>) -> Result<Option<Vec<f64>>> {
    if let Some(listed) = cx.node.attrs.floats("scales") {
        return Ok(Some(listed.to_vec()));
    }
    let position = if cx.word("nearest_mode").is_empty() { 1 } else { 2 };
    let is_given = cx.has(position) && cx.operand_type(position)?.element_count() != Some(0);
    Ok(is_given.then(|| cx.operand_tensor(position)).transpose()?.and_then(|scales| scales.to_floats()))
}

fn estimate(cx: &Lowering<'_>) -> Option<Vec<Dim>> {
    let mut dims = same_shape(cx)?;
    let Ok(Some(scales)) = scales(cx) else {
        let is_plain = matches!(cx.word("keep_aspect_ratio_policy"), "" | "stretch") && cx.ints("axes").is_empty();
        return cx.operand_partial_dims(3).ok().filter(|sizes| is_plain && sizes.len() == dims.len()).or(same_rank(cx));
    };
    for (axis, scale) in listed_axes(cx.ints("axes"), scales.len(), dims.len()).ok()?.into_iter().zip(scales) {
        dims[axis] = if scale.fract() == 0.0 { dims[axis].clone() * scale as i64 } else { Dim::Unknown };
    }
    Some(dims)
}

fn stretches(cx: &Lowering<'_>, shape: &[usize]) -> Result<Vec<Stretch>> {
    let by_scale = |axis: usize, scale: f32, offset: f32| Stretch {
        axis,
        from: shape[axis] as i64,
        to: (shape[axis] as f32 * scale + offset) as i64,
        scale,
    };
    if let Some(scales) = scales(cx)? {
        let axes = listed_axes(cx.ints("axes"), scales.len(), shape.len())?;
        return Ok(axes.into_iter().zip(scales).map(|(axis, scale)| by_scale(axis, scale as f32, 0.0)).collect());
    }
    let sizes = cx.operand_ints(3)?;
    let axes = listed_axes(cx.ints("axes"), sizes.len(), shape.len())?.into_iter().zip(sizes);
    let exact = axes.map(|(axis, to)| Stretch { to, ..by_scale(axis, to as f32 / shape[axis] as f32, 0.0) });
    let choose = match cx.word("keep_aspect_ratio_policy") {
        "" | "stretch" => return Ok(exact.collect()),
        "not_larger" => f32::min,
        "not_smaller" => f32::max,
        other => unsupported!("the policy `{other}`"),
    };
    if cx.ints("axes").iter().any(|&axis| axis < 0) {
        unsupported!("keeping the aspect ratio of negative axes, which ONNX Runtime does not resize");
    }
    let scale = exact.clone().map(|stretch| stretch.scale).reduce(choose).unwrap_or(1.0);
    Ok(exact.map(|stretch| by_scale(stretch.axis, scale, 0.5)).collect())
}

impl Stretch {
    /// The input coordinate of each output position, which is made up of `taps` neighbours.
    fn coordinates(&self, cx: &Lowering<'_>, taps: i64) -> Result<Vec<f32>> {
        if generated(self.to)? * taps > MAX_LISTED_TAPS {
            unsupported!("resizing an axis to {} elements", self.to);
        }
        let mode = cx.word("coordinate_transformation_mode");
        let (from, to, scale) = (self.from as f32, self.to as f32, self.scale);
        let coordinate = |at: f32| match mode {
            "" | "asymmetric" => Ok(at / scale),
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => Ok(0.0),
            "half_pixel" | "pytorch_half_pixel" => Ok((at + 0.5) / scale - 0.5),
            "half_pixel_symmetric" => Ok(from / 2.0 * (1.0 - to / (from * scale)) + (at + 0.5) / scale - 0.5),
            "align_corners" if (from * scale - to).abs() < 1e-3 => Ok(at * (from - 1.0) / (to - 1.0)),
            other => unsupported!("the coordinate transformation `{other}` with these scales"),
        };
        (0..self.to).map(|at| coordinate(at as f32)).collect()
    }
}

fn resize(cx: &mut Lowering<'_>) -> Result<Val> {
    let mut x = cx.operand(0)?;
    let stretches = stretches(cx, &cx.shape(x)?)?;
    if stretches.iter().all(|it| it.from == it.to) && stretches.iter().any(|it| it.scale != 1.0) {
        unsupported!("scales that keep the size, for which ONNX Runtime only copies");
    }
    for stretch in stretches.into_iter().rev() {
        if stretch.from == 0 {
            unsupported!("resizing an empty axis");
        }
        require!(stretch.scale > 0.0, "cannot resize {} by {}", stretch.from, stretch.scale);
        if stretch.from == stretch.to && stretch.scale == 1.0 {
            // Only a mode that is known is sure to leave the axis alone.
            Stretch { from: 2, to: 2, ..stretch }.coordinates(cx, 1)?;
        } else {
            let step = if cx.word("mode") == "nearest" { nearest } else { interpolate };
            x = step(cx, x, &stretch)?;
        }
    }
    cx.narrow(x)
}

fn nearest(cx: &mut Lowering<'_>, x: Val, stretch: &Stretch) -> Result<Val> {
    let round: fn(f32) -> f32 = match cx.word("nearest_mode") {
        "" if stretch.scale < 1.0 => f32::ceil,
        "" | "floor" => f32::floor,
        "ceil" => f32::ceil,
        "round_prefer_floor" => |at| (at - 0.5).ceil(),
        "round_prefer_ceil" => |at| (at + 0.5).floor(),
        other => unsupported!("the rounding `{other}`"),
    };
    let coordinates = stretch.coordinates(cx, 1)?;
    let picks = Vec::from_iter(coordinates.iter().map(|&at| (round(at) as i64).clamp(0, stretch.from - 1)));
    let picks = cx.int_list(&picks);
    cx.take(x, stretch.axis, picks)
}

fn interpolate(cx: &mut Lowering<'_>, x: Val, stretch: &Stretch) -> Result<Val> {
    let (a, dtype) = (cx.float("cubic_coeff_a"), if cx.dtype(x) == F64 { F64 } else { F32 });
    let (radius, weight): (f64, fn(f64, f64) -> f64) = match cx.word("mode") {
        _ if !cx.dtype(x).is_float() => unsupported!("interpolating integers"),
        "linear" => (1.0, |d, _| 1.0 - d),
        "cubic" => {
            (
                2.0,
                |d, a| {
                    if d < 1.0 { ((a + 2.0) * d - a - 3.0) * d * d + 1.0 } else { a * (d - 1.0) * (d - 2.0).powi(2) }
                },
            )
        }
        other => unsupported!("the mode `{other}`"),
    };
    let density = if cx.flag("antialias") { f64::from(stretch.scale).min(1.0) } else { 1.0 };
    let (reach, last) = ((radius / density).ceil() as i64, stretch.from - 1);
    if reach > MAX_TAPS / 2 {
        unsupported!("antialiasing at a scale of {density}");
    }
    let coordinates = stretch.coordinates(cx, 2 * reach)?;
    let mut taps = vec![(Vec::new(), Vec::new()); 2 * reach as usize];
    for at in
        coordinates.iter().map(|&at| if radius == 1.0 && density == 1.0 { at.clamp(0.0, last as f32) } else { at })
    {
        let sources = (1 - reach..=reach).map(|offset| at.floor() as i64 + offset);
        let share = |source: i64| {
            let distance = (source as f64 - f64::from(at)).abs() * density;
            let counts = distance < radius && ((0..=last).contains(&source) || !cx.flag("exclude_outside"));
            if counts { weight(distance, a) } else { 0.0 }
        };
        let total: f64 = sources.clone().map(share).sum();
        for ((indices, weights), source) in taps.iter_mut().zip(sources) {
            indices.push(source.clamp(0, last));
            weights.push(share(source) / total);
        }
    }
    let (x, mut terms) = (cx.cast(x, dtype)?, Vec::new());
    for (indices, weights) in taps {
        let (indices, weights) =
            (cx.int_list(&indices), cx.constant(Tensor::from_floats(dtype, vec![weights.len()], &weights)));
        let (picked, weights) = (cx.take(x, stretch.axis, indices)?, cx.along(weights, stretch.axis, cx.rank(x))?);
        terms.push(cx.mul(picked, weights)?);
    }
    terms[1..].iter().try_fold(terms[0], |sum, &term| cx.add(sum, term))
}
