//! Expansions that are written as `expand` rules: those of `elementwise.rules`, and a user's own.

use std::sync::LazyLock;

use inseam_rules::{Core, NoMatch, Role, Rule, RuleSet};

use super::declined::Declined;
use super::prelude::*;
use super::{Builder, Expansion, Shapes};

/// They are part of the legalizer, which needs them whatever rules a caller loads.
pub(super) static BUILT_IN: LazyLock<RuleSet> = LazyLock::new(|| {
    let mut rules = RuleSet::default();
    rules.add_file("elementwise.rules", include_str!("elementwise.rules"), &Core).expect("a test reads the file");
    rules
});

pub(super) fn expansions(rules: &RuleSet) -> impl Iterator<Item = Expansion<'_>> {
    rules.iter().filter(|rule| rule.role() == Role::Expand).map(|rule| Expansion {
        name: rule.name(),
        mechanism: crate::legalize::EXPAND,
        shapes: Shapes::Any,
        variants: 1,
        build: Builder::Rule(rule),
    })
}

pub(super) fn build(cx: &mut Expander<'_>, rule: &Rule) -> Built {
    is_for(rule.expands(cx.op))?;
    cx.exactness = rule.exactness();
    rule.expand(cx.program.to_mut(), cx.op, cx.args, cx.ty).map_err(|reason| match reason {
        NoMatch::Guard(condition) | NoMatch::Unknown(condition) => Declined::Needs(format!("`{condition}`").into()),
        NoMatch::Pattern(pattern) => Declined::Needs(format!("an operand that matches `{pattern}`").into()),
        NoMatch::Undefined { why, .. } => why.into(),
        other => Declined::Needs(format!("another form of the op: {other}").into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_rule_passes_its_check() {
        let problems = BUILT_IN.iter().flat_map(|rule| inseam_rules::check(rule, &BUILT_IN, &Core).problems);
        let problems = Vec::from_iter(problems.map(|problem| problem.to_string()));
        assert!(problems.is_empty(), "{}", problems.join("\n\n"));
    }
}
