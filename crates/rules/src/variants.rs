//! Spells out the choices in a pattern.

use crate::pattern::{OpPattern, Pattern, Shape};

/// Choices multiply, so only the first variants are listed.
const MAX_VARIANTS: usize = 256;

impl Pattern {
    /// Patterns without `or` and `|` that together match what this one does.
    pub(crate) fn variants(&self) -> Vec<Pattern> {
        match &self.shape {
            Shape::Either(choices) => choices.iter().flat_map(Pattern::variants).take(MAX_VARIANTS).collect(),
            Shape::Op(op) => op.variants().take(MAX_VARIANTS).collect(),
            _ => vec![self.clone()],
        }
    }

    /// The ops of a variant, outermost first.
    pub(crate) fn ops(&self) -> Vec<&OpPattern> {
        let Shape::Op(op) = &self.shape else { return Vec::new() };
        [&**op].into_iter().chain(op.operands.iter().flat_map(Pattern::ops)).collect()
    }
}

impl OpPattern {
    fn variants(&self) -> impl Iterator<Item = Pattern> {
        let mut lists = vec![Vec::new()];
        for choices in self.operands.iter().map(Pattern::variants) {
            let longer = lists
                .iter()
                .flat_map(|list| choices.iter().map(|last| [&list[..], std::slice::from_ref(last)].concat()));
            lists = longer.take(MAX_VARIANTS).collect();
        }
        lists.into_iter().flat_map(move |operands: Vec<Pattern>| {
            self.ops.iter().map(move |form| {
                let texts: Vec<&str> = operands.iter().map(|operand| &*operand.text).collect();
                let text = format!("{}({})", form.op, texts.join(", ")).into();
                let op = OpPattern { ops: vec![form.clone()], operands: operands.clone(), ..self.clone() };
                Pattern { shape: Shape::Op(Box::new(op)), text }
            })
        })
    }
}
