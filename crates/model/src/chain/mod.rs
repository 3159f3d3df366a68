//! A model in several parts, which run one after another.

mod folder;
mod joined;
mod manifest;
mod normalise;
mod runner;

use std::fmt;
use std::path::Path;

use inseam_ir::{Graph, Name, Port, ValueId};
use serde::{Serialize, Serializer};

use crate::{Array, Arrays, Error, Model, Result, Run, RunOptions};
pub use folder::Preserve;
use manifest::{Carried, Description, Manifest, Part, Signature, State};
pub use runner::Runner;

/// The parts of a split model, and the manifest that says how they fit together. Its `Display` lists the parts.
#[derive(Clone, Debug)]
pub struct Chain {
    manifest: Manifest,
    parts: Vec<Model>,
    /// The first value of each carried input.
    initial: Arrays,
}

impl Chain {
    /// Opens a folder that [`Chain::save`] wrote.
    pub fn open(folder: impl AsRef<Path>) -> Result<Chain> {
        let folder = folder.as_ref();
        let manifest = Manifest::open(folder)?;
        let parts = manifest.parts.iter().map(|part| Model::open(folder.join(&part.file))).collect::<Result<_>>()?;
        let initial = manifest.state.as_ref().map(|state| Arrays::open(folder.join(&state.initial))).transpose()?;
        let chain = Chain { manifest, parts, initial: initial.unwrap_or_default() };
        chain.check_parts().map_err(|error| error.in_file(folder))?;
        Ok(chain)
    }

    /// Whether `path` is a folder with a manifest.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        path.as_ref().join(manifest::FILE).is_file()
    }

    /// The names of its files, the manifest's last.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.manifest.files().map(String::as_str).chain([manifest::FILE])
    }

    /// Each part and the name of its device, in the order in which they run.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (&Model, &str)> {
        self.parts.iter().zip(self.manifest.parts.iter().map(|part| &*part.device))
    }

    /// Evaluates the parts in the built-in interpreter, each on its own.
    pub fn run(&self, options: &RunOptions) -> Result<Run> {
        let mut runner = Runner::new(self);
        self.joined().run_by(options, |_, inputs| runner.call(inputs))
    }

    /// `split` divides `whole`, and its devices are positions in `devices`.
    pub fn new(whole: &Model, split: inseam_edit::Split, devices: &[&str]) -> Result<Chain> {
        if split.parts.is_empty() {
            return Err(Error::unsupported("the model computes nothing, so it has no parts"));
        }
        let mut chain =
            Chain { manifest: empty_manifest(whole, &split), parts: Vec::new(), initial: Arrays::default() };
        let digits = (split.parts.len() - 1).to_string().len();
        for (index, inseam_edit::Part { device, module }) in split.parts.into_iter().enumerate() {
            let (graph, device) = (module.main(), devices[device].to_string());
            let suffix = device.replace(|character| !manifest::is_plain_character(character), "-");
            let file = format!("part-{index:0digits$}-{suffix}.{}", whole.format());
            let [inputs, outputs] = [graph.inputs(), graph.outputs()].map(|ends| chain.manifest.describe(graph, ends));
            chain.manifest.parts.push(Part { file, device, inputs, outputs });
            // Read back, so that it is the file that gets verified.
            let written = Model::from_bytes(whole.with_module(module).to_bytes()?)?;
            chain.parts.push(whole.with_module(written.module));
        }
        for carried in &split.carried {
            let described = chain.manifest.tensors.entry(carried.input.to_string());
            described.or_insert_with(|| Description::of(&carried.initial.ty()));
        }
        chain.initial =
            split.carried.into_iter().map(|state| (state.input.to_string(), Array(state.initial))).collect();
        Ok(chain)
    }

    /// The files are the ones that the manifest describes.
    fn check_parts(&self) -> Result<()> {
        let fits = |name: &String, ty: &inseam_ir::TensorType| {
            let described = self.manifest.tensors[name].ty();
            described.dtype() == ty.dtype() && described.shape_may_equal(ty)
        };
        for (part, model) in self.manifest.parts.iter().zip(&self.parts) {
            let graph = model.module.main();
            let agree = |names: &[String], values: &[ValueId]| {
                let is_same =
                    |(name, &value): (&String, &ValueId)| *graph[value].name == **name && fits(name, &graph[value].ty);
                names.len() == values.len() && names.iter().zip(values).all(is_same)
            };
            if !(agree(&part.inputs, graph.inputs()) && agree(&part.outputs, graph.outputs())) {
                return Err(Error::file(format!("{} lacks the inputs and outputs that the manifest lists", part.file)));
            }
        }
        let has_initial = |name: &String| self.initial.get(name).is_some_and(|array| fits(name, &array.0.ty()));
        match self.manifest.carried().find(|carried| !has_initial(&carried.input)) {
            Some(Carried { input, .. }) => Err(Error::file(format!("there is no initial value that fits `{input}`"))),
            None => Ok(()),
        }
    }
}

/// A manifest with the model's interface, and no parts yet.
fn empty_manifest(whole: &Model, split: &inseam_edit::Split) -> Manifest {
    let graph = whole.module.main();
    let strings = |names: &[Name]| names.iter().map(Name::to_string).collect();
    let tensor = |port: &Port, values: &[ValueId], names: &[Name]| {
        Some((port.name.to_string(), names[values.iter().position(|&value| value == port.value)?].to_string()))
    };
    let signature = whole.module.signatures.first().map(|signature| Signature {
        key: signature.key.to_string(),
        inputs: signature.inputs.iter().filter_map(|port| tensor(port, graph.inputs(), &split.inputs)).collect(),
        outputs: signature.outputs.iter().filter_map(|port| tensor(port, graph.outputs(), &split.outputs)).collect(),
    });
    let carry =
        |state: &inseam_edit::Carried| Carried { input: state.input.to_string(), output: state.output.to_string() };
    let state = State { initial: "state.npz".into(), carried: split.carried.iter().map(carry).collect() };
    let inputs = split.inputs.iter().zip(graph.inputs());
    Manifest {
        inputs: strings(&split.inputs),
        outputs: strings(&split.outputs),
        signature,
        state: Some(state).filter(|state| !state.carried.is_empty()),
        tensors: inputs.map(|(name, &value)| (name.to_string(), Description::of(&graph[value].ty))).collect(),
        ..Manifest::default()
    }
}

impl Manifest {
    /// Adds these tensors, and returns their names.
    fn describe(&mut self, graph: &Graph, values: &[ValueId]) -> Vec<String> {
        let names: Vec<String> = values.iter().map(|&value| graph[value].name.to_string()).collect();
        self.tensors.extend(names.iter().cloned().zip(values.iter().map(|&value| Description::of(&graph[value].ty))));
        names
    }
}

impl Serialize for Chain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.manifest.serialize(serializer)
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  Ops  Inputs  Outputs  File")?;
        for (Part { file, inputs, outputs, .. }, model) in self.manifest.parts.iter().zip(&self.parts) {
            write!(f, "\n{:5}  {:6}  {:7}  {file}", model.op_count(), inputs.len(), outputs.len())?;
        }
        self.manifest.state.iter().try_for_each(|State { initial, carried }| {
            write!(
                f,
                "\nState tensors that the caller carries from call to call: {}, first from {initial}",
                carried.len()
            )
        })
    }
}
