//! The tables that single out forms of ops, patterns and quantized units.

use inseam_expr::Type;
use inseam_ir::did_you_mean;
use toml::Spanned;

use super::Layer;
use crate::error::Result;
use crate::file::{self, File};
use crate::patterns::{Outcome, Written};
use crate::special::{Effect, Reason, Snippet, SpecialCase};
use crate::units::{Quantization, Unit};

impl Layer<'_> {
    pub(super) fn cases(&mut self, file: &File) -> Result<()> {
        for dropped in &file.without {
            let (cases, name) = (&mut self.target.cases, dropped.get_ref());
            let patterns = &mut self.target.patterns.written;
            let count = cases.extract_if(.., |case| case.name.as_ref() == Some(name)).count()
                + patterns.extract_if(.., |pattern| *pattern.name == **name).count();
            if count == 0 {
                let known = cases.iter().filter_map(|case| case.name.as_deref());
                let hint = did_you_mean(name, known.chain(patterns.iter().map(|pattern| &*pattern.name)));
                return Err(self.place(dropped).error(format!("no inherited form is named `{name}`{hint}")));
            }
        }
        for (effect, cases) in [
            (Effect::Absorb, &file.absorb),
            (Effect::Refuse, &file.refuse),
            (Effect::Miscomputed, &file.miscomputed),
            (Effect::Fatal, &file.fatal),
            (Effect::Unloadable, &file.unloadable),
            (Effect::UnloadableInBody, &file.unloadable_in_body),
            (Effect::Warn, &file.warn),
        ] {
            for case in cases {
                let case = self.case(effect, case)?;
                self.target.cases.push(case);
            }
        }
        Ok(())
    }

    fn case(&mut self, effect: Effect, written: &Spanned<file::SpecialCaseTable>) -> Result<SpecialCase> {
        let case = written.get_ref();
        if case.any_operands && effect != Effect::Absorb {
            return Err(self.place(written).error("`any_operands` belongs in an `[[absorb]]` table"));
        }
        if case.whole_unit && !matches!(effect, Effect::Refuse | Effect::Fatal) {
            return Err(self.place(written).error("`whole_unit` belongs in a `[[refuse]]` or a `[[fatal]]` table"));
        }
        let ops = case.ops.as_deref().map(|ops| self.ops(ops));
        let definitions = &self.target.definitions;
        let reason = match &case.reason {
            Some(text) => Reason::parse(text.get_ref(), definitions, &self.place(text))?,
            None if effect == Effect::Absorb => Reason::default(),
            None => return Err(self.place(written).error("the key `reason` is missing")),
        };
        let (when, unless) = (self.condition(&case.when)?, self.condition(&case.unless)?);
        Ok(SpecialCase {
            name: case.name.clone(),
            effect,
            ops,
            looks_around: when.iter().chain(&unless).any(|condition| condition.expr.looks_around()),
            when,
            unless,
            any_operands: case.any_operands,
            whole_unit: case.whole_unit,
            kind: case.kind,
            reason,
        })
    }

    pub(super) fn patterns(&mut self, file: &File) -> Result<()> {
        let rewrites = file.rewrite.iter().map(|table| (&table.name, &table.rule, None));
        let fusions = file.fuse.iter().map(|table| (&table.name, &table.rule, Some(table)));
        for (name, rule, fusion) in rewrites.chain(fusions) {
            let (outcome, reason) = (fusion.map(|it| it.verdict), fusion.and_then(|it| it.reason.clone()));
            let (name, text, place) = (name.as_str().into(), rule.get_ref().clone(), self.place(rule));
            if reason.is_none() && outcome.is_some_and(|outcome| outcome != Outcome::Accepted) {
                return Err(place.error("the key `reason` is missing"));
            }
            self.target.patterns.written.push(Written {
                name,
                text,
                place,
                outcome,
                reason: reason.unwrap_or_default(),
                forms_inner_results: fusion.and_then(|it| it.inner_results).unwrap_or(true),
            });
        }
        Ok(())
    }

    pub(super) fn units(&mut self, file: &File) -> Result<()> {
        if let Some(written) = &file.quantization {
            let (text, definitions) = (&written.element, &self.target.definitions);
            self.target.units.quantization = Some(Quantization {
                element: Snippet::parse(text.get_ref(), Type::Element, definitions, self.place(text))?,
                idle: self.condition(&written.idle)?,
                dequantize: self.ops(std::slice::from_ref(&written.dequantize)),
                quantize: self.ops(std::slice::from_ref(&written.quantize)),
                clamps: self.ops(&written.clamps),
                integer_ops: self.ops(&written.integer_ops),
            });
        }
        for written in &file.unit {
            let unit = Unit { plain: written.plain.clone(), when: self.condition(&written.when)? };
            if let (None, Some(op)) = (&self.target.units.quantization, written.ops.first()) {
                return Err(self.place(op).error("a `[[unit]]` needs a `[quantization]` table"));
            }
            for op in self.ops(&written.ops) {
                self.target.units.by_op.insert(op, unit.clone());
            }
        }
        Ok(())
    }
}
