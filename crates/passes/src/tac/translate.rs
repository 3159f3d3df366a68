//! All the stages in a row.
//!
//! They run twice. First each op is a subgraph of its own, so that costs decide where every single op goes. Then the
//! ops that went the same way are outlined together, and their variants are built, checked and picked for good.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use inseam_ir::{Attr, Graph, GraphId, Module, Name, NodeId};
use inseam_mlir::{Annotated, top_level};
use inseam_rewrite::Rewriter;

use super::annotate::annotate;
use super::arguments::{Which, copy_constants};
use super::devices::Device;
use super::floats::{FLOATED, Floats};
use super::marks::{self, CPU, DEVICE, InferenceType};
use super::raise::{Key, Raiser};
use super::transform::REWRITES;
use super::variants::Variants;
use super::{costs, passes, pick};
use crate::constants::{self, ARITH, TF, prepares_weights};
use crate::context::{Context, Result};
use crate::editing::{blocks, callee, mark_pure_ops, ops, pin_outputs};
use crate::general::{canonicalize_all, inline_calls, merge_duplicates, remove_unreferenced};

#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    /// Names and paths, the most preferred first.
    pub devices: &'a [&'a str],
    /// The path of a file of filters.
    pub filters: Option<&'a str>,
    pub floats: Floats,
    /// The module comes from a file that is to run. Its inputs and outputs lie on the CPU, and its subgraphs stay.
    pub is_model: bool,
    /// Otherwise all variants stay in the module.
    pub inlines: bool,
    /// Each op gets its cost on every device.
    pub prices_ops: bool,
}

/// A subgraph, by the block that it came from, its ops there, and the call that is in their place.
struct Subgraph {
    block: GraphId,
    nodes: Vec<NodeId>,
    call: NodeId,
}

/// What was done in the variants that were picked.
#[derive(Clone, Debug, Default)]
pub struct Picked {
    /// How many quantized ops compute in floats.
    pub floated: usize,
    /// How often each rule fired.
    pub rewrites: BTreeMap<Name, usize>,
}

pub fn translate(
    module: &mut Module,
    cx: &mut Context<'_>,
    rewriter: &mut Rewriter<'_>,
    settings: Settings<'_>,
) -> Result<Picked> {
    let devices = passes::listed(module, cx, settings.devices)?;
    prepare(module, cx, settings)?;
    annotate(module, &devices);
    keep_control_flow_on_cpu(module);

    let (mut stages, first_new) = (Stages { cx, devices: &devices, settings }, module.graph_count());
    let plan = stages.plan(module.clone(), rewriter)?;
    let subgraphs = stages.run(module, rewriter, |block, graph| {
        Raiser::clusters(graph, |graph, id| Some((key_of(graph, id)?, plan.get(&(block, id)))))
    })?;
    let mut picked = Picked::default();
    for Subgraph { block, call, .. } in subgraphs {
        callee(&module[block][call]).into_iter().for_each(|variant| picked.record(&mut module[variant]));
    }
    if settings.inlines {
        inline_calls(module, |function| function.position() >= first_new)?;
        module.retain_graphs(top_level(module).into_iter().filter(|id| id.position() < first_new));
        merge_duplicates(module);
        canonicalize_all(module);
        merge_duplicates(module);
    }
    if settings.prices_ops {
        costs::price_everywhere(module, &mut cx.devices, &devices);
    }
    Ok(picked)
}

fn prepare(module: &mut Module, cx: &mut Context<'_>, settings: Settings<'_>) -> Result {
    mark_pure_ops(module);
    settings.filters.map(|path| passes::filter_by_file(module, cx, path)).transpose()?;
    if settings.inlines && !settings.is_model {
        inline_calls(module, |_| true)?;
        remove_unreferenced(module);
    }
    blocks(module).into_iter().for_each(|id| pin_outputs(&mut module[id]));
    Ok(())
}

/// The ops in its regions are placed like any others.
fn keep_control_flow_on_cpu(module: &mut Module) {
    for block in blocks(module) {
        let graph = &mut module[block];
        for id in ops(graph) {
            if !graph[id].regions.is_empty() && Key::of(&graph[id]).is_some() {
                graph.edit_node(id, |node| node.annotate(DEVICE, CPU));
            }
        }
    }
}

/// Ops that prepare weights are copied to their readers, as constants are.
fn key_of(graph: &Graph, id: NodeId) -> Option<Key> {
    Key::of(&graph[id]).filter(|_| graph[id].regions.is_empty() && !prepares_weights(graph, &graph[id]))
}

struct Stages<'a, 'c> {
    cx: &'a mut Context<'c>,
    devices: &'a [Rc<Device>],
    settings: Settings<'a>,
}

type Plan = HashMap<(GraphId, NodeId), (Option<Name>, Option<InferenceType>)>;

impl Stages<'_, '_> {
    /// Where each op would best run.
    fn plan(&mut self, mut module: Module, rewriter: &Rewriter<'_>) -> Result<Plan> {
        let mut drafts =
            Rewriter::new(inseam_rewrite::Settings { check_each: false, records_edits: false, ..rewriter.settings });
        let single = |_, graph: &mut Graph| {
            Vec::from_iter(ops(graph).into_iter().filter(|&id| key_of(graph, id).is_some()).map(|id| vec![id]))
        };
        let subgraphs = self.run(&mut module, &mut drafts, single)?;
        let choice = |Subgraph { block, nodes, call }| {
            let call = &module[block][call];
            ((block, nodes[0]), (marks::device(call), marks::inference_type(call)))
        };
        Ok(subgraphs.into_iter().map(choice).collect())
    }

    fn run(
        &mut self,
        module: &mut Module,
        rewriter: &mut Rewriter<'_>,
        clusters: impl Fn(GraphId, &mut Graph) -> Vec<Vec<NodeId>>,
    ) -> Result<Vec<Subgraph>> {
        let (mut raiser, mut subgraphs, mut originals) = (Raiser::new(module), Vec::new(), Vec::new());
        for block in blocks(module) {
            for nodes in clusters(block, &mut module[block]) {
                let (call, function) = raiser.raise(module, block, &nodes)?;
                subgraphs.push(Subgraph { block, nodes, call });
                pin_outputs(&mut module[function]);
                originals.push(function);
            }
        }
        copy_constants(module, Which::Weights);
        Variants { devices: self.devices, floats: self.settings.floats, rewriter }.add(module, self.cx, &originals)?;
        blocks(module).into_iter().for_each(|id| constants::redeclare(&mut module[id], TF, ARITH));
        canonicalize_all(module);
        costs::price_variants(module, &mut self.cx.devices)?;
        pick::pick(module, &mut self.cx.devices, self.settings.is_model)?;
        subgraphs.retain(|subgraph| module[subgraph.block].has_node(subgraph.call));
        Ok(subgraphs)
    }
}

impl Picked {
    /// Also notes the variant's device on each of its ops, where it outlasts inlining.
    fn record(&mut self, variant: &mut Graph) {
        self.floated += variant.extra.int(FLOATED).unwrap_or(0) as usize;
        for rule in variant.extra.list(REWRITES).unwrap_or_default() {
            if let Attr::Str(rule) = rule {
                *self.rewrites.entry(rule.clone()).or_default() += 1;
            }
        }
        let Some(device) = marks::device(variant) else { return };
        for id in ops(variant) {
            variant.edit_node(id, |node| marks::set_place(&mut node.extra, device.clone()));
        }
    }
}
