//! Conversion is legalization: each op of one format is lowered to core ops, and those are selected in another.
//!
//! A graph goes through three steps. [`lift`] makes it one program, [`arrange`] chooses layouts and quantized kernels
//! for all of it, and [`emit`] selects native ops, with the legalizer's expansions where there is none.

mod arrange;
mod control;
mod emit;
mod infinities;
mod lengths;
mod lift;
mod resizes;
mod weights;
mod wide_steps;

use inseam_ir::{Graph, GraphId, Location, Module, Name, Port, Signature};
use inseam_ops::{Dialect, Program};

use crate::Settings;

const SIGNATURE: &str = "serving_default";

/// An op that cannot be converted.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub location: Location,
    pub reason: String,
    /// Fixed shapes might be all that it needs.
    pub is_dynamic: bool,
}

/// What becomes of ops that quantize and dequantize activations.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// Quantized types, and integer kernels between them.
    InKernels,
    /// The arithmetic that they stand for.
    InFloats,
}

/// A program, and the original ops that each of its instructions comes from.
#[derive(Default)]
struct Draft {
    program: Program,
    origins: Vec<Location>,
}

impl Draft {
    /// For the instructions that were appended since the last call.
    fn attribute(&mut self, origin: &Location) {
        self.origins.resize(self.program.instrs().len(), origin.clone());
    }
}

/// The main graph of `source` with its bodies, in the dialect of the settings. It gets a signature with its names.
pub fn convert(
    from: &dyn Dialect,
    source: &Module,
    settings: &Settings<'_>,
    rounding: Rounding,
) -> Result<Module, Vec<Obstacle>> {
    let (drafts, mut obstacles) = lift::module(from, source, rounding);
    let (mut module, search) = (Module::default(), emit::search(settings));
    for (position, draft) in drafts.iter().enumerate() {
        let arranged = arrange::arrange(&search, draft).unwrap_or_else(|obstacle| {
            obstacles.push(obstacle);
            Draft::default()
        });
        let interface = (position == 0).then(|| source.main());
        module.add_graph(emit::graph(&search, &arranged, interface, &mut obstacles));
    }
    if !obstacles.is_empty() {
        return Err(obstacles);
    }
    module.signatures.push(signature(module.main()));
    module.retain_graphs([GraphId::MAIN]);
    Ok(module)
}

fn signature(graph: &Graph) -> Signature {
    let ports = |values: &[inseam_ir::ValueId]| {
        let mut ports = Vec::<Port>::new();
        for &value in values {
            let name: &Name = &graph[value].name;
            ports.extend(ports.iter().all(|port| port.name != *name).then(|| Port { name: name.clone(), value }));
        }
        ports
    };
    let (inputs, outputs) = (ports(graph.inputs()), ports(graph.outputs()));
    Signature { key: SIGNATURE.into(), graph: GraphId::MAIN, inputs, outputs, extra: Default::default() }
}
