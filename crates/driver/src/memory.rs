//! The memory of a placed model, as the user sees it.

use std::fmt;

use inseam_ir::Module;
use inseam_model::table;
use inseam_plan::Planner;
use inseam_report::size;
use inseam_rewrite::Settings;
use serde::Serialize;

/// Tensors that the text lists before it refers to `-v`.
const MAX_LISTED: usize = 4;

/// An estimate of the memory that a loaded model takes besides its weights. Its `Display` lists what is live at the peak.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// On a microcontroller, the arena that the model needs. Elsewhere, the most bytes that are live at once.
    pub peak_bytes: usize,
    /// The part of that which holds tensors and scratch buffers. The rest is the runtime's own.
    pub tensor_bytes: usize,
    /// The limit that was asked for.
    pub max_bytes: Option<usize>,
    /// The place of the op at which most is live. `None` if graphs that never run take more room than that.
    pub op: Option<String>,
    /// The tensors that are live then, the largest first.
    pub live: Vec<LiveTensor>,
}

/// A tensor that is live at the peak.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LiveTensor {
    /// Its name, or else the place of the op that computes it.
    pub name: String,
    /// Its type and shape.
    #[serde(rename = "type")]
    pub ty: String,
    /// The room that it takes.
    pub bytes: usize,
}

impl Memory {
    pub(crate) fn of(planner: &Planner<'_>, settings: &Settings<'_>, module: &Module) -> Memory {
        let footprint = planner.footprint(settings, module);
        let mut live = Vec::from_iter(footprint.live.iter().map(|&(graph, id, bytes)| {
            let (graph, value) = (&module[graph], &module[graph][id]);
            let source = graph.producer(id).filter(|_| value.name.is_empty());
            let name = source.map_or_else(|| value.name.to_string(), |node| format!("from {}", graph[node].location));
            LiveTensor { name, ty: value.ty.as_shown().with_element(value.ty.dtype()).to_string(), bytes }
        }));
        live.sort_by_key(|tensor| std::cmp::Reverse(tensor.bytes));
        Memory {
            peak_bytes: footprint.total(),
            tensor_bytes: footprint.tensors,
            max_bytes: planner.memory.limit,
            op: footprint.peak.map(|(graph, node)| module[graph][node].location.to_string()),
            live,
        }
    }

    /// Whether the peak is within the limit, if there is one.
    pub fn fits(&self) -> bool {
        self.max_bytes.is_none_or(|limit| self.peak_bytes <= limit)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.live.is_empty() {
            return Ok(());
        }
        let place = self.op.as_ref().map_or("in the graphs that the first never runs".into(), |op| format!("at {op}"));
        let (listed, others) =
            self.live.split_at(if f.alternate() { self.live.len() } else { self.live.len().min(MAX_LISTED) });
        let rows =
            listed.iter().map(|tensor| [format!("  {}", size(tensor.bytes)), tensor.ty.clone(), tensor.name.clone()]);
        write!(f, "\n\nLive at the peak, {place}\n{}", table(rows))?;
        if !others.is_empty() {
            write!(f, "\n  {} in {} more; -v lists them", size(others.iter().map(|it| it.bytes).sum()), others.len())?;
        }
        match self.peak_bytes - self.tensor_bytes {
            0 => Ok(()),
            own => write!(f, "\n  The runtime takes {} for itself", size(own)),
        }
    }
}
