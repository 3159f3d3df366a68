//! Gathers before it maps, so that only the rows of a table that are looked up are dequantized.

use std::collections::HashMap;

use inseam_ir::{Element, Granularity};
use inseam_ops::{Op, Program};

use super::build::{Builder, Slot, Task, TaskKind};
use crate::kernels::Arg;

impl Builder {
    /// `reads` counts by owner.
    pub(super) fn hoist_gathers(&mut self, reads: &[usize]) {
        let shrinks = |builder: &Builder, task: &Task| {
            matches!((&task.op, &task.kind), (Op::Gather { .. }, TaskKind::Static(_)))
                && !builder.arg(task.results[0]).shape.is_empty()
                && builder.arg(task.results[0]).count() < builder.arg(task.operands[0]).count()
        };
        if !self.tasks.iter().any(|task| shrinks(self, task)) {
            return;
        }
        let (mut tasks, mut maps) = (Vec::<Option<Task>>::new(), HashMap::<Slot, (usize, usize)>::new());
        for mut task in std::mem::take(&mut self.tasks) {
            let mut put_off = Vec::new();
            while shrinks(self, &task)
                && let whole = task.operands[0]
                && reads[whole.0] == 1
                && let Some((at, position)) = maps.remove(&whole)
                && let Some(mut map) = tasks[at].take()
            {
                // The slot between the two now holds the gathered rows.
                let (source, result) = (map.operands[position], task.results[0]);
                self.slots[whole.0].ty =
                    Some(Arg::new(self.arg(source).element.clone(), self.arg(result).shape.clone()));
                (task.operands[0], task.results[0], map.operands[position], map.results[0]) =
                    (source, whole, whole, result);
                put_off.push(map);
            }
            maps.extend(self.mapped_operand(&task).map(|position| (task.results[0], (tasks.len(), position))));
            tasks.extend([task].into_iter().chain(put_off.into_iter().rev()).map(Some));
        }
        self.tasks = tasks.into_iter().flatten().collect();
    }

    /// The position of the one operand that is no scalar, if each element of the result is a function of that one's.
    fn mapped_operand(&self, task: &Task) -> Option<usize> {
        (matches!(task.kind, TaskKind::Static(_)) && task.op.is_elementwise()).then_some(())?;
        let (operands, result) = (task.operands.iter().map(|&slot| self.arg(slot)), self.arg(task.results[0]));
        let position = operands.clone().position(|operand| operand.shape == result.shape)?;
        let is_uniform =
            |(at, operand): (usize, &Arg)| at == position || (operand.count() == 1 && operand.shape.len() <= 1);
        (operands.clone().enumerate().all(is_uniform)
            && maps_anywhere(&task.op, operands.map(|operand| &operand.element), &result.element))
        .then_some(position)
    }
}

/// Whether [`Builder::hoist_gathers`] would move a gather of the program's result above all its ops.
pub fn maps_a_table(program: &Program) -> bool {
    let is_large = |val| program.ty(val).element_count() != Some(1) || program.rank(val) > 1;
    program.instrs().iter().all(|instr| {
        let elements = instr.operands.iter().map(|&val| &program.ty(val).element);
        match instr.operands.iter().filter(|&&val| is_large(val)).count() {
            0 => true,
            1 => instr.op.is_elementwise() && maps_anywhere(&instr.op, elements, &program.ty(instr.results[0]).element),
            _ => false,
        }
    })
}

/// Ops on integers may fail on an element that is not picked, and how a quantized number is rounded may depend on its position.
fn maps_anywhere<'a>(op: &Op, mut operands: impl Iterator<Item = &'a Element>, result: &Element) -> bool {
    let is_plain =
        |element: &Element| element.granularity().is_none_or(|it| it == Granularity::Tensor && *op == Op::Convert);
    result.dtype.is_float() && !result.is_quantized() && operands.all(is_plain)
}
