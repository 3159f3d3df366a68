use std::fmt;
use std::path::{Path, PathBuf};

use inseam_ir::{Bytes, Module};
use inseam_ops::Dialect;

use crate::format::Format;
use crate::{Error, Result, check_destination, files, foreign};

/// A model, with everything that its file holds. Cloning one shares its weights.
#[derive(Clone)]
pub struct Model {
    pub(crate) module: Module,
    format: &'static Format,
    /// The file that it came from, which is never written.
    pub(crate) source: Option<PathBuf>,
}

impl Model {
    /// Opens a model, which is known by its contents whatever the extension.
    ///
    /// The file is mapped into memory, and must not be changed while the model or any made from it lives.
    pub fn open(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        if path.is_dir() {
            return Err(foreign::describe_folder(path).in_file(path));
        }
        let model = Model::read(files::read(path)?).map_err(|error| error.in_file(path))?;
        Ok(Model { source: path.canonicalize().ok(), ..model })
    }

    /// Reads a model from the contents of its file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
        Model::read(bytes.into().into())
    }

    /// Writes the model, in the format that the extension names or else in its own.
    ///
    /// The file appears whole or not at all. The one that the model came from is refused.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let format = self.format.for_destination(path)?;
        check_destination(path, &self.source)?;
        files::write(path, |out| (format.write)(&self.module, out))
    }

    /// The contents of the model's file, in its own format.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (self.format.write)(&self.module, &mut bytes).map_err(Error::unsupported)?;
        Ok(bytes)
    }

    /// The name of its format, which is also the usual extension: `tflite`.
    pub fn format(&self) -> &'static str {
        self.format.name
    }

    /// How many ops it has, in all its graphs.
    pub fn op_count(&self) -> usize {
        self.module.node_count()
    }

    pub(crate) fn dialect(&self) -> &'static dyn Dialect {
        self.format.dialect
    }

    /// A model made from this one, which may no more replace its file than this one may.
    pub(crate) fn with_module(&self, module: Module) -> Model {
        Model { module, format: self.format, source: self.source.clone() }
    }

    fn read(bytes: Bytes) -> Result<Model> {
        let format = Format::of_contents(&bytes)?;
        Ok(Model { module: (format.read)(bytes)?, format, source: None })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.format()).field("ops", &self.op_count()).finish_non_exhaustive()
    }
}
