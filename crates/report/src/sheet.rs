//! One graph with its placement, as plain data that every picture is drawn from.

use serde::Serialize;

#[derive(Serialize)]
pub struct Sheet<'a> {
    pub name: String,
    /// How often it runs in one call. All its times are for that many runs.
    pub runs: f64,
    /// The estimated time of starting its partitions.
    pub launches: f64,
    /// In an order in which they can run.
    pub ops: Vec<Op<'a>>,
    pub tensors: Vec<Tensor<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

#[derive(Serialize)]
pub struct Op<'a> {
    pub op: &'a str,
    pub name: &'a str,
    /// A position among the targets, or `None` for the CPU.
    pub device: Option<usize>,
    #[serde(skip)]
    pub device_name: &'a str,
    pub status: Status,
    pub microseconds: f64,
    pub reason: Option<&'a str>,
    /// Ops with the same number and advice share a row.
    pub cause: Option<usize>,
    pub advice: Option<&'a str>,
    pub rewrite: Option<&'a str>,
    /// As messages name it.
    pub place: String,
    /// The graph and the position of each original op.
    pub origins: Vec<(u32, u32)>,
    pub attributes: Vec<String>,
    /// Positions among the sheet's tensors.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    /// Positions among the sheets.
    pub bodies: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Accepted,
    /// On the CPU only because of other ops.
    Stranded,
    Refused,
    /// Computed wrongly, spoiled by the device's arithmetic, or keeps the model from loading.
    Faulty,
}

#[derive(Serialize)]
pub struct Tensor<'a> {
    pub name: &'a str,
    #[serde(rename = "type")]
    pub ty: String,
    pub is_constant: bool,
    /// The estimated time of moving it between devices in each call, if it moves.
    pub seam: Option<f64>,
}

impl Op<'_> {
    /// For the viewers that take a fixed colour. The page has its own, in light and dark.
    pub fn colour(&self) -> &'static str {
        const DEVICES: [&str; 4] = ["#bfe8e2", "#c9dcfb", "#d5ecbc", "#ddd3f8"];
        match self.status {
            Status::Accepted => DEVICES[self.device.unwrap_or(0) % DEVICES.len()],
            Status::Stranded => "#fbe7bd",
            Status::Refused => "#f8bdb3",
            Status::Faulty => "#f2b6e6",
        }
    }
}

pub fn duration(microseconds: f64) -> String {
    match microseconds {
        0.0 => "0 µs".into(),
        ..0.05 => "< 0.1 µs".into(),
        ..1000.0 => format!("{microseconds:.1} µs"),
        _ => format!("{:.2} ms", microseconds / 1000.0),
    }
}

/// A kilobyte is 1024 bytes, as on a board's data sheet.
pub fn size(bytes: usize) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..10_485_760 => format!("{:.1} KB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MB", bytes as f64 / 1_048_576.0),
    }
}
