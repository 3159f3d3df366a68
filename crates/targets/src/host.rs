//! The CPU beside a device, where that has only some kernels.

use inseam_ir::{Graph, NodeId, Patch};
use inseam_ops::Dialect;

use crate::subject::Subject;
use crate::{KnownUnits, Refusal, RefusalKind, Target, Verdict};

impl Target {
    /// Why the CPU beside the device cannot run the node. A target that names no `host` has a CPU that runs all.
    pub fn host_refusal(&self, dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Refusal> {
        let (host, op) = (self.host.as_deref()?, &graph[id].op);
        // An application registers the kernels of its own custom ops.
        if op.contains('.') && !host.ops.contains_key(&**op) {
            return None;
        }
        let verdict = host.check(dialect, graph, id);
        let (refusal, runtime) = (verdict.refusal()?, if host.runtime.is_empty() { "the CPU" } else { &host.runtime });
        Some(refusal.kind.because(match refusal.kind {
            RefusalKind::Op => format!("{runtime} has no kernel for it"),
            _ => format!("{runtime} cannot run it: {}", refusal.message.replace("the device", "its kernel")),
        }))
    }

    /// Whether there is no CPU behind the device, so that a model loads only if the device takes all of it.
    pub fn is_alone(&self) -> bool {
        self.is_alone
    }

    /// Whether the device refuses the node and its host cannot run it either.
    pub fn has_no_kernel(&self, dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> bool {
        (self.is_alone || self.host_refusal(dialect, graph, id).is_some())
            && matches!(self.on_device(Subject { dialect, graph, id }, &KnownUnits::default()), Verdict::Refused(_))
    }

    /// Whether the patch makes an op that the host lacks, where the host had all that it replaces. Even one that the
    /// device takes would keep the model from running without it, or with a compiler that leaves the op out.
    ///
    /// In place of an op that the host lacks too, it may make one of the same kind, or one that the device takes.
    pub(crate) fn needs_missing_kernel(&self, dialect: &dyn Dialect, graph: &Graph, patch: &Patch) -> bool {
        if self.is_alone {
            return patch.body.nodes().any(|(id, _)| self.has_no_kernel(dialect, &patch.body, id))
                && !patch.region.nodes.iter().any(|&old| self.has_no_kernel(dialect, graph, old));
        }
        let is_missing = |graph: &Graph, id: NodeId| self.host_refusal(dialect, graph, id).is_some();
        let were_missing = || patch.region.nodes.iter().filter(|&&old| is_missing(graph, old));
        let is_excused = |id: NodeId| {
            were_missing()
                .any(|&old| graph[old].op == patch.body[id].op || !self.has_no_kernel(dialect, &patch.body, id))
        };
        self.host.is_some() && patch.body.nodes().any(|(id, _)| is_missing(&patch.body, id) && !is_excused(id))
    }
}
