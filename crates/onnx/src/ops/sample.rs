//! Ops that read images at computed coordinates, or spread values over them.

use inseam_ir::row_major_strides;

use super::prelude::*;
use super::routine::routine;

pub fn ops(opset: i64) -> Vec<OpDef> {
    let grid_sample = |name, since, mode| {
        let def = op(name, since, 2..=2).attr("mode", mode).attr("padding_mode", "zeros").attr("align_corners", 0);
        def.means(sample).estimates(|cx| {
            let (_, grid) = cx.operand_type(1).ok()?.dims().split_last()?;
            Some([same_shape(cx)?.get(..2)?, grid.get(1..)?].concat())
        })
    };
    vec![
        grid_sample("GridSample", 16, if opset >= 20 { "linear" } else { "bilinear" }),
        grid_sample("com.microsoft.GridSample", 1, "bilinear"),
        op("AffineGrid", 20, 2..=2).attr("align_corners", 0).means(affine_grid),
        op("RoiAlign", 10, 3..=3)
            .attr("mode", "avg")
            .attr("output_height", 1)
            .attr("output_width", 1)
            .attr("sampling_ratio", 0)
            .attr("spatial_scale", 1.0)
            .when(opset >= 16, |def| def.attr("coordinate_transformation_mode", "half_pixel"))
            .means(regions),
        op("Col2Im", 18, 3..=3).lists(&["dilations", "pads", "strides"]).means(fold_columns),
    ]
}

/// A position along one axis, and its weight.
type Tap = (Val, Val);

fn sample(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, grid) = (cx.wide(0)?, cx.wide(1)?);
    let (dims, last) = (cx.dims(x), normalize_axis(-1, cx.rank(grid))?);
    require!(
        (3..=5).contains(&dims.len()) && cx.rank(grid) == dims.len(),
        "{} is no grid for {}",
        cx.ty(grid),
        cx.ty(x)
    );
    let zero = cx.constant(Tensor::filled(I64, Vec::new(), 0.0));
    let mut corners: Vec<Tap> = vec![(zero, cx.scalar_like(grid, 1.0)?)];
    for (axis, length) in dims[2..].iter().enumerate() {
        let (length, coordinates) = (fixed(length)? as f64, cx.element_at(grid, last, last - 2 - axis)?);
        let taps = taps(cx, coordinates, length)?;
        let pairs = corners.iter().flat_map(|&corner| taps.iter().map(move |&tap| (corner, tap)));
        let extended = pairs.map(|((row, share), (at, weight))| {
            Ok((cx.mul(row, length).and_then(|start| cx.add(start, at))?, cx.mul(share, weight)?))
        });
        corners = extended.collect::<Result<_>>()?;
    }
    let (pixels, dtype) = (cx.reshape(x, [dims[0].clone(), dims[1].clone(), Dim::product(&dims[2..])])?, cx.dtype(x));
    require!(dtype.is_float(), "{dtype} cannot be interpolated");
    let mut sum = cx.scalar_like(x, 0.0)?;
    for (positions, weights) in corners {
        let picked = cx.emit(Op::Gather { axis: 2, batch_dims: 1 }, &[pixels, positions])?;
        let weights = cx.cast(weights, dtype).and_then(|weights| cx.unsqueeze(weights, 1))?;
        sum = cx.mul(picked, weights).and_then(|term| cx.add(sum, term))?;
    }
    cx.narrow(sum)
}

/// The neighbours of coordinates that run from −1 to 1 over an axis.
fn taps(cx: &mut Lowering<'_>, coordinates: Val, length: f64) -> Result<Vec<Tap>> {
    let margin = if cx.flag("align_corners") { 0.0 } else { 0.5 };
    let span = length - 1.0 + 2.0 * margin;
    let at = cx.add(coordinates, 1.0).and_then(|at| cx.mul(at, span / 2.0)).and_then(|at| cx.sub(at, margin))?;
    let offsets = match cx.word("mode") {
        "nearest" => 0..1,
        "linear" | "bilinear" => 0..2,
        "cubic" | "bicubic" => -1..3,
        other => unsupported!("the mode `{other}`"),
    };
    let count = offsets.len();
    let base = cx.unary(if count == 1 { Unary::Round } else { Unary::Floor }, at)?;
    let tap = |offset: i32| {
        let mut place = cx.add(base, f64::from(offset))?;
        let distance = cx.sub(at, place).and_then(|gap| cx.unary(Unary::Abs, gap))?;
        let coefficients: &[f64] = match (count, offset) {
            (1, _) => &[1.0],
            (2, _) => &[-1.0, 1.0],
            (_, 0 | 1) => &[1.25, -2.25, 0.0, 1.0],
            _ => &[-0.75, 3.75, -6.0, 3.0],
        };
        let first = cx.scalar_like(at, coefficients[0])?;
        let mut weight = coefficients[1..]
            .iter()
            .try_fold(first, |sum, &next| cx.mul(distance, sum).and_then(|sum| cx.add(sum, next)))?;
        if cx.word("padding_mode") == "reflection" && span > 0.0 {
            let phase = cx.add(place, margin).and_then(|place| cx.apply(Binary::FloorMod, place, 2.0 * span))?;
            let from_end = cx.sub(phase, span).and_then(|gap| cx.unary(Unary::Abs, gap))?;
            place = cx.unary(Unary::Neg, from_end).and_then(|back| cx.add(back, span - margin))?;
        }
        let inside = cx.unary(Unary::Clamp { low: 0.0, high: (length - 1.0).max(0.0) as f32 }, place)?;
        match cx.word("padding_mode") {
            "zeros" => {
                weight = cx.binary(Binary::Equal, inside, place).and_then(|is_in| cx.select(is_in, weight, 0.0))?
            }
            "border" | "reflection" => {}
            other => unsupported!("the padding `{other}`"),
        }
        // A NaN would become a position that stops the runtime.
        let (is_number, first) = (cx.binary(Binary::Equal, inside, inside)?, cx.scalar_like(inside, 0.0)?);
        let inside = cx.emit(Op::Select, &[is_number, inside, first])?;
        Ok((cx.cast(inside, I64)?, cx.broadcast(weight, cx.dims(at))?))
    };
    offsets.map(tap).collect()
}

/// The coordinates of each position of a block, in row-major order.
fn block(lengths: &[i64]) -> Result<impl Iterator<Item = Vec<i64>> + Clone + use<>> {
    let count = lengths.iter().try_fold(1, |count, &length| generated(generated(length)?.saturating_mul(count)))?;
    let lengths = Vec::from_iter(lengths.iter().map(|&length| length as usize));
    let strides = row_major_strides(&lengths);
    Ok((0..count as usize)
        .map(move |at| strides.iter().zip(&lengths).map(|(step, n)| (at / step % n) as i64).collect()))
}

fn affine_grid(cx: &mut Lowering<'_>) -> Result<Val> {
    let (matrices, size) = (cx.wide(0)?, cx.operand_ints(1)?);
    require!(size.len() > 2, "{size:?} is not the shape of images");
    let (lengths, margin) = (&size[2..], if cx.flag("align_corners") { 0.0 } else { 0.5 });
    if cx.flag("align_corners") && lengths.contains(&1) {
        unsupported!("aligning the corners of a single row, on which runtimes differ");
    }
    generated(lengths.iter().fold(lengths.len() as i64 + 1, |count, &length| count.saturating_mul(length)))?;
    let coordinate =
        |(at, &n): (i64, &i64)| (at as f64 + margin) * 2.0 / (n as f64 - 1.0 + 2.0 * margin).max(1.0) - 1.0;
    let points = block(lengths)?.flat_map(|point| point.into_iter().zip(lengths).rev().map(coordinate).chain([1.0]));
    let (points, width, dtype) = (Vec::from_iter(points), lengths.len() + 1, cx.dtype(matrices));
    let points = cx.constant(Tensor::from_floats(dtype, vec![points.len() / width, width], &points));
    let grid = cx.matmul(points, matrices, true)?;
    cx.reshape(grid, [&size[..1], lengths, &[lengths.len() as i64]].concat()).and_then(|grid| cx.narrow(grid))
}

/// Adds each column's block into an image.
fn fold_columns(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, image, sizes) = (cx.operand(0)?, cx.operand_ints(1)?, cx.operand_ints(2)?);
    let ([batch, rows, _], count) = (cx.dims_of(x)?, image.len());
    require!(sizes.len() == count, "the block {sizes:?} does not fit the image {image:?}");
    let listed = |name: &str, at: usize, least: i64| generated(cx.ints(name).get(at).map_or(least, |&n| n.max(least)));
    let mut axes = Vec::new();
    for (at, (&length, &size)) in image.iter().zip(&sizes).enumerate() {
        let (stride, dilation) = (listed("strides", at, 1)?, listed("dilations", at, 1)?);
        let (before, after) = (listed("pads", at, 0)?, listed("pads", at + count, 0)?);
        axes.push((
            inseam_ops::WindowAxis { size: generated(size)?, stride, dilation, before, after },
            generated(length)?,
        ));
    }
    let steps =
        axes.iter().map(|(axis, length)| fixed(&axis.positions(&(*length).into()))).collect::<Result<Vec<_>>>()?;
    let (area, taps) = (block(&image)?.count() as i64, block(&sizes)?.count() as i64);
    // What falls into the padding is added to one more pixel, which is cut off.
    let target = |point: Vec<i64>| {
        let within = axes.iter().enumerate().try_fold(0, |row, (at, (axis, length))| {
            let place = point[at] * axis.dilation + point[count + at] * axis.stride - axis.before;
            (0..*length).contains(&place).then_some(row * length + place)
        });
        within.unwrap_or(area)
    };
    let targets = Vec::from_iter(block(&[sizes, steps].concat())?.map(target));
    let (channels, targets, total) = (divided(&rows, taps)?, cx.int_list(&targets), targets.len());
    let (planes, targets) = (batch.clone() * channels.clone(), cx.unsqueeze(targets, 1)?);
    let updates = cx.reshape(x, [planes.clone(), total.into()]).and_then(|x| cx.transpose(x, &[1, 0]))?;
    let zeros = cx.scalar_like(x, 0.0).and_then(|zero| cx.broadcast(zero, vec![(area + 1).into(), planes]))?;
    let sums = cx.emit(Op::ScatterNd { combine: Some(Binary::Add) }, &[zeros, targets, updates])?;
    let sums = cx.slice_axis(sums, 0, SliceAxis::range(0, area)).and_then(|sums| cx.transpose(sums, &[1, 0]))?;
    cx.reshape(sums, [batch, channels].into_iter().chain(image.into_iter().map(Dim::Fixed)))
}

/// The positions on either side of a sample, with their weights.
type Neighbours = [(usize, f64); 2];

/// How regions are pooled. How many samples that takes can depend on their sizes, so it is a routine.
struct Alignment {
    takes_max: bool,
    samples: i64,
    scale: f64,
    is_centered: bool,
}

fn regions(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, boxes, images) = (cx.operand(0)?, cx.operand(1)?, cx.operand(2)?);
    let ([_, channels, _, _], [count, corners]) = (cx.dims_of(x)?, cx.dims_of(boxes)?);
    require!(corners.may_equal(&4.into()) && cx.dtype(x).is_float(), "{} are no regions of {}", cx.ty(boxes), cx.ty(x));
    let dims = vec![count, channels, cx.count("output_height")?.into(), cx.count("output_width")?.into()];
    let alignment = Alignment {
        takes_max: cx.word("mode") == "max",
        samples: generated(cx.int("sampling_ratio"))?,
        scale: cx.float("spatial_scale"),
        is_centered: cx.word("coordinate_transformation_mode") == "half_pixel",
    };
    let like = cx.scalar_like(x, 0.0).and_then(|zero| cx.broadcast(zero, dims))?;
    routine(cx, "RoiAlign", &[like, x, boxes, images], move |operands| alignment.pool(operands))
}

impl Alignment {
    /// The samples of each bin along an axis.
    fn bins(&self, [start, end]: [f64; 2], bins: usize, length: usize) -> Result<Vec<Vec<Neighbours>>> {
        let [start, end] = [start, end].map(|at| at * self.scale - if self.is_centered { 0.5 } else { 0.0 });
        let width = if self.is_centered { end - start } else { (end - start).max(1.0) } / bins as f64;
        let samples = if self.samples > 0 { self.samples } else { width.ceil().max(0.0) as i64 };
        if samples > 1 << 12 || length == 0 {
            unsupported!("{samples} samples in a bin, on an axis of length {length}");
        }
        let neighbours = |at: f64| {
            let (counts, at) = (f64::from((-1.0..=length as f64).contains(&at)), at.clamp(0.0, (length - 1) as f64));
            [(at as usize, counts * (1.0 - at.fract())), ((at as usize + 1).min(length - 1), counts * at.fract())]
        };
        let place = |bin: usize, sample: i64| start + width * (bin as f64 + (sample as f64 + 0.5) / samples as f64);
        Ok((0..bins).map(|bin| (0..samples).map(|sample| neighbours(place(bin, sample))).collect()).collect())
    }

    fn pool(&self, operands: &[Tensor]) -> Result<Tensor> {
        let (like, shape) = (&operands[0], operands[1].shape());
        let [pixels, boxes, images] = [1, 2, 3].map(|position| operands[position].to_floats().unwrap_or_default());
        require!(images.len() * 4 == boxes.len(), "each region needs an image");
        let mut pooled = Vec::with_capacity(like.element_count());
        for (corners, image) in boxes.chunks(4).zip(images) {
            require!((0.0..shape[0] as f64).contains(&image), "there is no image {image}");
            let rows = self.bins([corners[1], corners[3]], like.shape()[2], shape[2])?;
            let columns = self.bins([corners[0], corners[2]], like.shape()[3], shape[3])?;
            for plane in pixels.chunks(shape[2] * shape[3]).skip(image as usize * shape[1]).take(shape[1]) {
                for (ys, xs) in rows.iter().flat_map(|ys| columns.iter().map(move |xs| (ys, xs))) {
                    let terms = ys
                        .iter()
                        .flatten()
                        .flat_map(|&(y, a)| xs.iter().flatten().map(move |&(x, b)| a * b * plane[y * shape[3] + x]));
                    let count = (ys.len() * xs.len()).max(1) as f64;
                    pooled.push(if self.takes_max {
                        terms.reduce(f64::max).unwrap_or(0.0)
                    } else {
                        terms.sum::<f64>() / count
                    });
                }
            }
        }
        Ok(Tensor::from_floats(like.dtype(), like.shape().to_vec(), &pooled))
    }
}
