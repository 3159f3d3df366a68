//! The post-processing of SSD detectors: decodes boxes from anchors, and keeps the best.

use super::CUSTOM_OPTIONS;
use super::def::custom;
use super::meaning::MAX_GENERATED;
use super::prelude::*;
use super::routine::routine;
use super::suppression::{Corners, overlap};
use crate::flat::flex_numbers;

pub fn ops() -> Vec<OpDef> {
    vec![custom("custom.TFLite_Detection_PostProcess", 3..=3).means_all(|cx| {
        let detector = Detector::new(cx.node.bytes(CUSTOM_OPTIONS))?;
        let operands = cx.operands()?.into_iter().map(|x| cx.convert(x, F32)).collect::<Result<Vec<_>>>()?;
        routine(cx, &operands, move |types| detector.result_types(types), move |tensors| Ok(detector.run(tensors)))
    })]
}

#[derive(Clone, Copy)]
struct Detector {
    most: usize,
    classes_per_box: usize,
    /// If present, each class is suppressed on its own and keeps at most so many boxes.
    most_per_class: Option<usize>,
    classes: usize,
    least_score: f32,
    most_overlap: f32,
    /// Of y, x, height and width.
    scales: [f64; 4],
}

/// A box, by its anchor, taken for one class.
#[derive(Clone, Copy)]
struct Detection {
    anchor: usize,
    class: usize,
    score: f32,
}

impl Detector {
    fn new(options: &[u8]) -> Result<Detector> {
        let options = flex_numbers(options).ok_or_else(|| Undefined::Invalid("its options are damaged".into()))?;
        let number = |name: &str| options.float(name).unwrap_or(0.0);
        let per_class = options.float("detections_per_class").unwrap_or(100.0) as usize;
        let detector = Detector {
            most: number("max_detections") as usize,
            classes_per_box: number("max_classes_per_detection") as usize,
            most_per_class: (number("use_regular_nms") != 0.0).then_some(per_class),
            classes: number("num_classes") as usize,
            least_score: number("nms_score_threshold") as f32,
            most_overlap: number("nms_iou_threshold") as f32,
            scales: ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| f64::from(number(name) as f32)),
        };
        let in_range =
            (1..=MAX_GENERATED).contains(&detector.rows()) && (1..=MAX_GENERATED).contains(&detector.classes);
        require!(in_range, "its numbers of detections and classes are out of range");
        Ok(detector)
    }

    fn rows(&self) -> usize {
        self.most.saturating_mul(self.classes_per_box)
    }

    /// The operands are the encoded boxes, the scores with perhaps a background class first, and the anchors.
    fn result_types(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
        let fits = match (operands[0].dims(), operands[1].dims(), operands[2].dims()) {
            (
                [batch, boxes, Dim::Fixed(4..)],
                [scored_batch, scored, Dim::Fixed(columns)],
                [anchors, Dim::Fixed(4)],
            ) => {
                let counts_agree = boxes.may_equal(scored) && boxes.may_equal(anchors);
                let is_single = [batch, scored_batch].iter().all(|batch| batch.may_equal(&Dim::Fixed(1)));
                counts_agree && is_single && (self.classes..=self.classes + 1).contains(&(*columns as usize))
            }
            _ => false,
        };
        require!(fits, "its boxes, scores and anchors do not fit each other");
        let rows = self.rows();
        Ok([vec![1, rows, 4], vec![1, rows], vec![1, rows], vec![1]].map(|dims| TensorType::new(F32, dims)).to_vec())
    }

    /// The runtime may leave the unused rows of its results as it found them. Here they are zero.
    fn run(&self, operands: &[Tensor]) -> Vec<Tensor> {
        let (encodings, anchors) = (operands[0].values::<f32>(), operands[2].values::<Corners>());
        let decoded = encodings.chunks(operands[0].shape()[2]).zip(anchors.iter());
        let boxes: Vec<Corners> = decoded.map(|(encoding, anchor)| self.decode(encoding, anchor)).collect();
        let (scores, columns) = (operands[1].values::<f32>(), operands[1].shape()[2]);
        let at =
            |anchor, class| Detection { anchor, class, score: scores[(anchor + 1) * columns - self.classes + class] };
        let (groups, stride) = match self.most_per_class {
            Some(most) => (self.by_class(&boxes, &at, most), 1),
            None => (self.by_best_class(&boxes, &at), self.classes_per_box),
        };
        let rows = self.rows();
        let (mut corners, mut classes, mut best) = (vec![[0.0; 4]; rows], vec![0f32; rows], vec![0f32; rows]);
        for (first, group) in (0..).step_by(stride).zip(&groups) {
            for (row, found) in (first..).zip(group) {
                (corners[row], classes[row], best[row]) = (boxes[found.anchor], found.class as f32, found.score);
            }
        }
        vec![
            Tensor::from_vec(F32, vec![1, rows, 4], corners),
            Tensor::from_vec(F32, vec![1, rows], classes),
            Tensor::from_vec(F32, vec![1, rows], best),
            Tensor::from_vec(F32, vec![1], vec![groups.len() as f32]),
        ]
    }

    /// An anchor is a centre and a size. An encoding shifts the one and stretches the other.
    fn decode(&self, encoding: &[f32], anchor: &[f32; 4]) -> Corners {
        let (unscaled, anchor) = (|at: usize| f64::from(encoding[at]) / self.scales[at], anchor.map(f64::from));
        let [y, x] = [0, 1].map(|axis| (unscaled(axis) * anchor[axis + 2] + anchor[axis]) as f32);
        let [height, width] = [2, 3].map(|at| (0.5 * unscaled(at).exp() * anchor[at]) as f32);
        [y - height, x - width, y + height, x + width]
    }

    fn by_class(&self, boxes: &[Corners], at: &dyn Fn(usize, usize) -> Detection, most: usize) -> Vec<Vec<Detection>> {
        let of_class =
            |class| self.suppress(boxes, (0..boxes.len()).map(|anchor| at(anchor, class)), most.min(self.most));
        ranked((0..self.classes).flat_map(of_class)).into_iter().take(self.most).map(|found| vec![found]).collect()
    }

    fn by_best_class(&self, boxes: &[Corners], at: &dyn Fn(usize, usize) -> Detection) -> Vec<Vec<Detection>> {
        let classes = |anchor| (0..self.classes).map(move |class| at(anchor, class));
        let best = |anchor| classes(anchor).reduce(|best, next| if next.score > best.score { next } else { best });
        let kept = self.suppress(boxes, (0..boxes.len()).filter_map(best), self.most);
        kept.iter()
            .map(|found| ranked(classes(found.anchor)).into_iter().take(self.classes_per_box).collect())
            .collect()
    }

    fn suppress(&self, boxes: &[Corners], candidates: impl Iterator<Item = Detection>, most: usize) -> Vec<Detection> {
        let mut kept: Vec<Detection> = Vec::new();
        for candidate in ranked(candidates.filter(|candidate| candidate.score >= self.least_score)) {
            let hides = |other: &Detection| overlap(&boxes[other.anchor], &boxes[candidate.anchor]) > self.most_overlap;
            if kept.len() < most && !kept.iter().any(hides) {
                kept.push(candidate);
            }
        }
        kept
    }
}

/// By falling score. Ties keep their order.
fn ranked(detections: impl Iterator<Item = Detection>) -> Vec<Detection> {
    let mut ranked = Vec::from_iter(detections);
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    ranked
}
