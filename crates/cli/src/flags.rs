//! Flags that several commands share.

use std::path::{Path, PathBuf};

use inseam::{Arrays, Inputs, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// The shape of a dynamic input: NAME=1x3x224x224, NAME=1,3,224,224 or "NAME=[1, 3, 224, 224]"
    #[arg(long = "shape", value_name = "NAME=SHAPE")]
    shapes: Vec<String>,

    /// Pin an input to a constant: one number for all its elements, or one for each
    #[arg(long = "value", value_name = "NAME=V")]
    values: Vec<String>,

    /// The least and greatest value that an input can hold
    #[arg(long = "range", value_name = "NAME=LO:HI")]
    ranges: Vec<String>,

    /// Your own data in place of seeded data: a NumPy file with an array for each input, by name
    #[arg(long = "inputs", value_name = "FILE.npz")]
    data: Option<PathBuf>,
}

impl InputFlags {
    pub fn load(&self) -> Result<Inputs> {
        let inputs = self.shapes.iter().try_fold(Inputs::new(), |inputs, text| inputs.parse_shape(text))?;
        let inputs = self.values.iter().try_fold(inputs, |inputs, text| inputs.parse_value(text))?;
        let inputs = self.ranges.iter().try_fold(inputs, |inputs, text| inputs.parse_range(text))?;
        Ok(match &self.data {
            Some(path) => inputs.data(Arrays::open(path)?),
            None => inputs,
        })
    }

    /// The file that is read, which no output may replace.
    pub fn file(&self) -> Option<&Path> {
        self.data.as_deref()
    }
}
