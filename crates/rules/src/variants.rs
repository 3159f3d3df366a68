//! Enumerates the choices in a pattern.

use crate::pattern::{OpPattern, Pattern, PatternKind};

/// Choices multiply, so only the first variants are listed.
const MAX_VARIANTS: usize = 256;

impl Pattern {
    /// Patterns without `or` and `|` that together match what this one does.
    pub(crate) fn variants(&self) -> Vec<Pattern> {
        match &self.kind {
            PatternKind::Either(choices) => choices.iter().flat_map(Pattern::variants).take(MAX_VARIANTS).collect(),
            PatternKind::Op(op) => op.variants().take(MAX_VARIANTS).collect(),
            _ => vec![self.clone()],
        }
    }

    /// The ops of a variant, outermost first.
    pub(crate) fn ops(&self) -> Vec<&OpPattern> {
        let PatternKind::Op(op) = &self.kind else { return Vec::new() };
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
            self.ops.iter().map(move |known| {
                let texts: Vec<&str> = operands.iter().map(|operand| &*operand.text).collect();
                let text = format!("{}({})", known.op, texts.join(", ")).into();
                let op = OpPattern { ops: vec![known.clone()], operands: operands.clone(), ..self.clone() };
                Pattern { kind: PatternKind::Op(Box::new(op)), text }
            })
        })
    }
}
