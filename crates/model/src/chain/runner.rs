use std::collections::HashMap;

use inseam_eval::Interpreter;
use inseam_ir::{GraphId, Tensor};

use super::Chain;

/// Calls a chain as an application would: each part has its own interpreter, and sees only its own inputs.
pub struct Runner<'a> {
    chain: &'a Chain,
    interpreters: Vec<Interpreter<'a>>,
    state: HashMap<&'a str, Tensor>,
}

impl<'a> Runner<'a> {
    pub fn new(chain: &'a Chain) -> Runner<'a> {
        let interpreters = chain.parts.iter().map(|part| Interpreter::new(&part.module, part.dialect())).collect();
        Runner {
            chain,
            interpreters,
            state: chain.initial.iter().map(|(name, array)| (name, array.0.clone())).collect(),
        }
    }

    pub fn call(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, inseam_eval::Error> {
        let mut interpreters = std::mem::take(&mut self.interpreters);
        let outputs = self.call_with(inputs, |part, inputs| interpreters[part].run(GraphId::MAIN, inputs));
        self.interpreters = interpreters;
        outputs
    }

    /// Has `run` compute each part, which it gets by its position.
    pub fn call_with<E>(
        &mut self,
        inputs: &[Tensor],
        mut run: impl FnMut(usize, &[Tensor]) -> Result<Vec<Tensor>, E>,
    ) -> Result<Vec<Tensor>, E> {
        let manifest = &self.chain.manifest;
        let named = |names: &'a [String], tensors: Vec<Tensor>| names.iter().map(String::as_str).zip(tensors);
        let pick = |names: &[String], tensors: &HashMap<&str, Tensor>| -> Vec<Tensor> {
            names.iter().map(|name| tensors[name.as_str()].clone()).collect()
        };
        let mut tensors = self.state.clone();
        tensors.extend(named(&manifest.inputs, inputs.to_vec()));
        for (position, part) in manifest.parts.iter().enumerate() {
            let results = run(position, &pick(&part.inputs, &tensors))?;
            tensors.extend(named(&part.outputs, results));
        }
        self.state = manifest.carried().map(|state| (&*state.input, tensors[&*state.output].clone())).collect();
        Ok(pick(&manifest.outputs, &tensors))
    }
}
