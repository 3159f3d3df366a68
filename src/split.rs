use std::fmt;
use std::path::Path;

use serde::{Serialize, Serializer};

use crate::{Changes, Model, Preserve, Result, Run, RunOptions, SplitOptions, Verification};

/// What [`Model::split`] gives. Its `Display` is a summary for the user.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Split {
    /// The parts. It is serialized as its manifest.
    #[serde(rename = "manifest")]
    pub chain: Chain,
    /// How many ops the parts on the CPU have.
    pub cpu_ops: usize,
    /// The rewrites that were made before the model was cut, and their check.
    pub changes: Changes,
    /// The check of the parts against the rewritten model, which they have passed.
    pub verification: Option<Verification>,
    /// Why there was no check, if one was wanted.
    pub unchecked: Option<String>,
}

impl Model {
    /// Makes one model of each partition. Parts that do not give the model's outputs are an error.
    pub fn split(&self, options: &SplitOptions) -> Result<Split> {
        let inseam_driver::Split { chain, cpu_ops, changes, verification, unchecked } =
            inseam_driver::split(&self.0, options)?;
        Ok(Split { chain: Chain::new(chain), cpu_ops, changes, verification, unchecked })
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.changes, self.chain)?;
        match (&self.verification, &self.unchecked) {
            (Some(verification), _) => write!(f, "\n{verification}"),
            (None, Some(reason)) => {
                write!(f, "\nWarning: the parts were not verified, since the model cannot be evaluated: {reason}")
            }
            (None, None) => write!(f, "\nNot verified"),
        }
    }
}

/// The parts of a split model, and the manifest that says how they fit together. Its `Display` lists the parts.
#[derive(Clone, Debug)]
pub struct Chain {
    chain: inseam_model::Chain,
    parts: Vec<Model>,
}

impl Chain {
    fn new(chain: inseam_model::Chain) -> Chain {
        Chain { parts: chain.parts().map(|(part, _)| Model(part.clone())).collect(), chain }
    }

    /// Opens a folder that [`Chain::save`] wrote.
    pub fn open(folder: impl AsRef<Path>) -> Result<Chain> {
        inseam_model::Chain::open(folder).map(Chain::new)
    }

    /// Whether `path` is a folder with a manifest.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        inseam_model::Chain::is_at(path)
    }

    /// The names of its files, the manifest's last.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.chain.files()
    }

    /// Each part and the name of its device, in the order in which they run.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (&Model, &str)> {
        self.parts.iter().zip(self.chain.parts().map(|(_, device)| device))
    }

    /// Evaluates the parts in the built-in interpreter, each on its own.
    pub fn run(&self, options: &RunOptions) -> Result<Run> {
        self.chain.run(options)
    }

    /// Fails if a chain cannot be saved in `folder` without harm to `inputs`. Call it before long work.
    pub fn check_folder(folder: impl AsRef<Path>, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        inseam_model::Chain::check_folder(folder, inputs)
    }

    /// Writes the parts and the manifest, all or none, making the folder if need be.
    ///
    /// The files that an earlier manifest there lists are removed. Every other file is kept: a part that would have
    /// its name gets another, here and in the manifest.
    pub fn save(&mut self, folder: impl AsRef<Path>, preserve: &Preserve) -> Result<()> {
        self.chain.save(folder, preserve)
    }
}

impl Serialize for Chain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.chain.serialize(serializer)
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chain.fmt(f)
    }
}
