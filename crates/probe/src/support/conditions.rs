//! The conditions that may explain why a device refuses some forms of an op.

use std::collections::HashSet;

use inseam_expr::Value;
use inseam_ir::{Attr, Attrs};
use inseam_targets::RefusalKind as Kind;
use inseam_targets::{Measure, Measured};

/// Two bounds this close are taken for one, and the rounder is written.
const NEARNESS: f64 = 1.01;

/// A condition as a target file states it.
#[derive(Clone, Debug)]
pub struct Condition {
    pub text: String,
    pub words: String,
    pub kind: Kind,
    /// For each case.
    pub holds: Vec<bool>,
}

/// An expression about a node. Its words are a noun, or else what is the case if it is true and if it is false.
struct Feature {
    text: String,
    words: [String; 2],
    kind: Kind,
}

fn quantity(kind: Kind, text: String, noun: String) -> Feature {
    Feature { text, words: [noun, String::new()], kind }
}

fn fact(kind: Kind, text: String, subject: &str, [is, is_not]: [&str; 2]) -> Feature {
    Feature { text, words: [is, is_not].map(|predicate| format!("{subject} {predicate}")), kind }
}

/// All that tell some of the nodes from others. Those that explain a refusal more plainly come first.
pub fn conditions(attrs: &Attrs, operands: usize, nodes: &[Measured<'_>]) -> Vec<Condition> {
    let mut seen = HashSet::new();
    let all = features(attrs, operands).into_iter().flat_map(|feature| {
        let measure = Measure::parse(&feature.text).ok();
        feature.conditions(&Vec::from_iter(measure.iter().flat_map(|it| nodes.iter().map(|node| node.value(it)))))
    });
    all.filter(|it| it.holds.contains(&true) && it.holds.contains(&false) && seen.insert(it.holds.clone())).collect()
}

fn features(attrs: &Attrs, operands: usize) -> Vec<Feature> {
    let names = ["x", "y", "z", "inputs[3]"].into_iter().take(operands).zip(0..);
    let operands = Vec::from_iter(names.map(|(name, position)| (name, format!("operand {position}"))));
    let tensors = [&operands[..], &[("out", "the result".to_owned())]].concat();
    let mut all = Vec::new();
    for (t, noun) in &operands {
        all.push(fact(Kind::Other, format!("present({t})"), noun, ["is present", "is absent"]));
        all.push(fact(Kind::NotConstant, format!("is_const({t})"), noun, ["is constant", "is not constant"]));
    }
    all.extend(type_features(&tensors));
    all.extend(attrs.iter().filter_map(|(name, value)| attr_feature(name, value)));
    all.push(quantity(Kind::Other, "len(inputs)".into(), "the number of operands".into()));
    all.extend(
        tensors.iter().map(|(t, noun)| quantity(Kind::Rank, format!("rank({t})"), format!("the rank of {noun}"))),
    );
    for (t, noun) in &operands {
        let list = |test: &str| format!("is_integer({t}) and not is_quantized({t}) and {test}");
        let (has_negative, is_ones) = (format!("min(values({t})) < 0"), format!("any(n != 1 for n in values({t}))"));
        all.push(fact(Kind::Attribute, list(&has_negative), noun, ["holds a negative number", ""]));
        all.push(fact(Kind::Attribute, list(&is_ones), noun, ["holds a number other than 1", ""]));
        all.push(fact(Kind::Shape, format!("count({t}) == 1"), noun, ["has one element", "has several elements"]));
    }
    let counts = Vec::from_iter(attrs.iter().filter(|(_, value)| matches!(value, Attr::Int(_))).map(|(name, _)| name));
    for (a, b) in counts.iter().flat_map(|a| counts.iter().map(move |b| (a, b))).filter(|(a, b)| a != b) {
        all.push(fact(Kind::Attribute, format!("{a} > {b}"), a, [&format!("exceeds {b}"), ""]));
    }
    let pair = "operands 0 and 1";
    all.push(fact(Kind::Shape, "shape(x) == shape(y)".into(), pair, ["have one shape", "differ in shape"]));
    all.push(fact(Kind::Shape, "shape(x) == shape(out)".into(), "operand 0", ["", "differs in shape from the result"]));
    all.push(fact(Kind::Shape, "rank(x) > 2 and shape(x)[0] > 1".into(), "there is", ["a batch", ""]));
    for (axis, noun) in [(0, "first"), (-1, "last")] {
        let text = format!("rank(x) == rank(out) and shape(x)[{axis}] != shape(out)[{axis}]");
        all.push(fact(Kind::Shape, text, &format!("the {noun} axis"), ["changes", ""]));
    }
    all
}

fn type_features(tensors: &[(&str, String)]) -> Vec<Feature> {
    let mut all = Vec::new();
    for (t, noun) in tensors {
        all.push(fact(Kind::Type, format!("is_quantized({t})"), noun, ["is quantized", "is not quantized"]));
        all.push(quantity(Kind::Type, format!("dtype({t})"), noun.clone()));
        all.push(fact(Kind::Type, format!("per_axis({t})"), noun, ["has scales along an axis", ""]));
    }
    let alike = "all(same_element(t, out) for t in inputs + outputs if present(t) and is_quantized(t))";
    all.push(fact(Kind::Type, alike.into(), "the tensors", ["", "are not all quantized alike"]));
    for (t, noun) in tensors {
        all.push(fact(Kind::Type, format!("dtype({t}) == dtype(out)"), noun, ["", "is not stored as the result is"]));
        all.push(fact(Kind::Type, format!("zero_point({t}) == 0"), noun, ["", "has a zero point other than 0"]));
        let ratio = format!("the scale of {noun} over that of the result");
        all.push(quantity(Kind::Type, format!("scale({t}) / scale(out)"), ratio));
    }
    let product = "the product of the operands' scales over that of the result";
    all.push(quantity(Kind::Type, "scale(x) * max(scales(y)) / scale(out)".into(), product.into()));
    all
}

fn attr_feature(name: &str, default: &Attr) -> Option<Feature> {
    match default {
        Attr::Bool(_) => Some(fact(Kind::Attribute, name.into(), name, ["is set", "is not set"])),
        Attr::Int(_) | Attr::Float(_) | Attr::Str(_) => Some(quantity(Kind::Attribute, name.into(), name.into())),
        Attr::Ints(_) => Some(quantity(Kind::Attribute, format!("max({name})"), format!("the greatest of {name}"))),
        _ => None,
    }
}

impl Feature {
    fn conditions(&self, values: &[Value]) -> Vec<Condition> {
        let condition = |text: String, words: String, test: &dyn Fn(&Value) -> bool| Condition {
            text,
            words,
            kind: self.kind,
            holds: values.iter().map(test).collect(),
        };
        let (Feature { text, words: [noun, opposite], .. }, mut all) = (self, Vec::new());
        // A fact that has no words for one of its sides is no reason on that side.
        for (truth, words) in [(true, noun), (false, opposite)].into_iter().filter(|(_, it)| !it.ends_with(' ')) {
            let text = if truth { text.clone() } else { negated(text) };
            all.push(condition(text, words.clone(), &|value| value.truth() == Some(truth)));
        }
        for value in values.iter().filter(|value| matches!(value, Value::Str(_) | Value::Element(_))) {
            let written = if let Value::Str(word) = value { format!("'{word}'") } else { value.to_string() };
            if all.iter().all(|known| !known.text.ends_with(&format!(" {written}"))) {
                all.push(condition(format!("{text} == {written}"), format!("{noun} is {value}"), &|own| own == value));
            }
        }
        let mut numbers = Vec::from_iter(values.iter().filter_map(Value::number));
        numbers.sort_by(f64::total_cmp);
        numbers.dedup();
        for &[low, high] in numbers.array_windows() {
            // What was not tried counts as refused, unless the limit is plainly the rounder of two close numbers.
            let is_rounder = |a: f64, b: f64| high < low * NEARNESS && a.to_string().len() < b.to_string().len();
            let above = if is_rounder(high, low) { (">=", "at least", high) } else { (">", "over", low) };
            let below = if is_rounder(low, high) { ("<=", "at most", low) } else { ("<", "under", high) };
            for ((sign, words, bound), is_above) in [(above, true), (below, false)] {
                let test = |value: &Value| value.number().is_some_and(|number| (number > low) == is_above);
                all.push(condition(format!("{text} {sign} {bound}"), format!("{noun} is {words} {bound}"), &test));
            }
        }
        all
    }
}

/// Only for facts without `and`.
fn negated(text: &str) -> String {
    if text.contains(" == ") { text.replace(" == ", " != ") } else { format!("not {text}") }
}
