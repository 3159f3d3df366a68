//! The file that says how the parts of a split model fit together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use inseam_ir::{DType, Dim, Element, TensorType};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::normalise;
use crate::{Error, Result, files};

pub(super) const FILE: &str = "manifest.json";
const KIND: &str = "inseam-split";
/// Rises only when an older reader would get a manifest wrong. Readers ignore keys that they do not know, unless misspelt.
const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    #[serde(flatten)]
    pub header: Header,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    /// In the order in which they run.
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    pub tensors: BTreeMap<String, Description>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    kind: String,
    version: u64,
}

impl Default for Header {
    fn default() -> Header {
        Header { kind: KIND.into(), version: VERSION }
    }
}

/// The tensor for each name in the original's signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Signature {
    pub key: String,
    pub inputs: BTreeMap<String, String>,
    pub outputs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Part {
    pub file: String,
    pub device: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    /// An `.npz` file with the first value of each carried input.
    pub initial: String,
    pub carried: Vec<Carried>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Carried {
    pub input: String,
    pub output: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Description {
    dtype: String,
    /// `None` where the rank or a length is known only at run time.
    shape: Option<Vec<Option<u32>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zero_point: Option<i64>,
}

impl Description {
    pub fn of(ty: &TensorType) -> Description {
        let (scale, zero_point) = ty.element.per_tensor().unzip();
        let length = |dim: &Dim| dim.fixed()?.try_into().ok();
        let shape = ty.is_ranked().then(|| ty.dims().iter().map(length).collect());
        Description { dtype: ty.dtype().name().into(), shape, scale, zero_point }
    }

    pub fn ty(&self) -> TensorType {
        let dtype = DType::from_name(&self.dtype).unwrap_or(DType::Unknown);
        let quantized = self.scale.zip(self.zero_point).map(|(scale, zero)| Element::quantized(dtype, scale, zero));
        let ty = TensorType::unranked(quantized.unwrap_or(dtype.into()));
        let dim = |length: &Option<u32>| length.map_or(Dim::Unknown, |length| Dim::Fixed(length.into()));
        self.shape.as_ref().map_or(ty.clone(), |shape| ty.with_dims(shape.iter().map(dim)))
    }
}

impl Manifest {
    pub fn open(folder: &Path) -> Result<Manifest> {
        let path = folder.join(FILE);
        Manifest::parse(&files::read_text(&path)?).map_err(|message| Error::file(message).in_file(&path))
    }

    fn parse(text: &str) -> Result<Manifest, String> {
        const FOREIGN: &str = "it is not the manifest of a split model";
        let mut tree: Value = serde_json::from_str(text).map_err(|error| format!("{FOREIGN}: {error}"))?;
        let tidied = normalise::tidy(&mut tree);
        match (tree["kind"].as_str(), tree["version"].as_u64()) {
            (Some(KIND), Some(VERSION)) => tidied?,
            (Some(KIND), Some(version)) => {
                return Err(format!(
                    "the manifest has version {version}, and this inseam reads only version {VERSION}; use a newer inseam"
                ));
            }
            (Some(KIND), None) => return tidied.and(Err("`version` must be a whole number".into())),
            _ => return Err(tidied.err().map_or(FOREIGN.into(), |why| format!("{FOREIGN}: {why}"))),
        }
        let manifest: Manifest = serde_json::from_value(tree).map_err(|error| error.to_string())?;
        if let Some(file) = manifest.files().find(|file| !is_plain_name(file) || file.eq_ignore_ascii_case(FILE)) {
            return Err(format!("`{file}` is not the name of a file beside the manifest"));
        }
        manifest.check_flow()?;
        Ok(manifest)
    }

    /// The files that it lists.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().map(|part| &part.file).chain(self.state.iter().map(|state| &state.initial))
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let state = self.state.iter_mut().map(|state| &mut state.initial);
        self.parts.iter_mut().map(|part| &mut part.file).chain(state)
    }

    pub fn carried(&self) -> impl Iterator<Item = &Carried> {
        self.state.iter().flat_map(|state| &state.carried)
    }

    /// Every tensor is described, and is given once, before it is needed.
    fn check_flow(&self) -> Result<(), String> {
        let first = self.inputs.iter().chain(self.carried().map(|carried| &carried.input));
        let last = self.outputs.iter().chain(self.carried().map(|carried| &carried.output));
        let aliased = self.signature.iter().flat_map(|names| names.inputs.values().chain(names.outputs.values()));
        let parts = self.parts.iter().map(|part| (Vec::from_iter(&part.inputs), Vec::from_iter(&part.outputs)));
        let steps = [(Vec::new(), first.collect())].into_iter().chain(parts);
        let mut given = BTreeSet::new();
        for (needs, gives) in steps.chain([(last.chain(aliased).collect(), Vec::new())]) {
            if let Some(name) = needs.into_iter().find(|name| !given.contains(name)) {
                return Err(format!("tensor `{name}` is needed before anything gives it"));
            }
            if let Some(name) = gives.into_iter().find(|&name| !given.insert(name)) {
                return Err(format!("tensor `{name}` is given twice"));
            }
        }
        match given.into_iter().find(|&name| !self.tensors.contains_key(name)) {
            Some(name) => Err(format!("tensor `{name}` is not described")),
            None if self.parts.is_empty() => Err("there are no parts".into()),
            None => Ok(()),
        }
    }
}

pub(super) fn is_plain_character(character: char) -> bool {
    character.is_alphanumeric() || "-_.".contains(character)
}

/// On no system can such a name lead out of its folder.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_plain_character)
}
