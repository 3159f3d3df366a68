use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use inseam_ir::{Bytes, GraphId, Module, Node};
use inseam_ops::Dialect;

use crate::draft::Drafts;
use crate::format::{self, Contents, Format, Sources};
use crate::text::{self, Text};
use crate::{Error, Result, Stage, check_destination, data_file, destination, files, foreign};

/// More weights than this are written to a temporary file and mapped, in order to be read again.
const MAX_REREAD_IN_MEMORY: usize = 128 << 20;
/// Fewer are written and flushed in no time.
const MIN_DRAFT_BYTES: usize = 8 << 20;

/// A model, with everything that its file holds. Cloning one shares its weights.
#[derive(Clone)]
pub struct Model {
    pub module: Module,
    pub format: &'static dyn Format,
    pub sources: Sources,
}

impl Model {
    /// Opens a model, which is known by its contents whatever the extension. It may be MLIR text.
    pub fn open(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        if path.is_dir() {
            return Err(foreign::describe_folder(path).in_file(path));
        }
        Stage::Reading.begin();
        let sources = Sources { model: std::path::absolute(path).ok(), ..Sources::default() };
        let bytes = files::read(path)?;
        match text::of_contents(&bytes, text::is_asked_for(path)) {
            Some(text) => Model::read_text(path, &text, sources),
            None => Model::read(bytes, sources).map_err(|error| error.in_file(path)),
        }
    }

    /// Reads a model from the contents of its file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
        let bytes = Bytes::from(bytes.into());
        match text::of_contents(&bytes, false) {
            Some(text) => Model::read_text("<text>".as_ref(), text.as_ref(), Sources::default()),
            None => Model::read(bytes, Sources::default()),
        }
    }

    /// Writes the model, in the format that the extension names or else in its own. Returns its files, `path` first.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let path = path.as_ref();
        let format = self.format.for_destination(path)?;
        check_destination(path, self.sources.all())?;
        if text::is_asked_for(path) {
            let text = Text::of(format, &self.module)?;
            return files::write(path, |out| text.write(out)).map(|()| vec![path.into()]);
        }
        let encode = |data_path: &Path| format.encode(&self.module, data_path.file_name().and_then(OsStr::to_str));
        let usual = data_file::numbered(path, 1);
        if let Some(drafts) = &self.sources.drafts
            && let Contents { model, data: None } = encode(&usual)?
            && drafts.publish(path, model).is_some()
        {
            return Ok(vec![path.into()]);
        }
        if let Contents { model, data: None } = encode(&usual)? {
            return files::write_about(path, self.weight_bytes(), model).map(|()| vec![path.into()]);
        }
        let (inputs, has_data) =
            (Vec::from_iter(self.sources.all()), "the name of the data file does not decide whether there is one");
        destination::check_not_input(&usual, &inputs)?;
        let data_file = data_file::choose(path, &inputs, || Ok(encode(&usual)?.data.expect(has_data)))?;
        let contents = encode(&data_file.path)?;
        // Neither file takes its place until both are filled, so that new data never lies beside an old model.
        let mut beside = Ok(());
        let written = files::write(path, |out| {
            (contents.model)(out).and_then(|()| out.flush())?;
            if let Some(data) = contents.data.filter(|_| !data_file.is_current) {
                beside = files::write_about(&data_file.path, self.weight_bytes(), data);
            }
            if beside.is_ok() { Ok(()) } else { Err(std::io::ErrorKind::Other.into()) }
        });
        beside.and(written).map(|()| vec![path.into(), data_file.path])
    }

    /// Says where a model made from this one will be saved, so that some of that can be done while it is verified.
    pub fn bound_for(mut self, path: &Path) -> Model {
        self.sources.drafts = Drafts::new(path).map(Arc::new);
        self
    }

    /// The contents of the model's file, in its own format.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (self.format.encode(&self.module, None)?.model)(&mut bytes).map_err(Error::unsupported)?;
        Ok(bytes)
    }

    /// The model as MLIR text, from which [`Model::from_bytes`] gives it back.
    pub fn to_mlir(&self) -> Result<String> {
        let mut bytes = Vec::new();
        Text::of(self.format, &self.module)?.write(&mut bytes).map_err(Error::unsupported)?;
        String::from_utf8(bytes).map_err(Error::unsupported)
    }

    /// The name of its format, which is also the usual extension: `tflite` or `onnx`. Text has that of its ops.
    pub fn format(&self) -> &'static str {
        self.format.name()
    }

    /// How many ops it has, in all its graphs.
    pub fn op_count(&self) -> usize {
        self.module.node_count()
    }

    /// The size of its files together. The weights are not read for this.
    pub fn byte_size(&self) -> Result<usize> {
        let (contents, mut counter) = (self.format.encode(&self.module, Some("data"))?, Counter(0));
        [contents.model]
            .into_iter()
            .chain(contents.data)
            .try_for_each(|fill| fill(&mut counter))
            .map_err(Error::unsupported)?;
        Ok(counter.0)
    }

    /// The model as it comes back from its files.
    pub fn reread(&self) -> Result<Model> {
        let Contents { model, data } = self.format.encode(&self.module, Some("data"))?;
        let weights = self.weight_bytes();
        if let Some(drafts) = self.sources.drafts.as_ref().filter(|_| data.is_none() && weights >= MIN_DRAFT_BYTES) {
            return Ok(self.with_module(Model::read(drafts.write(weights, model)?, Sources::default())?.module));
        }
        if data.is_none() && weights <= MAX_REREAD_IN_MEMORY {
            let mut bytes = Vec::with_capacity(weights + weights / 8);
            model(&mut bytes).map_err(Error::unsupported)?;
            return Ok(self.with_module(Model::from_bytes(bytes)?.module));
        }
        let folder = tempfile::tempdir().map_err(|error| Error::io("write", &std::env::temp_dir(), &error))?;
        let path = folder.path().join("model");
        files::write_about(&path, if data.is_none() { weights } else { 0 }, model)?;
        data.into_iter().try_for_each(|data| files::write_about(&folder.path().join("data"), weights, data))?;
        // The maps outlive the names of their files.
        Ok(self.with_module(Model::open(path)?.module))
    }

    /// Data that several tensors share counts once, as it does in a file.
    fn weight_bytes(&self) -> usize {
        let constants = self.module.graphs().flat_map(|(_, graph)| graph.values()).filter_map(|(_, it)| it.constant());
        HashMap::<_, _>::from_iter(constants.map(|it| (it.bytes.as_ptr(), it.bytes.len()))).values().sum()
    }

    /// The files that it was read from: its own, and those with its external data.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.sources.all().map(|path| &**path)
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.dialect_of(&self.module)
    }

    /// Of a module made from this model, which may be in a later version of the format.
    pub fn dialect_of(&self, module: &Module) -> &'static dyn Dialect {
        self.format.dialect_of(module)
    }

    /// A .tflite model that came from no file of its own.
    pub fn of_tflite(module: Module) -> Model {
        Model::made(&format::Tflite, module)
    }

    pub fn made(format: &'static dyn Format, module: Module) -> Model {
        Model { module, format, sources: Sources::default() }
    }

    /// The last step of rewriting a module of this model.
    pub fn finish(&self, module: &mut Module) {
        self.format.finish(module);
    }

    /// A model made from this one, which may no more replace its file than this one may.
    pub fn with_module(&self, module: Module) -> Model {
        Model { module, format: self.format, sources: self.sources.clone() }
    }

    pub fn calls_functions(&self) -> bool {
        self.module.graphs().flat_map(|(_, graph)| graph.nodes()).any(|(_, node)| self.format.is_call(node))
    }

    /// Also returns how many calls were inlined.
    pub fn with_functions_inlined(&self, wanted: &dyn Fn(&Node) -> bool) -> (Model, usize) {
        let mut module = self.module.clone();
        let count = if self.calls_functions() { self.format.inline_calls(&mut module, wanted) } else { 0 };
        (self.with_module(module), count)
    }

    /// States the shapes in the main graph, through calls too. A model that contradicts itself stays as it is.
    pub fn infer_shapes(&mut self) {
        let mut inlined = self.with_functions_inlined(&|_| true).0.module;
        if inseam_rewrite::infer_shapes(self.dialect(), &mut inlined[GraphId::MAIN], false).is_ok() {
            let graph = &mut self.module[GraphId::MAIN];
            // Inlining keeps the ids of the caller's values.
            for (id, value) in inlined.main().values() {
                if graph.has_value(id) {
                    graph.value_mut(id).ty = value.ty.clone();
                }
            }
        }
    }

    fn read_text(path: &Path, text: &[u8], sources: Sources) -> Result<Model> {
        let (format, module) = text::read(&path.to_string_lossy(), text)?;
        Model { module, format, sources }.within_limits().map_err(|error| error.in_file(path))
    }

    pub fn read(bytes: Bytes, mut sources: Sources) -> Result<Model> {
        let format = format::of_contents(&bytes)?;
        Model { module: format.read(bytes, &mut sources)?, format, sources }.within_limits()
    }

    pub fn within_limits(self) -> Result<Model> {
        self.module.check_limits().map_err(Error::unsupported).map(|()| self)
    }
}

struct Counter(usize);

impl std::io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.format()).field("ops", &self.op_count()).finish_non_exhaustive()
    }
}
