use inseam_ir::{GraphId, Module};
use inseam_rewrite::{Rewriter, simplify, unroll_loops};

use crate::Planner;
use crate::simulate::Score;

/// Each round can rewrite what the last one made.
const MAX_ROUNDS: usize = 4;

impl Planner<'_> {
    /// Simplifies the model, and applies the rewrites that lower its cost.
    pub fn fit(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        simplify(rewriter, module);
        let (mut other_rewriter, mut unrolled) = (rewriter.clone(), module.clone());
        self.refine(rewriter, module);
        // What unrolling gains shows only once the copies have been simplified and fitted.
        if unroll_loops(&mut other_rewriter, &mut unrolled) {
            simplify(&mut other_rewriter, &mut unrolled);
            self.refine(&mut other_rewriter, &mut unrolled);
            if !self.score_module(rewriter, module).beats(self.score_module(rewriter, &unrolled)) {
                (*rewriter, *module) = (other_rewriter, unrolled);
            }
        } else {
            rewriter.journal.notes.extend(other_rewriter.journal.notes);
        }
    }

    fn score_module(&self, rewriter: &Rewriter<'_>, module: &Module) -> Score {
        module.graphs().map(|(_, graph)| self.score_graph(&rewriter.settings, graph)).sum()
    }

    fn refine(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            for id in module.graph_ids() {
                changed |= self.reorder_effects(rewriter, module, id) | self.apply_best(rewriter, module, id);
            }
            if !changed {
                return;
            }
            // Neighbouring rewrites leave reshapes back to back.
            let mut tidied = (rewriter.clone(), module.clone());
            simplify(&mut tidied.0, &mut tidied.1);
            if !self.score_module(rewriter, module).beats(self.score_module(rewriter, &tidied.1)) {
                (*rewriter, *module) = tidied;
            }
        }
    }

    /// Runtimes keep effects in order, so accesses to state that are spread out cut the graph into pieces.
    fn reorder_effects(&self, rewriter: &Rewriter<'_>, module: &mut Module, id: GraphId) -> bool {
        let (settings, mut gathered) = (&rewriter.settings, module[id].clone());
        let pays = inseam_edit::gather_effects(&mut gathered, settings.dialect)
            && self.score_graph(settings, &gathered).beats(self.score_graph(settings, &module[id]));
        if pays {
            module[id] = gathered;
        }
        pays
    }

    fn apply_best(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) -> bool {
        let outline = self.outline(rewriter, module, id);
        let mut chosen: Vec<_> = self.choose(&outline).into_iter().map(|index| &outline.alternatives[index]).collect();
        if chosen.is_empty() {
            return false;
        }
        // Readers go first, since a patch may change what the ops after it read.
        chosen.sort_by_key(|alternative| std::cmp::Reverse(alternative.replaces[0]));
        let (before, applied, dropped) =
            (module[id].clone(), rewriter.journal.applied.len(), rewriter.journal.dropped.len());
        for alternative in chosen {
            rewriter.commit(module, id, &alternative.patch);
        }
        // The plan was made on an outline, and some of its patches may have failed their check.
        let paid =
            self.score_graph(&rewriter.settings, &module[id]).beats(self.score_graph(&rewriter.settings, &before));
        if !paid {
            module[id] = before;
            rewriter.journal.applied.truncate(applied);
            rewriter.forget_ranges();
        }
        paid || rewriter.journal.dropped.len() > dropped
    }
}
