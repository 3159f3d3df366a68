//! Calls of a whole model in a real runtime.

use std::time::Duration;

use inseam_ir::{DType, Element, GraphId, Port, Tensor, ValueId};
use inseam_probe::Side;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Driver;
use inseam_model::{Error, Model, Result};

/// A user's model may be very large.
const PATIENCE: Duration = Duration::from_secs(1800);

/// A model that is loaded at its first call, and that keeps its state from then on.
pub struct Session<'a, 'b> {
    driver: &'a mut Driver<'b>,
    model: &'a Model,
    side: Side,
    file: String,
    pub is_open: bool,
    /// Something that went wrong outside the model.
    trouble: Option<Error>,
}

#[derive(Deserialize)]
struct Stored {
    file: String,
    dtype: String,
    shape: Vec<usize>,
}

impl<'a, 'b> Session<'a, 'b> {
    /// The model takes the place of the driver's last one.
    pub fn new(driver: &'a mut Driver<'b>, model: &'a Model, side: Side) -> Result<Session<'a, 'b>> {
        let file = format!("called.{}", model.format());
        model.save(driver.path(&file))?;
        driver.patience = PATIENCE;
        Ok(Session { driver, model, side, file, is_open: false, trouble: None })
    }

    /// Fails with what the runtime said.
    pub fn call(&mut self, graph: GraphId, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
        self.try_call(graph, inputs).unwrap_or_else(|error| Err(self.trouble.insert(error).to_string()))
    }

    /// Fails if a call did for a reason that says nothing of the model.
    pub fn close(self) -> Result<()> {
        self.trouble.map_or(Ok(()), Err)
    }

    fn try_call(&mut self, graph: GraphId, inputs: &[Tensor]) -> Result<Result<Vec<Tensor>, String>> {
        if !std::mem::replace(&mut self.is_open, true) {
            let request = json!({ "do": "open", "model": self.file, "on_device": self.side == Side::Device });
            if let Err(fault) = self.driver.ask(request)? {
                return Ok(Err(format!("it does not load: {fault}")));
            }
        }
        let store = |(position, tensor): (usize, &Tensor)| {
            let file = format!("input{position}");
            self.driver.put(&file, tensor.bytes())?;
            Ok(json!({ "file": file, "dtype": tensor.dtype().name(), "shape": tensor.shape() }))
        };
        let inputs = inputs.iter().enumerate().map(store).collect::<Result<Vec<_>>>()?;
        let request = json!({ "do": "call", "model": self.file, "inputs": inputs, "signature": self.signature(graph) });
        Ok(self.driver.ask(request)?.and_then(|answer| self.outputs(graph, &answer["outputs"])))
    }

    /// The names by which the runtime knows the inputs and outputs of a graph, unless it goes by their order.
    fn signature(&self, graph: GraphId) -> Value {
        let (module, ends) = (&self.model.module, &self.model.module[graph]);
        let names = |values: &[ValueId], ports: &[Port]| {
            let name = |&id: &ValueId| ports.iter().find(|port| port.value == id).map_or(&ends[id].name, |it| &it.name);
            Vec::from_iter(values.iter().map(|id| name(id).to_string()))
        };
        match module.signatures.iter().find(|signature| signature.graph == graph && graph != GraphId::MAIN) {
            Some(signature) => json!({
                "key": *signature.key,
                "inputs": names(ends.inputs(), &signature.inputs),
                "outputs": names(ends.outputs(), &signature.outputs),
            }),
            None if self.driver.runtime.family.feeds_by_name => json!({ "inputs": names(ends.inputs(), &[]) }),
            None => Value::Null,
        }
    }

    fn outputs(&self, graph: GraphId, answer: &Value) -> Result<Vec<Tensor>, String> {
        let (graph, stored) = (&self.model.module[graph], Vec::<Stored>::deserialize(answer).unwrap_or_default());
        if stored.len() != graph.outputs().len() {
            return Err(format!("the runtime gives {} outputs, not {}", stored.len(), graph.outputs().len()));
        }
        let read = |(Stored { file, dtype, shape }, &id): (Stored, &ValueId)| {
            let (declared, bytes) = (&graph[id].ty.element, std::fs::read(self.driver.path(&file)).ok());
            let element = DType::from_name(&dtype)
                .map(|it| if it == declared.dtype { declared.clone() } else { Element::from(it) });
            let tensor =
                element.zip(bytes).and_then(|(element, bytes)| Tensor::from_bytes(element, shape, bytes.into()));
            tensor.ok_or_else(|| format!("its output `{}` of {dtype} cannot be read", graph[id].name))
        };
        stored.into_iter().zip(graph.outputs()).map(read).collect()
    }
}
