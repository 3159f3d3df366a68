//! Asks about each op in every type, and then about the forms of those that the device has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{Graph, Name};
use inseam_ops::Dialect;
use rayon::prelude::*;

use super::{Finding, Outcome, Survey, Topic, vary};
use crate::cases::{Case, Catalogue, Typing, describe};
use crate::{Result, Runtime, Side};

/// One for each rank that devices differ in, and a batch.
const OTHER_SHAPES: &[&[usize]] = &[
    Catalogue::BATCH,
    &[1, 12, 24],
    &[12, 24],
    &[24],
    &[],
    &[1, 2, 4, 6, 12],
    &[1, 2, 2, 4, 6, 12],
    &[1, 2, 2, 2, 4, 6, 12],
];
/// How many forms are tried before an op counts as missing in a type, if they do not load, and if they are refused.
const MAX_INVALID: usize = 3;
const MAX_REFUSED: usize = 6;
/// A limit on scales lies within this many powers of two, or there is none.
const SCALE_RANGE: i32 = 20;

type CasesByOp = BTreeMap<Name, Vec<Case>>;

pub(super) struct Surveyor<'a> {
    pub dialect: &'a dyn Dialect,
    runtime: &'a mut dyn Runtime,
    pub survey: Survey,
    answers: HashMap<String, Option<Outcome>>,
    /// The plainest case of each op in each type, and what became of it.
    pub plainest: Vec<(Typing, Case, Outcome)>,
}

impl Survey {
    /// Asks about `ops`, or about all if there are none. `seeds` are further models, for what cannot be generated.
    pub fn take(dialect: &dyn Dialect, runtime: &mut dyn Runtime, ops: &[String], seeds: &[Graph]) -> Result<Survey> {
        let catalogue = Catalogue::new(dialect, ops);
        let (survey, answers, plainest) = Default::default();
        let mut surveyor = Surveyor { dialect, runtime, survey, answers, plainest };
        let typed: Vec<CasesByOp> =
            Typing::ALL.par_iter().map(|&typing| catalogue.cases(Catalogue::SHAPE, typing)).collect();
        let mut library = Library { catalogue: &catalogue, forms: BTreeMap::new() };
        library.forms.extend(Typing::ALL.iter().map(|&typing| (Catalogue::SHAPE, typing)).zip(typed));
        let names = Vec::from_iter(dialect.ops().into_iter().filter(|op| catalogue.has(op)));
        for op in &names {
            surveyor.try_types(&mut library, op)?;
        }
        let favourite = surveyor.favourite_typing();
        for op in &names {
            surveyor.try_forms(&mut library, op, favourite)?;
        }
        surveyor.try_context(&catalogue, seeds)?;
        Ok(surveyor.survey)
    }
}

/// The catalogue's cases, each made once.
struct Library<'a> {
    catalogue: &'a Catalogue<'a>,
    forms: BTreeMap<(&'static [usize], Typing), CasesByOp>,
}

impl Library<'_> {
    /// A device may take types for which the format's own runtime has no kernel, and so the dialect no selection.
    fn cases(&mut self, op: &str, shape: &'static [usize], typing: Typing) -> Vec<Case> {
        let forms = self.forms.entry((shape, typing)).or_insert_with(|| self.catalogue.cases(shape, typing));
        match forms.get(op) {
            Some(cases) => cases.clone(),
            None if typing == Typing::FLOAT || typing.is_for_weights() => Vec::new(),
            None => {
                self.cases(op, shape, Typing::FLOAT).iter().filter_map(|case| vary::retyped(case, typing)).collect()
            }
        }
    }

    /// The first few at each other shape.
    fn at_other_shapes(&mut self, op: &str, typing: Typing, count: usize) -> Vec<Case> {
        OTHER_SHAPES.iter().flat_map(|shape| self.cases(op, shape, typing).into_iter().take(count)).collect()
    }
}

impl Surveyor<'_> {
    /// `None` if the model does not even load on the CPU, which says nothing of the device.
    pub fn ask_about(&mut self, graph: Graph, topic: Topic) -> Result<Option<Outcome>> {
        let graph = self.runtime.as_stored(graph);
        let key = describe(self.dialect, &graph);
        if let Some(&known) = self.answers.get(&key) {
            return Ok(known);
        }
        let outcome = match self.runtime.load(&graph, Side::Device)? {
            Some(cpu_ops) => Some(Outcome::Loads(cpu_ops)),
            None => self.runtime.load(&graph, Side::Host)?.map(|_| Outcome::Fails),
        };
        self.survey.findings.extend(outcome.map(|outcome| Finding { graph, outcome, topic }));
        self.answers.insert(key, outcome);
        Ok(outcome)
    }

    fn ask(&mut self, case: &Case) -> Result<Option<Outcome>> {
        self.ask_about(case.graph(), Topic::Ops)
    }

    fn takes(&mut self, case: &Case) -> Result<bool> {
        Ok(self.ask(case)? == Some(Outcome::TAKEN))
    }

    /// Asks about each, and gives those that the device takes.
    fn taken_of(&mut self, cases: impl IntoIterator<Item = Case>) -> Result<Vec<Case>> {
        cases.into_iter().filter_map(|case| self.takes(&case).map(|takes| takes.then_some(case)).transpose()).collect()
    }

    fn try_types(&mut self, library: &mut Library<'_>, op: &str) -> Result<()> {
        for &typing in Typing::ALL {
            let mut cases = library.cases(op, Catalogue::SHAPE, typing);
            if cases.is_empty() && [Typing::FLOAT, Typing::INT8].contains(&typing) {
                cases = library.at_other_shapes(op, typing, 1);
            }
            // An op that converts has a plainest case for each type of result.
            let mut attempts: BTreeMap<_, usize> = BTreeMap::new();
            for case in cases {
                let spent = attempts.entry(case.results[0].dtype()).or_default();
                if *spent < MAX_INVALID {
                    let outcome = self.ask(&case)?;
                    *spent = outcome.map_or(*spent + 1, |_| MAX_INVALID);
                    self.plainest.extend(outcome.map(|outcome| (typing, case, outcome)));
                }
            }
        }
        Ok(())
    }

    /// The types in which the device has most ops.
    pub fn favourite_typing(&self) -> Typing {
        let count = |typing: &&Typing| self.taken().filter(|(own, _)| own == *typing).count();
        Typing::ALL.iter().rev().max_by_key(count).copied().unwrap_or(Typing::FLOAT)
    }

    pub fn taken(&self) -> impl Iterator<Item = (Typing, &Case)> {
        self.plainest.iter().filter(|(.., outcome)| *outcome == Outcome::TAKEN).map(|(typing, case, _)| (*typing, case))
    }

    fn try_forms(&mut self, library: &mut Library<'_>, op: &str, favourite: Typing) -> Result<()> {
        let own = self.taken().filter(|(_, case)| &*case.op == op);
        let mut taken = Vec::from_iter(own.map(|(typing, case)| (typing, case.clone())));
        if taken.is_empty() {
            let mut cases = library.cases(op, Catalogue::SHAPE, favourite);
            cases.extend(library.at_other_shapes(op, favourite, 1));
            let spread = cases.iter().step_by(cases.len().div_ceil(MAX_REFUSED).max(1)).cloned();
            taken.extend(self.taken_of(spread)?.into_iter().take(1).map(|case| (favourite, case)));
        }
        // Forms are tried in one plain and one quantized type. What holds there is taken to hold in the others.
        let mut kinds = BTreeSet::new();
        for (typing, case) in &taken {
            if kinds.insert(typing.is_quantized) {
                let others = library.at_other_shapes(op, *typing, if kinds.len() == 1 { 2 } else { 1 });
                self.taken_of(library.cases(op, Catalogue::SHAPE, *typing).into_iter().chain(others))?;
                self.taken_of(vary::forms(self.dialect, case))?;
            }
            self.taken_of(vary::quantizations(case))?;
        }
        let mut storages = BTreeSet::new();
        for (_, case) in taken.iter().filter(|(_, case)| vary::scaled_tensors(case).next().is_some()) {
            if storages.insert(vary::scaled_tensors(case).collect::<Vec<_>>()) {
                self.try_scales(case)?;
            }
        }
        Ok(())
    }

    /// Finds how far each scale may be from the others.
    fn try_scales(&mut self, case: &Case) -> Result<()> {
        for direction in [1, -1] {
            self.ask(&vary::rescaled(case, None, 2f64.powi(direction * SCALE_RANGE)))?;
            for tensor in vary::scaled_tensors(case) {
                let mut takes = |factor: f64| self.takes(&vary::rescaled(case, Some(tensor), factor.powi(direction)));
                if !takes(2.0)? || takes(2f64.powi(SCALE_RANGE))? {
                    continue;
                }
                let (mut inside, mut outside) = (1, SCALE_RANGE);
                while outside - inside > 1 {
                    let middle = (inside + outside) / 2;
                    *(if takes(2f64.powi(middle))? { &mut inside } else { &mut outside }) = middle;
                }
                // The limit itself may be on either side.
                takes(2f64.powi(inside) * 1.001)?;
                takes(2f64.powi(outside) / 1.001)?;
            }
        }
        Ok(())
    }
}
