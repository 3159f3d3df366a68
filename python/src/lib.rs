//! The native part of the Python package. Options arrive as the command's flags, and results leave as its JSON.

mod waiting;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::fmt::Display;
    use std::path::PathBuf;
    use std::sync::Arc;

    use inseam::{Array, Arrays, TacOptions};
    use inseam_cli::embedded::{self, Call};
    use pyo3::prelude::*;
    use pyo3::pybacked::PyBackedBytes;
    use pyo3::types::PyBytes;
    use serde::Serialize;

    use crate::waiting::{exception, to_the_end, until_interrupted};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A name, a NumPy type, a shape and little-endian data.
    type RawArray = (String, String, Vec<usize>, PyBackedBytes);

    #[derive(FromPyObject)]
    struct Options(Vec<OsString>, Option<Vec<RawArray>>);

    impl Options {
        fn into_call(self) -> PyResult<Call> {
            let array = |(name, dtype, shape, bytes): RawArray| Ok((name, Array::new(&dtype, shape, &*bytes)?));
            let arrays = self.1.map(|raw| raw.into_iter().map(array).collect::<inseam::Result<Arrays>>());
            Ok(Call { flags: self.0, arrays: arrays.transpose().map_err(exception)? })
        }
    }

    /// A result in words and as JSON.
    type Summary = (String, String);

    fn summary(result: &(impl Display + Serialize)) -> Summary {
        (result.to_string(), serde_json::to_string(result).expect("results have only strings as keys"))
    }

    #[pyclass(frozen)]
    struct Model {
        model: Arc<inseam::Model>,
        path: Option<PathBuf>,
    }

    impl From<inseam::Model> for Model {
        fn from(model: inseam::Model) -> Model {
            Model { model: model.into(), path: None }
        }
    }

    #[pymethods]
    impl Model {
        /// Scripts often write over the file that they read, which would end the process if it were still mapped.
        /// So a model of one file is copied.
        #[staticmethod]
        fn open(py: Python<'_>, path: PathBuf) -> PyResult<Model> {
            let mapped = to_the_end(py, || inseam::Model::open(&path))?;
            let model = match mapped.files().count() == 1 && path.is_file() {
                true => py
                    .detach(|| std::fs::read(&path))
                    .map(|bytes| to_the_end(py, || inseam::Model::from_bytes(bytes)))??,
                false => mapped,
            };
            Ok(Model { model: model.into(), path: Some(std::path::absolute(path)?) })
        }

        #[staticmethod]
        fn from_bytes(py: Python<'_>, data: &[u8]) -> PyResult<Model> {
            to_the_end(py, || inseam::Model::from_bytes(data)).map(Model::from)
        }

        fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
            to_the_end(py, || self.model.save(path))
        }

        fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
            Ok(PyBytes::new(py, &to_the_end(py, || self.model.to_bytes())?))
        }

        fn format(&self) -> &'static str {
            self.model.format()
        }

        fn op_count(&self) -> usize {
            self.model.op_count()
        }
    }

    #[pyfunction]
    fn fit(py: Python<'_>, model: &Model, options: Options, report: Option<PathBuf>) -> PyResult<(Summary, Model)> {
        let inputs = || model.model.files().chain(model.path.as_deref());
        report.iter().try_for_each(|page| inseam::check_destination(page, inputs())).map_err(exception)?;
        let (call, original) = (options.into_call()?, model.model.clone());
        let fitted = until_interrupted(py, move || call.fit(&original))?;
        if let Some(page) = report {
            let title = model.path.as_ref().and_then(|path| path.file_name()).unwrap_or("model".as_ref());
            to_the_end(py, || fitted.report(&title.to_string_lossy()).save(page))?;
        }
        Ok((summary(&fitted), fitted.model.into()))
    }

    #[pyfunction]
    fn explain(py: Python<'_>, model: &Model, options: Options) -> PyResult<Summary> {
        let (call, model) = (options.into_call()?, model.model.clone());
        until_interrupted(py, move || Ok(summary(&call.explain(&model)?)))
    }

    #[pyfunction]
    fn simplify(py: Python<'_>, model: &Model, options: Options) -> PyResult<(Summary, Model)> {
        let (call, model) = (options.into_call()?, model.model.clone());
        until_interrupted(py, move || call.simplify(&model).map(|simple| (summary(&simple), simple.model.into())))
    }

    #[pyfunction]
    fn verify(py: Python<'_>, original: &Model, candidate: &Model, options: Options) -> PyResult<Summary> {
        let (call, original, candidate) = (options.into_call()?, original.model.clone(), candidate.model.clone());
        until_interrupted(py, move || Ok(summary(&call.verify(&original, &candidate)?)))
    }

    #[pyfunction]
    fn extract(py: Python<'_>, model: &Model, options: Options) -> PyResult<(Summary, Model)> {
        let (call, model) = (options.into_call()?, model.model.clone());
        until_interrupted(py, move || call.extract(&model).map(|part| (summary(&part), part.model.into())))
    }

    /// Returns the warnings.
    #[pyfunction]
    fn tac_translate(py: Python<'_>, model: PathBuf, devices: Vec<String>, output: PathBuf) -> PyResult<Vec<String>> {
        to_the_end(py, || Ok(inseam::tac_translate(model, output, &TacOptions::new(devices))?.changes.warnings))
    }

    #[pyfunction]
    fn foreign_rewrite_names() -> Vec<&'static str> {
        embedded::foreign_rewrite_names().collect()
    }

    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| inseam_cli::main(words))
    }
}
