use inseam_edit::Cut;
use inseam_ir::{Dim, Graph, GraphId, Module};

use crate::{Error, Model, Result};

/// Where `Model::extract` cuts.
///
/// A tensor is given by its name, by its name in the signature, or as `OP:INDEX`. An op is given by the name of one of
/// its results, or by its position, as in `#12`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExtractOptions {
    cut: Cut,
    signature: Option<String>,
}

impl ExtractOptions {
    /// The main graph, from its own inputs to its own outputs.
    pub fn new() -> ExtractOptions {
        ExtractOptions::default()
    }

    /// Makes a tensor the next input. Those of the model's own inputs that are still needed come last.
    pub fn input(mut self, tensor: impl Into<String>) -> ExtractOptions {
        self.cut.inputs.push(tensor.into());
        self
    }

    /// Makes a tensor the next output, in place of the model's own outputs.
    pub fn output(mut self, tensor: impl Into<String>) -> ExtractOptions {
        self.cut.outputs.push(tensor.into());
        self
    }

    /// Keeps an op although no output needs it, in place of the model's own outputs.
    pub fn control_output(mut self, op: impl Into<String>) -> ExtractOptions {
        self.cut.control_outputs.push(op.into());
        self
    }

    /// Cuts the graph of this signature in place of the main one.
    pub fn signature(self, key: impl Into<String>) -> ExtractOptions {
        ExtractOptions { signature: Some(key.into()), ..self }
    }
}

impl Model {
    /// The ops between some tensors and others, as a model of their own.
    pub fn extract(&self, options: &ExtractOptions) -> Result<Model> {
        let mut whole = self.with_only_signature(options.signature.as_deref())?;
        // The new inputs and outputs need shapes, which a file need not state for inner tensors.
        let graph = whole.module.main();
        if graph.values().any(|(id, value)| graph.producer(id).is_some() && !value.ty.is_ranked()) {
            rank_as_branches_do(&mut whole.module);
            whole.infer_shapes();
        }
        inseam_edit::extract(&whole.module, self.dialect(), &options.cut)
            .map(|module| self.with_module(module))
            .map_err(Error::argument)
    }

    /// The whole model if there is no key.
    pub fn with_only_signature(&self, key: Option<&str>) -> Result<Model> {
        let mut module = self.module.clone();
        inseam_edit::keep_signatures(&mut module, key.map(String::from).as_slice()).map_err(Error::argument)?;
        Ok(self.with_module(module))
    }
}

/// Gives a result without a rank the one that both sides of its branch declare.
fn rank_as_branches_do(module: &mut Module) {
    for id in module.main().order() {
        let node = module.main()[id].clone();
        let [yes, no] = node.regions[..] else { continue };
        for (position, &result) in node.outputs.iter().enumerate() {
            let rank = |side: &Graph| {
                let ty =
                    &side[*side.outputs().get(position).filter(|_| side.outputs().len() == node.outputs.len())?].ty;
                ty.is_ranked().then(|| ty.rank())
            };
            let agreed = rank(&module[yes]).filter(|&own| rank(&module[no]) == Some(own));
            let ty = &mut module[GraphId::MAIN].value_mut(result).ty;
            if let Some(rank) = agreed.filter(|_| !ty.is_ranked()) {
                *ty = ty.with_dims(vec![Dim::Unknown; rank]);
            }
        }
    }
}
