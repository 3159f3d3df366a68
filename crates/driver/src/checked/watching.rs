//! Shows a model part of the way through its rewrites.

use inseam_ir::Module;
use inseam_rewrite::Journal;

use crate::{Changes, Error, Model, Phase, Precision, Printed, Result, RewriteOptions};

pub(super) struct Watching {
    printed: Vec<Phase>,
    stop_after: Option<usize>,
}

impl Watching {
    pub fn of(options: &RewriteOptions) -> Result<Watching> {
        if options.stop_after.is_some() && options.precision != Precision::Kept {
            return Err(Error::argument("a model that stops early keeps its precision, since it may lack its repairs"));
        }
        Ok(Watching { printed: options.printed.clone(), stop_after: options.stop_after })
    }

    pub fn needs_edits(&self) -> bool {
        self.stop_after.is_some() || !self.printed.is_empty()
    }

    /// If the journal has more rewrites than were asked for, cuts it there and returns the module at that point.
    pub fn rewind(&self, journal: &mut Journal, start: &Module) -> Option<Module> {
        let count = self.stop_after?;
        let (next, all) = (journal.applied.get(count)?, journal.applied.len());
        let note = format!("stopped after {count} of {all} rewrites; next is {} at {}", next.key.name, next.location);
        let module = if count == 0 { start.clone() } else { journal.replay(count)? };
        journal.applied.truncate(count);
        journal.notes.push(note);
        Some(module)
    }

    pub fn print(&self, original: &Model, journal: &Journal, changes: &mut Changes) -> Result<()> {
        for &stage in &self.printed {
            let name = stage.name();
            match journal.stages.iter().find(|(ended, _)| *ended == name) {
                Some((_, module)) => {
                    let text =
                        format!("// After {name}\n{}\n", original.with_module(module.clone()).to_mlir()?.trim_end());
                    changes.printed.push(Printed { stage, text });
                }
                None => changes.notes.push(format!("the stage `{name}` did not run, so nothing was printed after it")),
            }
        }
        Ok(())
    }
}
