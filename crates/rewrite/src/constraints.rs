//! What the ops of a graph force on its dynamic lengths.
//!
//! Every op of a graph runs, so lengths that one op refuses never reach the outputs. All other lengths are possible:
//! two axes may differ, whatever their names, and any may be empty.

use std::collections::{HashMap, HashSet};

use inseam_ir::{Dim, Name};
use inseam_ops::{Instr, Op, Program};

/// Classes of symbols that stand for one length, and the symbols that cannot be zero.
#[derive(Clone, Default)]
pub(crate) struct Constraints {
    parents: HashMap<Name, Name>,
    /// Holds the root of each such class.
    never_zero: HashSet<Name>,
}

impl Constraints {
    /// Records what the meaning of one node requires.
    pub fn add(&mut self, program: &Program) {
        program.instrs().iter().for_each(|instr| self.add_instr(program, instr));
    }

    /// Records a reshape that leaves a length open, which ONNX cannot work out beside an empty axis.
    pub fn add_open_reshape(&mut self, from: &[Dim], to: &[Dim], open: usize) {
        // A zero in any other place would be replaced by the operand's length on that axis.
        let copied = from.iter().zip(to).enumerate().filter(|(axis, (from, to))| *axis != open && from == to);
        for symbol in copied.flat_map(|(_, (dim, _))| dim.factors()) {
            self.never_zero.insert(self.root(&symbol));
        }
    }

    /// The one spelling of a free symbol's class. Any other length stays as it is.
    pub fn canonical(&self, dim: Dim) -> Dim {
        let Some(root) = dim.as_free_symbol().map(|symbol| self.root(symbol)) else { return dim };
        if self.never_zero.contains(&root) { Dim::positive(&root) } else { Dim::symbol(root) }
    }

    fn add_instr(&mut self, program: &Program, instr: &Instr) {
        let mut operands = instr.operands.iter().map(|&val| program.ty(val).dims());
        match instr.op {
            Op::Concat { axis } => {
                // ONNX Runtime does not check the shape of an empty part.
                let mut parts = operands.filter(|dims| dims[axis].is_never_zero());
                let Some(first) = parts.next() else { return };
                for part in parts {
                    (0..first.len()).filter(|&at| at != axis).for_each(|at| self.unite(&first[at], &part[at]));
                }
            }
            Op::MatMul { transpose_lhs, transpose_rhs, .. } => {
                let (Some(lhs), Some(rhs)) = (operands.next(), operands.next()) else { return };
                let (columns, rows) = (1 + usize::from(transpose_lhs), 2 - usize::from(transpose_rhs));
                self.unite(&lhs[lhs.len() - columns], &rhs[rhs.len() - rows]);
            }
            _ => {}
        }
    }

    fn unite(&mut self, a: &Dim, b: &Dim) {
        let Some((a, b)) = a.as_free_symbol().zip(b.as_free_symbol()) else { return };
        let (a, b) = (self.root(a), self.root(b));
        if a != b {
            if self.never_zero.remove(&b) {
                self.never_zero.insert(a.clone());
            }
            self.parents.insert(b, a);
        }
    }

    fn root<'a>(&'a self, mut symbol: &'a Name) -> Name {
        while let Some(parent) = self.parents.get(symbol) {
            symbol = parent;
        }
        symbol.clone()
    }
}
