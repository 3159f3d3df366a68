use std::fmt;

use inseam_ir::{Graph, ValueId};
use inseam_verify::{input_labels, output_labels};
use serde::Serialize;

use crate::{ExtractOptions, Model, Result};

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
    /// What may go wrong where the part is loaded.
    pub warnings: Vec<String>,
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
        let model = Model(self.0.extract(options)?);
        let graph = model.0.module.main();
        let inputs = typed(graph, input_labels(graph), graph.inputs());
        let outputs = typed(graph, output_labels(graph), graph.outputs());
        let warnings = model.0.format.warnings(&self.0.module, &model.0.module);
        Ok(Extracted { ops_before: self.op_count(), ops: model.op_count(), model, inputs, outputs, warnings })
    }
}

fn typed(graph: &Graph, labels: Vec<String>, values: &[ValueId]) -> Vec<(String, String)> {
    labels.into_iter().zip(values.iter().map(|&value| graph[value].ty.to_string())).collect()
}

impl fmt::Display for Extracted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kept {} of {} ops", self.ops, self.ops_before)?;
        self.inputs.iter().try_for_each(|(name, ty)| write!(f, "\ninput   {name}  {ty}"))?;
        self.outputs.iter().try_for_each(|(name, ty)| write!(f, "\noutput  {name}  {ty}"))?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\nWarning: {warning}"))
    }
}
