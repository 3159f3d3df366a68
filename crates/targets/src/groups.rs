//! Verdicts that depend on an op's neighbours.

use std::sync::{Mutex, PoisonError};

use inseam_ir::{Graph, IdMap, NodeId};
use inseam_ops::Dialect;

use crate::special::Effect;
use crate::subject::Subject;
use crate::units::MatchedUnit;
use crate::{Refusal, Target, Verdict};

/// Ops that a device takes or refuses as one.
#[derive(Clone, Debug)]
pub struct Group {
    pub nodes: Vec<NodeId>,
    pub verdict: Verdict,
}

/// The quantized units that have been looked for in one graph, by their op. Each member of one asks for it.
#[derive(Default)]
pub struct KnownUnits(Mutex<IdMap<NodeId, Option<Group>>>);

impl Target {
    /// The fused pattern or the quantized unit of which the node is a part. A dequantization has one for each reader.
    pub fn groups(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId, units: &KnownUnits) -> Vec<Group> {
        self.memberships(Subject { dialect, graph, id: node }, units).into_iter().flatten().collect()
    }

    /// Whether replacing these nodes would leave a part of a group that the device runs well.
    pub fn breaks_group(&self, dialect: &dyn Dialect, graph: &Graph, replaced: &[NodeId], units: &KnownUnits) -> bool {
        let is_cut = |group: Group| group.verdict.is_good() && group.nodes.iter().any(|node| !replaced.contains(node));
        replaced.iter().flat_map(|&node| self.groups(dialect, graph, node, units)).any(is_cut)
    }

    /// Whether the node is within a fused pattern that the device computes without forming the node's results.
    pub fn skips_results(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> bool {
        self.patterns.written.iter().any(|written| !written.forms_inner_results) && {
            let runtime_patterns = self.patterns.runtime_patterns(&self.definitions, dialect);
            let skipping = self.patterns.fusions(&runtime_patterns).filter(|(written, _)| !written.forms_inner_results);
            let mut matches = skipping.filter_map(|(_, runtime_pattern)| runtime_pattern.around(dialect, graph, node));
            matches.any(|found| found.region.nodes.last() != Some(&node))
        }
    }

    /// The worst verdict on the groups of the node, or on itself where it is in none.
    pub(crate) fn in_context(&self, subject: Subject<'_>, units: &KnownUnits) -> Verdict {
        let verdict = |group: Option<Group>| group.map_or_else(|| self.alone(subject), |group| group.verdict);
        let worse = |first: Verdict, second: Verdict| if first.is_good() && !second.is_good() { second } else { first };
        self.memberships(subject, units).into_iter().map(verdict).reduce(worse).unwrap_or_else(|| self.alone(subject))
    }

    /// The verdict on what the runtime makes of the node and its neighbours, if it rewrites them.
    pub(crate) fn once_rewritten(&self, Subject { dialect, graph, id }: Subject<'_>) -> Option<Verdict> {
        (!self.patterns.written.is_empty()).then_some(())?;
        let runtime_patterns = self.patterns.runtime_patterns(&self.definitions, dialect);
        self.patterns.rewrites(&runtime_patterns).find_map(|(written, runtime_pattern)| {
            let patch = runtime_pattern.around(dialect, graph, id)?.into_patch(written.name.clone())?;
            let (body, region) = (&patch.body, &patch.region.nodes);
            let is_needed_elsewhere = region.last() != Some(&id)
                && graph[id].outputs.iter().any(|&value| graph.users(value).any(|user| !region.contains(&user)));
            (!is_needed_elsewhere && patch.check(graph).is_ok()).then_some(())?;
            // The ends of the replacement are not those of the model.
            let mut inner = body.clone();
            inner.set_inputs(Vec::new());
            inner.set_outputs(Vec::new());
            let units = KnownUnits::default();
            let mut verdicts =
                inner.nodes().map(|(id, new)| (new, self.in_context(Subject { dialect, graph: &inner, id }, &units)));
            Some(verdicts.find(|(_, verdict)| !verdict.is_good()).map_or(Verdict::Accepted, |(new, verdict)| {
                explained(verdict, &format!("the runtime turns it into {}", new.op))
            }))
        })
    }

    /// An entry for each copy of the node that the runtime places. `None` is one that stands alone.
    fn memberships(&self, subject: Subject<'_>, units: &KnownUnits) -> Vec<Option<Group>> {
        if let Some(fused) = self.fused(subject) {
            return vec![Some(fused)];
        }
        if self.units.dequantizes(subject) {
            return subject.readers().map(|reader| self.unit_of(reader, units)).collect();
        }
        let mut near = self.units.possible_centres(subject).filter_map(|centre| self.unit_of(centre, units));
        vec![near.find(|unit| unit.nodes.contains(&subject.id))]
    }

    /// Whether the node dequantizes an operand of a unit.
    pub(crate) fn leads_into_unit(&self, subject: Subject<'_>, units: &KnownUnits) -> bool {
        self.units.dequantizes(subject) && subject.readers().any(|reader| self.unit_of(reader, units).is_some())
    }

    fn unit_of(&self, centre: Subject<'_>, units: &KnownUnits) -> Option<Group> {
        self.units.by_op.get(&*centre.node().op)?;
        let units = || units.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = units().get(&centre.id).cloned();
        known.unwrap_or_else(|| {
            let found = self.units.centred_on(centre).map(|unit| self.unit_verdict(centre, unit));
            units().insert(centre.id, found.clone());
            found
        })
    }

    fn fused(&self, Subject { dialect, graph, id }: Subject<'_>) -> Option<Group> {
        (!self.patterns.written.is_empty()).then_some(())?;
        let runtime_patterns = self.patterns.runtime_patterns(&self.definitions, dialect);
        self.patterns.fusions(&runtime_patterns).find_map(|(written, runtime_pattern)| {
            Some(Group { nodes: runtime_pattern.around(dialect, graph, id)?.region.nodes, verdict: written.verdict() })
        })
    }

    fn unit_verdict(&self, member: Subject<'_>, MatchedUnit { nodes, graph, op }: MatchedUnit) -> Group {
        let from_members = |effect| {
            nodes.iter().map(|&id| Subject { id, ..member }).find_map(|member| {
                let mut cases = self.cases_of(&member.node().op, effect);
                Some(cases.find(|case| case.whole_unit && case.matches(member))?.refusal(member))
            })
        };
        let verdict = match self.alone(Subject { graph: &graph, id: op, ..member }) {
            Verdict::Accepted | Verdict::Absorbed => (from_members(Effect::Fatal).map(Verdict::Fatal))
                .or_else(|| from_members(Effect::Refuse).map(Verdict::Refused))
                .unwrap_or(Verdict::Accepted),
            verdict => verdict,
        };
        Group { nodes, verdict: explained(verdict, &format!("it goes with a quantized {}", graph[op].op)) }
    }
}

fn explained(mut verdict: Verdict, context: &str) -> Verdict {
    if let Verdict::Refused(refusal) | Verdict::Miscomputed(refusal) | Verdict::Fatal(refusal) = &mut verdict {
        *refusal = Refusal { kind: refusal.kind, message: format!("{context}: {refusal}") };
    }
    verdict
}
