use std::collections::HashMap;

use inseam_ir::{Graph, GraphId, NodeId, ValueId};
use inseam_plan::{Overhead, PlacedOp};
use inseam_report::{Op, Sheet, Status, Tensor};
use inseam_targets::Verdict;

use crate::placement::NodePlace;
use crate::{OpFinding, Placement};

/// Longer attributes are tables of data.
const MAX_ATTRIBUTE_CHARS: usize = 120;

/// One for each graph, in order.
pub(super) fn sheets(placement: &Placement) -> Vec<Sheet<'_>> {
    let findings = &placement.findings_by_node_place();
    let sheet = |(id, graph)| {
        SheetBuilder { placement, findings, id, graph, numbers: HashMap::new(), tensors: Vec::new() }.sheet()
    };
    placement.placed_module.module.graphs().map(sheet).collect()
}

struct SheetBuilder<'a, 'b> {
    placement: &'a Placement,
    findings: &'b HashMap<NodePlace, &'a OpFinding>,
    id: GraphId,
    graph: &'a Graph,
    numbers: HashMap<ValueId, usize>,
    tensors: Vec<Tensor<'a>>,
}

impl<'a> SheetBuilder<'a, '_> {
    fn sheet(mut self) -> Sheet<'a> {
        let graph = self.graph;
        let inputs = self.number(graph.inputs().iter().copied());
        let ops = graph.order().into_iter().map(|node| self.op(node)).collect();
        let outputs = self.number(graph.outputs().iter().copied());
        let &Overhead { runs, launches, .. } = self.overhead();
        Sheet { name: self.name(), runs, launches: launches * runs, ops, inputs, outputs, tensors: self.tensors }
    }

    fn overhead(&self) -> &'a Overhead {
        &self.placement.placed_module.overheads[self.id.position()]
    }

    /// Model Explorer knows a graph by the same name.
    fn name(&self) -> String {
        let signature =
            self.placement.placed_module.module.signatures.iter().find(|signature| signature.graph == self.id);
        match signature.map(|signature| &*signature.key) {
            _ if !self.graph.name.is_empty() => self.graph.name.to_string(),
            Some(key) if !key.is_empty() => key.into(),
            _ if self.id == GraphId::MAIN => "main".into(),
            _ => format!("subgraph_{}", self.id.position()),
        }
    }

    fn placed(&self, node: NodeId) -> &'a PlacedOp {
        self.placement.placed_module.placed((self.id, node))
    }

    fn op(&mut self, id: NodeId) -> Op<'a> {
        let (node, placed) = (&self.graph[id], self.placed(id));
        let finding = self.findings.get(&(self.id, id)).copied();
        let refusal = || placed.verdicts.iter().find_map(Verdict::refusal).filter(|_| placed.is_fatal);
        let hazard =
            self.placement.hazards.iter().find(|hazard| hazard.origin == node.location && *hazard.op == *node.op);
        let attribute = |(name, value)| format!("{name} = {value}").chars().take(MAX_ATTRIBUTE_CHARS).collect();
        Op {
            op: &node.op,
            name: node.location.origins().first().map_or("", |origin| &origin.name),
            device: placed.device,
            device_name: self.placement.placed_module.name_of(placed.device),
            status: if hazard.is_some() { Status::Faulty } else { status(placed) },
            microseconds: placed.microseconds * self.overhead().runs,
            reason: (hazard.map(|hazard| &*hazard.reason))
                .or(finding.map(|finding| &*finding.reason))
                .or_else(|| Some(&refusal()?.message)),
            cause: finding.filter(|_| hazard.is_none()).map(|finding| finding.cause),
            advice: hazard.map(|hazard| &*hazard.advice).or_else(|| Some(&*finding?.advice.as_ref()?.text)),
            rewrite: node.location.rewrite().map(|name| &**name),
            place: node.location.to_string(),
            origins: node.location.origins().iter().map(|origin| (origin.graph, origin.index)).collect(),
            attributes: node.attrs.iter().map(attribute).collect(),
            reads: self.number(node.reads()),
            writes: self.number(node.outputs.iter().copied()),
            bodies: node.regions.iter().map(|region| region.position()).collect(),
        }
    }

    fn number(&mut self, values: impl Iterator<Item = ValueId>) -> Vec<usize> {
        let number = |id: ValueId| {
            if !self.numbers.contains_key(&id) {
                self.numbers.insert(id, self.tensors.len());
                let (value, is_constant) = (&self.graph[id], self.graph.is_constant(id));
                self.tensors.push(Tensor {
                    name: &value.name,
                    ty: value.ty.as_shown().to_string(),
                    is_constant,
                    seam: self.overhead().transfers.get(&id).map(|once| once * self.overhead().runs),
                });
            }
            self.numbers[&id]
        };
        values.map(number).collect()
    }
}

fn status(placed: &PlacedOp) -> Status {
    match placed.device {
        _ if placed.is_fatal => Status::Faulty,
        Some(device) if placed.verdicts[device].is_good() => Status::Accepted,
        Some(_) => Status::Faulty,
        None if placed.verdicts.iter().any(Verdict::is_good) => Status::Stranded,
        None => Status::Refused,
    }
}
