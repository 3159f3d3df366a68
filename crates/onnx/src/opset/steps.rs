//! What each opset changed. Ops that only gained types, or attributes whose defaults do as before, need nothing.

use inseam_ir::{Attr, Attrs, DType, Tensor};

use super::{Conversion, Outcome};

/// Never part of the standard, and gone from runtimes after opset 9.
#[rustfmt::skip]
const EXPERIMENTAL: [&str; 9] = [
    "Affine", "ConstantFill", "Crop", "DynamicSlice", "GivenTensorFill", "ImageScaler", "ParametricSoftplus", "Scale",
    "ScaledTanh",
];

const COORDINATES: &str = "coordinate_transformation_mode";

pub fn take(cx: &mut Conversion<'_>, opset: i64) -> Outcome {
    let op = cx.node.op.clone();
    let attrs = &mut cx.node.attrs;
    match (opset, &*op) {
        (9, "BatchNormalization") if attrs.remove("spatial") == Some(Attr::Int(0)) => {
            return Err("it has statistics for each position".into());
        }
        (9, "Scan") => return Err("it scans a batch".into()),
        (9, "Upsample") => cx.move_list("scales", 1),
        (10, "Dropout") => cx.drop_other_results("mask of floats")?,
        (10, "Slice") => (1..).zip(["starts", "ends", "axes"]).for_each(|(at, name)| cx.move_list(name, at)),
        (10, "TopK") => cx.move_list("k", 1),
        (10, "Upsample") => cx.node.op = "Resize".into(),
        (10, _) if EXPERIMENTAL.contains(&&*op) => return Err("it was an experimental op".into()),
        (11, "Clip") => cx.move_number("min", 1, f32::MIN).and_then(|()| cx.move_number("max", 2, f32::MAX))?,
        (11, "Pad") => {
            cx.move_list("pads", 1);
            cx.move_number("value", 2, 0.0)?;
        }
        (11, "Resize") => resize(cx)?,
        (11, "Scatter") => cx.node.op = "ScatterElements".into(),
        (12, "Dropout") => _ = attrs.remove("ratio"),
        (13, "Softmax" | "LogSoftmax" | "Hardmax") => softmax(cx)?,
        (13, "Squeeze" | "Unsqueeze" | "ReduceSum") => cx.move_list("axes", 1),
        (13, "Split") => cx.move_list("split", 1),
        (13, "Resize") => resize_without_placeholders(cx)?,
        (13, "Erf") | (28, "ReduceLogSum" | "ReduceLogSumExp") if cx.ty(0)?.dtype().is_integer() => {
            return Err("it works on integers".into());
        }
        (14, "BatchNormalization") if cx.node.outputs.len() > 1 => return Err("it is in training mode".into()),
        (16, "RoiAlign") => cx.node.attrs.set(COORDINATES, "output_half_pixel"),
        (18, "Split") if cx.node.input(1).is_none() => {
            cx.node.attrs.set("num_outputs", cx.node.outputs.len() as i64);
        }
        (18, _) if op.starts_with("Reduce") => cx.move_list("axes", 1),
        (20, "DFT") => {
            let axis = if let Some(Attr::Int(axis)) = cx.node.attrs.remove("axis") { axis } else { 1 };
            let axis = cx.graph.add_constant(&Tensor::from_ints(DType::I64, Vec::new(), &[axis]));
            cx.set_operand(2, axis);
        }
        (20, "GridSample") => {
            let mode = cx.node.attrs.str("mode").unwrap_or("linear").trim_start_matches("bi").to_string();
            cx.node.attrs.set("mode", mode);
        }
        (21, "GroupNormalization") => group_normalization(cx)?,
        (29, "HammingWindow") => {
            cx.node.attrs.set("alpha", 25.0f32 / 46.0);
            cx.node.attrs.set("beta", 21.0f32 / 46.0);
        }
        _ => {}
    }
    Ok(())
}

/// In opset 10, the nearest element lies below on an axis that grows, and above on one that shrinks.
fn resize(cx: &mut Conversion<'_>) -> Outcome {
    let (mut x, mut scales, roi) = (cx.operand(0)?, cx.operand(1)?, cx.floats(&[]));
    let known = cx.graph[scales].tensor().and_then(|scales| scales.to_floats());
    let has = |side: fn(&f64) -> bool| known.as_ref().is_none_or(|scales| scales.iter().any(side));
    let was_upsample = cx.node.location.origins().iter().all(|origin| &*origin.op == "Upsample");
    let shrinks = has(|&scale| scale < 1.0) && !was_upsample && cx.node.attrs.str("mode") == Some("nearest");
    cx.node.attrs.set(COORDINATES, "asymmetric");
    cx.node.attrs.set("nearest_mode", "floor");
    if shrinks && has(|&scale| scale > 1.0) {
        let one = cx.floats(&[1.0]);
        let growth = cx.add("Max", &[scales, one], Attrs::new());
        x = cx.add("Resize", &[x, roi, growth], cx.node.attrs.clone());
        scales = cx.add("Min", &[scales, one], Attrs::new());
    }
    if shrinks {
        cx.node.attrs.set("nearest_mode", "ceil");
    }
    cx.node.inputs = vec![Some(x), Some(roi), Some(scales)];
    Ok(())
}

fn resize_without_placeholders(cx: &mut Conversion<'_>) -> Outcome {
    for operand in cx.node.inputs.iter_mut().take(3).skip(1) {
        *operand = operand.filter(|&value| cx.graph[value].ty.element_count() != Some(0));
    }
    let attrs = &mut cx.node.attrs;
    if attrs.str(COORDINATES) == Some("tf_half_pixel_for_nn") {
        if (attrs.str("mode"), attrs.str("nearest_mode")) != (Some("nearest"), Some("floor")) {
            return Err("it uses `tf_half_pixel_for_nn`, and does not round down".into());
        }
        // The coordinates differ by a half, which the rounding makes up for.
        attrs.set(COORDINATES, "half_pixel");
        attrs.set("nearest_mode", "round_prefer_ceil");
    }
    Ok(())
}

/// These took all the axes from the given one on together.
fn softmax(cx: &mut Conversion<'_>) -> Outcome {
    let (x, ty, axis) = (cx.operand(0)?, cx.ty(0)?, cx.node.attrs.int("axis").unwrap_or(1));
    let later = inseam_ops::normalize_axis(axis, ty.rank()).map(|axis| &ty.dims()[axis + 1..]);
    if axis == -1 || later.is_ok_and(|later| later.iter().all(|length| length.is(1))) {
        return Ok(());
    }
    let (rows, op) = (cx.add("Flatten", &[x], Attrs::new().with("axis", axis)), cx.node.op.clone());
    let (y, shape) = (cx.add(&op, &[rows], Attrs::new()), cx.add("Shape", &[x], Attrs::new()));
    (cx.node.op, cx.node.inputs, cx.node.attrs) = ("Reshape".into(), vec![Some(y), Some(shape)], Attrs::new());
    Ok(())
}

/// The scale and the bias had a number for each group, and now have one for each channel.
fn group_normalization(cx: &mut Conversion<'_>) -> Outcome {
    let (x, groups) = (cx.operand(0)?, cx.node.attrs.int("num_groups").unwrap_or(1));
    let (groups, column, flat) = (cx.ints(&[groups]), cx.ints(&[-1, 1]), cx.ints(&[-1]));
    let channels = cx.add("Shape", &[x], Attrs::new().with("start", 1).with("end", 2));
    let size = cx.add("Div", &[channels, groups], Attrs::new());
    for position in [1, 2] {
        let by_group = cx.add("Reshape", &[cx.operand(position)?, column], Attrs::new());
        let repeated = cx.add("Expand", &[by_group, size], Attrs::new());
        let by_channel = cx.add("Reshape", &[repeated, flat], Attrs::new());
        cx.set_operand(position, by_channel);
    }
    Ok(())
}
