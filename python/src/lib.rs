//! The native part of the Python package. Results leave as the command's JSON.

mod options;
mod waiting;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::fmt::Display;
    use std::path::PathBuf;
    use std::sync::Arc;

    use inseam::TacOptions;
    use pyo3::prelude::*;
    use pyo3::types::PyBytes;
    use serde::Serialize;

    use crate::options::Keywords;
    use crate::waiting::{to_the_end, until_interrupted};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A result in words and as JSON.
    type Summary = (String, String);

    fn summary(result: &(impl Display + Serialize)) -> Summary {
        (result.to_string(), serde_json::to_string(result).expect("results have only strings as keys"))
    }

    #[pyclass(frozen)]
    #[derive(Clone)]
    struct Model {
        model: Arc<inseam::Model>,
        path: Option<PathBuf>,
        /// The targets, rules, arrays and reports of the calls that made it, which `save` refuses to replace.
        protected: Vec<PathBuf>,
    }

    impl Model {
        fn made(model: inseam::Model, protected: Vec<PathBuf>) -> Model {
            Model { model: model.into(), path: None, protected: absolute(protected) }
        }
    }

    /// The script may change its working folder before it saves.
    fn absolute(paths: Vec<PathBuf>) -> Vec<PathBuf> {
        paths.into_iter().map(|path| std::path::absolute(&path).unwrap_or(path)).collect()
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
            Ok(Model { model: model.into(), path: Some(std::path::absolute(path)?), protected: Vec::new() })
        }

        #[staticmethod]
        fn from_bytes(py: Python<'_>, data: &[u8]) -> PyResult<Model> {
            to_the_end(py, || inseam::Model::from_bytes(data)).map(|model| Model::made(model, Vec::new()))
        }

        fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<PathBuf>> {
            to_the_end(py, || {
                let inputs = self.model.files().chain(self.protected.iter().map(PathBuf::as_path));
                inseam::check_destination(&path, inputs).and_then(|()| self.model.save_files(&path))
            })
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

    #[pyclass(frozen)]
    struct Bundle {
        bundle: Arc<inseam::Bundle>,
        /// The file that it came from, and those that the calls which made it have read.
        protected: Vec<PathBuf>,
    }

    #[pymethods]
    impl Bundle {
        #[staticmethod]
        fn open(py: Python<'_>, path: PathBuf) -> PyResult<Option<Bundle>> {
            let (bundle, protected) =
                (to_the_end(py, || inseam::Bundle::open(&path))?, vec![std::path::absolute(&path)?]);
            Ok(bundle.map(|bundle| Bundle { bundle: bundle.into(), protected }))
        }

        fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
            let inputs = self.protected.iter().map(PathBuf::as_path);
            to_the_end(py, || inseam::check_destination(&path, inputs).and_then(|()| self.bundle.save(&path)))
        }

        fn models(&self) -> Vec<(String, Model)> {
            let made = |(name, model)| (name, Model::made(model, self.protected.clone()));
            self.bundle.models().into_iter().map(made).collect()
        }

        /// With the text of all results, and the summary of each.
        fn fit(&self, py: Python<'_>, options: Keywords<'_>) -> PyResult<(Bundle, String, Vec<Summary>)> {
            let (load, bundle, mut protected) = (options.fitting()?, self.bundle.clone(), self.protected.clone());
            until_interrupted(py, options.threads()?, move || {
                let (bundle, results) = bundle.fit(&load(&mut protected)?)?;
                let summaries = results.models.iter().map(|member| summary(&member.result)).collect();
                Ok((Bundle { bundle: bundle.into(), protected: absolute(protected) }, results.to_string(), summaries))
            })
        }

        fn explain(&self, py: Python<'_>, options: Keywords<'_>) -> PyResult<Vec<(String, Summary)>> {
            let (load, bundle) = (options.fitting()?, self.bundle.clone());
            until_interrupted(py, options.threads()?, move || {
                let members = bundle.explain(&load(&mut Vec::new())?)?.models.into_iter();
                Ok(members.map(|member| (member.name, summary(&member.result))).collect())
            })
        }
    }

    #[pyfunction]
    fn fit(
        py: Python<'_>,
        model: &Model,
        options: Keywords<'_>,
        report: Option<PathBuf>,
        op_resolver: Option<PathBuf>,
    ) -> PyResult<(Summary, Model)> {
        let (load, original, has_resolver) = (options.fitting()?, model.clone(), op_resolver.is_some());
        let outputs = Vec::from_iter(report.iter().chain(&op_resolver).cloned());
        let (fitted, mut protected) = until_interrupted(py, options.threads()?, move || {
            let mut read = original.protected;
            let options = load(&mut read)?;
            let inputs =
                original.model.files().chain(original.path.as_deref()).chain(read.iter().map(PathBuf::as_path));
            inseam::check_destinations(&Vec::from_iter(outputs.iter().map(PathBuf::as_path)), inputs)?;
            has_resolver.then(|| options.check_has_resolver()).transpose()?;
            Ok((inseam::fit(&original.model, &options)?, read))
        })?;
        if let Some(page) = report {
            let title = model.path.as_ref().and_then(|path| path.file_name()).unwrap_or("model".as_ref());
            to_the_end(py, || fitted.report(&title.to_string_lossy()).save(&page))?;
            protected.push(page);
        }
        if let Some(header) = op_resolver {
            let name = header.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            to_the_end(py, || fitted.after.op_resolver(&name)?.save(&header))?;
            protected.push(header);
        }
        Ok((summary(&fitted), Model::made(fitted.model, protected)))
    }

    #[pyfunction]
    fn explain(py: Python<'_>, model: &Model, options: Keywords<'_>) -> PyResult<Summary> {
        let (load, model) = (options.fitting()?, model.model.clone());
        until_interrupted(py, options.threads()?, move || {
            Ok(summary(&inseam::explain(&model, &load(&mut Vec::new())?)?))
        })
    }

    #[pyfunction]
    fn simplify(py: Python<'_>, model: &Model, options: Keywords<'_>) -> PyResult<(Summary, Model)> {
        let (load, Model { model, mut protected, .. }) = (options.simplifying()?, model.clone());
        until_interrupted(py, options.threads()?, move || {
            let simplified = inseam::simplify(&model, &load(&mut protected)?)?;
            Ok((summary(&simplified), Model::made(simplified.model, protected)))
        })
    }

    #[pyfunction]
    fn quantize(py: Python<'_>, model: &Model, options: Keywords<'_>) -> PyResult<(Summary, Model)> {
        let (load, Model { model, mut protected, .. }) = (options.quantizing()?, model.clone());
        until_interrupted(py, options.threads()?, move || {
            let (quantization, options) = load(&mut protected)?;
            let quantized = model.quantize_statically(&quantization, &options)?;
            Ok((summary(&quantized), Model::made(quantized.model, protected)))
        })
    }

    #[pyfunction]
    fn convert(py: Python<'_>, model: &Model, options: Keywords<'_>) -> PyResult<(Summary, Model)> {
        let (load, Model { model, mut protected, .. }) = (options.converting()?, model.clone());
        until_interrupted(py, options.threads()?, move || {
            let converted = model.to_tflite(&load(&mut protected)?)?;
            Ok((summary(&converted), Model::made(converted.model, protected)))
        })
    }

    #[pyfunction]
    fn verify(py: Python<'_>, original: &Model, candidate: &Model, options: Keywords<'_>) -> PyResult<Summary> {
        let (load, original, candidate) = (options.verifying()?, original.model.clone(), candidate.model.clone());
        until_interrupted(py, options.threads()?, move || {
            Ok(summary(&inseam::verify(&original, &candidate, &load(&mut Vec::new())?)?))
        })
    }

    #[pyfunction]
    fn extract(py: Python<'_>, model: &Model, options: Keywords<'_>) -> PyResult<(Summary, Model)> {
        let (options, Model { model, protected, .. }) = (options.extracting()?, model.clone());
        until_interrupted(py, None, move || {
            model.extract(&options).map(|part| (summary(&part), Model::made(part.model, protected)))
        })
    }

    /// Returns the warnings.
    #[pyfunction]
    fn tac_translate(py: Python<'_>, model: PathBuf, devices: Vec<String>, output: PathBuf) -> PyResult<Vec<String>> {
        to_the_end(py, || Ok(inseam::tac_translate(model, output, &TacOptions::new(devices))?.changes.warnings))
    }

    #[pyfunction]
    fn rewrites_named(name: &str) -> Option<Vec<&'static str>> {
        inseam_cli::rewrites_named(name).map(Vec::from)
    }

    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| inseam_cli::main(words))
    }
}
