use std::io;

use inseam_ir::{Bytes, Module};
use inseam_ops::Dialect;

use super::{Contents, Fill, Format, Sources};
use crate::{Error, Result};

pub struct Tflite;

impl Format for Tflite {
    fn name(&self) -> &'static str {
        "tflite"
    }

    fn dialect_of(&self, _: &Module) -> &'static dyn Dialect {
        &inseam_tflite::Tflite
    }

    fn recognises(&self, bytes: &[u8]) -> bool {
        inseam_tflite::is_tflite(bytes)
    }

    fn read(&self, bytes: Bytes, _: &mut Sources) -> Result<Module> {
        inseam_tflite::read(bytes).map_err(Error::file)
    }

    fn encode<'a>(&self, module: &'a Module, _: Option<&str>) -> Result<Contents<'a>> {
        let model: Fill<'_> = Box::new(|mut out| {
            inseam_tflite::write(module, &mut out).map_err(|error| match error {
                inseam_tflite::Error::Io(error) => error,
                other => io::Error::new(io::ErrorKind::Unsupported, other),
            })
        });
        Ok(Contents { model, data: None })
    }

    fn to_text(&self, module: &Module) -> Result<inseam_mlir_text::Module> {
        inseam_mlir::tflite::from_model(module).map(|text| inseam_mlir::to_tree(&text)).map_err(Error::unsupported)
    }
}
