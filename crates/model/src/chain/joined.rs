use std::collections::{BTreeMap, HashMap};

use inseam_ir::{Attrs, Def, Graph, GraphId, Module, Port, Signature, Value, ValueId};

use super::Chain;
use crate::Model;

impl Chain {
    /// The first call of all the parts as one model. Inputs are checked and seeded against it, since an input that
    /// only a late part uses, as an index say, must suit that part.
    pub(super) fn joined(&self) -> Model {
        let manifest = &self.manifest;
        let (mut module, mut main) = (Module::new(Graph::default()), Graph::default());
        module.extra = self.parts[0].module.extra.clone();
        let mut values: HashMap<&str, ValueId> = HashMap::new();
        for name in &manifest.inputs {
            values.insert(name, main.add_input(&**name, manifest.tensors[name].ty()));
        }
        for name in manifest.carried().map(|carried| &carried.input) {
            let def = self.initial.get(name).map_or(Def::Unbound, |array| Def::Constant((&array.0).into()));
            values.insert(name, main.add_value(Value::new(&**name, manifest.tensors[name].ty(), def)));
        }
        for (part, model) in manifest.parts.iter().zip(&self.parts) {
            let arguments: Vec<ValueId> = part.inputs.iter().map(|name| values[&**name]).collect();
            let results = inline(&model.module, &arguments, &mut main, &mut module);
            values.extend(part.outputs.iter().map(String::as_str).zip(results));
        }
        main.set_outputs(manifest.outputs.iter().map(|name| values[&**name]).collect());
        module[GraphId::MAIN] = main;

        let port = |(name, tensor): (&String, &String)| Port { name: name.as_str().into(), value: values[&**tensor] };
        let ports = |names: &BTreeMap<String, String>| names.iter().map(port).collect();
        module.signatures.extend(manifest.signature.iter().map(|signature| Signature {
            key: signature.key.as_str().into(),
            graph: GraphId::MAIN,
            inputs: ports(&signature.inputs),
            outputs: ports(&signature.outputs),
            extra: Attrs::new(),
        }));
        self.parts[0].with_module(module)
    }
}

/// Copies the main graph of `part` into `main` and its other graphs into `module`, and returns its outputs.
fn inline(part: &Module, arguments: &[ValueId], main: &mut Graph, module: &mut Module) -> Vec<ValueId> {
    let appended = module.append(part);
    let source = &std::mem::take(&mut module[appended]);
    let mut copies: HashMap<ValueId, ValueId> =
        source.inputs().iter().copied().zip(arguments.iter().copied()).collect();
    for (&input, &argument) in source.inputs().iter().zip(arguments) {
        main.value_mut(argument).default_shape.clone_from(&source[input].default_shape);
    }
    for id in source.order() {
        let node = main.import_node(source, id, &mut copies);
        main.add_node(node);
    }
    source.outputs().iter().map(|&output| main.import_value(source, output, &mut copies)).collect()
}
