use std::fmt;

use inseam_edit::Cut;
use inseam_ir::{Dim, Graph, GraphId, Module, ValueId};
use inseam_verify::{input_labels, output_labels};
use serde::Serialize;

use crate::{Error, Model, Result};

/// Where [`Model::extract`] cuts.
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

/// What [`Model::extract`] gives. Its `Display` is a summary for the user.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Extracted {
    /// The part that was cut out.
    #[serde(skip)]
    pub model: Model,
    /// The ops of the whole model.
    pub ops_before: usize,
    /// The ops of the part.
    pub ops: usize,
    /// The name and the type of each of its inputs.
    pub inputs: Vec<(String, String)>,
    /// The same for its outputs.
    pub outputs: Vec<(String, String)>,
}

impl Model {
    /// The ops between some tensors and others, as a model of their own.
    ///
    /// ```
    /// use inseam::{ExtractOptions, Model};
    ///
    /// let model = Model::open("examples/patch_attention.tflite")?;
    /// let embedding = model.extract(&ExtractOptions::new().output("#3:0"))?;
    /// assert_eq!(embedding.model.op_count(), 4);
    /// # Ok::<(), inseam::Error>(())
    /// ```
    pub fn extract(&self, options: &ExtractOptions) -> Result<Extracted> {
        let mut whole = self.with_only_signature(options.signature.as_deref())?;
        // The new inputs and outputs need shapes, which a file need not state for inner tensors.
        let graph = whole.module.main();
        if graph.values().any(|(id, value)| graph.producer(id).is_some() && !value.ty.is_ranked()) {
            rank_as_branches_do(&mut whole.module);
            whole.infer_shapes();
        }
        let module = inseam_edit::extract(&whole.module, self.dialect(), &options.cut).map_err(Error::argument)?;
        let graph = module.main();
        let inputs = typed(graph, input_labels(graph), graph.inputs());
        let outputs = typed(graph, output_labels(graph), graph.outputs());
        let model = self.with_module(module);
        Ok(Extracted { ops_before: self.op_count(), ops: model.op_count(), model, inputs, outputs })
    }

    /// The whole model if there is no key.
    pub(crate) fn with_only_signature(&self, key: Option<&str>) -> Result<Model> {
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

fn typed(graph: &Graph, labels: Vec<String>, values: &[ValueId]) -> Vec<(String, String)> {
    labels.into_iter().zip(values.iter().map(|&value| graph[value].ty.to_string())).collect()
}

impl fmt::Display for Extracted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kept {} of {} ops", self.ops, self.ops_before)?;
        self.inputs.iter().try_for_each(|(name, ty)| write!(f, "\ninput   {name}  {ty}"))?;
        self.outputs.iter().try_for_each(|(name, ty)| write!(f, "\noutput  {name}  {ty}"))
    }
}
