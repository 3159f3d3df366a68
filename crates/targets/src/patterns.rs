//! The patterns of several ops that a runtime rewrites, or that a device takes as one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use inseam_expr::Scope;
use inseam_ir::Name;
use inseam_ops::Dialect;
use inseam_rules::RuntimePattern;
use serde::Deserialize;

use crate::error::{Place, Result};
use crate::special::fault;
use crate::subject::OPSET_NAME;
use crate::{RefusalKind, Verdict};

/// What becomes of the ops of a fused pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Accepted,
    Miscomputed,
    Fatal,
}

#[derive(Clone, Debug)]
pub struct Written {
    pub name: Name,
    pub text: String,
    pub place: Place,
    /// `None` is a rewrite.
    pub outcome: Option<Outcome>,
    pub reason: String,
    pub forms_inner_results: bool,
}

/// One for each written pattern. `None` where the pattern names what the opset lacks.
pub type RuntimePatterns = Arc<[Option<RuntimePattern>]>;

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub written: Vec<Written>,
    /// Only a dialect can read a pattern, and each opset reads it in its own way.
    by_opset: Arc<Mutex<BTreeMap<i64, RuntimePatterns>>>,
}

impl Written {
    pub fn read(&self, definitions: &Scope, dialect: &dyn Dialect) -> Result<RuntimePattern> {
        let (mut scope, located) = (definitions.clone(), |error| fault(&self.place, &self.text, error));
        scope.define(&format!("{OPSET_NAME} = {}", dialect.revision())).map_err(located)?;
        RuntimePattern::parse(&self.text, self.outcome.is_none(), &scope, dialect).map_err(located)
    }

    pub fn verdict(&self) -> Verdict {
        let refusal = || RefusalKind::Other.because(&self.reason);
        match self.outcome.unwrap_or_default() {
            Outcome::Accepted => Verdict::Accepted,
            Outcome::Miscomputed => Verdict::Miscomputed(refusal()),
            Outcome::Fatal => Verdict::Fatal(refusal()),
        }
    }
}

impl Patterns {
    pub fn runtime_patterns(&self, definitions: &Scope, dialect: &dyn Dialect) -> RuntimePatterns {
        let read = || self.written.iter().map(|written| written.read(definitions, dialect).ok()).collect();
        let mut by_opset = self.by_opset.lock().unwrap_or_else(PoisonError::into_inner);
        by_opset.entry(dialect.revision()).or_insert_with(read).clone()
    }

    pub fn rewrites<'a>(
        &'a self,
        runtime_patterns: &'a RuntimePatterns,
    ) -> impl Iterator<Item = (&'a Written, &'a RuntimePattern)> {
        self.readable(runtime_patterns).filter(|(written, _)| written.outcome.is_none())
    }

    pub fn fusions<'a>(
        &'a self,
        runtime_patterns: &'a RuntimePatterns,
    ) -> impl Iterator<Item = (&'a Written, &'a RuntimePattern)> {
        self.readable(runtime_patterns).filter(|(written, _)| written.outcome.is_some())
    }

    fn readable<'a>(
        &'a self,
        runtime_patterns: &'a RuntimePatterns,
    ) -> impl Iterator<Item = (&'a Written, &'a RuntimePattern)> {
        self.written
            .iter()
            .zip(runtime_patterns.iter())
            .filter_map(|(written, runtime_pattern)| Some((written, runtime_pattern.as_ref()?)))
    }
}
