use std::fmt;
use std::path::{Path, PathBuf};

use crate::{Result, Run, RunOptions};

/// A model, with everything that its file holds. Cloning one shares its weights.
#[derive(Clone)]
pub struct Model(pub(crate) inseam_model::Model);

impl Model {
    /// Opens a model, which is known by its contents whatever the extension. It may be MLIR text.
    ///
    /// The file is mapped into memory, and must not be changed while the model or any made from it lives.
    pub fn open(path: impl AsRef<Path>) -> Result<Model> {
        inseam_model::Model::open(path).map(Model)
    }

    /// Reads a model from the contents of its file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
        inseam_model::Model::from_bytes(bytes).map(Model)
    }

    /// Writes the model, in the format that the extension names or else in its own. `.mlir` is its text.
    ///
    /// The file appears whole or not at all. Those that the model came from are refused. An ONNX model that had
    /// external data, or that is over 2 GB, puts its data beside it, under the same name with `.data` appended. If a
    /// file of that name may belong to another model, the data goes to `.2.data` or the next free number.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_files(path).map(drop)
    }

    /// Like [`Model::save`], and returns the files that make up the saved model: `path`, and that of its data.
    pub fn save_files(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        self.0.save(path)
    }

    /// Says where a model made from this one will be saved, so that some of that can be done while it is verified.
    #[doc(hidden)]
    #[must_use]
    pub fn bound_for(self, path: &Path) -> Model {
        Model(self.0.bound_for(path))
    }

    /// The contents of the model's file, in its own format.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.to_bytes()
    }

    /// The model as MLIR text, from which [`Model::from_bytes`] gives it back.
    pub fn to_mlir(&self) -> Result<String> {
        self.0.to_mlir()
    }

    /// The name of its format, which is also the usual extension: `tflite` or `onnx`. Text has that of its ops.
    pub fn format(&self) -> &'static str {
        self.0.format()
    }

    /// How many ops it has, in all its graphs.
    pub fn op_count(&self) -> usize {
        self.0.op_count()
    }

    /// The files that it was read from: its own, and those with its external data.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.files()
    }

    /// The same ONNX model, which [`Model::save`] writes with all its large tensors in a data file beside it.
    pub fn with_external_data(&self) -> Result<Model> {
        let mut model = self.0.clone();
        model.format.store_externally(&mut model.module)?;
        Ok(Model(model))
    }

    /// Evaluates the model in the built-in interpreter.
    ///
    /// ```
    /// use inseam::{Array, Arrays, Inputs, Model, RunOptions};
    ///
    /// let model = Model::open("examples/patch_attention.tflite")?;
    /// let grey = Arrays::from_iter([("image", Array::from_f32([1, 16, 16, 3], &[0.5; 768])?)]);
    /// let run = model.run(&RunOptions::new().inputs(Inputs::new().data(grey)))?;
    /// assert_eq!(run.outputs.get("logits").unwrap().shape(), [1, 10]);
    /// # Ok::<(), inseam::Error>(())
    /// ```
    pub fn run(&self, options: &RunOptions) -> Result<Run> {
        self.0.run(options)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
