use inseam_ir::{DType, Def, Module, Node, Tensor, Value};
use inseam_ops::{Dialect, Op, add_selected};

use super::StatePort;
use crate::error::{Error, Result};

/// Carries quantized state from call to call as the floats that it stands for, which loses nothing. It is for a
/// device that has no way to read or write the quantized type.
pub fn carry_state_as_floats(module: &mut Module, dialect: &dyn Dialect, port: &mut StatePort) -> Result<()> {
    let Some(((scale, zero_point), stored)) = port.initial.element().per_tensor().zip(port.initial.to_ints()) else {
        return Err(Error(format!("the state `{}` is not quantized", port.name)));
    };
    let mut graph = module[port.graph].clone();
    let [input, output] = [(port.input, Def::Input), (port.output, Def::Unbound)].map(|(quantized, def)| {
        let (name, ty) =
            (std::mem::take(&mut graph.value_mut(quantized).name), graph[quantized].ty.with_element(DType::F32));
        graph.add_value(Value::new(name, ty, def))
    });
    let renamed = |value| {
        [(port.input, input), (port.output, output)]
            .into_iter()
            .find(|pair| pair.0 == value)
            .map_or(value, |pair| pair.1)
    };
    graph.set_inputs(graph.inputs().iter().copied().map(renamed).collect());
    graph.set_outputs(graph.outputs().iter().copied().map(renamed).collect());
    for (from, to) in [(input, port.input), (port.output, output)] {
        let node = Node { outputs: vec![to], ..Node::default() };
        add_selected(dialect, &mut graph, &Op::Convert, &[from], node)
            .map_err(|undefined| Error(undefined.to_string()))?;
    }
    module[port.graph] = graph;
    for signature in module.signatures.iter_mut().filter(|signature| signature.graph == port.graph) {
        signature.inputs.iter_mut().chain(&mut signature.outputs).for_each(|named| named.value = renamed(named.value));
    }
    let real: Vec<f64> = stored.into_iter().map(|stored| scale * (stored - zero_point) as f64).collect();
    (port.input, port.output, port.initial) =
        (input, output, Tensor::from_floats(DType::F32, port.initial.shape().to_vec(), &real));
    Ok(())
}
